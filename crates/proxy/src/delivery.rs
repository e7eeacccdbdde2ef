//! Hands one HTTP request to an instance on this node.

use std::error::Error;
use std::io;
use std::pin::{Pin, pin};
use std::time::Duration;

use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode};
use model::port::AppProtocol;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};

use crate::body::{Download, Progress, Received, RequestBody, ResponseBody, is_client_slow};
use crate::client::Busy;
use crate::direct::{self, Failure};
use crate::headers;
use crate::lease::{Lease, Outcome};
use crate::lock;
use crate::pool::{Link, OwnPools, Reuse};
use crate::port::Port;
use crate::preamble::Ends;

/// How a request is to be delivered, on whichever node.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    /// The client speaks it.
    pub h2: bool,
    pub upgrade: bool,
    /// A gRPC stream may rightly send its headers only with its first message.
    pub untimed: bool,
    pub reuse: Reuse,
}

pub struct Delivery<'a> {
    pub port: &'a Port,
    pub pools: &'a OwnPools,
    pub ends: Ends,
    pub terms: Terms,
    pub progress: Option<Progress>,
}

/// A connection to the backend and, if it is a reused one, how long it has been unused.
pub type Linked = (Link, Option<Duration>);

pub enum Attempt {
    Answered(Response<Received>),
    /// The request is left whole, and is safe to send again.
    Again(Outcome),
    Failed(Outcome),
}

impl Delivery<'_> {
    /// Whether the client's upload explains a failure.
    pub fn is_clients_doing(&self, outcome: Outcome) -> bool {
        let Some(uploaded) = self.progress.as_deref().map(lock) else { return false };
        uploaded.is_broken || (uploaded.awaits_client && outcome == Outcome::TimedOut)
    }

    /// `None` if the backend is unreachable.
    pub async fn link(&self, lease: &mut Lease) -> Option<Linked> {
        lease.own_pool = self.pools.for_endpoint(&lease.endpoint);
        self.take_or_open(lease).await.inspect_err(|error| lease.endpoint.mark_unreachable(error)).ok()
    }

    async fn take_or_open(&self, lease: &Lease) -> io::Result<Linked> {
        let (port, endpoint, ends, terms) = (self.port, &lease.endpoint, self.ends, self.terms);
        if lease.protocol.is_none() && !endpoint.speaks_http() {
            // A server that takes one connection at a time may be stuck on a silent client's probe.
            port.wake();
        }
        let h2 = match lease.protocol {
            Some(AppProtocol::H2c) => !terms.upgrade,
            None | Some(AppProtocol::Tcp) if terms.h2 => Box::pin(endpoint.speaks_h2(ends)).await?,
            _ => false,
        };
        let linked = match lease.pool().take(h2, terms.reuse, Instant::now()) {
            Some((link, unused_for)) => (link, Some(unused_for)),
            None => (Box::pin(lease.pool().open(endpoint, ends, h2, terms.reuse)).await?, None),
        };
        endpoint.mark_reachable(port);
        Ok(linked)
    }

    /// `stop_clock` is called if the instance is seen waiting for the client's upload.
    pub async fn send(
        &mut self,
        lease: &Lease,
        (link, unused_for): Linked,
        request: &mut Request<RequestBody>,
        stop_clock: Option<impl FnOnce()>,
    ) -> Attempt {
        if !matches!(link, Link::H2(_)) {
            headers::shape_for_h1(request);
        } else if let Err(status) = headers::shape_for_h2(request) {
            return Attempt::Failed(Outcome::Invalid(status));
        }
        let is_direct = self.port.settings.direct && !self.terms.upgrade && request.body().whole().is_some();
        match if is_direct { link.into_socket() } else { Err(link) } {
            Ok(socket) => self.send_directly(lease, (socket, unused_for), request).await,
            Err(link) => Box::pin(self.send_by_hyper(lease, (link, unused_for), request, stop_clock)).await,
        }
    }

    async fn send_directly(
        &mut self,
        lease: &Lease,
        (socket, unused_for): (TcpStream, Option<Duration>),
        request: &mut Request<RequestBody>,
    ) -> Attempt {
        // All of the upload is here, so the instance never waits for the client.
        let answer = self.in_time(pin!(direct::send(socket, request)), None::<fn()>).await;
        match answer {
            Some(Ok(response)) => Attempt::Answered(response.map(Received::Direct)),
            Some(Err(error @ Failure::Unsent)) => unsent(lease, unused_for, &error),
            Some(Err(Failure::Closed)) => self.unanswered(lease, unused_for),
            Some(Err(Failure::Malformed)) => Attempt::Failed(Outcome::NoAnswer),
            None => Attempt::Failed(Outcome::TimedOut),
        }
    }

    async fn send_by_hyper(
        &mut self,
        lease: &Lease,
        (link, unused_for): Linked,
        request: &mut Request<RequestBody>,
        stop_clock: Option<impl FnOnce()>,
    ) -> Attempt {
        let copy = if self.may_resend(unused_for) { copy_of(request) } else { Request::default() };
        let sending = link.send(std::mem::replace(request, copy));
        let (error, returned) = match self.in_time(pin!(sending), stop_clock).await {
            Some(Ok(response)) => return Attempt::Answered(response),
            Some(Err(failure)) => *failure,
            None => return Attempt::Failed(Outcome::TimedOut),
        };
        match returned {
            Some(returned) => {
                *request = returned;
                unsent(lease, unused_for, &error)
            }
            None if !error.is_parse() && !error.is_user() => self.unanswered(lease, unused_for),
            // The error of the client's own body comes back as the cause.
            _ if error.is_user() && error.source().is_some_and(|cause| cause.is::<io::Error>()) => {
                Attempt::Failed(Outcome::Invalid(StatusCode::BAD_REQUEST))
            }
            _ => Attempt::Failed(Outcome::NoAnswer),
        }
    }

    fn may_resend(&self, unused_for: Option<Duration>) -> bool {
        unused_for.is_some() && self.terms.reuse == Reuse::Any
    }

    /// The connection closed, and the instance may have seen the request.
    fn unanswered(&mut self, lease: &Lease, unused_for: Option<Duration>) -> Attempt {
        unused_for.into_iter().for_each(|unused_for| note_closed(lease, unused_for));
        if !self.may_resend(unused_for) {
            return Attempt::Failed(Outcome::NoAnswer);
        }
        // On a new connection a failure is final, so a request that kills servers stops there.
        self.terms.reuse = Reuse::Never;
        Attempt::Again(Outcome::Stale)
    }

    /// `None` once the backend has been silent for too long since the request last moved.
    async fn in_time<T>(
        &self,
        mut answer: Pin<&mut impl Future<Output = T>>,
        stop_clock: Option<impl FnOnce()>,
    ) -> Option<T> {
        let limit = self.port.settings.response;
        let mut deadline = Instant::now() + limit;
        if let Some((stop_clock, upload)) = stop_clock.zip(self.progress.as_ref()) {
            tokio::select! {
                biased;
                answer = &mut answer => return Some(answer),
                is_slow = Box::pin(is_client_slow(upload)) => if is_slow { stop_clock() },
            }
        }
        if self.terms.untimed {
            return Some(answer.await);
        }
        loop {
            if let Ok(answer) = timeout_at(deadline, &mut answer).await {
                return Some(answer);
            }
            deadline =
                Some(lock(self.progress.as_ref()?).moved_at + limit).filter(|&later| later > deadline)?;
        }
    }

    /// Makes the instance's response ours. After an upgrade, the instance's side comes with it.
    pub async fn pass_on(
        &self,
        mut response: Response<Received>,
        mut lease: Lease,
        busy: Option<Busy>,
    ) -> Result<(Response<ResponseBody>, Option<Box<(Upgraded, Lease)>>), Outcome> {
        if lease.endpoint.mark_http() {
            self.port.saw_http();
        }
        let answered = Outcome::Answered(response.status());
        let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if !headers::prepare_response(&mut response) || (switching && !self.terms.upgrade) {
            return Err(lease.end(Outcome::NoAnswer));
        }
        if let Some(sample) = &mut lease.sample {
            sample.saw_head(response.status(), response.headers());
        }
        if !switching {
            let upload = self.progress.clone();
            let download = |body| ResponseBody::Download(Download::new(body, lease, answered, upload, busy));
            return Ok((response.map(download), None));
        }
        let Ok(upgraded) = hyper::upgrade::on(&mut response).await else {
            return Err(lease.end(Outcome::NoAnswer));
        };
        lease.outcome = answered;
        Ok((response.map(|_| ResponseBody::Text("")), Some(Box::new((upgraded, lease)))))
    }
}

/// The connection closed before any of the request was written.
fn unsent(lease: &Lease, unused_for: Option<Duration>, error: &dyn Error) -> Attempt {
    let Some(unused_for) = unused_for else {
        lease.endpoint.mark_unreachable(error);
        return Attempt::Again(Outcome::Unreachable);
    };
    note_closed(lease, unused_for);
    Attempt::Again(Outcome::Stale)
}

fn note_closed(lease: &Lease, unused_for: Duration) {
    lease.endpoint.pool.note_closed(unused_for);
    lease.own_pool.iter().for_each(|pool| pool.note_closed(unused_for));
}

fn copy_of(request: &Request<RequestBody>) -> Request<RequestBody> {
    let mut copy = Request::default();
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.headers_mut() = request.headers().clone();
    copy
}
