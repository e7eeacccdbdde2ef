//! The proxy's side of the control protocol.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use ipc::{Channel, DataDir};
use model::InstanceId;
use model::port::Listen;
use model::routes::{ProxyReply, ProxyRequest};
use model::traffic::Traffic;
use model::trial::TrialId;
use tls::IdentityFile;
use tokio::net::UnixListener;
use tokio::task::JoinSet;

use crate::listener::{ACCEPT_PAUSE, Lifecycle, Listener};
use crate::proxies::stored_routes;
use crate::table::Table;
use crate::{ProxyError, Settings, lock};

/// A proxy within the caller's runtime. Dropping it removes its socket.
pub struct Proxy {
    path: PathBuf,
    socket: UnixListener,
    state: Arc<State>,
}

struct State {
    table: Mutex<Table>,
    /// Locked while a listener closes, so that nobody is told of it before it is closed.
    listeners: tokio::sync::Mutex<BTreeMap<Listen, Listener>>,
    lifecycle: Arc<Lifecycle>,
}

impl Proxy {
    /// Binds the control socket at `path`, and takes up the stored routes.
    pub fn bind(data_dir: &DataDir, path: PathBuf, settings: Settings) -> Result<Self, ProxyError> {
        let boot = ipc::boot_id().map_err(ProxyError::BootId)?;
        let socket =
            ipc::listen(&path).map_err(|source| ProxyError::Listen { socket: path.clone(), source })?;
        // Only after binding: a table stored later than this read is also sent to the socket.
        let mut table = Table::new(Arc::new(settings), IdentityFile::new(data_dir.node_identity()));
        if let Some(routes) = stored_routes(data_dir, &boot) {
            // An empty table has no generation, so it refuses none.
            let _ = table.apply(&routes);
        }
        let state = State { table: table.into(), listeners: Default::default(), lifecycle: Arc::default() };
        Ok(Self { path, socket, state: Arc::new(state) })
    }

    /// Returns once the proxy is retired and its last connection has ended.
    pub async fn serve(self) {
        let mut callers = JoinSet::new();
        let mut finished = std::pin::pin!(self.state.lifecycle.finished());
        loop {
            tokio::select! {
                () = &mut finished => return,
                Some(_) = callers.join_next() => {}
                accepted = self.socket.accept() => match accepted {
                    Ok((stream, _)) => drop(callers.spawn(self.state.clone().converse(Channel::new(stream)))),
                    Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
                },
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

type Received = io::Result<Option<ProxyRequest>>;

impl State {
    async fn converse(self: Arc<Self>, mut channel: Channel) -> io::Result<()> {
        let mut early = None;
        loop {
            let received = match early.take() {
                Some(received) => received,
                None => channel.receive().await,
            };
            let request = match received {
                Ok(Some(request)) => request,
                Ok(None) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    channel.send(&ProxyReply::Refused(format!("cannot read the request: {error}"))).await?;
                    continue;
                }
                Err(error) => return Err(error),
            };
            // Keeps a retiring proxy alive until the reply is sent.
            let is_answered_soon = !matches!(request, ProxyRequest::AwaitWithdrawal(_));
            let _replying = is_answered_soon.then(|| self.lifecycle.connections.enter());
            let mut lent = None;
            let done =
                |result: Result<(), String>| result.map_or_else(ProxyReply::Refused, |()| ProxyReply::Done);
            let reply = match request {
                ProxyRequest::SetRoutes(routes) => done(lock(&self.table).apply(&routes)),
                ProxyRequest::Drain(instance) => {
                    early = read_on_until(self.drained(&instance), &mut channel).await?;
                    ProxyReply::Done
                }
                ProxyRequest::AwaitWithdrawal(trials) => {
                    early = read_on_until(self.withdrawal(&trials), &mut channel).await?;
                    ProxyReply::Done
                }
                ProxyRequest::Evidence => ProxyReply::Evidence(lock(&self.table).comparisons.findings()),
                ProxyRequest::Traffic => ProxyReply::Traffic(Traffic {
                    pid: std::process::id(),
                    services: lock(&self.table).traffic(),
                }),
                ProxyRequest::AddListener(listen) => done(self.add(listen, channel.take_descriptor()).await),
                ProxyRequest::RemoveListener(listen) => self.remove(listen).await,
                ProxyRequest::LendListener(listen) => done(self.lend(listen).await.map(|fd| lent = Some(fd))),
                ProxyRequest::Status => self.status().await,
                ProxyRequest::Retire => self.retire().await,
            };
            channel.send_with(&reply, lent.as_ref().map(AsFd::as_fd)).await?;
        }
    }

    async fn drained(&self, instance: &InstanceId) {
        let Some(in_flight) = lock(&self.table).in_flight(instance) else { return };
        in_flight.empty().await;
    }

    async fn withdrawal(&self, trials: &BTreeSet<TrialId>) {
        let withdrawals = lock(&self.table).comparisons.withdrawals.clone();
        loop {
            let next = withdrawals.notified();
            if trials.iter().any(|trial| lock(&self.table).comparisons.is_withdrawn(trial)) {
                return;
            }
            next.await;
        }
    }

    async fn add(&self, listen: Listen, fd: Option<OwnedFd>) -> Result<(), String> {
        let mut listeners = self.listeners.lock().await;
        if self.lifecycle.is_retiring() {
            return Err("this proxy is retiring".to_owned());
        }
        if let Entry::Vacant(entry) = listeners.entry(listen) {
            let fd = fd.ok_or_else(|| format!("no socket came with {listen}"))?;
            let port = lock(&self.table).port(listen);
            let started = Listener::start(listen, fd, port, self.lifecycle.clone());
            entry.insert(started.map_err(|error| format!("cannot serve {listen}: {error}"))?);
        }
        Ok(())
    }

    async fn remove(&self, listen: Listen) -> ProxyReply {
        let mut listeners = self.listeners.lock().await;
        if let Some(listener) = listeners.remove(&listen) {
            listener.close().await;
        }
        ProxyReply::Done
    }

    async fn lend(&self, listen: Listen) -> Result<OwnedFd, String> {
        let listeners = self.listeners.lock().await;
        let listener = listeners.get(&listen).ok_or_else(|| format!("not listening on {listen}"))?;
        listener.lend().map_err(|error| format!("cannot lend {listen}: {error}"))
    }

    async fn status(&self) -> ProxyReply {
        let listeners = self.listeners.lock().await.keys().copied().collect();
        ProxyReply::Status { pid: std::process::id(), retiring: self.lifecycle.is_retiring(), listeners }
    }

    async fn retire(&self) -> ProxyReply {
        let mut listeners = self.listeners.lock().await;
        while let Some((_, listener)) = listeners.pop_first() {
            listener.close().await;
        }
        self.lifecycle.retire();
        ProxyReply::Done
    }
}

/// Reads on meanwhile, to notice a caller that gives up. Returns a request that came early.
async fn read_on_until(
    done: impl Future<Output = ()>,
    channel: &mut Channel,
) -> io::Result<Option<Received>> {
    let mut done = std::pin::pin!(done);
    let early = tokio::select! {
        biased;
        () = &mut done => return Ok(None),
        received = channel.receive() => received,
    };
    if let Ok(None) = early {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    done.await;
    Ok(Some(early))
}
