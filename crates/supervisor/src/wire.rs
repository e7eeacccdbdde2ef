//! What the daemon and the supervisor say to each other.
//!
//! The two may be a release apart. Add fields with `#[serde(default)]`; never rename or remove one.
//! An unknown request is refused, and an unknown notice is skipped.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;

use ipc::Channel;
use model::instance::Exit;
use model::port::{BindError, Listen};
use model::{InstanceId, Millis, StackName, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spawn {
    pub instance: InstanceId,
    /// A program without a slash is looked up in the `PATH` of `environment`.
    pub command: Vec<String>,
    /// The whole environment: nothing is inherited.
    pub environment: BTreeMap<String, String>,
    pub working_dir: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Started {
    pub pid: u32,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub instance: InstanceId,
    pub started: Started,
    /// Set once the whole tree is gone.
    pub exit: Option<(Exit, Timestamp)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// First on every connection: all that was started in this boot and has not been forgotten.
    Connected {
        processes: Vec<Process>,
    },
    Disconnected,
    /// The whole tree is gone and its output is in the log. `at` is when the main process ended.
    Exited {
        instance: InstanceId,
        exit: Exit,
        at: Timestamp,
    },
    ProxyStarted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Error {
    /// Final for the instance: a daemon that starts it again before forgetting it gets the same answer.
    #[error("{0}")]
    CouldNotStart(String),
    #[error(transparent)]
    Bind(BindError),
    /// It may work later. It may also have been done already, which repeating the call will show.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

/// The request stays generic so that one of a later release can still be refused by its `id`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Call<R> {
    pub id: u64,
    pub request: R,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Request {
    /// Comes first, and is answered by `Notice::Connected`. It ends any earlier connection.
    Attach {},
    Start(Spawn),
    Stop {
        instance: InstanceId,
        signal: i32,
        grace: Millis,
    },
    Find {
        instance: InstanceId,
    },
    Forget {
        instance: InstanceId,
    },
    Listen {
        stack: StackName,
        listens: Vec<Listen>,
    },
    /// Carries a socket that listens in another network namespace. `inode` tells it from a stray descriptor.
    Hand {
        stack: StackName,
        listen: Listen,
        inode: u64,
    },
    RetainHanded {
        stack: StackName,
        listens: BTreeSet<Listen>,
    },
    HelperPids {},
    /// `exec` ends the connection. The new image answers the repeated call, which it knows by `ticket`.
    Upgrade {
        binary: PathBuf,
        ticket: u64,
    },
    /// Answered by whether the supervisor will exit once the connection closes.
    Detach {},
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Answer { id: u64, value: serde_json::Value },
    Failure { id: u64, error: serde_json::Value },
    Notice(Notice),
}

/// A reading and a writing half, so that two ends which both have much to send cannot block each other.
pub(crate) fn split(stream: UnixStream) -> io::Result<(Channel, Channel)> {
    let reading = stream.into_std()?;
    let writing = reading.try_clone()?;
    Ok((Channel::new(UnixStream::from_std(reading)?), Channel::new(UnixStream::from_std(writing)?)))
}

/// The same for every copy of a socket, and different for any other that is open.
pub(crate) fn inode(socket: impl AsFd) -> Option<u64> {
    rustix::fs::fstat(socket).ok().map(|stat| stat.st_ino)
}

pub(crate) fn peer_pid(stream: &UnixStream) -> io::Result<u32> {
    let pid = stream.peer_cred()?.pid().and_then(|pid| u32::try_from(pid).ok()).filter(|&pid| pid > 0);
    pid.ok_or_else(|| io::Error::other("the other end is in another PID namespace"))
}
