//! What a daemon says of itself and of its cluster. It answers also with no leader about.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use cluster::LinkState;
use http_body_util::BodyExt;
use manager::Manager;
use model::api::{ApiError, DaemonStatus, Diagnosis, ErrorKind};
use model::cluster::{NodeId, Role};
use tokio::time::timeout;

use super::requests::{ClusterStatus, StoreKind};
use super::state::{Daemon, stopping};
use super::storage::restoring;

/// A status must come even when the helpers do not.
const HELPERS_WITHIN: Duration = Duration::from_secs(5);
/// Or when the manager waits for etcd, or the leader is frozen.
const MANAGER_WITHIN: Duration = Duration::from_secs(3);

pub const CLUSTER_PATH: &str = "/v1/cluster";
pub const PATH_FOR_NODES: &str = "/v1/peer/cluster";

pub async fn status(daemon: &Daemon) -> Result<DaemonStatus, ApiError> {
    let helpers = timeout(HELPERS_WITHIN, daemon.supervisor.helper_pids()).await;
    let (stacks, mut problems) = health(daemon).await?;
    let helpers =
        helpers.map_or(Err("no answer".to_owned()), |answer| answer.map_err(|error| error.to_string()));
    let helper_pids = helpers.unwrap_or_else(|why| {
        problems.push(format!("the supervisor or the proxy is not running: {why}"));
        Vec::new()
    });
    problems.extend(own_problems(daemon));
    // JSON has no form for a path that is not UTF-8.
    let lossy = |path: &Path| PathBuf::from(&*path.to_string_lossy());
    let membership = daemon.membership.as_ref();
    Ok(DaemonStatus {
        pid: std::process::id(),
        helper_pids,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        binary: lossy(&daemon.binary),
        data_dir: lossy(daemon.data_dir.root()),
        started_at: daemon.started_at,
        engine: daemon.stacks.connection().borrow().as_ref().map(|known| lossy(known.engine.socket())),
        stacks,
        problems,
        node: membership.map(|membership| membership.name.clone()),
        role: membership.map(|membership| membership.role),
        leader: daemon.member.as_ref().and_then(|member| match member.state() {
            LinkState::Linked { leader } => Some(leader),
            LinkState::Leading => membership.map(|membership| membership.address()),
            LinkState::Searching { .. } | LinkState::LockedOut(_) => None,
        }),
        settings: daemon.settings.get(),
    })
}

/// A leader counts the cluster's stacks, and another node those with a slot on it.
async fn health(daemon: &Daemon) -> Result<(u32, Vec<String>), ApiError> {
    if daemon.is_ending.load(Relaxed) {
        return Err(stopping());
    }
    if daemon.membership.is_none() {
        return daemon.manager()?.health().await;
    }
    if let Ok(Ok(health)) = timeout(MANAGER_WITHIN, async { daemon.manager()?.health().await }).await {
        return Ok(health);
    }
    let health = daemon.agent.health();
    Ok((health.stacks.len().try_into().unwrap_or(u32::MAX), health.problem.into_iter().collect()))
}

pub fn own_problems(daemon: &Daemon) -> Vec<String> {
    let mut problems = daemon.troubles.all();
    if restoring::is_pending(&daemon.data_dir) {
        problems.push(
            "a `cluster restore` is unfinished: the next daemon to start here replaces the store, \
             and whatever is changed until then"
                .to_owned(),
        );
    }
    if let Some(election) = &daemon.election {
        // A request to etcd takes a while to time out.
        let is_open = election.leader().borrow().is_none();
        problems
            .extend(election.problem().or_else(|| is_open.then(|| "etcd has not named a leader".to_owned())));
    }
    problems.extend(daemon.member.as_ref().and_then(|member| member.state().problem()));
    problems
}

pub async fn doctor(daemon: &Daemon) -> Result<Vec<Diagnosis>, ApiError> {
    let status = status(daemon).await?;
    // A cluster's images need not be on any one node, and each node names the ports that it lacks itself.
    let stacks = if daemon.membership.is_none() { daemon.manager()?.holdings().await? } else { Vec::new() };
    Ok(crate::doctor::as_daemon(&daemon.data_dir, daemon.membership.as_ref(), &status, &stacks).await)
}

/// The leader's view, or else what this node knows, and this node's problems.
pub async fn cluster(daemon: &Daemon) -> Result<ClusterStatus, ApiError> {
    let (Some(membership), Some(member)) = (&daemon.membership, &daemon.member) else {
        return as_leader(daemon, &daemon.manager()?).await;
    };
    let ask = async {
        let json =
            member.get(PATH_FOR_NODES).await?.into_body().collect().await.map_err(ApiError::internal)?;
        serde_json::from_slice(&json.to_bytes()).map_err(ApiError::internal)
    };
    let silent = || Err(ApiError::new(ErrorKind::Unavailable, "the leader does not answer"));
    let answer = timeout(MANAGER_WITHIN, ask).await.unwrap_or_else(|_| silent());
    let own = own_problems(daemon);
    let mut status = answer.unwrap_or_else(|error| ClusterStatus {
        leader: None,
        store: (membership.role == Role::Manager).then(|| store_kind(daemon)),
        managers: member.managers().borrow().clone(),
        nodes: None,
        silent: Vec::new(),
        node_timeout: None,
        problems: own.is_empty().then_some(error.message).into_iter().collect(),
    });
    status.problems.retain(|problem| !own.contains(problem));
    status.problems.extend(own);
    Ok(status)
}

pub async fn as_leader(daemon: &Daemon, manager: &Manager) -> Result<ClusterStatus, ApiError> {
    let own = daemon.membership.as_ref().map_or(NodeId::FIRST, |membership| membership.node);
    let nodes = manager.nodes().await?;
    let managers =
        nodes.iter().filter(|node| node.role == Role::Manager).filter_map(|node| node.contact.as_ref());
    Ok(ClusterStatus {
        leader: nodes.iter().find(|node| node.id == own).map(|node| node.name.clone()),
        store: Some(store_kind(daemon)),
        managers: managers.map(|contact| cluster::address(&contact.host, contact.control_port)).collect(),
        nodes: nodes.len().try_into().ok(),
        silent: manager.reach_all().await?.silent,
        node_timeout: Some(manager.settings().await?.node_timeout),
        problems: own_problems(daemon),
    })
}

fn store_kind(daemon: &Daemon) -> StoreKind {
    if daemon.election.is_some() { StoreKind::Etcd } else { StoreKind::Sqlite }
}
