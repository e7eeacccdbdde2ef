//! Drives the resolver against the real store, supervisor and proxies: store, then act, then report.

mod addresses;
mod chores;
mod cluster;
mod containers;
mod evidence;
#[cfg(test)]
mod format_1;
mod hooks;
mod inbox;
mod listeners;
mod node;
mod notices;
mod one_offs;
mod operations;
pub mod outage;
mod own_ports;
mod park;
mod publisher;
mod records;
mod reports;
mod resolving;
mod routing;
mod shutdown;
mod strays;
mod uplink;

use std::sync::Arc;

use docker::Stacks;
use ipc::DataDir;
use model::StackName;
use model::api::{ApiError, LogLine, LogQuery};
use model::node::ToAgent;
use model::port::Listen;
use store::{Store, StoreError};
use supervisor::{Notice, Supervisor};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

pub use self::cluster::Seat;
pub use self::listeners::ListenError;
pub use self::uplink::Health;

use self::addresses::Addresses;
use self::cluster::{Cluster, ClusterNews};
use self::inbox::Inbox;
use self::listeners::Listeners;
use self::node::Node;
use self::records::{Records, SharedStore};
use self::uplink::Uplink;
use crate::Supplies;
use crate::driver::Drivers;
use crate::driver::container::ContainerDriver;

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

/// A handle on the node's agent, which runs until it is [stopped](Self::stop).
#[derive(Clone)]
pub struct Agent {
    inbox: Arc<Inbox>,
    uplink: Arc<Uplink>,
    is_seated: bool,
    cluster_news: Arc<ClusterNews>,
    listeners: Arc<Listeners>,
    containers: Arc<ContainerDriver>,
    drivers: Arc<Drivers>,
}

impl Agent {
    /// Call it within a multi-thread runtime. A machine that is alone has no `seat`.
    pub fn start(
        data_dir: DataDir,
        store: Box<dyn Store>,
        supplies: Supplies,
        stacks: Stacks,
        supervisor: Supervisor,
        notices: mpsc::Receiver<Notice>,
        seat: Option<Seat>,
    ) -> Result<Self, AgentError> {
        let store = SharedStore::new(store);
        let listeners = Arc::new(Listeners::load(store.clone(), supervisor.clone())?);
        let (mut records, mut slots) = Records::load(store.clone())?;
        outage::tell_records(&data_dir, &mut records, &mut slots);
        let containers = ContainerDriver::new(data_dir.clone(), supplies, stacks);
        let drivers = Arc::new(Drivers::new(data_dir.clone(), containers.clone(), supervisor));
        let (cluster, addresses) = (Cluster::load(store.clone(), seat)?, Addresses::load(store, &drivers)?);
        drivers.resume_one_offs();
        let agent = Self {
            inbox: Arc::default(),
            uplink: Arc::default(),
            is_seated: seat.is_some(),
            cluster_news: cluster.news(),
            listeners,
            containers,
            drivers: drivers.clone(),
        };
        let (node, events) = Node::new(data_dir, agent.clone(), drivers, records, slots, cluster, addresses);
        let runtime = Handle::current();
        let run = move || node.run(&runtime, notices, events);
        std::thread::Builder::new().name("agent".into()).spawn(run).map_err(AgentError::Thread)?;
        Ok(agent)
    }

    /// Never blocks: what is pending is coalesced by slot.
    pub fn send(&self, message: ToAgent) {
        if let ToAgent::Provide(provision) = &message {
            self.containers.stacks.provide(provision.clone());
        }
        self.cluster_news.put(&message);
        self.inbox.put(message);
    }

    /// Gets an image that the slot is about to need. It goes on for a while if the caller gives up.
    pub async fn fetch_image(
        &self,
        slot: model::SlotKey,
        image: model::container::Image,
    ) -> Result<(), ApiError> {
        let containers = self.containers.clone();
        let fetch = async move { containers.fetch_image(&slot, &image).await };
        let fetched = tokio::spawn(tokio::time::timeout(chores::FETCH_AHEAD_FOR, fetch)).await;
        fetched.map_err(ApiError::internal)?.map_err(ApiError::internal)?.map_err(ApiError::refused)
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
