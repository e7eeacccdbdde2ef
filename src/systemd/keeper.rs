//! The main process of the unit, which lives as long as the data folder has a daemon.
//!
//! The daemon itself cannot be that: the supervisor replaces a dead one at once, and systemd would start a rival.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use ipc::DataDir;
use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Error, Exit};
use crate::launch::{self, presence::Process};
use crate::target::{Target, variable};
use crate::verbs::daemon::shut_down;

pub const NOTIFY_VARIABLE: &str = "NOTIFY_SOCKET";
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub async fn run(folder: DataDir) -> Result<Exit, Error> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::unknown)?;
    let target = Target::local(folder.clone());
    // One that a person started has their login's limits, and goes with that login.
    stop_any(&target).await?;
    let pid = launch::spawn(&target, &folder).await?.status.pid;
    notify_ready()
        .map_err(|cause| Error::unknown(format!("cannot tell systemd that it is ready: {cause}")))?;
    tokio::select! {
        ended = outlive_daemons(&target, &folder, pid) => ended,
        _ = terminate.recv() => stop_any(&target).await.map(|()| Exit::SUCCESS),
    }
}

async fn stop_any(target: &Target) -> Result<(), Error> {
    match launch::find(target).await? {
        Some(_) => shut_down(target).await.map(drop),
        None => Ok(()),
    }
}

async fn outlive_daemons(target: &Target, folder: &DataDir, mut pid: u32) -> Result<Exit, Error> {
    loop {
        let daemon = Process::find(pid);
        while !daemon.ends_within(Duration::ZERO).await {
            tokio::time::sleep(LOOK_EVERY).await;
        }
        match launch::find(target).await? {
            Some(next) => pid = next.pid,
            // A daemon that stops on purpose removes its socket.
            None if !folder.api_socket().exists() => return Ok(Exit::SUCCESS),
            None => {
                let log = folder.own_log("daemon");
                return Err(Error::unknown(format!("the daemon has died; its log is {}", log.display())));
            }
        }
    }
}

fn notify_ready() -> io::Result<()> {
    let Some(socket) = variable(NOTIFY_VARIABLE) else { return Ok(()) };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name)?,
        None => SocketAddr::from_pathname(&socket)?,
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address).map(drop)
}
