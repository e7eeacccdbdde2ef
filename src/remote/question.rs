//! What the two ends of a tunnel say to each other, in HTTP/2.
//!
//! A `CONNECT` joins a stream to a socket of the server. A `POST` asks what only that machine can tell or do.

use std::path::PathBuf;

use model::StackName;
use model::api::UpRequest;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Exit};

pub const STREAM_WINDOW: u32 = 2 << 20;
/// Room for many streams, so that one whose reader is slow stalls no other.
pub const CONNECTION_WINDOW: u32 = 64 * STREAM_WINDOW;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Socket {
    Api,
    Engine,
}

impl Socket {
    pub const ALL: [Self; 2] = [Self::Api, Self::Engine];

    pub fn name(self) -> &'static str {
        match self {
            Self::Api => "api",
            Self::Engine => "engine",
        }
    }
}

/// Each is safe to ask twice.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Facts,
    FindDaemon,
    StartDaemon,
    IsUnused,
    PlanFirstDeploy(StackName, Box<UpRequest>),
    /// The path of the engine's socket, once it has accepted a connection.
    Engine,
    Entry(PathBuf),
    Digest(PathBuf),
    Text(PathBuf),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub data_dir: PathBuf,
    pub home: Option<PathBuf>,
    pub hostname: String,
    pub architecture: String,
    pub is_cluster: bool,
    /// If one runs.
    pub daemon_version: Option<String>,
}

/// An [`Error`] on its way.
#[derive(Serialize, Deserialize)]
pub struct Failure {
    exit: u8,
    message: String,
    hint: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { exit: error.exit.0, message: error.message, hint: error.hint }
    }
}

impl Failure {
    pub fn on(self, host: &str) -> Error {
        let mut error = Error::unknown(format!("on {host}: {}", self.message));
        (error.exit, error.hint) = (Exit(self.exit), self.hint);
        error
    }
}
