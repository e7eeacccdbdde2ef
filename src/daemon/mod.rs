//! The long-lived processes: the daemon, which holds the manager and the agent, and its two helpers.

mod facts;
#[cfg(test)]
mod format_1;
mod joining;
mod leadership;
mod leaving;
mod local_node;
mod log;
mod membership;
mod metrics;
mod node_calls;
mod overview;
mod place;
pub mod requests;
mod routes;
mod settings;
mod source;
mod start;
mod state;
pub mod storage;
mod stores;
mod upkeep;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ipc::DataDir;
use model::api::ApiError;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

use crate::launch::presence;
use leadership::Leadership;
pub use membership::Membership;
pub use place::CONTROL_PORT;
pub use routes::description;
use state::{Daemon, Instruction};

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
    #[error("cannot start the manager: {0}")]
    Lead(ApiError),
    #[error("cannot take part in the cluster: {0}")]
    Member(String),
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
        Ending::Exec(binary) => {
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
    /// The process becomes a new daemon, from this binary.
    Exec(PathBuf),
}

async fn serve(data_dir: &DataDir) -> Result<Ending, DaemonError> {
    let stop_signals = StopSignals::new().map_err(failed_to("handle signals"))?;
    let (instruct, instructions) = mpsc::channel(1);
    let (daemon, leadership) = start::start(data_dir, instruct).await?;

    let socket = data_dir.api_socket();
    let router = routes::of_socket(&daemon).map_err(DaemonError::Lead)?;
    let listener = ipc::listen(&socket).map_err(failed_to(format!("listen at {}", socket.display())))?;
    let (close, closing) = oneshot::channel::<()>();
    let server = axum::serve(listener, router).with_graceful_shutdown(async { drop(closing.await) });
    let server = tokio::spawn(server.into_future());
    tracing::info!("the daemon {} has started as pid {}", env!("CARGO_PKG_VERSION"), std::process::id());

    let ending = obey(&daemon, leadership, instructions, stop_signals).await?;
    if matches!(ending, Ending::Stop) {
        // A socket that is left behind tells clients that the daemon was killed and will be back.
        let _ = fs::remove_file(&socket);
        tracing::info!("the daemon has stopped");
    }
    drop(close);
    let _ = tokio::time::timeout(ANSWERS_WITHIN, server).await;
    Ok(ending)
}

/// Waits until the daemon is told to stop, to upgrade or to restart, and prepares the helpers for that.
async fn obey(
    daemon: &Daemon,
    mut leadership: Leadership,
    mut instructions: mpsc::Receiver<Instruction>,
    mut stop_signals: StopSignals,
) -> Result<Ending, DaemonError> {
    let Daemon { data_dir, supervisor, .. } = daemon;
    let (ending, reply) = loop {
        let instruction = tokio::select! {
            Some(instruction) = instructions.recv() => instruction,
            () = stop_signals.next() => break (Ending::Stop, None),
            () = leadership.ended() => return Err(DaemonError::LoopEnded),
        };
        match instruction {
            Instruction::Stop(reply) => break (Ending::Stop, Some(reply)),
            Instruction::Restart(reply) => {
                tracing::info!("starting again, in a new role");
                // The kernel keeps a binary that has been deleted.
                let binary =
                    if daemon.binary.exists() { daemon.binary.clone() } else { "/proc/self/exe".into() };
                break (Ending::Exec(binary), Some(reply));
            }
            Instruction::Upgrade(binary, reply) => match supervisor.upgrade(&binary).await {
                Ok(()) => {
                    tracing::info!("upgrading to {}", binary.display());
                    break (Ending::Exec(binary), Some(reply));
                }
                Err(error) => drop(reply.send(Err(upgrade_error(&binary, &error)))),
            },
        }
    };
    daemon.is_ending.store(true, Relaxed);
    leadership.end().await;
    if let Some(link) = daemon.link.get() {
        link.abort();
    }
    if matches!(ending, Ending::Stop) {
        daemon.agent.rest().await;
    }
    daemon.agent.stop();
    if matches!(ending, Ending::Stop) {
        if let Err(error) = supervisor.detach().await {
            tracing::warn!("cannot tell the supervisor that the daemon stops: {error}");
        }
        if reply.is_some() && !presence::any_helper_lives(data_dir).await {
            agent::outage::note_helpers_ended(data_dir);
        }
    }
    if let Some(reply) = reply {
        let _ = reply.send(Ok(()));
    }
    Ok(ending)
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
