//! Who gets which routes. Those under `/v1/daemon` concern this process, and are never forwarded.

use std::sync::Arc;

use axum::extract::State;
use axum::routing::{any, get};
use axum::{Json, Router};
use manager::Manager;
use manager::api::{Answer, Body, Failure, Params, Routes, op};
use model::api::{ApiError, DaemonSettings, DaemonStatus, Diagnosis, Done, SettingsChange, UpgradeRequest};
use model::cluster::Role;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::overview::{self, CLUSTER_PATH};
use super::requests::{Changed, ClusterStatus, InitRequest, JoinRequest};
use super::state::{Daemon, Instruction, stopping};
use super::storage::moving;
use super::{joining, leaving, metrics, settings};

type Shared = State<Arc<Daemon>>;

/// The OpenAPI description of every route that a client can reach.
pub fn description() -> Result<Value, ApiError> {
    let parts = [manager::routes().into_operations(), cluster::token_operations(), local().into_operations()];
    manager::api::document(&Vec::from_iter(parts.into_iter().flatten()), cluster::roles_allowing)
}

/// Every daemon has these on its socket, and a leader also for tokens.
fn common() -> Routes<Arc<Daemon>> {
    let describe = async || description().map(Json).map_err(Failure);
    let metrics = op("getMetrics", "Get one node's metrics for Prometheus")
        .details("The socket answers with its own node's, and the control port with the leader's.");
    Routes::new("Daemon")
        .get("/v1/daemon", status, op("getDaemon", "Show the daemon's process and problems"))
        .get("/v1/metrics", metrics::scrape, metrics)
        .get("/v1/openapi.json", describe, op("getDescription", "Get this description"))
}

/// What a daemon answers itself on its socket, whatever its role.
fn local() -> Routes<Arc<Daemon>> {
    let follows = "A daemon with a new `started_at` follows.";
    let changes =
        |id, summary| op(id, summary).details("With `restarts`, a daemon with a new `started_at` follows.");
    let stopping = op("stopDaemon", "Stop the daemon").details("Workloads and their traffic go on.");
    let cluster = Routes::new("Cluster")
        .get(CLUSTER_PATH, cluster, op("getCluster", "Show the cluster's leader, store and problems"))
        .post("/v1/daemon/init", init, changes("initCluster", "Open this machine to others"))
        .post("/v1/daemon/join", join, changes("joinCluster", "Join this machine to a cluster"))
        .delete(
            "/v1/daemon/membership",
            leave,
            changes("leaveCluster", "Take this machine out of its cluster"),
        )
        .post("/v1/daemon/move", move_store, changes("moveStore", "Move the store to etcd and S3"));
    common()
        .get("/v1/daemon/doctor", doctor, op("diagnose", "Check the machine, as `rollwright doctor` does"))
        .patch("/v1/daemon/settings", set, op("changeSettings", "Change the daemon's settings"))
        .post("/v1/daemon/stop", stop, stopping)
        .post("/v1/daemon/upgrade", upgrade, op("upgradeDaemon", "Run another binary").details(follows))
        .post("/v1/daemon/restart", restart, op("restartDaemon", "Restart the daemon").details(follows))
        .merge(cluster)
}

/// For the API socket.
pub fn of_socket(daemon: &Arc<Daemon>) -> Result<Router, ApiError> {
    let own = local().into_router();
    let role = daemon.membership.as_ref().map(|membership| membership.role);
    Ok(match &daemon.member {
        Some(member) if role == Some(Role::Manager) => {
            own.with_state(daemon.clone()).fallback_service(member.api())
        }
        Some(_) => own.fallback(not_a_manager).with_state(daemon.clone()),
        None => {
            let own =
                own.route("/v1/cluster/tokens", any(alone)).route("/v1/cluster/tokens/{id}", any(alone));
            own.with_state(daemon.clone()).merge(manager::router(daemon.manager()?))
        }
    })
}

/// For clients of the leader, wherever they have connected.
pub fn of_leader(daemon: &Arc<Daemon>, manager: &Manager) -> Router {
    let own = common().into_router().with_state(daemon.clone());
    own.merge(leaders_view(CLUSTER_PATH, daemon, manager)).merge(manager::router(manager.clone()))
}

/// For nodes, which the leader knows by their certificates.
pub fn for_nodes(daemon: &Arc<Daemon>, manager: &Manager) -> Router {
    leaders_view(overview::PATH_FOR_NODES, daemon, manager).merge(manager::supply_router(manager.clone()))
}

fn leaders_view(path: &str, daemon: &Arc<Daemon>, manager: &Manager) -> Router {
    let view = async |State((daemon, manager)): State<(Arc<Daemon>, Manager)>| -> Answer<ClusterStatus> {
        Ok(Json(overview::as_leader(&daemon, &manager).await?))
    };
    Router::new().route(path, get(view)).with_state((daemon.clone(), manager.clone()))
}

async fn not_a_manager(State(daemon): Shared) -> Failure {
    let managers =
        daemon.member.as_ref().map(|member| member.managers().borrow().join(",")).unwrap_or_default();
    let hint = format!("run this on a manager, or with a token and --server https://{managers}");
    ApiError::refused("this machine is an agent, which takes no command for its cluster").hint(hint).into()
}

async fn alone() -> Failure {
    ApiError::refused("this machine is not in a cluster")
        .hint("start one with `rollwright cluster init`")
        .into()
}

async fn status(State(daemon): Shared) -> Answer<DaemonStatus> {
    Ok(Json(overview::status(&daemon).await?))
}

async fn doctor(State(daemon): Shared) -> Answer<Vec<Diagnosis>> {
    Ok(Json(overview::doctor(&daemon).await?))
}

async fn cluster(State(daemon): Shared) -> Answer<ClusterStatus> {
    Ok(Json(overview::cluster(&daemon).await?))
}

async fn set(State(daemon): Shared, Body(asked): Body<SettingsChange>) -> Answer<DaemonSettings> {
    change(daemon.clone(), async move { settings::change(&daemon, asked).await }).await
}

async fn stop(State(daemon): Shared) -> Answer<Done> {
    daemon.instruct(Instruction::Stop).await?;
    Ok(Json(Done {}))
}

async fn upgrade(State(daemon): Shared, Body(request): Body<UpgradeRequest>) -> Answer<Done> {
    if !request.binary.is_absolute() {
        return Err(ApiError::refused("`binary` must be an absolute path").into());
    }
    daemon.instruct(|reply| Instruction::Upgrade(request.binary, reply)).await?;
    Ok(Json(Done {}))
}

async fn restart(State(daemon): Shared) -> Answer<Done> {
    change(daemon.clone(), async move { daemon.restart().await.map(|()| Done {}) }).await
}

async fn move_store(State(daemon): Shared, Body(settings): Body<store::SharedSettings>) -> Answer<Changed> {
    change(daemon.clone(), async move { moving::begin(&daemon, settings).await }).await
}

async fn init(State(daemon): Shared, Body(request): Body<InitRequest>) -> Answer<Changed> {
    change(daemon.clone(), async move { joining::init(&daemon, request).await }).await
}

async fn join(State(daemon): Shared, Body(request): Body<JoinRequest>) -> Answer<Changed> {
    change(daemon.clone(), async move { joining::join(&daemon, request).await }).await
}

#[derive(Deserialize, JsonSchema)]
struct LeaveParams {
    /// Also if it has slots, or no manager answers. What runs here is stopped, and data stays.
    #[serde(default)]
    force: bool,
}

async fn leave(State(daemon): Shared, Params(LeaveParams { force }): Params<LeaveParams>) -> Answer<Changed> {
    change(daemon.clone(), async move { leaving::leave(&daemon, force).await }).await
}

/// Changes of role and of settings go one at a time, and to their end even if the client leaves.
pub async fn change<T: Send + 'static>(
    daemon: Arc<Daemon>,
    work: impl Future<Output = Result<T, ApiError>> + Send + 'static,
) -> Answer<T> {
    let task = tokio::spawn(async move {
        let _changing = daemon.changing.lock().await;
        if daemon.is_ending.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(stopping());
        }
        work.await
    });
    Ok(Json(task.await.map_err(ApiError::internal)??))
}
