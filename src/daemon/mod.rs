//! The long-lived processes: the daemon, which holds the manager and the agent, and its two helpers.

mod local_node;
mod log;
mod routes;
mod stores;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent::Agent;
use docker::Stacks;
use ipc::DataDir;
use manager::Manager;
use model::api::ApiError;
use store::{Blobs, Vault};
use supervisor::Supervisor;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use local_node::LocalNode;
use routes::Instruction;

/// For answers that are being written. Streams that follow logs never end by themselves.
const ANSWERS_WITHIN: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("a daemon is already running on this data folder; `rollwright daemon status` shows it")]
    AlreadyRunning,
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error(transparent)]
    Store(#[from] store::StoreError),
    #[error(transparent)]
    Blob(#[from] store::BlobError),
    #[error(transparent)]
    Vault(#[from] store::VaultError),
    #[error(transparent)]
    Docker(#[from] docker::StacksError),
    #[error(transparent)]
    Manager(#[from] manager::RecordError),
    #[error(transparent)]
    Agent(#[from] agent::AgentError),
    #[error(transparent)]
    Supervisor(#[from] supervisor::SupervisorError),
    #[error(transparent)]
    Proxy(#[from] proxy::ProxyError),
    #[error("the control loop ended unexpectedly")]
    LoopEnded,
}

fn failed_to(action: impl ToString) -> impl FnOnce(io::Error) -> DaemonError {
    move |cause| DaemonError::Io { action: action.to_string(), cause }
}

pub fn run_supervisor(data_dir: DataDir) -> Result<(), DaemonError> {
    log::init(&data_dir, "supervisor");
    Ok(supervisor::run(data_dir)?)
}

pub fn run_proxy(data_dir: DataDir) -> Result<(), DaemonError> {
    log::init(&data_dir, "proxy");
    Ok(proxy::run(data_dir)?)
}

/// Runs the daemon until it is stopped. The process must exit once this returns.
pub fn run(data_dir: DataDir) -> Result<(), DaemonError> {
    data_dir.create().map_err(failed_to(format!("prepare the data folder {}", data_dir.root().display())))?;
    let lock = lock(&data_dir.daemon_lock())?;
    log::init(&data_dir, "daemon");
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.map_err(failed_to("start the runtime"))?;
    let ending = runtime.block_on(serve(&data_dir));
    // The agent's thread runs until the process ends, and no other daemon may start before that.
    std::mem::forget((runtime, lock));
    match ending? {
        Ending::Stop => Ok(()),
        Ending::Upgrade(binary) => {
            let mut command = std::process::Command::new(&binary);
            let cause = command.args(["daemon", "run", "--data-dir"]).arg(data_dir.root()).exec();
            Err(failed_to(format!("run {}", binary.display()))(cause))
        }
    }
}

fn lock(path: &Path) -> Result<File, DaemonError> {
    let action = || format!("lock {}", path.display());
    let file = File::options().append(true).create(true).open(path).map_err(failed_to(action()))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(DaemonError::AlreadyRunning),
        Err(TryLockError::Error(cause)) => Err(failed_to(action())(cause)),
    }
}

enum Ending {
    Stop,
    Upgrade(PathBuf),
}

async fn serve(data_dir: &DataDir) -> Result<Ending, DaemonError> {
    let stop_signals = StopSignals::new().map_err(failed_to("handle signals"))?;
    // The stores are opened before any helper is started or told anything.
    let blobs = Blobs::open(&data_dir.blobs())?;
    let loaded = Manager::load(stores::open(data_dir, &data_dir.manager_store())?, blobs.clone())?;
    let agent_store = stores::open(data_dir, &data_dir.agent_store())?;
    let docker_store = stores::open(data_dir, &data_dir.docker_store())?;
    let vault = Vault::open(&data_dir.secrets_key())?;

    let (supervisor, notices) = Supervisor::attach(data_dir.clone());
    let stacks = Stacks::open(data_dir.clone(), docker_store, supervisor.clone())?;
    let (agent, reports) = Agent::start(
        data_dir.clone(),
        agent_store,
        blobs,
        vault.clone(),
        stacks.clone(),
        supervisor.clone(),
        notices,
    )?;
    let node = LocalNode::new(agent, stacks.clone())
        .map_err(|cause| failed_to("name this node")(io::Error::other(cause)))?;
    let manager = loaded.start(vault, Arc::new(node), reports).map_err(failed_to("start the manager"))?;

    let socket = data_dir.api_socket();
    let listener = ipc::listen(&socket).map_err(failed_to(format!("listen at {}", socket.display())))?;
    let (instruct, instructions) = mpsc::channel(1);
    let router = routes::router(data_dir, manager.clone(), supervisor.clone(), stacks, instruct);
    let (close, closing) = oneshot::channel::<()>();
    let server = axum::serve(listener, router).with_graceful_shutdown(async { drop(closing.await) });
    let server = tokio::spawn(server.into_future());
    tracing::info!("the daemon {} has started as pid {}", env!("CARGO_PKG_VERSION"), std::process::id());

    let ending = obey(instructions, stop_signals, &manager, &supervisor).await?;
    if matches!(ending, Ending::Stop) {
        // A socket that is left behind tells clients that the daemon was killed and will be back.
        let _ = fs::remove_file(&socket);
        tracing::info!("the daemon has stopped");
    }
    drop(close);
    let _ = tokio::time::timeout(ANSWERS_WITHIN, server).await;
    Ok(ending)
}

/// Waits until the daemon is told to stop or to upgrade, and prepares the helpers for that.
async fn obey(
    mut instructions: mpsc::Receiver<Instruction>,
    mut stop_signals: StopSignals,
    manager: &Manager,
    supervisor: &Supervisor,
) -> Result<Ending, DaemonError> {
    let reply = loop {
        let instruction = tokio::select! {
            Some(instruction) = instructions.recv() => instruction,
            () = stop_signals.next() => break None,
            () = manager.closed() => return Err(DaemonError::LoopEnded),
        };
        match instruction {
            Instruction::Stop(reply) => break Some(reply),
            Instruction::Upgrade(binary, reply) => {
                let upgraded =
                    supervisor.upgrade(&binary).await.map_err(|error| upgrade_error(&binary, &error));
                let is_upgraded = upgraded.is_ok();
                let _ = reply.send(upgraded);
                if is_upgraded {
                    tracing::info!("upgrading to {}", binary.display());
                    manager.close().await;
                    return Ok(Ending::Upgrade(binary));
                }
            }
        }
    };
    manager.close().await;
    if let Err(error) = supervisor.detach().await {
        tracing::warn!("cannot tell the supervisor that the daemon stops: {error}");
    }
    if let Some(reply) = reply {
        let _ = reply.send(Ok(()));
    }
    Ok(Ending::Stop)
}

fn upgrade_error(binary: &Path, error: &supervisor::Error) -> ApiError {
    match error.is_transient() {
        true => ApiError::internal(format!("cannot upgrade to {}: {error}", binary.display())),
        false => ApiError::refused(error),
    }
}

struct StopSignals([tokio::signal::unix::Signal; 2]);

impl StopSignals {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
