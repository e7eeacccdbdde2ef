//! The daemon's handle on the supervisor.

mod connection;
mod launch;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ipc::DataDir;
use model::port::Listen;
use model::{InstanceId, Millis, StackName};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};

use self::connection::{Link, Pending};
use crate::wire::{self, Error, Notice, Process, Request, Spawn, Started};

const CONNECT_PATIENCE: Duration = Duration::from_secs(20);
/// Longer than the supervisor itself waits for a proxy or a new binary, so that its reason gets through.
const CALL_PATIENCE: Duration = Duration::from_secs(90);
/// How many connections may be lost under one call.
const CALL_TRIES: usize = 5;
const QUEUE_LENGTH: usize = 256;

/// Starts a supervisor whenever none runs, and reconnects until it is detached or the last clone is dropped.
///
/// Every call is safe to repeat, waits a bounded time for a connection, and may be dropped midway.
#[derive(Clone)]
pub struct Supervisor {
    calls: mpsc::Sender<Pending>,
    link: watch::Receiver<Link>,
}

impl Supervisor {
    /// Call it within a runtime, once the data folder has been created.
    pub fn attach(data_dir: DataDir) -> (Self, mpsc::Receiver<Notice>) {
        let (calls, queued) = mpsc::channel(QUEUE_LENGTH);
        let (notices, received) = mpsc::channel(QUEUE_LENGTH);
        let (link_sender, link) = watch::channel(Link::Down("it has not answered yet".to_owned()));
        tokio::spawn(connection::maintain(data_dir, queued, notices, link_sender));
        (Self { calls, link }, received)
    }

    /// Starts the instance once, however often it is called before [`Self::forget`].
    pub async fn start(&self, spawn: Spawn) -> Result<Started, Error> {
        self.call(Request::Start(spawn)).await
    }

    /// Signals the process group, and kills the whole tree after `grace`. The end comes as a [`Notice`].
    ///
    /// `false` means that it never ran, and that this daemon cannot start it without forgetting it first.
    pub async fn stop(&self, instance: &InstanceId, signal: i32, grace: Millis) -> Result<bool, Error> {
        self.call(Request::Stop { instance: instance.clone(), signal, grace }).await
    }

    /// `None` if it never ran in this boot, or has been forgotten.
    pub async fn find(&self, instance: &InstanceId) -> Result<Option<Process>, Error> {
        self.call(Request::Find { instance: instance.clone() }).await
    }

    /// Drops all memory of an instance that ended or never ran. Its logs stay.
    pub async fn forget(&self, instance: &InstanceId) -> Result<(), Error> {
        self.call(Request::Forget { instance: instance.clone() }).await
    }

    /// Holds exactly these addresses for the stack, or changes nothing. Port 0 picks a free one.
    pub async fn listen(&self, stack: &StackName, listens: Vec<Listen>) -> Result<Vec<Listen>, Error> {
        self.call(Request::Listen { stack: stack.clone(), listens }).await
    }

    /// Has the proxy serve a socket that listens in another network namespace, in place of any other
    /// under that key. It is independent of [`Self::listen`], and the key is never bound.
    ///
    /// It is lost if the supervisor and the proxy die together, so repeat this on [`Notice::Connected`].
    pub async fn hand(&self, stack: &StackName, listen: Listen, socket: OwnedFd) -> Result<(), Error> {
        let inode = wire::inode(&socket).ok_or_else(|| Error::Refused("the socket is not open".into()))?;
        self.call_with(Request::Hand { stack: stack.clone(), listen, inode }, Some(Arc::new(socket))).await
    }

    /// Lets go of every socket that was handed in for the stack, except these.
    pub async fn retain_handed(&self, stack: &StackName, listens: BTreeSet<Listen>) -> Result<(), Error> {
        self.call(Request::RetainHanded { stack: stack.clone(), listens }).await
    }

    /// The supervisor, the serving proxy, then each retiring one. It waits until a proxy serves.
    pub async fn helper_pids(&self) -> Result<Vec<u32>, Error> {
        self.call(Request::HelperPids {}).await
    }

    /// Returns once the supervisor and the serving proxy run `binary`.
    pub async fn upgrade(&self, binary: &Path) -> Result<(), Error> {
        let binary = std::path::absolute(binary).ok().filter(|path| path.to_str().is_some());
        let binary =
            binary.ok_or_else(|| Error::Refused("the binary's path is empty or not UTF-8".into()))?;
        self.call(Request::Upgrade { binary, ticket: fastrand::u64(..) }).await
    }

    /// Says that the daemon stops on purpose, so that it is not restarted.
    ///
    /// With no live process and no listener, the supervisor and the proxies are gone when it returns.
    pub async fn detach(&self) -> Result<(), Error> {
        let result = self.call::<bool>(Request::Detach {}).await;
        if *self.link.borrow() == Link::Detached { Ok(()) } else { result.map(drop) }
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        self.call_with(request, None).await
    }

    async fn call_with<T: DeserializeOwned>(
        &self,
        request: Request,
        socket: Option<Arc<OwnedFd>>,
    ) -> Result<T, Error> {
        let deadline = Instant::now() + CALL_PATIENCE;
        for _ in 0..CALL_TRIES {
            self.connected().await?;
            let (answer, answered) = oneshot::channel();
            let exchange = async {
                self.calls
                    .send(Pending { request: request.clone(), socket: socket.clone(), answer })
                    .await
                    .ok()?;
                answered.await.ok()
            };
            let late = |_| Error::Unavailable("the supervisor did not answer in time".to_owned());
            if let Some(answer) = timeout_at(deadline, exchange).await.map_err(late)? {
                return serde_json::from_value(answer?).map_err(|error| {
                    Error::Refused(format!("the supervisor's answer is not understood: {error}"))
                });
            }
        }
        Err(Error::Unavailable("the connection to the supervisor keeps breaking".to_owned()))
    }

    async fn connected(&self) -> Result<(), Error> {
        let mut link = self.link.clone();
        let settled = link.wait_for(|link| !matches!(link, Link::Down(_)));
        drop(tokio::time::timeout(CONNECT_PATIENCE, settled).await);
        match &*self.link.borrow() {
            Link::Up => Ok(()),
            Link::Down(why) => Err(Error::Unavailable(format!("cannot reach the supervisor: {why}"))),
            Link::Detached => Err(Error::Unavailable("the daemon is stopping".to_owned())),
        }
    }
}
