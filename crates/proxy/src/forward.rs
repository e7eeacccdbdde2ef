//! Takes one HTTP request to a backend, again if that is safe, and brings back the answer.

use std::sync::{Arc, Mutex};

use hyper::body::Body;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Request, Response, StatusCode, Version};
use judge::Side;
use tokio::time::Instant;

use crate::body::{RequestBody, ResponseBody};
use crate::client::{Busy, Client};
use crate::comparison::Sample;
use crate::delivery::{Attempt, Delivery, Terms};
use crate::headers::{self, Origin};
use crate::lease::{Admission, Lease, Outcome, record};
use crate::listener::Lifecycle;
use crate::lock;
use crate::mesh::{Carried, Passage};
use crate::meter::RevisionMeter;
use crate::outlet::Upgrade;
use crate::pool::{OwnPools, Reuse};
use crate::port::{Applicant, Port};
use crate::settings::BUFFER_BYTES;
use crate::splitter::Ask;

/// What the requests of one client connection share.
pub struct Session {
    pub client: Client,
    pub origin: Origin,
    pub port: Arc<Port>,
    pub pools: OwnPools,
    pub lifecycle: Arc<Lifecycle>,
    /// The backend's side of an upgrade, left for the connection's task to relay.
    pub upgraded: Mutex<Option<Upgrade>>,
}

/// Answers a request. That is borrowed, since every future that owned it would have room for a copy.
pub async fn forward(
    session: &Session,
    request: &mut Request<RequestBody>,
    busy: Busy,
) -> Response<ResponseBody> {
    let h2 = request.version() == Version::HTTP_2;
    let arrived = Instant::now();
    let mut reading = Reading { port: &session.port, arrived, meter: None, status: None };
    let answer = match headers::prepare_request(request, &session.origin) {
        Ok(upgrade) => {
            Exchange::new(session, request, arrived, h2, upgrade).run(request, busy, &mut reading.meter).await
        }
        Err(status) => {
            record(None, Outcome::Invalid(status), arrived);
            Err(Outcome::Invalid(status))
        }
    };
    let invalid = matches!(answer, Err(Outcome::Invalid(_)));
    let has_left = matches!(answer, Err(Outcome::ClientLeft));
    let mut response = answer.unwrap_or_else(failure);
    reading.status = (!has_left).then_some(response.status());
    let last = invalid || session.lifecycle.is_retiring();
    if last && !h2 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Counts a request when it is dropped, as the whole exchange is when its client leaves.
struct Reading<'a> {
    port: &'a Port,
    arrived: Instant,
    /// Of the backend that has the request.
    meter: Option<Arc<RevisionMeter>>,
    status: Option<StatusCode>,
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        let (status, latency) = (self.status, self.arrived.elapsed());
        match &self.meter {
            Some(meter) => meter.request(status, latency),
            None => self.port.meter().undelivered.request(status, latency),
        }
    }
}

struct Exchange<'a> {
    session: &'a Session,
    delivery: Delivery<'a>,
    arrived: Instant,
    bytes: usize,
    /// Once the request has been counted, the side that another attempt would rather go to.
    resend_to: Option<Side>,
}

type Answer = Result<Response<ResponseBody>, Outcome>;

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
        let untimed = h2 && content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
        let terms =
            Terms { h2, upgrade, untimed, reuse: if repeatable { Reuse::Any } else { Reuse::Recent } };
        let delivery = Delivery {
            port: &session.port,
            pools: &session.pools,
            ends: session.origin.ends,
            terms,
            progress,
        };
        Self { session, delivery, arrived, bytes: buffered_bytes(request), resend_to: None }
    }

    async fn run(
        &mut self,
        request: &mut Request<RequestBody>,
        busy: Busy,
        meter: &mut Option<Arc<RevisionMeter>>,
    ) -> Answer {
        let (mut again, mut open_sample) = (false, None::<Box<Sample>>);
        loop {
            let headers = request.headers();
            let ask = self.resend_to.map_or(Ask::Request(headers), |side| Ask::Resend(headers, side));
            *meter = None;
            let admission = self.session.port.admit(&*self, ask, std::mem::replace(&mut again, true)).await?;
            *meter = Some(admission.meter());
            let mut reopen = |side| open_sample.take().filter(|sample| sample.side() == side);
            let mut lease = match admission {
                Admission::Here(lease) => lease,
                Admission::There(mut passage) => {
                    passage.sample = reopen(passage.side).or(passage.sample.take());
                    match Box::pin(self.attempt_there(passage, request)).await {
                        Some(answer) => return answer,
                        None => continue,
                    }
                }
            };
            lease.sample = reopen(lease.side).or(lease.sample.take());
            match self.attempt(&mut lease, request).await {
                Attempt::Answered(response) => {
                    let (response, upgraded) = self.delivery.pass_on(response, lease, Some(busy)).await?;
                    if let Some((backend, lease)) = upgraded.map(|both| *both) {
                        *lock(&self.session.upgraded) = Some(Upgrade::Here(backend, lease));
                    }
                    return Ok(response);
                }
                Attempt::Failed(outcome) => {
                    if self.delivery.is_clients_doing(outcome) {
                        lease.excuse();
                    }
                    return Err(lease.end(outcome));
                }
                // A server may close an idle connection, so its side has the same request again.
                Attempt::Again(Outcome::Stale) => {
                    (self.resend_to, open_sample) = (Some(lease.side), lease.sample.take());
                    lease.end(Outcome::Stale);
                }
                // What kept one instance of a canary from answering may keep them all.
                Attempt::Again(outcome) => {
                    self.resend_to = Some(Side::Baseline);
                    lease.end(outcome);
                }
            }
        }
    }

    async fn attempt(&mut self, lease: &mut Lease, request: &mut Request<RequestBody>) -> Attempt {
        let Some(linked) = self.delivery.link(lease).await else {
            return Attempt::Again(Outcome::Unreachable);
        };
        let mut sample = lease.sample.take();
        let stop_clock = sample.as_mut().map(|sample| move || sample.stop_clock());
        let attempt = self.delivery.send(lease, linked, request, stop_clock).await;
        lease.sample = sample;
        attempt
    }

    /// `None` means that the request is to be tried again.
    async fn attempt_there(
        &mut self,
        mut passage: Passage,
        request: &mut Request<RequestBody>,
    ) -> Option<Answer> {
        match passage.carry(&self.delivery, request, || self.session.client.busy()).await {
            Carried::Answered(response, tunnel) => {
                *lock(&self.session.upgraded) = tunnel.map(Upgrade::There);
                return Some(Ok(response));
            }
            Carried::Failed(outcome) => {
                record(None, outcome, self.arrived);
                return Some(Err(outcome));
            }
            Carried::Unseen => {
                if let Some(sample) = passage.sample {
                    sample.cancel();
                    self.resend_to = None;
                }
            }
            Carried::Unreachable => self.resend_to = Some(Side::Baseline),
            // It is repeated only this once, and may be held afresh, however long it had been under way.
            Carried::Lost => {
                (self.delivery.terms.reuse, self.arrived) = (Reuse::Never, Instant::now());
                self.resend_to = Some(passage.side);
            }
        }
        None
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
