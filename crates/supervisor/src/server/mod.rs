//! The supervisor process. It has one thread, so nothing happens between two `await`s.

mod context;
mod daemon;
#[cfg(test)]
mod format_1;
mod output;
mod ports;
mod program;
mod proxy;
mod record;
mod session;
mod traffic;
mod upgrade;
mod workload;
mod workloads;

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use ipc::DataDir;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{LocalSet, spawn_local};

use self::context::Context;
use self::daemon::Daemon;
use self::traffic::Traffic;
use self::upgrade::Handover;
use self::workloads::Workloads;
use crate::os::child;

/// Lets descriptors or memory come free after `accept` found none.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum SupervisorError {
    #[error("a supervisor already runs for this data folder")]
    AlreadyRunning,
    #[error("the supervisor cannot use {}: {source}", path.display())]
    Folder { path: PathBuf, source: io::Error },
    #[error("the supervisor cannot start: {0}")]
    Setup(#[from] io::Error),
}

struct Server {
    context: Rc<Context>,
    control: UnixListener,
    workloads: Rc<Workloads>,
    traffic: Traffic,
    daemon: Daemon,
    /// The ticket of the upgrade that made this image.
    upgraded_by: Option<u64>,
}

/// Runs the supervisor of an existing data folder, until SIGTERM or until it has no daemon and holds nothing.
///
/// It must be the only work of its process: it reaps every child and closes standard output.
pub fn run(data_dir: DataDir) -> Result<(), SupervisorError> {
    if upgrade::answer_check() {
        return Ok(());
    }
    let serve = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, async { Rc::new(Server::open(data_dir)?).serve().await })
    };
    // A daemon that started us reads this.
    serve().inspect_err(|error| drop(writeln!(io::stdout(), "{error}")))
}

impl Server {
    fn open(data_dir: DataDir) -> Result<Self, SupervisorError> {
        settle()?;
        let own_limit = child::raise_file_limit();
        let folder_error = |source| SupervisorError::Folder { path: data_dir.run(), source };
        let mut handover = Handover::receive()?;
        let (lock, control) = match &mut handover {
            Some(handover) => handover.take_lock_and_control()?,
            None => {
                let lock = context::open_lock(&data_dir).map_err(folder_error)?;
                lock.try_lock().map_err(|error| match error {
                    TryLockError::WouldBlock => SupervisorError::AlreadyRunning,
                    TryLockError::Error(error) => folder_error(error),
                })?;
                (lock, ipc::listen(&data_dir.supervisor_socket()).map_err(folder_error)?)
            }
        };
        let file_limit = handover.as_ref().map_or(own_limit, |handover| handover.file_limit);
        let upgraded_by = handover.as_ref().map(|handover| handover.ticket);
        let (workloads, traffic) = handover.map(|handover| (handover.workloads, handover.traffic)).unzip();
        let context = Rc::new(Context::new(data_dir.clone(), lock, file_limit)?);
        Ok(Self {
            workloads: Workloads::recover(&context, workloads).map_err(folder_error)?,
            traffic: Traffic::new(&context, traffic),
            daemon: Daemon::new(&context),
            context,
            control,
            upgraded_by,
        })
    }

    async fn serve(self: Rc<Self>) -> Result<(), SupervisorError> {
        let (mut children, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        rustix::stdio::dup2_stdout(File::options().write(true).open("/dev/null")?)
            .map_err(io::Error::from)?;
        let reap = async {
            loop {
                self.workloads.reap();
                children.recv().await;
            }
        };
        tokio::select! {
            // Traffic comes first, so that it has found the ports before any request can change them.
            biased;
            () = self.traffic.keep_proxy_running() => {}
            () = reap => {}
            () = self.daemon.keep_running() => {}
            () = self.accept() => {}
            () = self.wind_up_when_unneeded() => {}
            _ = terminate.recv() => tracing::info!("stopping on SIGTERM; workloads and the proxy go on"),
        }
        self.workloads.reap();
        self.workloads.flush_output();
        Ok(())
    }

    async fn accept(self: &Rc<Self>) {
        loop {
            match self.control.accept().await {
                Ok((stream, _)) => drop(spawn_local(session::serve(self.clone(), stream))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn wind_up_when_unneeded(&self) {
        let is_unneeded =
            || self.daemon.is_absent() && !self.context.is_connected() && self.workloads.is_idle();
        loop {
            self.context.lost_a_reason_to_run.notified().await;
            if !is_unneeded() {
                continue;
            }
            let mut traffic = self.traffic.lock().await;
            if is_unneeded() && traffic.is_idle() {
                self.context.is_closing.set(true);
                return traffic.end_proxies().await;
            }
        }
    }
}

/// Cuts the ties to whoever started us, and takes in every orphan among our descendants.
fn settle() -> io::Result<()> {
    // It fails if we lead a session already.
    let _ = rustix::process::setsid();
    std::env::set_current_dir("/")?;
    rustix::thread::set_name(c"rollwright")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    ignore_stray_signals();
    Ok(())
}

fn ignore_stray_signals() {
    for signal in [libc::SIGHUP, libc::SIGPIPE, libc::SIGXFSZ] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
