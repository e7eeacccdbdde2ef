//! Runs a row in namespaces of its own, so that it reaches nothing and leaves nothing.
//!
//! The row sees a network with only loopback, and an empty /run. When it ends, in whatever way, the kernel
//! kills all that it started and drops its mounts. Its files are then deleted from outside.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::TempDir;

use crate::bench::{Bench, Row};
use crate::cgroups;
use crate::children::{interrupt, interrupted};
use crate::common::{Result, compile_app, output};
use crate::options::Options;
use crate::report::Report;

/// How long an interrupted row has to stop its servers in order.
const GRACE: Duration = Duration::from_secs(60);

/// The shell stays as process 1, where it reaps daemons that have left their parents.
const INIT: &str = r#"mount -t tmpfs tmpfs /run && ip link set lo up && "$@"; exit $?"#;

pub struct Sandbox<'a> {
    options: &'a Options,
    folder: TempDir,
}

impl<'a> Sandbox<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Err("the rows run in namespaces of their own, which takes root".into());
        }
        catch_interrupts();
        // Beside the build and not in /tmp, which may be memory: every side's store must reach a real disk.
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
        // A copy, so that no build changes it meanwhile, and no other process shares its pages.
        let binary = options.binary.clone().unwrap_or(env!("CARGO_BIN_EXE_rollwright").into());
        fs::copy(&binary, folder.path().join("rollwright"))
            .map_err(|cause| format!("{}: {cause}", binary.display()))?;
        fs::copy("/proc/self/exe", folder.path().join("peers"))?;
        compile_app(&folder.path().join("app"), &["-Ctarget-feature=+crt-static", "-Cstrip=symbols"])?;
        // Otherwise the first commits would wait for these to reach the disk.
        output(Command::new("sync").args(["rollwright", "peers", "app"]).current_dir(folder.path()))?;
        Ok(Self { options, folder })
    }

    pub fn run(&self, row: &Row) -> Result<Report> {
        let folder = tempfile::tempdir_in(self.folder.path())?;
        let mut command = Command::new("unshare");
        command.args(["--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", INIT, "sh"]);
        command.arg(self.folder.path().join("peers")).arg(row.name).arg("--inside").arg(folder.path());
        command.arg(format!("--seed={}", self.options.seed)).args(self.options.quick.then_some("--quick"));
        command.args(self.options.rounds.map(|rounds| format!("--rounds={rounds}")));
        // Ctrl-C must not reach the servers: the row stops them, once this pipe closes.
        let mut child = command.stdin(Stdio::piped()).process_group(0).spawn()?;
        let mut asked = None;
        while child.try_wait()?.is_none() {
            if interrupted() {
                child.stdin = None;
                if asked.get_or_insert_with(Instant::now).elapsed() > GRACE {
                    child.kill()?;
                    // The kernel ends the rest a moment later.
                    thread::sleep(Duration::from_secs(1));
                }
            }
            thread::sleep(Duration::from_millis(100));
        }
        cgroups::sweep(folder.path());
        match fs::read(folder.path().join("report.json")) {
            Ok(report) => Ok(serde_json::from_slice(&report)?),
            Err(_) => {
                Ok(Report { failure: Some(format!("it ended with {}", child.wait()?)), ..<_>::default() })
            }
        }
    }
}

/// The other end of [`Sandbox::run`].
pub fn work_inside(options: &Options, folder: &Path) -> Result<ExitCode> {
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        interrupt();
    });
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let programs = env::current_exe()?.parent().map(PathBuf::from).unwrap_or_default();
    let bench = Bench {
        binary: programs.join("rollwright"),
        app: programs.join("app"),
        seed: options.seed,
        scratch: folder.into(),
        asked_rounds: options.rounds.map(usize::from),
        quick: options.quick,
    };
    let mut report = Report::default();
    for row in options.rows()? {
        report.failure = (row.run)(&bench, &mut report).err().map(|error| error.to_string());
    }
    fs::write(folder.join("report.json"), serde_json::to_vec(&report)?)?;
    Ok(ExitCode::SUCCESS)
}

fn catch_interrupts() {
    extern "C" fn note(_: i32) {
        interrupt();
    }
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(number, note as extern "C" fn(i32) as usize) };
    }
}
