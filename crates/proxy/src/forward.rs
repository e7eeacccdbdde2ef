//! Takes one HTTP request to a backend, again if that is safe, and brings back the answer.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode, Version};
use model::port::AppProtocol;
use tokio::time::{Instant, timeout_at};

use crate::body::{Download, Progress, RequestBody, ResponseBody};
use crate::client::{Busy, Client};
use crate::headers::{self, Origin};
use crate::lease::{Lease, Outcome, record};
use crate::listener::Lifecycle;
use crate::lock;
use crate::pool::{Link, Reuse};
use crate::port::{Applicant, Port};
use crate::settings::BUFFER_BYTES;

/// What the requests of one client connection share.
pub struct Session {
    pub client: Client,
    pub origin: Origin,
    pub port: Arc<Port>,
    pub lifecycle: Arc<Lifecycle>,
    /// The backend's side of an upgrade, left for the connection's task to relay.
    pub upgraded: Mutex<Option<(Upgraded, Lease)>>,
}

/// Answers a request.
pub async fn forward(
    session: Arc<Session>,
    request: Request<Incoming>,
    busy: Busy,
) -> Response<ResponseBody> {
    let h2 = request.version() == Version::HTTP_2;
    let mut request = request.map(|body| RequestBody::new(body, &session.client));
    let arrived = Instant::now();
    let answer = match headers::prepare_request(&mut request, &session.origin) {
        Ok(upgrade) => Exchange::new(&session, &request, arrived, h2, upgrade).run(request, busy).await,
        Err(status) => {
            record(None, Outcome::Invalid(status), arrived);
            Err(Outcome::Invalid(status))
        }
    };
    let invalid = matches!(answer, Err(Outcome::Invalid(_)));
    let mut response = answer.unwrap_or_else(failure);
    let last = invalid || session.lifecycle.is_retiring();
    if last && !h2 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

struct Exchange<'a> {
    session: &'a Session,
    arrived: Instant,
    bytes: usize,
    h2: bool,
    upgrade: bool,
    /// A gRPC stream may rightly send its headers only with its first message.
    untimed: bool,
    progress: Option<Progress>,
    reuse: Reuse,
}

enum Attempt {
    Answered(Response<Incoming>, Link),
    /// The request is safe to send again.
    Again(Request<RequestBody>, Outcome),
    Failed(Outcome),
}

impl<'a> Exchange<'a> {
    fn new(
        session: &'a Session,
        request: &Request<RequestBody>,
        arrived: Instant,
        h2: bool,
        upgrade: bool,
    ) -> Self {
        let progress = request.body().progress();
        let repeatable = request.method().is_idempotent() && progress.is_none();
        let content_type = request.headers().get(CONTENT_TYPE);
        Self {
            session,
            arrived,
            bytes: buffered_bytes(request),
            h2,
            upgrade,
            untimed: h2 && content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")),
            progress,
            reuse: if repeatable { Reuse::Any } else { Reuse::Recent },
        }
    }

    async fn run(
        mut self,
        mut request: Request<RequestBody>,
        busy: Busy,
    ) -> Result<Response<ResponseBody>, Outcome> {
        let mut again = false;
        loop {
            let lease = self.session.port.admit(&self, again).await?;
            match self.attempt(&lease, request).await {
                Attempt::Answered(response, link) => return self.pass_on(response, lease, link, busy).await,
                Attempt::Failed(outcome) => return Err(lease.end(outcome)),
                Attempt::Again(unsent, outcome) => {
                    lease.end(outcome);
                    (request, again) = (unsent, true);
                }
            }
        }
    }

    async fn attempt(&mut self, lease: &Lease, mut request: Request<RequestBody>) -> Attempt {
        let endpoint = &lease.endpoint;
        let (mut link, unused_for) = match self.link(lease).await {
            Ok(linked) => linked,
            Err(error) => {
                endpoint.mark_unreachable(&error);
                return Attempt::Again(request, Outcome::Unreachable);
            }
        };
        if let Link::H1(_) = link {
            headers::shape_for_h1(&mut request);
        } else if let Err(status) = headers::shape_for_h2(&mut request) {
            return Attempt::Failed(Outcome::Invalid(status));
        }
        let copy = (unused_for.is_some() && self.reuse == Reuse::Any).then(|| copy_of(&request));
        let mut error = match self.in_time(link.send(request)).await {
            Some(Ok(response)) => return Attempt::Answered(response, link),
            Some(Err(error)) => error,
            None => return Attempt::Failed(Outcome::TimedOut),
        };
        let unsent = error.take_message();
        let error = error.into_error();
        let closed = !error.is_parse() && !error.is_user();
        if let Some(unused_for) = unused_for.filter(|_| closed) {
            endpoint.pool.note_closed(unused_for);
        }
        match (unsent, copy) {
            (Some(request), _) if unused_for.is_some() => Attempt::Again(request, Outcome::Stale),
            (Some(request), _) => {
                endpoint.mark_unreachable(&error);
                Attempt::Again(request, Outcome::Unreachable)
            }
            (None, Some(copy)) if closed => {
                // On a new connection a failure is final, so a request that kills servers stops there.
                self.reuse = Reuse::Never;
                Attempt::Again(copy, Outcome::Stale)
            }
            // The error of the client's own body comes back as the cause.
            _ if error.is_user() && error.source().is_some_and(|cause| cause.is::<hyper::Error>()) => {
                Attempt::Failed(Outcome::Invalid(StatusCode::BAD_REQUEST))
            }
            _ => Attempt::Failed(Outcome::NoAnswer),
        }
    }

    /// A connection to the backend and, if it is a reused one, how long it has been unused.
    async fn link(&self, lease: &Lease) -> std::io::Result<(Link, Option<Duration>)> {
        let (port, endpoint) = (&self.session.port, &lease.endpoint);
        if lease.protocol.is_none() && !endpoint.speaks_http() {
            // A server that takes one connection at a time may be stuck on a silent client's probe.
            port.wake();
        }
        let h2 = match lease.protocol {
            Some(AppProtocol::H2c) => !self.upgrade,
            None | Some(AppProtocol::Tcp) if self.h2 => Box::pin(endpoint.speaks_h2()).await?,
            _ => false,
        };
        let linked = match endpoint.pool.take(h2, self.reuse, Instant::now()) {
            Some((link, unused_for)) => (link, Some(unused_for)),
            None => (Box::pin(endpoint.pool.open(endpoint, h2, self.reuse)).await?, None),
        };
        endpoint.mark_reachable(port);
        Ok(linked)
    }

    /// `None` once the backend has been silent for too long since the request last moved.
    async fn in_time<T>(&self, answer: impl Future<Output = T>) -> Option<T> {
        let limit = self.session.port.settings.response;
        let mut answer = std::pin::pin!(answer);
        if self.untimed {
            return Some(answer.await);
        }
        let mut deadline = Instant::now() + limit;
        loop {
            if let Ok(answer) = timeout_at(deadline, &mut answer).await {
                return Some(answer);
            }
            deadline = Some(*lock(self.progress.as_ref()?) + limit).filter(|&later| later > deadline)?;
        }
    }

    async fn pass_on(
        &self,
        mut response: Response<Incoming>,
        mut lease: Lease,
        link: Link,
        busy: Busy,
    ) -> Result<Response<ResponseBody>, Outcome> {
        self.session.port.saw_http(&lease.endpoint);
        let answered = Outcome::Answered(response.status());
        let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if !headers::prepare_response(&mut response) || (switching && !self.upgrade) {
            return Err(lease.end(Outcome::NoAnswer));
        }
        if !switching {
            let download = |body| ResponseBody::Download(Download::new(body, lease, link, answered, busy));
            return Ok(response.map(download));
        }
        let Ok(upgraded) = hyper::upgrade::on(&mut response).await else {
            return Err(lease.end(Outcome::NoAnswer));
        };
        lease.outcome = answered;
        *lock(&self.session.upgraded) = Some((upgraded, lease));
        Ok(response.map(|_| ResponseBody::Text("")))
    }
}

impl Applicant for Exchange<'_> {
    fn arrived(&self) -> Instant {
        self.arrived
    }

    fn bytes(&self) -> usize {
        self.bytes
    }

    fn has_left(&self) -> bool {
        self.session.client.has_closed()
    }
}

/// The most that we read of a request before a backend takes it. The rest waits in the kernel.
fn buffered_bytes(request: &Request<RequestBody>) -> usize {
    let head: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let body = request.body().size_hint().exact().and_then(|bytes| usize::try_from(bytes).ok());
    head + target + body.map_or(BUFFER_BYTES, |bytes| bytes.min(BUFFER_BYTES))
}

fn copy_of(request: &Request<RequestBody>) -> Request<RequestBody> {
    let mut copy = Request::default();
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}

fn failure(outcome: Outcome) -> Response<ResponseBody> {
    let (status, text) = match outcome {
        Outcome::Invalid(status @ StatusCode::NOT_IMPLEMENTED) => {
            (status, "CONNECT and transfer codings other than chunked are not supported.\n")
        }
        Outcome::Invalid(status) => (status, "The request's Host header or body is malformed.\n"),
        Outcome::NoBackend | Outcome::ClientLeft => {
            (StatusCode::SERVICE_UNAVAILABLE, "No instance of this service is ready.\n")
        }
        Outcome::HoldFull => {
            (StatusCode::SERVICE_UNAVAILABLE, "Too many requests are waiting for an instance to be ready.\n")
        }
        Outcome::TimedOut => (StatusCode::GATEWAY_TIMEOUT, "The instance did not answer in time.\n"),
        _ => (StatusCode::BAD_GATEWAY, "The instance gave no valid answer.\n"),
    };
    let mut response = Response::new(ResponseBody::Text(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if status == StatusCode::SERVICE_UNAVAILABLE {
        response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}
