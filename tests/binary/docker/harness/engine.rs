//! What the engine says, so that the tests need not take the binary's word.

use std::fmt;
use std::process::Command;

use docker::labels;
use serde_json::Value;

use crate::harness::{Outcome, Running};

pub const SOCKET: &str = "/var/run/docker.sock";

/// Docker's own command line, with none of the settings of whoever runs the tests.
pub fn command(words: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("DOCKER_CONFIG", "/nonexistent").env("DOCKER_HOST", format!("unix://{SOCKET}")).args(words);
    command
}

#[track_caller]
pub fn try_docker(words: &[&str]) -> Outcome {
    Running::start(&mut command(words)).finish()
}

/// Its standard output, trimmed.
#[track_caller]
pub fn docker(words: &[&str]) -> String {
    try_docker(words).exits(0).stdout.trim().to_owned()
}

/// An answer of `docker inspect`.
#[derive(Clone)]
pub struct Container(pub Value);

impl Container {
    /// Leaves out any that have gone meanwhile.
    pub fn inspect(names: &[&str]) -> Vec<Self> {
        if names.is_empty() {
            return Vec::new();
        }
        let found: Vec<Value> = try_docker(&[&["container", "inspect"], names].concat()).json();
        found.into_iter().map(Self).collect()
    }

    /// The text at a path such as `State.StartedAt`.
    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        let Some(text) = self.at(path).as_str() else { panic!("no text at {path} in {:#}", self.0) };
        text
    }

    pub fn at(&self, path: &str) -> &Value {
        path.split('.').fold(&self.0, |parent, key| &parent[key])
    }

    pub fn id(&self) -> &str {
        self.text("Id")
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.at("Config.Labels")[name].as_str()
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        let mut variables = self.at("Config.Env").as_array()?.iter().filter_map(Value::as_str);
        variables.find_map(|variable| variable.strip_prefix(name)?.strip_prefix('='))
    }

    /// As in `web.1`.
    pub fn slot(&self) -> String {
        [labels::SERVICE, labels::SLOT].map(|name| self.label(name).unwrap_or("?")).join(".")
    }

    /// As in `web.1=v2`.
    pub fn slot_and_version(&self) -> String {
        format!("{}={}", self.slot(), self.variable("APP_VERSION").unwrap_or("?"))
    }

    pub fn is_running(&self) -> bool {
        self.at("State.Running") == true
    }

    /// Runs a shell command in it, and returns the output.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        docker(&["exec", self.id(), "sh", "-c", line])
    }

    /// Tells the test app in it to exit.
    #[track_caller]
    pub fn exit(&self, code: i32) {
        // The request dies with the container, so only the outcome is looked at.
        let _ =
            try_docker(&["exec", self.id(), "wget", "-qO-", &format!("http://127.0.0.1:8080/exit/{code}")]);
        crate::harness::wait_until("the container has exited", || {
            !Self::inspect(&[self.id()]).iter().any(Self::is_running)
        });
    }
}

/// The same container, and not started again since.
impl PartialEq for Container {
    fn eq(&self, other: &Self) -> bool {
        ["Id", "State.StartedAt"].iter().all(|path| self.at(path) == other.at(path))
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:.12}, since {})", self.slot_and_version(), self.id(), self.text("State.StartedAt"))
    }
}
