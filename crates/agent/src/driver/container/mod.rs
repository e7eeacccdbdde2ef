//! Runs an instance as a container on the Docker engine.
//!
//! All that we know of containers is in the [`Ledger`], and gets there by inspecting one: after an
//! event, after a call of ours, and for each of them whenever the engine is reached anew. The agent's
//! loop reads the ledger, so a start, an exit and a recovery all take one path.

mod body;
mod exec;
mod files;
mod follow;
#[cfg(test)]
mod format_1;
mod hook;
mod hook_exec;
mod image;
mod inspect;
mod ledger;
mod logs;
mod one_off;
mod pid;
mod remove;
mod rewrite;
mod start;
mod stop;
mod template;
mod tree;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use docker::{Connection, Engine, EngineError, Stacks};
use ipc::DataDir;
use model::{InstanceId, SlotKey};
use tokio::sync::{Semaphore, watch};
use tokio::time::Instant;

pub use self::ledger::{Ending, Ledger, Life, Reach};
pub use self::pid::boot_time;
pub use self::remove::Removal;

use self::template::Machine;
use super::files::Files;
use super::turns::Turns;
use crate::RETRY;
use crate::Supplies;

/// More at once only make each slower, until the engine's answers come too late.
const STARTS_AT_ONCE: usize = 16;
const INSPECTIONS_AT_ONCE: usize = 32;
const REMOVALS_AT_ONCE: usize = 4;

pub struct ContainerDriver {
    data_dir: DataDir,
    pub stacks: Stacks,
    pub(super) files: Files,
    machine: Machine,
    ledger: watch::Sender<Ledger>,
    /// Held while an instance's container is made, started or removed.
    work: Turns,
    /// Held from asking about a container until the answer is in the ledger, which keeps answers in order.
    looks: Turns,
    starts: Semaphore,
    inspections: Semaphore,
    removals: Semaphore,
    /// Removals give way to these.
    /// The slots whose checks a rollout depends on.
    judged: watch::Sender<BTreeSet<SlotKey>>,
    starting: watch::Sender<Starting>,
    /// By network id: whether the host reaches its addresses.
    bridges: Mutex<BTreeMap<String, bool>>,
    /// Healthchecks that timed out and could not be killed.
    hung: Mutex<BTreeMap<InstanceId, Vec<String>>>,
    sight: Mutex<pid::Sight>,
    /// Held while an image is looked for and loaded.
    image_turns: Turns<String>,
    images_seen: Mutex<BTreeSet<String>>,
}

#[derive(Clone, Copy, Default)]
struct Starting {
    under_way: usize,
    last_ended: Option<Instant>,
}

impl ContainerDriver {
    pub fn new(data_dir: DataDir, supplies: Supplies, stacks: Stacks) -> Arc<Self> {
        Arc::new(Self {
            files: Files::new(data_dir.root().join("containers"), supplies),
            data_dir,
            stacks,
            machine: Machine::this(),
            ledger: watch::Sender::default(),
            work: Turns::default(),
            looks: Turns::default(),
            starts: Semaphore::new(STARTS_AT_ONCE),
            inspections: Semaphore::new(INSPECTIONS_AT_ONCE),
            removals: Semaphore::new(REMOVALS_AT_ONCE),
            judged: watch::Sender::default(),
            starting: watch::Sender::default(),
            bridges: Mutex::default(),
            hung: Mutex::default(),
            sight: Mutex::default(),
            image_turns: Turns::default(),
            images_seen: Mutex::default(),
        })
    }

    /// Do not hold it across a call to the driver.
    pub fn ledger(&self) -> watch::Ref<'_, Ledger> {
        self.ledger.borrow()
    }

    pub fn changes(&self) -> watch::Receiver<Ledger> {
        self.ledger.subscribe()
    }

    /// The instances whose containers have changed since the last call.
    pub fn take_news(&self) -> Vec<InstanceId> {
        let mut news = Vec::new();
        self.ledger.send_if_modified(|ledger| {
            news.extend(std::mem::take(&mut ledger.news));
            false
        });
        news
    }

    /// A container from before this daemon. It is asked for by its id, so that it is not taken for
    /// gone only because a list lacks it.
    pub fn remember(&self, id: InstanceId, container: String) {
        self.ledger.send_modify(|ledger| ledger.remembered.push((id, container)));
    }

    /// Instances that have files on disk.
    pub fn with_files(&self) -> Vec<InstanceId> {
        self.files.instances()
    }

    async fn until(&self, condition: impl FnMut(&Ledger) -> bool) {
        // The sender is our own, so it cannot be gone.
        let _ = self.ledger.subscribe().wait_for(condition).await;
    }

    /// The engine, while the ledger follows it.
    fn connection(&self) -> Option<Connection> {
        let is_up = self.ledger().reach == Reach::Up;
        self.stacks.connection().borrow().clone().filter(|_| is_up)
    }

    /// Tries until the engine has answered.
    async fn persist<T, F>(&self, id: &InstanceId, attempt: impl Fn(Engine) -> F) -> T
    where
        F: Future<Output = Result<T, EngineError>>,
    {
        let mut backoff = RETRY;
        loop {
            match attempt(self.connected().await.engine).await {
                Ok(answer) => return answer,
                Err(error) => tracing::warn!("cannot see to {id} yet: {error}"),
            }
            self.doubt();
            tokio::time::sleep(backoff.after_failure()).await;
        }
    }

    async fn connected(&self) -> Connection {
        let mut changes = self.changes();
        loop {
            if let Some(connection) = self.connection() {
                return connection;
            }
            let _ = changes.changed().await;
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs to its end even if the caller gives up, as the engine does with a call that it has begun.
async fn to_the_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    match tokio::spawn(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
