//! Work in flight to a backend, and how it ended.

use std::sync::Arc;

use hyper::StatusCode;
use model::port::AppProtocol;
use model::routes::Backend;
use tokio::time::Instant;

use crate::endpoint::Endpoint;
use crate::gauge::Ticket;

/// How a request, or one attempt at it, or a TCP connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Answered(StatusCode),
    /// A TCP connection ran to its end.
    Relayed,
    /// A connection that only looked at whether the backend speaks first.
    Probed,
    /// The backend took no connection. The request is tried again.
    Unreachable,
    /// A reused connection had been closed. The request is tried again.
    Stale,
    /// The backend closed without an answer, or sent a malformed one.
    NoAnswer,
    /// The backend broke off its response's body.
    Cut,
    TimedOut,
    ClientLeft,
    /// We refused the request itself.
    Invalid(StatusCode),
    NoBackend,
    HoldFull,
}

/// Holds up the drain of its instance until it is dropped.
pub struct Lease {
    pub endpoint: Arc<Endpoint>,
    /// The route's protocol at admission.
    pub protocol: Option<AppProtocol>,
    /// What is recorded if the lease is dropped now.
    pub outcome: Outcome,
    pub admitted: Instant,
    _in_flight: Ticket,
}

impl Lease {
    pub fn new(endpoint: Arc<Endpoint>, protocol: Option<AppProtocol>, admitted: Instant) -> Self {
        let _in_flight = endpoint.in_flight.enter();
        Self { endpoint, protocol, outcome: Outcome::ClientLeft, admitted, _in_flight }
    }

    pub fn end(mut self, outcome: Outcome) -> Outcome {
        self.outcome = outcome;
        outcome
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        record(Some(&self.endpoint.backend), self.outcome, self.admitted);
    }
}

/// Every outcome passes through here.
pub fn record(backend: Option<&Backend>, outcome: Outcome, since: Instant) {
    tracing::debug!(
        instance = backend.map(|backend| tracing::field::display(&backend.instance)),
        ?outcome,
        elapsed = ?since.elapsed(),
    );
}
