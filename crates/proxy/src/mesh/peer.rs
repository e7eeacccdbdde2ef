//! Another node's proxy: how to call it, and whether it answers.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};

use h2::client::ResponseFuture;
use hyper::{Method, Request, Uri};
use model::cluster::{self, Contact};
use model::{Digest, NodeId, NodeName};
use tls::{IdentityFile, PeerCertificate};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsConnector;

use super::line::Line;
use super::tunnel::{Inbound, Outbound, Tunnel};
use super::wire::{Ask, Errand, Frame, Note, malformed};
use crate::flag::Flag;
use crate::gauge::{Gauge, Ticket};
use crate::{Settings, lock};

const TUNNEL_URI: &str = "https://proxy.rollwright/v1";

pub struct Peer {
    id: NodeId,
    pub name: NodeName,
    pub key: Digest,
    pub settings: Arc<Settings>,
    /// It has left the list, which ends its lines in both directions.
    pub removed: Flag,
    identity: Arc<IdentityFile>,
    address: Mutex<(String, u16)>,
    down: Flag,
    lines: Mutex<Vec<Line>>,
    /// Lets a burst of requests share one new line, or one failure. It holds the time of the last.
    dialing: tokio::sync::Mutex<Option<Instant>>,
}

/// A tunnel whose `Ask` has been sent.
pub struct Call {
    pub outbound: Outbound,
    pub silent: Arc<Flag>,
    response: ResponseFuture,
    on_line: Ticket,
}

impl Peer {
    pub fn new(listed: &cluster::Peer, settings: Arc<Settings>, identity: Arc<IdentityFile>) -> Arc<Self> {
        Arc::new(Self {
            id: listed.id,
            name: listed.name.clone(),
            key: listed.contact.key.clone(),
            settings,
            removed: Flag::default(),
            identity,
            address: Mutex::default(),
            down: Flag::default(),
            lines: Mutex::default(),
            dialing: tokio::sync::Mutex::default(),
        })
    }

    pub fn set_address(&self, contact: &Contact) {
        let (host, port) = &mut *lock(&self.address);
        host.clone_from(&contact.host);
        *port = contact.traffic_port;
    }

    pub fn is_down(&self) -> bool {
        self.down.is_raised()
    }

    pub fn mark_down(&self, cause: &dyn Display) {
        if self.down.raise() {
            let (host, port) = &*lock(&self.address);
            tracing::warn!("cannot reach the proxy of node {} at {host}, port {port}: {cause}", self.name);
        }
    }

    pub fn mark_up(&self) {
        if self.down.lower() {
            tracing::info!("the proxy of node {} answers again", self.name);
        }
    }

    /// Opens no more tunnels on the line that has this gauge.
    pub fn forget(&self, tunnels: &Arc<Gauge>) {
        lock(&self.lines).retain(|line| !Arc::ptr_eq(&line.tunnels, tunnels));
    }

    /// A look may take long over a new line. A client has better places to go.
    pub async fn call(self: &Arc<Self>, ask: Ask) -> io::Result<Call> {
        let mut call = match (self.open(), ask.errand) {
            (Some(call), _) => call,
            (None, Errand::Look) => Box::pin(self.open_anew()).await?,
            (None, _) => {
                let opened = timeout(self.settings.peer_silent, Box::pin(self.open_anew())).await;
                opened.inspect_err(|_| self.mark_down(&"it does not answer"))??
            }
        };
        call.outbound.note(&Note::Ask(ask));
        Ok(call)
    }

    /// On a line that is there. One whose far proxy retires takes no more, and is dropped here.
    fn open(&self) -> Option<Call> {
        let mut lines = lock(&self.lines);
        loop {
            let index = lines.iter().position(Line::has_room)?;
            let Line { mut sender, tunnels, silent } = lines[index].clone();
            let mut request = Request::new(());
            (*request.method_mut(), *request.uri_mut()) = (Method::POST, Uri::from_static(TUNNEL_URI));
            if let Ok((response, stream)) = sender.send_request(request, false) {
                return Some(Call {
                    outbound: Outbound::new(stream),
                    silent,
                    response,
                    on_line: tunnels.enter(),
                });
            }
            lines.remove(index);
        }
    }

    async fn open_anew(self: &Arc<Self>) -> io::Result<Call> {
        let began = Instant::now();
        let mut failed_at = self.dialing.lock().await;
        if let Some(call) = self.open() {
            return Ok(call);
        }
        if self.removed.is_raised() || failed_at.is_some_and(|at| at > began) {
            return Err(ErrorKind::NotConnected.into());
        }
        let dialed = timeout(self.settings.connect, self.dial()).await;
        let line = dialed.unwrap_or_else(|_| Err(ErrorKind::TimedOut.into())).inspect_err(|error| {
            *failed_at = Some(Instant::now());
            self.mark_down(error);
        })?;
        lock(&self.lines).push(line);
        self.open().ok_or(ErrorKind::NotConnected.into())
    }

    async fn dial(self: &Arc<Self>) -> io::Result<Line> {
        let connector =
            TlsConnector::from(self.identity.current().map_err(io::Error::other)?.client_config());
        let name = tls::node_name(self.id).try_into().map_err(io::Error::other)?;
        let address = lock(&self.address).clone();
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream = connector.connect(name, stream).await?;
        if PeerCertificate::of(stream.get_ref().1).is_none_or(|shown| shown.key != self.key) {
            return Err(io::Error::other("its key is not the one on record"));
        }
        Line::start(stream, self.clone()).await
    }
}

impl Call {
    /// The far proxy's first word. It fails as soon as the line falls silent.
    pub async fn answer(self) -> io::Result<(Note, Tunnel)> {
        let Self { outbound, silent, response, on_line } = self;
        let answer = async {
            let inbound = Inbound::new(response.await.map_err(io::Error::other)?.into_body(), Some(on_line));
            let Frame::Note(note) = inbound.next().await? else { return Err(malformed()) };
            Ok((note, Tunnel { inbound, outbound }))
        };
        tokio::select! {
            biased;
            answer = answer => answer,
            () = silent.raised() => Err(ErrorKind::TimedOut.into()),
        }
    }
}
