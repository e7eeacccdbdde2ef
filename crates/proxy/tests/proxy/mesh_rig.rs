//! Several nodes' proxies, and the network between them.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::time::Duration;

use model::cluster::{Contact, Peer, Role};
use model::port::{AppProtocol, Listen};
use model::routes::{Backend, Entrance, Mesh, ProxyReply, ProxyRequest, Remote, Route, ServicePort};
use model::{NodeId, RevisionNumber};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rollwright_proxy::Settings;
use tls::{Identity, IdentityFile};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::rig::*;
use crate::wire::soon;

/// No peer is ever taken for silent.
pub fn trusting() -> Settings {
    Settings { peer_silent: LONG, peer_lost: LONG, ..patient() }
}

/// A silent peer is soon avoided, and never given up.
pub fn watchful() -> Settings {
    Settings { peer_silent: 6 * SHORT, ..trusting() }
}

/// A request with nowhere to go soon gets 503.
pub fn hasty() -> Settings {
    Settings { hold: 4 * SHORT, ..trusting() }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "cluster");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self, node: NodeId, key: &KeyPair, last_year: i32) -> Identity {
        let mut params = CertificateParams::new([tls::node_name(node)]).unwrap();
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.signed_by(key, &self.0).unwrap();
        Identity::from_pem(&[key.serialize_pem(), certificate.pem(), self.0.pem()].concat()).unwrap()
    }
}

pub struct Node {
    pub rig: Rig,
    pub peer: Peer,
    /// Those that it lists.
    pub peers: Vec<Peer>,
    traffic: std::net::TcpListener,
    key: KeyPair,
}

pub const VALID: i32 = 3000;
pub const EXPIRED: i32 = 2000;

/// Nodes that list each other, with their proxies running. Each has an empty route.
pub async fn cluster<const N: usize>(protocol: Option<AppProtocol>, settings: Settings) -> [Node; N] {
    let nodes = cluster_of(&Authority::new(), protocol);
    for node in &nodes {
        node.route(&[], &[]).await;
        node.start("1", settings.clone()).await;
    }
    nodes
}

/// The same, with no proxy and no table yet.
pub fn cluster_of<const N: usize>(authority: &Authority, protocol: Option<AppProtocol>) -> [Node; N] {
    let mut nodes: [Node; N] = std::array::from_fn(|index| Node::new(authority, index as u32 + 1, protocol));
    let peers = Vec::from_iter(nodes.iter().map(|node| node.peer.clone()));
    nodes.iter_mut().for_each(|node| node.peers.clone_from(&peers));
    nodes
}

fn web() -> ServicePort {
    ServicePort { stack: "shop".parse().unwrap(), service: "web".parse().unwrap(), target: 80 }
}

impl Node {
    fn new(authority: &Authority, id: u32, protocol: Option<AppProtocol>) -> Self {
        let (traffic, key) =
            (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), KeyPair::generate().unwrap());
        let contact = Contact {
            key: authority.issue(NodeId(id), &key, VALID).own().key.clone(),
            host: "127.0.0.1".into(),
            control_port: 0,
            traffic_port: traffic.local_addr().unwrap().port(),
        };
        let peer =
            Peer { id: NodeId(id), name: format!("n{id}").parse().unwrap(), role: Role::Agent, contact };
        let node = Self { rig: Rig::without_proxy(protocol), peer, peers: Vec::new(), traffic, key };
        node.renew(authority, VALID);
        node
    }

    pub fn renew(&self, authority: &Authority, last_year: i32) {
        let identity = authority.issue(self.peer.id, &self.key, last_year);
        IdentityFile::new(self.rig.data_dir.node_identity()).replace(&identity).unwrap();
    }

    pub fn traffic_address(&self) -> SocketAddr {
        self.traffic.local_addr().unwrap()
    }

    fn listen(&self) -> Listen {
        Listen { ip: Some(self.traffic_address().ip()), port: self.traffic_address().port() }
    }

    pub async fn start(&self, name: &str, settings: Settings) -> Running {
        let mut running = self.rig.start(name, settings).await;
        let request = ProxyRequest::AddListener(self.listen());
        running.channel.send_with(&request, Some(self.traffic.as_fd())).await.unwrap();
        assert_eq!(running.channel.receive().await.unwrap(), Some(ProxyReply::Done));
        running
    }

    /// How others list so many of its instances of revision 1.
    pub fn remote(&self, ready: u32) -> Remote {
        Remote { node: self.peer.id, port: web(), revision: RevisionNumber(1), ready, takes_rising: false }
    }

    /// Its own backends are in both its route and its entrance.
    pub async fn route(&self, backends: &[&Backend], remotes: &[Remote]) {
        let backends = backends.iter().copied().cloned().collect();
        let route =
            Route { backends, remotes: remotes.to_vec(), ..Route::new(self.rig.listen, self.rig.protocol) };
        self.publish(route, Vec::new()).await;
    }

    pub async fn publish(&self, route: Route, rising: Vec<Backend>) {
        let entrances = vec![Entrance { port: web(), backends: route.backends.clone(), rising }];
        let mesh = Mesh { listen: self.listen(), peers: self.peers.clone().into(), entrances };
        soon(self.rig.proxies.publish_in(Some(mesh), vec![route], Default::default())).await.unwrap();
    }

    pub fn contact_of(&mut self, other: &Self) -> &mut Contact {
        &mut self.peers.iter_mut().find(|peer| peer.id == other.peer.id).unwrap().contact
    }

    /// From its next table on, it reaches the other over a path that the test controls.
    pub async fn path_to(&mut self, other: &Self) -> Path {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.contact_of(other).traffic_port = listener.local_addr().unwrap().port();
        let (to, (state, seen)) = (other.traffic_address(), watch::channel(State::Open));
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut directions = JoinSet::new();
            loop {
                let near = listener.accept().await.unwrap().0.into_split();
                let far = TcpStream::connect(to).await.unwrap().into_split();
                directions.spawn(pass(near.0, far.1, seen.clone()));
                directions.spawn(pass(far.0, near.1, seen.clone()));
            }
        });
        Path { state, _task: task }
    }
}

/// Dropping it closes its connections and refuses new ones, as a node does whose processes have died.
pub struct Path {
    state: watch::Sender<State>,
    _task: JoinSet<()>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Open,
    Slow(Duration),
    /// Nothing passes and nothing is closed. What was sent arrives once it is open again.
    Cut,
}

impl Path {
    pub fn set(&self, state: State) {
        self.state.send_replace(state);
    }
}

async fn pass(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut state: watch::Receiver<State>,
) -> Option<()> {
    to.as_ref().set_nodelay(true).ok()?;
    let mut bytes = vec![0; 64 << 10];
    loop {
        let count = from.read(&mut bytes).await.ok().filter(|&count| count > 0)?;
        let now = *state.wait_for(|state| *state != State::Cut).await.ok()?;
        if let State::Slow(delay) = now {
            tokio::time::sleep(delay).await;
        }
        to.write_all(&bytes[..count]).await.ok()?;
    }
}

/// A near node with no instance, and a far one with a server whose part the test plays.
pub async fn pair(protocol: Option<AppProtocol>, settings: Settings) -> (Node, Node, Server) {
    let ([near, far], server) = (cluster(protocol, settings).await, Server::new(1));
    far.route(&[&server.backend], &[]).await;
    near.route(&[], &[far.remote(1)]).await;
    (near, far, server)
}

impl Node {
    /// Sends requests until this instance answers one. All must succeed.
    pub async fn until_answered_by(&self, number: &str) {
        let mut client = self.rig.connect().await;
        soon(async {
            loop {
                let answer = client.call(crate::wire::GET).await;
                assert_eq!(answer.status(), 200);
                if answer.body == number {
                    return;
                }
            }
        })
        .await;
    }
}
