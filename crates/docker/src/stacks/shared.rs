//! What the calls of [`super::Stacks`] and its tasks share.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use ipc::DataDir;
use model::{Backoff, Digest, ServiceName, StackName};
use sha2::{Digest as _, Sha256};
use store::{Store, Txn};
use supervisor::Supervisor;
use tokio::sync::watch;

use super::ledger::{Ledger, Record, Site};
use super::{Connection, State};
use crate::{Engine, EngineError};

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

pub struct Shared {
    pub data_dir: DataDir,
    pub supervisor: Supervisor,
    pub owner: String,
    /// How long a checked image keeps its tag when no provision names it.
    pub tag_grace: Duration,
    pub connection: watch::Sender<Option<Connection>>,
    pub state: watch::Sender<State>,
    /// Held while a network is made or removed: the engine would make two of one name.
    pub networks: tokio::sync::Mutex<()>,
    /// Held while a tag is added or removed, so that a check's tag cannot be taken in passing.
    pub tags: tokio::sync::Mutex<()>,
    /// Held while the anchors' image and binary are made or removed.
    pub program: tokio::sync::Mutex<()>,
    /// Set on a node of a cluster, to the engine that it takes if none is in use.
    pub supplied_at: OnceLock<PathBuf>,
    ledger: Mutex<Ledger>,
    store: Mutex<Box<dyn Store>>,
    problems: Mutex<BTreeMap<(StackName, Option<ServiceName>), String>>,
}

/// Why something is not in place.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    /// Nothing is known, or it will pass.
    #[error("{0}")]
    Passing(String),
    #[error("{0}")]
    Refused(String),
}

impl Trouble {
    /// Says what was being done, unless the engine is down, which says it all.
    pub fn of(doing: impl std::fmt::Display, error: &EngineError) -> Self {
        match error {
            EngineError::Unknown { .. } => Self::Passing(error.to_string()),
            _ if error.is_conflict() => Self::Passing(format!("cannot {doing}: {error}")),
            _ => Self::Refused(format!("cannot {doing}: {error}")),
        }
    }
}

impl From<EngineError> for Trouble {
    fn from(error: EngineError) -> Self {
        if error.is_unknown() || error.is_conflict() {
            Self::Passing(error.to_string())
        } else {
            Self::Refused(error.to_string())
        }
    }
}

impl From<supervisor::Error> for Trouble {
    fn from(error: supervisor::Error) -> Self {
        if error.is_transient() { Self::Passing(error.to_string()) } else { Self::Refused(error.to_string()) }
    }
}

pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// 50 ms after one failure, doubling up to `most`.
pub const fn retries(most: Duration) -> Backoff {
    Backoff::new(Duration::from_millis(50), most)
}

pub fn short_hash(bytes: &[u8]) -> String {
    Digest::from(<[u8; 32]>::from(Sha256::digest(bytes))).as_str()[..12].to_owned()
}

/// The same for a folder whose store was lost, so that its containers are found again.
fn derive_owner(data_dir: &DataDir) -> String {
    let id = std::fs::read("/etc/machine-id").ok().filter(|id| !id.is_empty());
    // The line's end is in the hash that existing containers are labelled with.
    let machine = id.unwrap_or_else(|| format!("{}\n", model::host::name()).into_bytes());
    let root = data_dir.root().canonicalize().unwrap_or_else(|_| data_dir.root().into());
    short_hash(&[&machine, root.as_os_str().as_bytes()].concat())
}

impl Shared {
    pub fn new(
        data_dir: DataDir,
        store: Box<dyn Store>,
        ledger: Ledger,
        supervisor: Supervisor,
        tag_grace: Duration,
    ) -> Self {
        let shared = Self {
            owner: ledger.site().map_or_else(|| derive_owner(&data_dir), |site| site.owner.clone()),
            data_dir,
            supervisor,
            tag_grace,
            connection: watch::Sender::default(),
            state: watch::Sender::default(),
            networks: tokio::sync::Mutex::default(),
            tags: tokio::sync::Mutex::default(),
            program: tokio::sync::Mutex::default(),
            supplied_at: OnceLock::new(),
            ledger: ledger.into(),
            store: store.into(),
            problems: Mutex::default(),
        };
        shared.publish_connection();
        shared.publish();
        shared
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        lock(&self.ledger)
    }

    pub fn record(&self, stack: &StackName) -> Record {
        self.ledger().stacks().get(stack).cloned().unwrap_or_default()
    }

    pub fn default_socket(&self) -> PathBuf {
        self.supplied_at.get().cloned().unwrap_or_else(|| DEFAULT_SOCKET.into())
    }

    /// The engine in use. With none, as after the store was lost, the default one becomes it.
    pub fn engine(&self) -> Engine {
        if let Some(connection) = &*self.connection.borrow() {
            return connection.engine.clone();
        }
        let socket = self.default_socket();
        {
            let mut ledger = self.ledger();
            if ledger.site().is_none() {
                ledger.set_site(Site { owner: self.owner.clone(), socket: socket.clone(), engine_id: None });
            }
        }
        self.publish_connection();
        self.connection.borrow().as_ref().map_or_else(|| Engine::new(socket), |known| known.engine.clone())
    }

    pub fn publish_connection(&self) {
        let ledger = self.ledger();
        let Some(site) = ledger.site() else { return };
        self.connection.send_if_modified(|connection| {
            let is_new = connection.as_ref().is_none_or(|known| known.engine.socket() != site.socket);
            if is_new {
                *connection =
                    Some(Connection { engine: Engine::new(site.socket.clone()), owner: site.owner.clone() });
            }
            is_new
        });
    }

    /// Brings [`State`] in line with the ledger.
    pub fn publish(&self) {
        let ledger = self.ledger();
        let mut state = State { problem: lock(&self.problems).values().next().cloned(), ..State::default() };
        for (stack, record) in ledger.stacks().iter().filter(|(_, record)| record.is_provisioned) {
            state.provisioned.insert(stack.clone());
            for service in record.needs.anchors.keys() {
                let key = (stack.clone(), service.clone());
                state.addresses.extend(record.listens(service).map(|listens| (key, listens)));
            }
        }
        self.state.send_if_modified(|published| std::mem::replace(published, state) != *published);
    }

    /// A stack has one problem of its own, and one for each anchor that cannot forward.
    pub fn set_problem(&self, stack: &StackName, service: Option<&ServiceName>, problem: Option<String>) {
        let key = (stack.clone(), service.cloned());
        let before = match &problem {
            Some(problem) => lock(&self.problems).insert(key, problem.clone()),
            None => lock(&self.problems).remove(&key),
        };
        if before != problem {
            problem.inspect(|problem| tracing::warn!("stack {stack}: {problem}"));
            self.publish();
        }
    }

    /// Returns once every change made so far is durable.
    pub async fn store(self: &Arc<Self>) -> Result<(), Trouble> {
        let shared = self.clone();
        let stored = tokio::task::spawn_blocking(move || shared.write()).await;
        stored.map_err(|error| error.to_string()).flatten().map_err(Trouble::Passing)
    }

    fn write(&self) -> Result<(), String> {
        let mut store = lock(&self.store);
        loop {
            let (mut keys, mut txn, mut bytes) = (Vec::new(), Txn::default(), 0);
            let mut ledger = self.ledger();
            while let Some(key) = ledger.unstored.first().filter(|_| keys.len() < store::MAX_OPS) {
                let operation = ledger.operation(key).map_err(|error| error.to_string());
                let operation = operation.inspect_err(|_| ledger.unstored.extend(keys.clone()))?;
                bytes += operation.bytes();
                if bytes > store::MAX_TXN_BYTES && !keys.is_empty() {
                    break;
                }
                txn.ops.push(operation);
                keys.extend(ledger.unstored.pop_first());
            }
            drop(ledger);
            if keys.is_empty() {
                return Ok(());
            }
            if let Err(error) = store.commit(&txn) {
                self.ledger().unstored.extend(keys);
                return Err(error.to_string());
            }
        }
    }
}
