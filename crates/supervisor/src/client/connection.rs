//! The task that keeps a connection to the supervisor and matches answers to calls.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use ipc::{Channel, DataDir};
use model::Backoff;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};

use super::launch::connect_or_start;
use crate::os::pidfd::Pidfd;
use crate::wire::{self, Call, Error, Message, Notice, Request};

const CALLS_IN_FLIGHT: usize = 1024;
const HELPER_PATIENCE: Duration = Duration::from_secs(30);
/// A connection that lasted this long was no part of a crash loop.
const STEADY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Link {
    Down(String),
    Up,
    Detached,
}

/// Dropping `answer` tells the caller that the connection was lost.
pub struct Pending {
    pub request: Request,
    pub socket: Option<Arc<OwnedFd>>,
    pub answer: oneshot::Sender<Result<Value, Error>>,
}

struct Connection {
    reading: Channel,
    writing: Channel,
    supervisor: Option<Pidfd>,
}

enum Ending {
    Lost,
    Abandoned,
    Detached { exits: bool, call: Pending },
}

/// Notices wait here, so that a daemon which awaits a call before it reads them still gets its answer.
/// There is at most one for each instance, since a new connection's snapshot replaces what came before.
struct Inbox {
    waiting: VecDeque<Notice>,
    notices: mpsc::Sender<Notice>,
}

pub async fn maintain(
    data_dir: DataDir,
    mut calls: mpsc::Receiver<Pending>,
    notices: mpsc::Sender<Notice>,
    link: watch::Sender<Link>,
) {
    let mut inbox = Inbox { waiting: VecDeque::new(), notices };
    let mut failures = 0;
    loop {
        let (mut connection, snapshot) = tokio::select! {
            biased;
            () = link.closed() => return,
            opened = open_eventually(&data_dir, &link, &mut failures) => opened,
            () = async { loop { inbox.deliver().await } } => continue,
        };
        let opened_at = Instant::now();
        inbox.push(snapshot);
        link.send_replace(Link::Up);
        match connection.serve(&mut calls, &mut inbox).await {
            Ending::Abandoned => return,
            Ending::Detached { exits, call } => {
                let Connection { reading, writing, supervisor } = connection;
                drop((reading, writing));
                if let Some(supervisor) = supervisor.filter(|_| exits)
                    && timeout(HELPER_PATIENCE, supervisor.ended()).await.is_err()
                {
                    tracing::warn!("the supervisor has not exited");
                }
                link.send_replace(Link::Detached);
                let _ = call.answer.send(Ok(exits.into()));
                return;
            }
            Ending::Lost => {
                link.send_replace(Link::Down("the connection was lost".to_owned()));
                inbox.push(Notice::Disconnected);
                failures = if opened_at.elapsed() < STEADY { failures + 1 } else { 0 };
            }
        }
    }
}

async fn open_eventually(
    data_dir: &DataDir,
    link: &watch::Sender<Link>,
    failures: &mut u32,
) -> (Connection, Notice) {
    loop {
        sleep(Backoff::millis(2, 2_000).after_repeat(*failures)).await;
        let why = match timeout(HELPER_PATIENCE, Connection::open(data_dir)).await {
            Ok(Ok(opened)) => return opened,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".to_owned(),
        };
        *failures = failures.saturating_add(1);
        if link.send_replace(Link::Down(why.clone())) != Link::Down(why.clone()) {
            tracing::warn!("cannot reach the supervisor: {why}");
        }
    }
}

impl Connection {
    async fn open(data_dir: &DataDir) -> io::Result<(Self, Notice)> {
        let stream = connect_or_start(data_dir).await?;
        let supervisor = wire::peer_pid(&stream).and_then(Pidfd::open).ok();
        let (mut reading, mut writing) = wire::split(stream)?;
        writing.send(&Call { id: 0, request: Request::Attach {} }).await?;
        match reading.receive().await? {
            Some(Message::Notice(snapshot @ Notice::Connected { .. })) => {
                Ok((Self { reading, writing, supervisor }, snapshot))
            }
            Some(Message::Failure { error, .. }) => Err(io::Error::other(decode(error))),
            _ => Err(io::Error::other("it closed the connection")),
        }
    }

    async fn serve(&mut self, calls: &mut mpsc::Receiver<Pending>, inbox: &mut Inbox) -> Ending {
        let mut in_flight = HashMap::<u64, Pending>::new();
        let mut last_id = 0;
        loop {
            tokio::select! {
                () = inbox.deliver() => {}
                call = calls.recv(), if in_flight.len() < CALLS_IN_FLIGHT => {
                    let Some(call) = call else { return Ending::Abandoned };
                    if call.answer.is_closed() {
                        continue;
                    }
                    last_id += 1;
                    // The supervisor reads while it writes, so this cannot wait for our own reading.
                    let socket = call.socket.as_deref().map(AsFd::as_fd);
                    match self.writing.send_with(&Call { id: last_id, request: &call.request }, socket).await {
                        Ok(()) => drop(in_flight.insert(last_id, call)),
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                            let _ = call.answer.send(Err(unsendable(&call.request, &error)));
                        }
                        Err(_) => return Ending::Lost,
                    }
                }
                message = self.reading.receive() => {
                    let (id, result) = match message {
                        Ok(Some(Message::Answer { id, value })) => (id, Ok(value)),
                        Ok(Some(Message::Failure { id, error })) => (id, Err(decode(error))),
                        Ok(Some(Message::Notice(notice))) => {
                            inbox.push(notice);
                            continue;
                        }
                        Err(error) if error.kind() == io::ErrorKind::InvalidData => continue,
                        Ok(None) | Err(_) => return Ending::Lost,
                    };
                    let Some(call) = in_flight.remove(&id) else { continue };
                    if let (Request::Detach {}, Ok(exits)) = (&call.request, &result) {
                        return Ending::Detached { exits: *exits == true, call };
                    }
                    let _ = call.answer.send(result);
                }
            }
        }
    }
}

/// Only a path that is not UTF-8 has no JSON form.
fn unsendable(request: &Request, error: &io::Error) -> Error {
    match request {
        Request::Start(spawn) => {
            Error::CouldNotStart(format!("working folder {:?}: {error}", spawn.working_dir))
        }
        _ => Error::Refused(error.to_string()),
    }
}

/// A kind of error from a later release is still an error.
fn decode(error: Value) -> Error {
    serde_json::from_value(error.clone()).unwrap_or_else(|_| Error::Refused(error.to_string()))
}

impl Inbox {
    fn push(&mut self, notice: Notice) {
        match notice {
            Notice::Disconnected => self.waiting.clear(),
            Notice::ProxyStarted => self.waiting.retain(|waiting| *waiting != Notice::ProxyStarted),
            Notice::Connected { .. } | Notice::Exited { .. } => {}
        }
        self.waiting.push_back(notice);
    }

    /// Hands over one notice, and never returns while there is none. Cancel-safe.
    async fn deliver(&mut self) {
        if self.waiting.is_empty() {
            return std::future::pending().await;
        }
        let room = self.notices.reserve().await;
        if let (Some(notice), Ok(room)) = (self.waiting.pop_front(), room) {
            room.send(notice);
        }
    }
}
