//! A project and a data folder of a test's own, and their removal.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use ipc::DataDir;
use model::api::StackSummary;
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::app::APP;
use super::network::Host;
use super::{Outcome, Port, Running, process, try_waiting, wait_until};

const NOBODY: u32 = 65534;

pub struct Setup {
    /// The project's folder within the sandbox. Its last part names the stack.
    pub project: String,
    /// The data folder within the sandbox.
    pub data: String,
    /// Run the commands as `nobody` if the tests run as root.
    pub unprivileged: bool,
    /// That user's group, if not its own.
    pub group: Option<u32>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { project: "shop".into(), data: "data".into(), unprivileged: false, group: None }
    }
}

pub struct Sandbox {
    pub root: PathBuf,
    pub project: PathBuf,
    pub data: DataDir,
    pub binary: PathBuf,
    /// Added to the environment of its commands.
    pub variables: BTreeMap<&'static str, String>,
    /// Where its commands run, if not on this machine's network.
    pub host: Option<Host>,
    pub(super) app: PathBuf,
    user: Option<u32>,
    group: Option<u32>,
    port: Port,
    _folder: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self::with(Setup::default())
    }

    pub fn with(setup: Setup) -> Self {
        let folder = tempfile::Builder::new().prefix("rollwright-test-").rand_bytes(12).tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let mut sandbox = Self {
            project: root.join(setup.project),
            data: DataDir::new(&root.join(setup.data)).unwrap(),
            binary: fs::canonicalize(env!("CARGO_BIN_EXE_rollwright")).unwrap(),
            app: APP.canonicalize().unwrap(),
            user: (setup.unprivileged && geteuid().is_root()).then_some(NOBODY),
            group: setup.group,
            // Its daemon is meant to go with the test.
            variables: [("ROLLWRIGHT_NO_REBOOT_WARNING", "1".to_owned())].into(),
            host: None,
            port: Port::reserve(),
            root,
            _folder: folder,
        };
        for folder in [&sandbox.project, &sandbox.home(), &sandbox.control(), &sandbox.temporary()] {
            fs::create_dir_all(folder).unwrap();
        }
        if sandbox.user.is_some() {
            // That user may be unable to reach the target folder.
            sandbox.binary = sandbox.copy(&sandbox.binary, "rollwright");
            sandbox.app = sandbox.copy(&sandbox.app, "app");
            sandbox.hand_over(&sandbox.root);
        }
        sandbox
    }

    /// The port that files publish as `${WEB_PORT}`.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    pub fn home(&self) -> PathBuf {
        self.root.join("home")
    }

    pub fn control(&self) -> PathBuf {
        self.root.join("control")
    }

    pub fn temporary(&self) -> PathBuf {
        self.root.join("tmp")
    }

    /// Copies a file or a folder into the sandbox.
    pub fn copy(&self, from: &Path, name: &str) -> PathBuf {
        // A program that this process wrote could still be open in a child that another test is
        // spawning, and then could not be run.
        let to = self.root.join(name);
        assert!(Command::new("cp").arg("-R").arg(from).arg(&to).status().unwrap().success());
        to
    }

    /// Writes a file of the project.
    pub fn write(&self, name: &str, content: &str) {
        let path = self.project.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.hand_over(&self.project);
    }

    fn hand_over(&self, folder: &Path) {
        if self.user.is_some() {
            walk(folder, &|path| lchown(path, self.user, self.user).unwrap());
        }
    }

    /// The binary, in the project's folder and with a clean environment.
    pub fn command(&self, words: &[&str]) -> Command {
        self.command_of(&self.binary, words)
    }

    pub fn command_of(&self, program: impl AsRef<OsStr>, words: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(words).current_dir(&self.project).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home());
        command.env("TMPDIR", self.temporary()).env("ROLLWRIGHT_DATA_DIR", self.data.root());
        command.env("APP", &self.app).env("CONTROL", self.control()).env("WEB_PORT", self.port().to_string());
        command.envs(&self.variables);
        if let Some(host) = &self.host {
            host.confine(&mut command);
        }
        if let Some(user) = self.user {
            command.uid(user).gid(self.group.unwrap_or(user));
        }
        command
    }

    /// `line` is split at spaces.
    pub fn start(&self, line: &str) -> Running {
        Running::start(&mut self.command(&line.split_whitespace().collect::<Vec<_>>()))
    }

    #[track_caller]
    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    /// Every live process that stems from this sandbox's commands.
    pub fn processes(&self) -> Vec<u32> {
        process::stemming_from(&self.root, &self.home(), &[&self.binary, &self.app])
    }

    #[track_caller]
    pub fn wait_until_empty(&self) {
        wait_until("no process is left", || self.processes().is_empty());
    }

    /// Takes every stack down and stops the daemon, as far as that works.
    fn take_down(&self) -> Option<Outcome> {
        let listed = self.start("ls --format json").try_finish()?;
        for stack in serde_json::from_str::<Vec<StackSummary>>(&listed.stdout).ok()? {
            let _ = self.start(&format!("-p {} down", stack.stack)).try_finish()?;
        }
        self.start("daemon stop").try_finish()
    }

    /// All are frozen first, since each of them would bring another back.
    pub fn end_processes(&self) {
        try_waiting(|| {
            let pids = self.processes();
            for signal in [Signal::STOP, Signal::KILL] {
                pids.iter().for_each(|&pid| _ = process::signal(pid, signal));
            }
            (pids.is_empty() && self.processes().is_empty()).then_some(())
        });
    }

    fn show_evidence(&self) {
        eprintln!("--- processes");
        self.processes().into_iter().for_each(|pid| eprintln!("{pid} {}", process::command_line(pid)));
        show_last("starts", self.starts().iter().map(|start| format!("{} {}", start.pid, start.label())));
        for name in ["daemon", "supervisor", "proxy"] {
            let log = fs::read(self.data.own_log(name)).unwrap_or_default();
            show_last(name, String::from_utf8_lossy(&log).lines().map(str::to_owned));
        }
        for line in ["status --all", "events"] {
            if let Some(outcome) = self.start(line).try_finish() {
                show_last(line, outcome.stdout.lines().chain(outcome.stderr.lines()).map(str::to_owned));
            }
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if thread::panicking() {
            self.show_evidence();
        } else if !self.processes().is_empty() {
            let _ = self.take_down();
        }
        self.end_processes();
        // Bundles are unpacked read-only.
        walk(&self.root, &|path| {
            if is_folder(path) {
                let _ = fs::set_permissions(path, Permissions::from_mode(0o700));
            }
        });
    }
}

fn show_last(title: &str, lines: impl Iterator<Item = String>) {
    let lines: Vec<_> = lines.collect();
    eprintln!("--- {title}\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir())
}

fn walk(path: &Path, visit: &dyn Fn(&Path)) {
    visit(path);
    if is_folder(path) {
        fs::read_dir(path).into_iter().flatten().flatten().for_each(|entry| walk(&entry.path(), visit));
    }
}
