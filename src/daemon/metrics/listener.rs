//! The TCP port for Prometheus. It asks nobody who they are, so it serves `/metrics` and nothing else.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use model::Backoff;
use model::api::ApiError;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

use crate::daemon::state::Daemon;

const TASK: &str = "metrics";
const BIND_AGAIN: Backoff = Backoff::millis(50, 5_000);
const BACKLOG: u32 = 128;

/// Dropping it closes the port and its connections.
pub struct Listener {
    pub address: SocketAddr,
    task: JoinSet<()>,
}

impl Listener {
    /// For an address that a person has just given.
    pub fn open(daemon: &Arc<Daemon>, address: SocketAddr) -> Result<Self, ApiError> {
        let refusal = |cause: io::Error| {
            let port = address.port();
            ApiError::refused(failure(address, &cause)).hint(match cause.kind() {
                ErrorKind::AddrInUse => {
                    format!("choose another port, or stop what holds this one: `ss -ltnp 'sport = :{port}'` shows it")
                }
                ErrorKind::PermissionDenied => "choose a port from 1024 up".to_owned(),
                _ => "name one of this machine's addresses, or 0.0.0.0 for all of them".to_owned(),
            })
        };
        let socket = bind(address).map_err(refusal)?;
        let address = socket.local_addr().map_err(refusal)?;
        Ok(Self { address, task: JoinSet::from_iter([serve(daemon.clone(), socket)]) })
    }

    /// For a stored one. Its port may be taken by now, or the address may have yet to appear after a boot.
    pub fn insist(daemon: &Arc<Daemon>, address: SocketAddr) -> Self {
        let daemon = daemon.clone();
        let try_bind = move |daemon: &Daemon| {
            let bound = bind(address);
            let trouble = |cause| format!("{}; the daemon keeps trying", failure(address, cause));
            daemon.troubles.set(TASK, bound.as_ref().err().map(trouble));
            bound.ok()
        };
        // At once, so that the first `daemon status` tells the truth.
        let mut bound = try_bind(&daemon);
        let task = async move {
            let mut backoff = BIND_AGAIN;
            loop {
                if let Some(socket) = bound {
                    return serve(daemon, socket).await;
                }
                tokio::time::sleep(backoff.after_failure()).await;
                bound = try_bind(&daemon);
            }
        };
        Self { address, task: JoinSet::from_iter([task]) }
    }

    /// The port is free when this returns.
    pub async fn close(mut self, daemon: &Daemon) {
        self.task.shutdown().await;
        daemon.troubles.set(TASK, None);
    }
}

fn failure(address: SocketAddr, cause: &io::Error) -> String {
    let cause = match cause.kind() {
        ErrorKind::AddrInUse => "the port is in use".to_owned(),
        ErrorKind::AddrNotAvailable => "this machine has no such address".to_owned(),
        _ => cause.to_string(),
    };
    format!("cannot serve the metrics on {address}: {cause}")
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn serve(daemon: Arc<Daemon>, socket: TcpListener) {
    let elsewhere = async || (StatusCode::NOT_FOUND, "The metrics are at /metrics.\n");
    let router = Router::new().route("/metrics", get(super::scrape)).fallback(elsewhere);
    prometheus::serve(socket, None, router.with_state(daemon)).await;
}
