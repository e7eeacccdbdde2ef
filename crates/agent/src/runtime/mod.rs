//! Drives the resolver against the real store, supervisor and proxies: store, then act, then report.

mod chores;
mod containers;
mod inbox;
mod listeners;
mod node;
mod notices;
mod operations;
mod publisher;
mod records;
mod reports;
mod routing;
mod strays;

use std::sync::Arc;

use docker::Stacks;
use ipc::DataDir;
use model::StackName;
use model::api::{LogLine, LogQuery};
use model::node::{Report, ToAgent};
use model::port::Listen;
use store::{Blobs, Store, StoreError, Vault};
use supervisor::{Notice, Supervisor};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use self::listeners::ListenError;

use self::inbox::Inbox;
use self::listeners::Listeners;
use self::node::Node;
use self::records::{Records, SharedStore};
use crate::driver::Drivers;
use crate::driver::container::ContainerDriver;

/// Beyond this many unread reports, changes gather into the next one.
const UNREAD_REPORTS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the entry {key:?} of the agent's store cannot be read: {cause}; was it written by a newer release?"
    )]
    Unreadable { key: String, cause: String },
    #[error("cannot start the agent's thread: {0}")]
    Thread(#[source] std::io::Error),
}

/// A handle on the node's agent, which runs until the receiver of its reports is dropped.
#[derive(Clone)]
pub struct Agent {
    inbox: Arc<Inbox>,
    listeners: Arc<Listeners>,
    containers: Arc<ContainerDriver>,
}

impl Agent {
    /// Call it within a multi-thread runtime.
    pub fn start(
        data_dir: DataDir,
        store: Box<dyn Store>,
        blobs: Blobs,
        vault: Vault,
        stacks: Stacks,
        supervisor: Supervisor,
        notices: mpsc::Receiver<Notice>,
    ) -> Result<(Self, mpsc::Receiver<Report>), AgentError> {
        let store = SharedStore::new(store);
        let listeners = Arc::new(Listeners::load(store.clone(), supervisor.clone())?);
        let (records, slots) = Records::load(store)?;
        let containers = ContainerDriver::new(data_dir.clone(), blobs.clone(), vault, stacks);
        let agent = Self { inbox: Arc::default(), listeners, containers: containers.clone() };
        let drivers = Drivers::new(data_dir.clone(), blobs, containers, supervisor);
        let (node, events) = Node::new(data_dir, agent.clone(), drivers, records, slots);
        let (reports, received) = mpsc::channel(UNREAD_REPORTS);
        let runtime = Handle::current();
        let run = move || node.run(&runtime, notices, events, &reports);
        std::thread::Builder::new().name("agent".into()).spawn(run).map_err(AgentError::Thread)?;
        Ok((agent, received))
    }

    /// Never blocks: what is pending is coalesced by slot.
    pub fn send(&self, message: ToAgent) {
        if let ToAgent::Provide(provision) = &message {
            self.containers.stacks.provide(provision.clone());
        }
        self.inbox.put(message);
    }

    /// The lines of the stack's processes and containers, merged by time. Call it within the runtime.
    pub fn logs(&self, stack: StackName, query: LogQuery) -> mpsc::Receiver<LogLine> {
        self.containers.logs(stack, query)
    }

    /// Holds exactly these addresses for the stack, also after a reboot, or changes nothing.
    /// Port 0 picks a free one.
    pub async fn listen(&self, stack: &StackName, listens: Vec<Listen>) -> Result<Vec<Listen>, ListenError> {
        // In a task, so that a caller who gives up cannot part the binding from its record.
        let (listeners, stack) = (self.listeners.clone(), stack.clone());
        let task = tokio::spawn(async move { listeners.set(&stack, listens).await });
        task.await.map_err(|error| ListenError::Other(error.to_string()))?
    }
}
