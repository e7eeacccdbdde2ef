//! Who gets which routes. Those under `/v1/daemon` concern this process, and are never forwarded.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::routing::{any, delete, get, post};
use axum::{Json, Router};
use manager::{Body, Failure, Manager};
use model::api::{ApiError, DaemonStatus, Diagnosis, UpgradeRequest};
use model::cluster::Role;
use serde::Deserialize;
use serde_json::{Value, json};

use super::overview::{self, CLUSTER_PATH};
use super::requests::{Changed, ClusterStatus, InitRequest, JoinRequest};
use super::state::{Daemon, Instruction, stopping};
use super::storage::moving;
use super::{joining, leaving};

type Shared = State<Arc<Daemon>>;
type Answer<T> = Result<Json<T>, Failure>;

/// For the API socket.
pub fn of_socket(daemon: &Arc<Daemon>) -> Result<Router, ApiError> {
    let own = Router::new()
        .route("/v1/daemon", get(status))
        .route("/v1/daemon/doctor", get(doctor))
        .route("/v1/daemon/stop", post(stop))
        .route("/v1/daemon/upgrade", post(upgrade))
        .route("/v1/daemon/restart", post(restart))
        .route("/v1/daemon/move", post(move_store))
        .route("/v1/daemon/init", post(init))
        .route("/v1/daemon/join", post(join))
        .route("/v1/daemon/membership", delete(leave))
        .route(CLUSTER_PATH, get(cluster));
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
    let own = Router::new().route("/v1/daemon", get(status)).with_state(daemon.clone());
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

async fn stop(State(daemon): Shared) -> Answer<Value> {
    daemon.instruct(Instruction::Stop).await?;
    Ok(Json(json!({})))
}

async fn upgrade(State(daemon): Shared, Body(request): Body<UpgradeRequest>) -> Answer<Value> {
    if !request.binary.is_absolute() {
        return Err(ApiError::refused("`binary` must be an absolute path").into());
    }
    daemon.instruct(|reply| Instruction::Upgrade(request.binary, reply)).await?;
    Ok(Json(json!({})))
}

async fn restart(State(daemon): Shared) -> Answer<Value> {
    change(daemon.clone(), async move { daemon.restart().await.map(|()| json!({})) }).await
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

#[derive(Deserialize)]
struct LeaveParams {
    #[serde(default)]
    force: bool,
}

async fn leave(State(daemon): Shared, Query(LeaveParams { force }): Query<LeaveParams>) -> Answer<Changed> {
    change(daemon.clone(), async move { leaving::leave(&daemon, force).await }).await
}

/// Changes of role go one at a time, and to their end even if the client leaves.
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
