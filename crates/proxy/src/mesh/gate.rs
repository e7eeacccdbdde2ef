//! Serves one connection to the traffic port.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use h2::server::Connection;
use hyper::Response;
use tls::PeerCertificate;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::line::{Monitored, Pulse, far_end};
use super::peer::Peer;
use super::tunnel::{Inbound, Outbound, Tunnel};
use super::{Mesh, far};
use crate::listener::Lifecycle;
use crate::lock;
use crate::pool::OwnPools;
use crate::preamble::Ends;

const REMEMBERED_CLIENTS: usize = 256;

type Line = Connection<Monitored<TlsStream<TcpStream>>, Bytes>;

/// What the tunnels of one line share.
pub struct Gate {
    pub mesh: Arc<Mesh>,
    /// For instances that are told who the client is as a connection begins.
    pools: Mutex<HashMap<Ends, Arc<OwnPools>>>,
}

impl Gate {
    pub fn pools_of(&self, client: Ends) -> Arc<OwnPools> {
        let mut pools = lock(&self.pools);
        if pools.len() >= REMEMBERED_CLIENTS && !pools.contains_key(&client) {
            pools.clear();
        }
        pools.entry(client).or_default().clone()
    }
}

pub async fn serve(stream: TcpStream, mesh: Arc<Mesh>, lifecycle: Arc<Lifecycle>) {
    let settings = mesh.settings.clone();
    let (peer, line, pulse) = match timeout(settings.connect, let_in(stream, &mesh)).await {
        Ok(Ok(known)) => known,
        // Anyone can cause this, so it must not fill the log. A peer says in its own log that it was shut out.
        Ok(Err(error)) => return tracing::debug!("closing a connection to the traffic port: {error}"),
        Err(_) => return,
    };
    let (gate, mut tunnels) = (Arc::new(Gate { mesh, pools: Mutex::default() }), JoinSet::new());
    let served = async {
        take_tunnels(line, pulse, &gate, &mut tunnels, &lifecycle).await;
        // They may still have last words for their instances.
        let _ = timeout(settings.peer_lost, async { while tunnels.join_next().await.is_some() {} }).await;
    };
    tokio::select! {
        biased;
        () = peer.removed.raised() => {}
        () = served => {}
    }
}

async fn let_in(stream: TcpStream, mesh: &Mesh) -> io::Result<(Arc<Peer>, Line, Pulse)> {
    let config = mesh.identity.current().map_err(io::Error::other)?.server_config();
    let stream = TlsAcceptor::from(config).accept(stream).await?;
    let shown = PeerCertificate::of(stream.get_ref().1);
    let peer = shown.and_then(|shown| mesh.peer(shown.node).filter(|peer| peer.key == shown.key));
    let peer = peer.ok_or_else(|| io::Error::other("its certificate is no peer's"))?;
    let (pulse, stream) = Pulse::of(stream, &mesh.settings);
    Ok((peer, far_end().handshake(stream).await.map_err(io::Error::other)?, pulse))
}

async fn take_tunnels(
    mut line: Line,
    mut pulse: Pulse,
    gate: &Arc<Gate>,
    tunnels: &mut JoinSet<()>,
    lifecycle: &Lifecycle,
) {
    let mut is_leaving = false;
    loop {
        tokio::select! {
            accepted = line.accept() => {
                let Some(Ok((request, mut respond))) = accepted else { return };
                let Ok(stream) = respond.send_response(Response::new(()), false) else { continue };
                let tunnel = Tunnel { inbound: Inbound::new(request.into_body(), None), outbound: Outbound::new(stream) };
                // Its connection to an instance counts toward the limit on open files.
                let (gate, open) = (gate.clone(), lifecycle.connections.enter());
                let has_room = lifecycle.connections.count() <= gate.mesh.settings.connections;
                tunnels.spawn(async move {
                    far::serve(&gate, tunnel, has_room).await;
                    drop(open);
                });
            }
            Some(_) = tunnels.join_next() => {}
            // The near proxy opens its next tunnels to our successor, and those that are open go on.
            () = lifecycle.retiring.raised(), if !is_leaving => {
                is_leaving = true;
                line.graceful_shutdown();
            }
            // The near proxy pings even an idle line.
            _ = pulse.beat(true) => if pulse.is_lost() { return },
        }
    }
}
