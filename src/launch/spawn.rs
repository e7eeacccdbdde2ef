//! Starting the daemon detached, and learning why if it fails.

use std::fs::{self, File};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::Stdio;

use ipc::DataDir;
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::process::{Child, Command};

use crate::error::Error;

/// Tells the daemon that its stdout is a pipe for the reason of a failed start. Its log would
/// not do: the reason may be a full disk.
const REPORT_VARIABLE: &str = "ROLLWRIGHT_REPORT_STARTUP";

pub struct Attempt {
    child: Child,
    report: PipeReader,
    log: PathBuf,
}

pub enum Ending {
    /// Another daemon held the lock.
    LostTheRace,
    Failed(Error),
}

impl Attempt {
    pub fn begin(folder: &DataDir) -> Result<Self, Error> {
        folder.create().map_err(|cause| {
            Error::unknown(format!("cannot prepare the data folder {}: {cause}", folder.root().display()))
        })?;
        Self::spawn(folder).map_err(|cause| Error::unknown(format!("cannot start the daemon: {cause}")))
    }

    fn spawn(folder: &DataDir) -> io::Result<Self> {
        let (report, report_writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&report, true)?;
        let log = folder.own_log("daemon");
        let stderr = File::options().append(true).create(true).mode(0o600).open(&log);
        let mut command = Command::new(supervisor::named_binary(folder));
        command.arg0(std::env::current_exe()?);
        command.args(["daemon", "run", "--data-dir"]).arg(folder.root());
        command
            .current_dir("/")
            .env(REPORT_VARIABLE, "1")
            .env_remove("ROLLWRIGHT_SERVER")
            .env_remove("ROLLWRIGHT_TOKEN");
        command.env_remove(crate::systemd::keeper::NOTIFY_VARIABLE);
        command.stdin(Stdio::null()).stdout(report_writer);
        command.stderr(stderr.map_or_else(|_| Stdio::null(), Stdio::from));
        let open = open_descriptors()?;
        let detach = move || {
            // An inherited pipe would keep a CI job open for as long as the daemon runs.
            for &descriptor in &open {
                // SAFETY: the child has one thread, so nothing closes the descriptor during the
                // call. One that was closed since it was listed only makes the call fail.
                let _ = fcntl_setfd(unsafe { BorrowedFd::borrow_raw(descriptor) }, FdFlags::CLOEXEC);
            }
            rustix::process::setsid()?;
            Ok(())
        };
        // SAFETY: `detach` only makes system calls. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(detach) };
        Ok(Self { child: command.spawn()?, report, log })
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    /// `None` while the process runs.
    pub fn ending(&mut self) -> Option<Ending> {
        let status = self.child.try_wait().ok()??;
        if status.success() {
            return Some(Ending::LostTheRace);
        }
        let mut reason = Vec::new();
        let _ = self.report.read_to_end(&mut reason);
        Some(Ending::Failed(if reason.is_empty() {
            Error::unknown(format!("the daemon ended as it started ({status})"))
                .hint(format!("its log is {}", self.log.display()))
        } else {
            Error::unknown(format!("the daemon could not start: {}", String::from_utf8_lossy(&reason)))
        }))
    }
}

fn open_descriptors() -> io::Result<Vec<RawFd>> {
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(numbers.filter(|&number| number > 2).collect())
}

/// The daemon's end of the pipe to the command that started it.
pub struct StartupReport(File);

impl StartupReport {
    /// Moves the pipe off stdout, so that no child inherits it. `None` if no command is listening.
    ///
    /// # Safety
    ///
    /// The process must have only one thread, since this changes the environment.
    pub unsafe fn take() -> Option<Self> {
        std::env::var_os(REPORT_VARIABLE)?;
        // SAFETY: the caller vouches that no other thread reads the environment.
        unsafe { std::env::remove_var(REPORT_VARIABLE) };
        let pipe = io::stdout().as_fd().try_clone_to_owned().ok()?;
        rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null").ok()?).ok()?;
        Some(Self(pipe.into()))
    }

    pub fn send(mut self, reason: &str) {
        // The command has long gone if the daemon fails after a good start.
        let _ = self.0.write_all(reason.as_bytes());
    }
}
