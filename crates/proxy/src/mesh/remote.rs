//! One remote backend of one port: what we have learnt about it, and how we find that it is back.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use model::RevisionNumber;
use model::routes::Remote;
use tokio::time::sleep;

use super::Mesh;
use super::peer::Peer;
use super::wire::{Ask, Errand, Note, Vacancy};
use crate::endpoint::RETRY;
use crate::lock;
use crate::meter::{RevisionMeter, ServiceMeter};
use crate::port::Port;

pub struct RemoteEndpoint {
    pub remote: Remote,
    pub meter: Arc<RevisionMeter>,
    pub(super) peer: Arc<Peer>,
    port: Weak<Port>,
    /// The routes' count, until the node itself says otherwise.
    ready: AtomicUsize,
    instead: Mutex<Option<RevisionNumber>>,
    is_looking: AtomicBool,
    has_failed: AtomicBool,
    speaks_http: AtomicBool,
}

impl RemoteEndpoint {
    /// Keeps those of `before` that did not change, and leaves out nodes that are no peers.
    pub fn all(
        remotes: &[Remote],
        before: &[Arc<Self>],
        mesh: &Mesh,
        port: &Arc<Port>,
        meter: &ServiceMeter,
    ) -> Vec<Arc<Self>> {
        let known: HashMap<_, _> =
            before.iter().map(|old| ((old.remote.node, old.remote.revision), old)).collect();
        let endpoint = |remote: &Remote| {
            let peer = mesh.peer(remote.node)?;
            let old = known.get(&(remote.node, remote.revision));
            if let Some(&same) = old.filter(|old| old.remote == *remote && Arc::ptr_eq(&old.peer, &peer)) {
                return Some(same.clone());
            }
            Some(Arc::new(Self {
                remote: remote.clone(),
                meter: meter.of(remote.revision),
                peer,
                port: Arc::downgrade(port),
                ready: AtomicUsize::new(remote.ready as usize),
                instead: Mutex::default(),
                is_looking: AtomicBool::new(false),
                has_failed: AtomicBool::new(false),
                speaks_http: AtomicBool::new(false),
            }))
        };
        remotes.iter().filter_map(endpoint).collect()
    }

    /// How many instances it stands for now. At 0 it gets no client until a look has found one.
    pub fn weight(&self) -> usize {
        if self.peer.is_down() { 0 } else { self.ready.load(Relaxed) }
    }

    /// The revision that the node has offered in place of the one in our routes.
    pub fn instead(&self) -> Option<RevisionNumber> {
        lock(&self.instead).filter(|_| !self.peer.is_down())
    }

    pub fn speaks_http(&self) -> bool {
        self.speaks_http.load(Relaxed)
    }

    /// Returns whether this is news.
    pub fn mark_http(&self) -> bool {
        !self.speaks_http() && !self.speaks_http.swap(true, Relaxed)
    }

    pub(super) fn ask(&self, revision: RevisionNumber, errand: Errand) -> Ask {
        Ask { port: self.remote.port.clone(), revision, takes_rising: self.remote.takes_rising, errand }
    }

    pub(super) fn mark_refused(&self, vacancy: Vacancy) {
        self.learn(Vacancy { ready: 0, ..vacancy });
    }

    /// For a fault of the path, or of the far proxy.
    pub(super) fn mark_failed(&self, cause: &dyn Display) {
        self.learn(Vacancy::default());
        if !self.has_failed.swap(true, Relaxed) && !self.peer.is_down() {
            let (port, node) = (&self.remote.port, &self.peer.name);
            tracing::info!("cannot reach {}.{} on node {node}: {cause}", port.stack, port.service);
        }
    }

    fn learn(&self, vacancy: Vacancy) {
        // Nobody asks again once it has a weight, and the node may have been caught halfway to the routes' count.
        let ready = if vacancy.ready == 0 { 0 } else { vacancy.ready.max(self.remote.ready as usize) };
        self.ready.store(ready, Relaxed);
        *lock(&self.instead) = vacancy.instead;
    }

    /// If it has no weight, asks the node in the background for as long as the port has clients.
    pub fn look_again(self: &Arc<Self>) {
        if self.weight() > 0 || self.is_looking.swap(true, Relaxed) {
            return;
        }
        let endpoint = Arc::downgrade(self);
        tokio::spawn(async move {
            let mut backoff = RETRY;
            loop {
                sleep(backoff.after_failure()).await;
                let Some(endpoint) = endpoint.upgrade() else { return };
                if !endpoint.look().await {
                    return endpoint.is_looking.store(false, Relaxed);
                }
            }
        });
    }

    /// Returns whether to look again.
    async fn look(&self) -> bool {
        let ask = self.ask(self.remote.revision, Errand::Look);
        let offered = self.instead();
        match async { self.peer.call(ask).await?.answer().await }.await {
            Ok((Note::Vacancy(vacancy), _)) => {
                self.learn(vacancy);
                self.has_failed.store(false, Relaxed);
                self.peer.mark_up();
            }
            Ok(_) => self.mark_failed(&super::wire::malformed()),
            Err(error) => self.mark_failed(&error),
        }
        let Some(port) = self.port.upgrade() else { return false };
        if self.weight() > 0 || self.instead() != offered {
            port.wake();
        }
        self.weight() == 0 && port.has_clients()
    }
}
