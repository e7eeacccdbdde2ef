//! A manager's control port: HTTPS for nodes, for machines that join and for clients.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use model::api::ApiError;
use model::cluster::Role;
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::certificate::PublicKey;
use crate::dial::HANDSHAKE_WITHIN;
use crate::forward::no_leader;
use crate::http::{self, failure, forbidden, unauthorized};
use crate::link::{self, Pointer, leader_end};
use crate::office::Office;
use crate::tokens::Pass;
use crate::wire::{Cutter, Wire};
use crate::{Member, Token, join, rights, trust};

/// Further ones wait in the listener's queue.
const MOST_CONNECTIONS: usize = 16_384;
const MOST_HANDSHAKES: usize = 512;
const HEAD_WITHIN: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 64 << 10;
/// For so long the body of a request that is turned away is read: a client that is cut off while it sends
/// never sees why.
const DRAIN_FOR: Duration = Duration::from_secs(2);
/// For the answer to the very request that ended a lead or removed a node.
const LAST_ANSWER_WITHIN: Duration = Duration::from_millis(500);
/// What is under these is for nodes, and all else for clients.
const FOR_NODES: [&str; 2] = ["/v1/peer/", "/v1/supply/"];

/// One connection.
struct Caller {
    member: Member,
    /// The caller has its key. Nothing else about it has been checked.
    shown: Option<CertificateDer<'static>>,
    cutter: Cutter,
}

/// Where a request goes once its caller is known.
enum Verdict {
    Client(Arc<Office>),
    Forward,
    Join(Arc<Office>, Role, PublicKey),
    Link(CertificateDer<'static>),
    Node(Arc<Office>, model::NodeId),
}

/// Boxed, since it is far larger than a verdict.
struct Denial(Box<Response>);

impl From<Response> for Denial {
    fn from(response: Response) -> Self {
        Self(Box::new(response))
    }
}

impl Member {
    /// Serves a manager's control port, whether it leads or not. It never returns.
    pub async fn serve(self, listener: TcpListener) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        let (mut connections, mut is_failing) = (JoinSet::new(), false);
        while let Ok((place, turn)) =
            tokio::try_join!(places.clone().acquire_owned(), handshakes.clone().acquire_owned())
        {
            match listener.accept().await {
                Ok((stream, _)) => {
                    is_failing = false;
                    connections.spawn(converse(self.clone(), stream, place, turn));
                }
                Err(error) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        tracing::warn!("cannot accept a connection on the control port: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
            while connections.try_join_next().is_some() {}
        }
    }
}

/// Strangers' failures are not logged, or anyone could fill the log.
async fn converse(
    member: Member,
    stream: TcpStream,
    place: OwnedSemaphorePermit,
    turn: OwnedSemaphorePermit,
) -> Option<()> {
    let (wire, cutter) = Wire::new(stream, Some(place)).ok()?;
    let config = trust::server_config(&*member.identity().ok()?).ok()?;
    let secured =
        timeout(HANDSHAKE_WITHIN, TlsAcceptor::from(Arc::new(config)).accept(wire)).await.ok()?.ok()?;
    drop(turn);
    let shown = secured.get_ref().1.peer_certificates().and_then(|chain| chain.first().cloned());
    let caller = Arc::new(Caller { member, shown, cutter });
    let service = service_fn(move |request: Request<Incoming>| {
        let caller = caller.clone();
        async move { Ok::<_, Infallible>(caller.answer(request.map(Body::new)).await) }
    });
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_WITHIN).max_buf_size(HEAD_BYTES);
    http.serve_connection(TokioIo::new(secured), service).with_upgrades().await.ok()
}

impl Caller {
    async fn answer(&self, request: Request) -> Response {
        let (head, body) = request.into_parts();
        let verdict = match self.judge(&head.method, head.uri.path(), Token::of(&head.headers)).await {
            Ok(verdict) => verdict,
            Err(denial) => return denial.after(body).await,
        };
        let request = Request::from_parts(head, body);
        match verdict {
            Verdict::Client(office) => office.serve_client(request).await,
            Verdict::Node(office, node) => office.serve_node(node, request).await,
            Verdict::Link(shown) => {
                leader_end::admit(&self.member, shown, self.cutter.clone(), request).await
            }
            Verdict::Forward => self.forward(request).await.unwrap_or_else(failure),
            Verdict::Join(office, role, key) => {
                let wish = http::read(request.into_body(), join::REQUEST_BYTES);
                let welcome = async { office.welcome(role, key, wish.await?).await };
                welcome.await.map_or_else(failure, |welcome| Json(welcome).into_response())
            }
        }
    }

    /// A request with a token has that token's rights and no other, whatever certificate was shown.
    async fn judge(
        &self,
        method: &Method,
        path: &str,
        token: Option<Result<Token, crate::InvalidToken>>,
    ) -> Result<Verdict, Denial> {
        match token.transpose().map_err(|error| unauthorized(ApiError::refused(error)))? {
            Some(token) if !self.member.trusts(&token) => {
                Err(unauthorized(ApiError::refused("the token is of another cluster")).into())
            }
            Some(token) => self.judge_token(method, path, &token).await,
            None => self.judge_certificate(path),
        }
    }

    async fn judge_token(&self, method: &Method, path: &str, token: &Token) -> Result<Verdict, Denial> {
        let is_join = (method, path) == (&Method::POST, join::PATH);
        let Some(office) = self.member.office() else {
            // The proof of a key cannot be forwarded.
            return if is_join { Err(self.point().into()) } else { Ok(Verdict::Forward) };
        };
        let pass = office.tokens.check(token).await.map_err(unauthorized)?;
        let role = pass.role;
        self.cut_with(&office, Pass::lapsed(pass));
        match role.joins_as() {
            Some(role) if is_join => {
                let shown = self.shown.as_ref().ok_or_else(|| ApiError::refused("the machine showed no key"));
                Ok(Verdict::Join(office, role, shown.and_then(PublicKey::of).map_err(failure)?))
            }
            _ if rights::allows(role, method, path) => Ok(Verdict::Client(office)),
            Some(_) => Err(forbid(format!("a token of the role {role} only joins a machine"), CLIENT_HINT)),
            None if is_join => Err(forbid(format!("a {role} token joins no machine"), JOIN_HINT)),
            None if rights::allows(crate::TokenRole::Deploy, method, path) => {
                Err(forbid(format!("a {role} token does not allow {method} {path}"), "use a deploy token"))
            }
            None => Err(forbid(format!("no token allows {method} {path}"), "run the command on a manager")),
        }
    }

    fn judge_certificate(&self, path: &str) -> Result<Verdict, Denial> {
        let nothing = || unauthorized(ApiError::refused("the request has no token").hint(CLIENT_HINT));
        let certificate = self.shown.as_ref().ok_or_else(nothing)?;
        let shown =
            trust::verify(&*self.member.identity().map_err(failure)?, certificate).map_err(unauthorized)?;
        if path == link::PATH {
            return Ok(Verdict::Link(certificate.clone()));
        }
        let office = self.member.office().ok_or_else(|| failure(no_leader()))?;
        let node = office.identify(&shown).map_err(unauthorized)?;
        let removed = office.removed(node.id);
        self.cut_with(&office, async {
            removed.await;
            tokio::time::sleep(LAST_ANSWER_WITHIN).await;
        });
        match node.role {
            _ if FOR_NODES.iter().any(|prefix| path.starts_with(prefix)) => {
                Ok(Verdict::Node(office, node.id))
            }
            Role::Manager => Ok(Verdict::Client(office)),
            Role::Agent => Err(forbid("an agent cannot give commands".to_owned(), "run it on a manager")),
        }
    }

    /// An answer may stream for ever, but not beyond the rights that it was given under.
    fn cut_with(&self, office: &Office, lapsed: impl Future<Output = ()> + Send + 'static) {
        let ended = office.ended();
        self.cutter.cut_when(async {
            tokio::select! {
                () = lapsed => {}
                () = async { ended.await; tokio::time::sleep(LAST_ANSWER_WITHIN).await } => {}
            }
        });
    }

    /// Without this manager's own certificate.
    async fn forward(&self, request: Request) -> Result<Response, ApiError> {
        let config = trust::pinned_config(&trust::pin_of(&*self.member.identity()?), None);
        let mut response = self.member.forward(config.map_err(ApiError::internal)?, request).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            // Whether the token was good is for the leader to know, so the connection is not kept for it.
            close_after(&mut response);
        }
        Ok(response)
    }

    fn point(&self) -> Response {
        let leader = self.member.0.seat.borrow().elected.clone();
        leader.map_or_else(|| failure(no_leader()), Pointer::to)
    }
}

const CLIENT_HINT: &str = "make one for a client with `rollwright cluster token create --role read|deploy`";
const JOIN_HINT: &str = "make one that does with `rollwright cluster token create --role agent|manager`";

fn forbid(message: String, hint: &str) -> Denial {
    forbidden(ApiError::refused(message).hint(hint)).into()
}

fn close_after(response: &mut Response) {
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
}

impl Denial {
    async fn after(mut self, unread: Body) -> Response {
        let mut chunks = unread.into_data_stream();
        let _ = timeout(DRAIN_FOR, async { while let Some(Ok(_)) = chunks.next().await {} }).await;
        close_after(&mut self.0);
        *self.0
    }
}
