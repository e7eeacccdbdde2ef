//! When this daemon runs a manager: always on a store of its own, and on etcd for each term that it wins.

use std::sync::Arc;
use std::time::Duration;

use cluster::Lead;
use manager::{Loaded, Manager, Node};
use model::api::{ApiError, ErrorKind};
use model::cluster::NodeId;
use store::{Election, Term};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::joining::ForManagers;
use super::state::Daemon;
use super::{DaemonError, facts, routes};

const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// A manager that waits for etcd is fenced by then, and so can be left to end by itself.
const CLOSE_WITHIN: Duration = Duration::from_secs(1);
/// For so long, one that has stepped down or was removed leaves the lead to the others.
pub const STAND_ASIDE: Duration = Duration::from_secs(15);

pub struct Leadership {
    stop: watch::Sender<bool>,
    task: Option<JoinHandle<()>>,
}

impl Leadership {
    /// With a store of its `own`, the manager serves by the time that this returns.
    pub async fn begin(
        daemon: &Arc<Daemon>,
        own: Option<Loaded>,
        node: Arc<dyn Node>,
    ) -> Result<Self, DaemonError> {
        let (stop, stopped) = watch::channel(false);
        let (daemon, stop_asked) = (daemon.clone(), Stop(stopped));
        let task = match (own, daemon.election.clone()) {
            (Some(loaded), _) => {
                let office = Office::open(&daemon, loaded, &node).await.map_err(DaemonError::Lead)?;
                tokio::spawn(async move {
                    tokio::select! {
                        () = office.manager.closed() => {}
                        () = stop_asked.wait() => office.leave(&daemon).close().await,
                    }
                })
            }
            (None, Some(election)) => tokio::spawn(campaign(daemon, election, node, stop_asked)),
            (None, None) => tokio::spawn(async move { stop_asked.wait().await }),
        };
        Ok(Self { stop, task: Some(task) })
    }

    /// Returns if it ends unasked.
    pub async fn ended(&mut self) {
        if let Some(task) = &mut self.task {
            let _ = task.await;
            self.task = None;
        }
    }

    /// Closes the manager, and resigns.
    pub async fn end(&mut self) {
        self.stop.send_replace(true);
        self.ended().await;
    }
}

struct Stop(watch::Receiver<bool>);

impl Stop {
    async fn wait(&self) {
        let _ = self.0.clone().wait_for(|&is_asked| is_asked).await;
    }
}

/// A manager at work.
struct Office {
    manager: Manager,
    /// Dropping it ends the links and the clients' streams.
    term: Option<cluster::Term>,
}

impl Office {
    async fn open(daemon: &Arc<Daemon>, loaded: Loaded, node: &Arc<dyn Node>) -> Result<Self, ApiError> {
        let id = daemon.membership.as_ref().map_or(NodeId::FIRST, |membership| membership.node);
        let manager =
            loaded.start(daemon.vault.clone(), id, node.name().clone()).map_err(ApiError::internal)?;
        let term = match &daemon.member {
            Some(member) => {
                let lead = Lead {
                    manager: manager.clone(),
                    vault: daemon.vault.clone(),
                    api: routes::of_leader(daemon, &manager),
                    for_nodes: routes::for_nodes(daemon, &manager),
                    for_managers: ForManagers::offer(daemon)?,
                };
                let term = member.lead(lead).await?;
                tokio::spawn(manager.clone().store_images());
                Some(term)
            }
            None => {
                // On a full disk the daemon must still start.
                let _ = manager.set_facts(id, facts::with_labels_of(&manager, id).await).await;
                manager.attach(id, node.clone(), daemon.agent.link()).await?;
                None
            }
        };
        daemon.leading.send_replace(Some(manager.clone()));
        Ok(Self { manager, term })
    }

    /// From now on nobody reaches the manager through this daemon.
    fn leave(self, daemon: &Daemon) -> Manager {
        daemon.leading.send_replace(None);
        drop(self.term);
        self.manager
    }
}

/// Why a term is over.
enum End {
    Stop,
    Lost,
    SteppedDown,
    Failed(ApiError),
}

async fn campaign(daemon: Arc<Daemon>, election: Election, node: Arc<dyn Node>, stop: Stop) {
    let mut is_listening = daemon.is_listening.subscribe();
    tokio::select! {
        _ = is_listening.wait_for(|&is_open| is_open) => {}
        () = stop.wait() => return,
    }
    loop {
        let Term { store, blobs, tenure } = tokio::select! {
            term = election.won() => term,
            () = stop.wait() => return,
        };
        let mut office = None;
        let lead = async {
            let loaded = tokio::task::spawn_blocking(move || Manager::load(store, blobs)).await;
            let loaded = loaded.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
            let office = office.insert(Office::open(&daemon, loaded, &node).await?);
            daemon.troubles.set("lead", None);
            tracing::info!("this node leads the cluster");
            office.manager.closed().await;
            Ok(())
        };
        let end = tokio::select! {
            ended = lead => ended.map_or_else(End::Failed, |()| End::Lost),
            () = tenure.lost() => End::Lost,
            () = daemon.step_down.notified() => End::SteppedDown,
            () = stop.wait() => End::Stop,
        };
        if let Some(office) = office {
            let manager = office.leave(&daemon);
            let _ = timeout(CLOSE_WITHIN, tokio::spawn(async move { manager.close().await })).await;
            tracing::info!("this node no longer leads the cluster");
        }
        tenure.resign().await;
        let pause = match end {
            End::Stop => return,
            End::Lost => Duration::from_millis(100),
            End::SteppedDown => STAND_ASIDE,
            End::Failed(error) => {
                daemon.troubles.set("lead", Some(format!("cannot take the lead: {error}")));
                if error.kind == ErrorKind::NotFound { STAND_ASIDE } else { TRY_AGAIN_AFTER }
            }
        };
        tokio::select! {
            () = sleep(pause) => {}
            () = stop.wait() => return,
        }
    }
}
