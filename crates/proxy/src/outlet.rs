//! The instance's side of a connection that passes as bytes, on this node or another.

use std::io;
use std::sync::Arc;

use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::client::Client;
use crate::lease::{Admission, Lease, Outcome};
use crate::mesh::{RemoteEndpoint, Tunnel};
use crate::meter::RevisionMeter;
use crate::port::Port;
use crate::preamble::Ends;
use crate::relay::relay;

pub struct Outlet {
    way: Way,
    meter: Arc<RevisionMeter>,
    /// What the instance has said so far.
    pub greeting: Vec<u8>,
}

enum Way {
    Here(Lease, TcpStream),
    There(Arc<RemoteEndpoint>, Box<Tunnel>),
}

/// The instance's side of a connection that has left HTTP.
pub enum Upgrade {
    Here(Upgraded, Lease),
    There(Box<Tunnel>),
}

impl Outlet {
    /// `None` means that another backend is to be tried. Another node opens a probe only once its instance has spoken.
    pub async fn open(admission: Admission, ends: Ends, is_probe: bool) -> Option<Self> {
        let meter = admission.meter();
        let way = match admission {
            Admission::Here(mut lease) => {
                if is_probe {
                    lease.outcome = Outcome::Probed;
                }
                match lease.endpoint.connect(ends).await {
                    Ok(stream) => Way::Here(lease, stream),
                    Err(error) => {
                        lease.endpoint.mark_unreachable(&error);
                        lease.end(Outcome::Unreachable);
                        return None;
                    }
                }
            }
            Admission::There(passage) => {
                let tunnel = Box::pin(passage.connect(ends, is_probe)).await?;
                Way::There(passage.endpoint, Box::new(tunnel))
            }
        };
        Some(Self { way, meter, greeting: Vec::new() })
    }

    pub async fn read_greeting(&mut self) -> io::Result<usize> {
        match &mut self.way {
            Way::Here(_, stream) => stream.read_buf(&mut self.greeting).await,
            Way::There(_, tunnel) => tunnel.read_buf(&mut self.greeting).await,
        }
    }

    pub fn has_left_routes(&self) -> bool {
        matches!(&self.way, Way::Here(lease, _) if lease.endpoint.pool.is_closed())
    }

    pub fn mark_http(&self) {
        match &self.way {
            Way::Here(lease, _) => lease.endpoint.mark_http(),
            Way::There(endpoint, _) => endpoint.mark_http(),
        };
    }

    pub async fn relay(mut self, mut client: Client, port: &Port) {
        if let Way::Here(lease, _) = &mut self.way {
            lease.endpoint.mark_reachable(port);
            lease.outcome = Outcome::Relayed;
        }
        self.meter.tcp_connections.count();
        client.keep_alive();
        if client.write_all(&self.greeting).await.is_err() {
            return;
        }
        match self.way {
            Way::Here(_lease, stream) => relay(client, stream).await,
            Way::There(_, tunnel) => Box::pin(tunnel.relay(client, None)).await,
        }
    }
}

impl Upgrade {
    pub async fn relay(self, client: Client) {
        client.keep_alive();
        match self {
            Self::Here(backend, _lease) => relay(client, TokioIo::new(backend)).await,
            Self::There(tunnel) => Box::pin(tunnel.relay(client, None)).await,
        }
    }
}
