//! A proxy with one port, and backends to put behind it.

use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipc::{Channel, DataDir};
use model::port::{AppProtocol, Listen};
use model::routes::{Backend, ProxyReply, ProxyRequest, Route};
use model::{RevisionNumber, Timestamp};
use rollwright_proxy::{Proxies, Proxy, Settings};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{JoinHandle, JoinSet};

use crate::wire::{Wire, soon};

pub const LONG: Duration = Duration::from_secs(600);
pub const SHORT: Duration = Duration::from_millis(50);
pub const HTTP: Option<AppProtocol> = Some(AppProtocol::Http);

/// No timeout fires unless the test shortens it.
pub fn patient() -> Settings {
    Settings { hold: LONG, header: LONG, idle: LONG, connect: LONG, pool_idle: LONG, ..Settings::default() }
}

pub struct Rig {
    pub data_dir: DataDir,
    pub proxies: Proxies,
    pub protocol: Option<AppProtocol>,
    pub listener: std::net::TcpListener,
    pub listen: Listen,
    pub address: SocketAddr,
    _folder: tempfile::TempDir,
}

pub struct Running {
    pub socket: PathBuf,
    pub channel: Channel,
    pub task: JoinHandle<()>,
}

impl Running {
    pub async fn call(&mut self, request: ProxyRequest) -> ProxyReply {
        soon(self.channel.call(&request)).await.unwrap()
    }
}

impl Rig {
    pub fn without_proxy(protocol: Option<AppProtocol>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(folder.path()).unwrap();
        data_dir.create().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let listen = Listen { ip: Some(address.ip()), port: address.port() };
        let proxies = Proxies::new(data_dir.clone()).with_patience(LONG);
        Self { data_dir, proxies, protocol, listener, listen, address, _folder: folder }
    }

    pub async fn new(protocol: Option<AppProtocol>, settings: Settings) -> Self {
        let rig = Self::without_proxy(protocol);
        rig.start("1", settings).await;
        rig.route(&[]).await;
        rig
    }

    /// With one backend in the table.
    pub async fn serving(protocol: Option<AppProtocol>, settings: Settings) -> (Self, Server) {
        let (rig, server) = (Self::new(protocol, settings).await, Server::new(1));
        rig.route(&[&server.backend]).await;
        (rig, server)
    }

    pub async fn start(&self, name: &str, settings: Settings) -> Running {
        let socket = self.data_dir.proxy_sockets().join(format!("{name}.sock"));
        let task = tokio::spawn(Proxy::bind(&self.data_dir, socket.clone(), settings).unwrap().serve());
        let mut channel = Channel::connect(&socket).await.unwrap();
        channel
            .send_with(&ProxyRequest::AddListener(self.listen), Some(self.listener.as_fd()))
            .await
            .unwrap();
        assert_eq!(channel.receive().await.unwrap(), Some(ProxyReply::Done));
        Running { socket, channel, task }
    }

    pub async fn route(&self, backends: &[&Backend]) {
        self.route_until(backends, None).await;
    }

    pub async fn route_until(&self, backends: &[&Backend], hold_until: Option<Timestamp>) {
        let backends = backends.iter().copied().cloned().collect();
        let route = Route { hold_until, backends, ..Route::new(self.listen, self.protocol) };
        soon(self.proxies.publish(vec![route])).await.unwrap();
    }

    pub async fn drained(&self, backend: &Backend) {
        soon(self.proxies.drained(&backend.instance)).await;
    }

    pub async fn connect(&self) -> Wire {
        Wire::connect(self.address).await
    }

    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> Wire {
        let mut client = self.connect().await;
        client.send(bytes).await;
        client
    }
}

/// A port that refuses connections until it is made to listen.
pub fn refusing(number: u64) -> (Backend, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let instance = format!("shop.web.1.{number}").parse().unwrap();
    let address = socket.local_addr().unwrap();
    (Backend { instance, revision: RevisionNumber(1), address, proxy_protocol: None }, socket)
}

/// A backend whose part the test plays.
pub struct Server {
    pub backend: Backend,
    pub listener: TcpListener,
}

pub type Journal = Arc<Mutex<Vec<String>>>;

/// A backend that answers by itself. Dropping it cuts all its connections, as a kill would.
pub struct App {
    pub backend: Backend,
    _task: JoinSet<()>,
}

impl Server {
    pub fn new(number: u64) -> Self {
        let (backend, socket) = refusing(number);
        Self { backend, listener: socket.listen(512).unwrap() }
    }

    pub async fn accept(&self) -> Wire {
        Wire::new(soon(self.listener.accept()).await.unwrap().0)
    }

    /// Passes over connections that close unused.
    pub async fn accept_used(&self) -> Wire {
        loop {
            let mut wire = self.accept().await;
            if soon(wire.has_more()).await {
                return wire;
            }
        }
    }
}

impl App {
    /// Answers with its number, and writes the body of each request in the journal.
    pub fn new(number: u64, journal: &Journal) -> Self {
        let body = number.to_string();
        Self::start(
            number,
            journal,
            format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()),
        )
    }

    /// Answers every request with these bytes.
    pub fn saying(number: u64, answer: &str) -> Self {
        Self::start(number, &Journal::default(), answer.into())
    }

    fn start(number: u64, journal: &Journal, answer: String) -> Self {
        let (server, journal) = (Server::new(number), journal.clone());
        let backend = server.backend.clone();
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (mut wire, journal, answer) = (server.accept().await, journal.clone(), answer.clone());
                connections.spawn(async move {
                    while wire.has_more().await {
                        let request = wire.message().await;
                        journal.lock().unwrap().push(request.body);
                        wire.send(&answer).await;
                    }
                });
            }
        });
        Self { backend, _task: task }
    }
}
