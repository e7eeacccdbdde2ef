//! The routes under `/v1/daemon`, which concern the process and not the stacks.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use ipc::DataDir;
use manager::{Body, Failure, Manager};
use model::Timestamp;
use model::api::{ApiError, DaemonStatus, ErrorKind, UpgradeRequest};
use serde_json::{Value, json};
use supervisor::Supervisor;
use tokio::sync::{mpsc, oneshot};

/// A status must come even when the helpers do not.
const HELPERS_WITHIN: Duration = Duration::from_secs(5);

type Reply = oneshot::Sender<Result<(), ApiError>>;

/// Carried out by the daemon's main task, so that a client which leaves cannot stop one halfway.
pub enum Instruction {
    Stop(Reply),
    Upgrade(PathBuf, Reply),
}

struct Daemon {
    data_dir: PathBuf,
    binary: PathBuf,
    started_at: Timestamp,
    manager: Manager,
    supervisor: Supervisor,
    stacks: docker::Stacks,
    instruct: mpsc::Sender<Instruction>,
}

/// Every route of the API.
pub fn router(
    data_dir: &DataDir,
    manager: Manager,
    supervisor: Supervisor,
    stacks: docker::Stacks,
    instruct: mpsc::Sender<Instruction>,
) -> Router {
    let daemon = Daemon {
        data_dir: data_dir.root().to_owned(),
        binary: std::env::current_exe().unwrap_or_default(),
        started_at: Timestamp::now(),
        manager: manager.clone(),
        supervisor,
        stacks,
        instruct,
    };
    Router::new()
        .route("/v1/daemon", get(status))
        .route("/v1/daemon/stop", post(stop))
        .route("/v1/daemon/upgrade", post(upgrade))
        .with_state(Arc::new(daemon))
        .merge(manager::router(manager))
}

async fn status(State(daemon): State<Arc<Daemon>>) -> Result<Json<DaemonStatus>, Failure> {
    let helpers = tokio::time::timeout(HELPERS_WITHIN, daemon.supervisor.helper_pids()).await;
    let (stacks, mut problems) = daemon.manager.health().await?;
    let helpers =
        helpers.map_or(Err("no answer".to_owned()), |answer| answer.map_err(|error| error.to_string()));
    let helper_pids = helpers.unwrap_or_else(|why| {
        problems.push(format!("the supervisor or the proxy is not running: {why}"));
        Vec::new()
    });
    // JSON has no form for a path that is not UTF-8.
    let lossy = |path: &Path| PathBuf::from(&*path.to_string_lossy());
    Ok(Json(DaemonStatus {
        pid: std::process::id(),
        helper_pids,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        binary: lossy(&daemon.binary),
        data_dir: lossy(&daemon.data_dir),
        started_at: daemon.started_at,
        engine: daemon.stacks.connection().borrow().as_ref().map(|known| lossy(known.engine.socket())),
        stacks,
        problems,
    }))
}

async fn stop(State(daemon): State<Arc<Daemon>>) -> Result<Json<Value>, Failure> {
    instruct(&daemon, Instruction::Stop).await
}

async fn upgrade(
    State(daemon): State<Arc<Daemon>>,
    Body(request): Body<UpgradeRequest>,
) -> Result<Json<Value>, Failure> {
    if !request.binary.is_absolute() {
        return Err(ApiError::refused("`binary` must be an absolute path").into());
    }
    instruct(&daemon, |reply| Instruction::Upgrade(request.binary, reply)).await
}

async fn instruct(
    daemon: &Daemon,
    instruction: impl FnOnce(Reply) -> Instruction,
) -> Result<Json<Value>, Failure> {
    let stopping = || ApiError::new(ErrorKind::Unavailable, "the daemon is stopping");
    let (reply, answer) = oneshot::channel();
    daemon.instruct.send(instruction(reply)).await.map_err(|_| stopping())?;
    answer.await.map_err(|_| stopping())??;
    Ok(Json(json!({})))
}
