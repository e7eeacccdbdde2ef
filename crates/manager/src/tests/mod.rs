//! The real control loop and store, over nodes that are fakes.

mod fake;
mod format_1;
mod nodes;
mod outages;
mod ports;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use model::api::{Accepted, ApiError, NodeState, Removed, StackStatus};
use model::cluster::{Contact, NodeFacts, Role, Settings};
use model::rollout::RolloutState;
use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec, StackSpec};
use model::stack::Removal;
use model::{Millis, NodeId, StackName};
use planner::Command;
use store::{Blobs, SqliteStore, StoreError, Vault};
use tempfile::TempDir;

use crate::orders::Order;
use crate::{Manager, node_views, views};
use fake::{Fake, Flaky};

const PATIENCE: Duration = Duration::from_secs(60);

struct Cluster {
    manager: Manager,
    store_error: Arc<Mutex<Option<StoreError>>>,
    folder: TempDir,
}

fn shop() -> StackName {
    "shop".parse().unwrap()
}

fn contact(name: &str) -> Contact {
    Contact { key: Blobs::digest(name.as_bytes()), host: name.to_owned(), control_port: 1, traffic_port: 2 }
}

fn web(version: &str, replicas: u32) -> ServiceSpec {
    let command = vec![version.to_owned()];
    let process = ProcessSpec { files: Vec::new(), command, bundle: None, working_dir: "/".into() };
    let mut spec =
        ServiceSpec { replicas, canary: None, ..ServiceSpec::new(Launch::new(Driver::Process(process))) };
    spec.update.monitor = Millis(20);
    spec
}

async fn wait_until(what: &str, holds: impl AsyncFn() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, waiting).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}

impl Cluster {
    /// Three nodes that are heard, of which the first leads.
    async fn new() -> (Self, [Arc<Fake>; 3]) {
        let (folder, store_error, a) =
            (tempfile::tempdir().unwrap(), Arc::default(), Fake::new(NodeId::FIRST, "a"));
        let cluster = Self { manager: Self::start(&folder, &store_error, &a), store_error, folder };
        cluster.manager.set_contact(a.id, contact("a")).await.unwrap();
        cluster.set_timeout(Millis::seconds(3600)).await;
        let nodes = [a, cluster.enroll("b").await.unwrap(), cluster.enroll("c").await.unwrap()];
        for node in &nodes {
            cluster.link(node).await;
        }
        (cluster, nodes)
    }

    fn start(folder: &TempDir, error: &Arc<Mutex<Option<StoreError>>>, on: &Fake) -> Manager {
        let path = |name| folder.path().join(name);
        let store = Flaky { store: SqliteStore::open(&path("manager.db")).unwrap(), error: error.clone() };
        let loaded = Manager::load(Box::new(store), Blobs::open(&path("blobs")).unwrap()).unwrap();
        loaded.start(Vault::open(&path("key")).unwrap(), on.id, on.name.clone()).unwrap()
    }

    /// No node is linked to it yet.
    async fn elect(&mut self, leader: &Fake) {
        self.manager.close().await;
        self.manager = Self::start(&self.folder, &self.store_error, leader);
    }

    async fn enroll(&self, name: &str) -> Result<Arc<Fake>, ApiError> {
        let (labels, facts) = (Default::default(), NodeFacts::default());
        let record =
            self.manager.enroll(name.parse().unwrap(), Role::Manager, labels, facts, contact(name)).await?;
        Ok(Fake::new(record.id, name))
    }

    async fn link(&self, node: &Arc<Fake>) {
        node.link(&self.manager).await;
        self.wait_for(node, NodeState::Ready).await;
    }

    async fn set_timeout(&self, node_timeout: Millis) {
        self.manager.set_settings(Settings { node_timeout }).await.unwrap();
    }

    /// Has a node go down at once, and no other.
    async fn lose(&self, node: &Fake) {
        node.cut_off();
        self.set_timeout(Millis(1)).await;
        self.wait_for(node, NodeState::Down).await;
        self.set_timeout(Millis::seconds(3600)).await;
    }

    async fn state(&self, node: &Fake) -> NodeState {
        let id = node.id;
        self.manager.edit(move |control| Ok(node_views::state(&control.nodes, id))).await.unwrap()
    }

    async fn wait_for(&self, node: &Fake, state: NodeState) {
        wait_until(&format!("{} is {state}", node.name), async || self.state(node).await == state).await;
    }

    async fn submit(&self, web: ServiceSpec) -> Result<Accepted, ApiError> {
        let spec = StackSpec { services: [("web".parse().unwrap(), web)].into(), stop_first_parallelism: 1 };
        let request = serde_json::from_value(serde_json::json!({ "spec": spec })).unwrap();
        self.manager.submit(shop(), Command::Up(request)).await
    }

    async fn up(&self, web: ServiceSpec) {
        let id = self.submit(web).await.unwrap().rollout.unwrap();
        let has_succeeded = |status: StackStatus| {
            status.rollout.is_some_and(|rollout| (rollout.id, rollout.state) == (id, RolloutState::Succeeded))
        };
        wait_until("the rollout has succeeded", async || has_succeeded(self.status().await)).await;
    }

    async fn down(&self, volumes: bool) -> Removed {
        let removal = Removal { volumes, ..Removal::default() };
        let down = self.manager.order(|reply| Order::Down { stack: shop(), removal, wait: true, reply });
        tokio::time::timeout(PATIENCE, down).await.unwrap().unwrap()
    }

    async fn status(&self) -> StackStatus {
        self.manager
            .look(|control| Ok(views::status(control, views::find(control, &shop())?, false)))
            .await
            .unwrap()
    }
}
