//! Accepts connections on our copy of a listening socket.
//!
//! Other processes share the socket, so it is only ever closed, never shut down.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use model::port::Listen;
use rustix::net::{SocketFlags, acceptfrom_with};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::connection;
use crate::flag::Flag;
use crate::gauge::Gauge;
use crate::port::Port;

/// The wait after running out of descriptors or memory.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Whether the proxy is on its way out, and what it still waits for.
#[derive(Default)]
pub struct Lifecycle {
    pub connections: Arc<Gauge>,
    pub retiring: Flag,
}

impl Lifecycle {
    pub fn is_retiring(&self) -> bool {
        self.retiring.is_raised()
    }

    pub fn retire(&self) {
        self.retiring.raise();
    }

    pub async fn finished(&self) {
        self.retiring.raised().await;
        self.connections.empty().await;
    }
}

pub struct Listener {
    socket: Arc<AsyncFd<OwnedFd>>,
    accepting: JoinSet<()>,
}

impl Listener {
    pub fn start(
        listen: Listen,
        fd: OwnedFd,
        port: Arc<Port>,
        lifecycle: Arc<Lifecycle>,
    ) -> io::Result<Self> {
        if !rustix::net::sockopt::socket_acceptconn(&fd)? {
            return Err(io::Error::other("the socket is not listening"));
        }
        let socket = std::net::TcpListener::from(fd);
        socket.set_nonblocking(true)?;
        rustix::net::sockopt::set_tcp_nodelay(&socket, true)?;
        // An anchor's socket is bound to all of its addresses, and goes by one of them.
        let is_by_name =
            socket.local_addr()?.ip().is_unspecified() && listen.ip.is_some_and(|ip| !ip.is_unspecified());
        let socket = Arc::new(ipc::watch_readable(socket.into())?);
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(socket.clone(), is_by_name, port, lifecycle));
        Ok(Self { socket, accepting })
    }

    pub fn lend(&self) -> io::Result<OwnedFd> {
        self.socket.as_fd().try_clone_to_owned()
    }

    /// Our descriptor is closed when this returns.
    pub async fn close(mut self) {
        self.accepting.shutdown().await;
    }
}

/// There is no await between accepting a connection and handing it over, so an abort loses none.
async fn accept(socket: Arc<AsyncFd<OwnedFd>>, is_by_name: bool, port: Arc<Port>, lifecycle: Arc<Lifecycle>) {
    let (mut failing, mut inherits_nodelay) = (false, false);
    loop {
        let accepted = if lifecycle.connections.count() < port.settings.connections {
            socket.async_io(Interest::READABLE, next_client).await
        } else {
            Err(io::Error::other("the limit on open files allows no more clients"))
        };
        match accepted {
            Ok((stream, peer)) => {
                failing = false;
                // Only those that were in the queue before we set it on the listener lack it.
                inherits_nodelay = inherits_nodelay || stream.nodelay().unwrap_or(false);
                if !inherits_nodelay {
                    let _ = stream.set_nodelay(true);
                }
                let ticket = lifecycle.connections.enter();
                let (port, lifecycle) = (port.clone(), lifecycle.clone());
                tokio::spawn(async move {
                    connection::serve(stream, peer, is_by_name, port, lifecycle).await;
                    drop(ticket);
                });
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("cannot accept connections for now: {error}");
                }
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

fn next_client(listener: &OwnedFd) -> io::Result<(TcpStream, SocketAddr)> {
    let (client, peer) = acceptfrom_with(listener, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?;
    Ok((client.into(), peer.ok_or(ErrorKind::ConnectionAborted)?.try_into()?))
}
