use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONNECTION, UPGRADE};
use axum::http::{StatusCode, request};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use futures_util::{StreamExt, stream};
use hyper::service::Service;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use manager::Manager;
use model::api::ApiError;
use model::{Millis, NodeId};
use rollwright_cluster::{JoinRequest, Joined, Lead, Listing, Member, NewToken, Pinned, Term, Token};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use store::{Blobs, SqliteStore, Vault};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::node::Listener;

const PATIENCE: Duration = Duration::from_secs(60);
/// An echo that a deploy token may use.
pub const ECHO: &str = "/v1/stacks/shop/echo";

pub async fn in_time<T>(what: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    in_time(what, async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// A machine before it has joined. Its control port is behind a relay that can stand still.
pub struct Host {
    name: String,
    folder: TempDir,
    control: Option<TcpListener>,
    port: u16,
    frozen: watch::Sender<bool>,
    tasks: JoinSet<()>,
}

pub struct Machine {
    pub host: Host,
    pub id: NodeId,
    pub member: Member,
    pub node: Arc<Listener>,
    running: JoinSet<()>,
}

pub struct Cluster {
    pub manager: Manager,
    vault: Vault,
    pub term: Option<Term>,
    pub first: Machine,
}

impl Host {
    pub async fn new(name: &str) -> Self {
        let bind = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (control, relay, frozen) = (bind().await, bind().await, watch::Sender::new(false));
        let (behind, port) = (control.local_addr().unwrap(), relay.local_addr().unwrap().port());
        let (mut tasks, freeze) = (JoinSet::new(), frozen.subscribe());
        tasks.spawn(async move {
            let mut relayed = JoinSet::new();
            while let Ok((mut near, _)) = relay.accept().await {
                let mut freeze = freeze.clone();
                relayed.spawn(async move {
                    let mut far = TcpStream::connect(behind).await?;
                    near.set_nodelay(true).and(far.set_nodelay(true))?;
                    tokio::select! {
                        biased;
                        () = async { drop(freeze.wait_for(|&frozen| frozen).await) } => {}
                        copied = tokio::io::copy_bidirectional(&mut near, &mut far) => return copied.map(drop),
                    }
                    std::future::pending::<io::Result<()>>().await
                });
            }
        });
        Self {
            name: name.to_owned(),
            folder: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(),
            control: Some(control),
            port,
            frozen,
            tasks,
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn identity(&self) -> PathBuf {
        self.folder.path().join("identity.pem")
    }

    pub fn key(&self) -> PathBuf {
        self.folder.path().join("key")
    }

    pub fn store(&self) -> PathBuf {
        self.folder.path().join("store")
    }

    /// Nothing passes its control port any more, and nothing is closed.
    pub fn freeze(&self) {
        self.frozen.send_replace(true);
    }

    fn listing(&self) -> Listing {
        Listing { host: "127.0.0.1".to_owned(), control_port: self.port, traffic_port: 1 }
    }

    pub async fn join(&self, through: &Host, token: &Token) -> Result<Joined, ApiError> {
        let (name, listing) = (self.name.parse().unwrap(), self.listing());
        let request = JoinRequest {
            name,
            listing,
            labels: Default::default(),
            facts: Default::default(),
            is_member: false,
        };
        rollwright_cluster::join(&through.address(), token, &self.identity(), &request).await
    }

    pub fn start(mut self, id: NodeId, managers: Vec<String>) -> Machine {
        let member = Member::open(id, &self.identity(), managers).unwrap();
        self.tasks.spawn(member.clone().serve(self.control.take().unwrap()));
        let node = Listener::new(self.name.parse().unwrap());
        let mut machine = Machine { host: self, id, member, node, running: JoinSet::new() };
        machine.switch_on();
        machine
    }
}

impl Machine {
    pub fn switch_on(&mut self) {
        let node = self.node.clone();
        self.running.spawn(self.member.clone().run(node.clone(), move || node.link()));
    }

    pub async fn switch_off(&mut self) {
        self.running.shutdown().await;
    }

    /// As over its Unix socket.
    pub async fn as_owner(&self, request: Request) -> Response {
        TowerToHyperService::new(self.member.api()).call(request).await.unwrap()
    }

    /// At its control port.
    pub async fn with_token(&self, token: &Token, mut request: Request) -> Response {
        let pinned = Pinned::new(self.host.address(), token.clone());
        request.headers_mut().insert(AUTHORIZATION, pinned.authorization());
        exchange(pinned.connect().await.unwrap(), request).await
    }
}

impl Cluster {
    pub async fn new(certificate_lifetime: Option<Millis>) -> Self {
        Self::found(Host::new("first").await, certificate_lifetime).await
    }

    /// On whatever key and store the host has.
    pub async fn found(host: Host, certificate_lifetime: Option<Millis>) -> Self {
        let vault = Vault::open(&host.key()).unwrap();
        let store = Box::new(SqliteStore::open(&host.store()).unwrap());
        let loaded = Manager::load(store, Blobs::open(&host.folder.path().join("blobs")).unwrap()).unwrap();
        let manager = loaded.start(vault.clone(), NodeId::FIRST, host.name.parse().unwrap()).unwrap();
        let (identity, listing) = (host.identity(), host.listing());
        rollwright_cluster::found(&manager, &vault, NodeId::FIRST, &identity, listing, certificate_lifetime)
            .await
            .unwrap();
        let mut cluster = Self { manager, vault, term: None, first: host.start(NodeId::FIRST, Vec::new()) };
        cluster.term = Some(cluster.lead(&cluster.first, Some(json!("the keys"))).await);
        cluster
    }

    /// All managers of a test share one `Manager`, as they would share a store.
    pub async fn lead(&self, machine: &Machine, for_managers: Option<Value>) -> Term {
        let api = manager::router(self.manager.clone())
            .route(ECHO, post(async |body: Body| body).get(echo_upgraded))
            .route("/v1/stacks/shop/never", get(std::future::pending::<()>));
        let for_nodes =
            Router::new().route("/v1/peer/who", get(async |Extension(id): Extension<NodeId>| Json(id)));
        let (manager, vault) = (self.manager.clone(), self.vault.clone());
        machine.member.lead(Lead { manager, vault, api, for_nodes, for_managers }).await.unwrap()
    }

    pub async fn token(&self, wish: Value) -> Token {
        let request = Request::post("/v1/cluster/tokens").body(wish.to_string().into()).unwrap();
        read::<NewToken>(self.first.as_owner(request).await).await.token.parse().unwrap()
    }

    /// Returns once the manager has heard it.
    pub async fn add(&self, name: &str, role: &str) -> Machine {
        let host = Host::new(name).await;
        let joined = host.join(&self.first.host, &self.token(json!({"role": role})).await).await.unwrap();
        assert_eq!(joined.for_managers.is_some(), role == "manager");
        let machine = host.start(joined.id, joined.managers);
        machine.member.follow((role == "manager").then(|| self.first.host.address()));
        self.hears(&machine).await;
        machine
    }

    pub async fn hears(&self, machine: &Machine) {
        until("the node to be heard", async || self.manager.reach(machine.id).await.is_ok()).await;
    }
}

/// The manager's thread needs the runtime for as long as it runs.
impl Drop for Cluster {
    fn drop(&mut self) {
        tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(self.manager.close()));
    }
}

async fn echo_upgraded(request: Request) -> Response {
    tokio::spawn(async {
        let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
        tokio::io::copy(&mut from, &mut to).await
    });
    let response = Response::builder().status(StatusCode::SWITCHING_PROTOCOLS);
    response.header(CONNECTION, "upgrade").header(UPGRADE, "echo").body(Body::empty()).unwrap()
}

pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request,
) -> Response {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection.with_upgrades());
    let answer = in_time("an answer", sender.send_request(request)).await;
    answer.map_or_else(
        |lost| (StatusCode::BAD_GATEWAY, lost.to_string()).into_response(),
        |it| it.map(Body::new),
    )
}

pub fn empty(request: request::Builder) -> Request {
    request.body(Body::empty()).unwrap()
}

pub async fn read<T: DeserializeOwned>(response: Response) -> T {
    let bytes = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    serde_json::from_slice(&bytes).unwrap_or_else(|_| panic!("{bytes:?}"))
}

/// A request and its answer, both still open.
pub struct Echo {
    say: mpsc::Sender<io::Result<Bytes>>,
    answers: BodyDataStream,
}

impl Echo {
    /// Returns once something has come back.
    pub async fn open(send: impl AsyncFnOnce(Request) -> Response) -> Self {
        Self::try_open(send).await.expect("no echo")
    }

    pub async fn try_open(send: impl AsyncFnOnce(Request) -> Response) -> Option<Self> {
        let (say, mut said) = mpsc::channel(1);
        let body = Body::from_stream(stream::poll_fn(move |context| said.poll_recv(context)));
        let response = send(Request::post(ECHO).body(body).unwrap()).await;
        let mut echo = Self { say, answers: response.into_body().into_data_stream() };
        echo.answers().await.then_some(echo)
    }

    pub async fn answers(&mut self) -> bool {
        let _ = self.say.send(Ok("!".into())).await;
        matches!(in_time("an echo", self.answers.next()).await, Some(Ok(said)) if said == "!")
    }

    /// With an error, so that no client takes it for the end.
    pub async fn breaks(mut self) {
        assert!(in_time("the stream to break", self.answers.next()).await.unwrap().is_err());
    }
}
