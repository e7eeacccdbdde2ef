//! The systemd unit of a data folder: where it is, and what systemd says of it.

pub mod keeper;
pub mod text;

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ipc::DataDir;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::error::Error;
use crate::target::variable;

const SYSTEM_UNITS: &str = "/etc/systemd/system";
/// Longer than systemd gives a unit to stop and to start.
const ACT_WITHIN: Duration = Duration::from_secs(200);
/// `status` waits for these answers.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    System,
    User,
}

#[derive(Clone, Debug, Serialize)]
pub struct Unit {
    pub scope: Scope,
    #[serde(rename = "unit")]
    pub name: String,
    pub path: PathBuf,
}

impl Scope {
    /// The command as a person would type it.
    pub fn command(self, words: &str) -> String {
        match self {
            Self::System if rustix::process::geteuid().is_root() => format!("systemctl {words}"),
            Self::System => format!("sudo systemctl {words}"),
            Self::User => format!("systemctl --user {words}"),
        }
    }

    fn systemctl(self, words: &[&str]) -> Command {
        let mut command = Command::new("systemctl");
        command.arg("--no-ask-password").args((self == Self::User).then_some("--user")).args(words);
        command
    }

    pub async fn act(self, words: &[&str]) -> Result<(), Error> {
        let failed = |cause| Error::unknown(format!("`systemctl {}` failed: {cause}", words.join(" ")));
        run(self.systemctl(words), ACT_WITHIN).await.and_then(Answer::success).map(drop).map_err(failed)
    }

    /// What systemd prints, whatever its exit code. Empty if it cannot be asked.
    async fn ask(self, words: &[&str]) -> String {
        run(self.systemctl(words), ANSWER_WITHIN).await.map(|answer| answer.stdout).unwrap_or_default()
    }

    pub async fn is_running(self) -> bool {
        match self {
            Self::System => Path::new("/run/systemd/system").is_dir(),
            Self::User => !matches!(&*self.ask(&["is-system-running"]).await, "" | "offline" | "unknown"),
        }
    }

    /// `None` if systemd does not know the unit.
    pub async fn is_enabled(self, unit: &str) -> Option<bool> {
        let state = self.ask(&["is-enabled", unit]).await;
        (!state.is_empty() && state != "not-found").then(|| state == "enabled")
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::System { "system" } else { "user" })
    }
}

impl Unit {
    /// `None` for a user without a home folder.
    pub fn of(folder: &DataDir, scope: Scope) -> Option<Self> {
        let hash = Sha256::digest(real_path(folder.root()).as_os_str().as_bytes());
        let hash: String = hash.iter().take(4).map(|byte| format!("{byte:02x}")).collect();
        let name = format!("rollwright-{hash}.service");
        let units = match scope {
            Scope::System => SYSTEM_UNITS.into(),
            Scope::User => {
                let config = variable("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
                config.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("systemd/user")
            }
        };
        Some(Self { scope, path: units.join(&name), name })
    }

    pub fn installed(folder: &DataDir) -> Option<Self> {
        let units = [Scope::System, Scope::User].into_iter().filter_map(|scope| Self::of(folder, scope));
        units.into_iter().find(|unit| unit.path.is_file())
    }

    /// Returns once its daemon answers.
    pub async fn start(&self) -> Result<(), Error> {
        self.scope.act(&["start", &self.name]).await.map_err(|error| error.hint(self.how_to_start()))
    }

    pub fn how_to_start(&self) -> String {
        let [start, status] =
            ["start", "status"].map(|verb| self.scope.command(&format!("{verb} {}", self.name)));
        format!(
            "systemd runs this data folder's daemon: `{start}` starts it, and `{status}` says why it failed"
        )
    }
}

/// The same for every way to name a folder, also before it is made.
pub fn real_path(path: &Path) -> PathBuf {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Ok(real), ..) => real,
        (Err(_), Some(parent), Some(name)) => real_path(parent).join(name),
        (Err(_), ..) => path.to_owned(),
    }
}

pub fn own_user() -> String {
    rustix::process::geteuid().as_raw().to_string()
}

/// Whether this user's units start at boot and outlive their logins.
pub async fn lingers() -> bool {
    let answer = loginctl(&["show-user", "--property=Linger", &own_user()]).await;
    answer.is_ok_and(|answer| answer == "Linger=yes")
}

pub async fn enable_lingering() -> Result<(), String> {
    loginctl(&["enable-linger", &own_user()]).await.map(drop)
}

async fn loginctl(words: &[&str]) -> Result<String, String> {
    let mut command = Command::new("loginctl");
    command.arg("--no-ask-password").args(words);
    run(command, ANSWER_WITHIN).await.and_then(Answer::success)
}

struct Answer {
    stdout: String,
    complaint: Option<String>,
}

impl Answer {
    fn success(self) -> Result<String, String> {
        self.complaint.map_or(Ok(self.stdout), Err)
    }
}

async fn run(mut command: Command, limit: Duration) -> Result<Answer, String> {
    let output = tokio::time::timeout(limit, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.map_err(|_| "it did not answer".to_owned())?.map_err(|cause| cause.to_string())?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    let complaint = if stderr.is_empty() { output.status.to_string() } else { stderr };
    Ok(Answer { stdout, complaint: (!output.status.success()).then_some(complaint) })
}
