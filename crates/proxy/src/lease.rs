//! Work in flight to a backend, and how it ended.

use std::sync::Arc;

use hyper::StatusCode;
use judge::Side;
use model::port::AppProtocol;
use model::routes::Backend;
use tokio::time::Instant;

use crate::comparison::Sample;
use crate::endpoint::Endpoint;
use crate::gauge::Ticket;
use crate::mesh::Passage;
use crate::meter::RevisionMeter;
use crate::pool::Pool;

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

/// Where a port sends a request or a connection.
pub enum Admission {
    Here(Lease),
    There(Passage),
}

impl Admission {
    pub fn meter(&self) -> Arc<RevisionMeter> {
        match self {
            Self::Here(lease) => lease.endpoint.meter.clone(),
            Self::There(passage) => passage.meter.clone(),
        }
    }
}

/// Holds up the drain of its instance until it is dropped.
pub struct Lease {
    pub endpoint: Arc<Endpoint>,
    /// The route's protocol at admission.
    pub protocol: Option<AppProtocol>,
    /// What is recorded if the lease is dropped now.
    pub outcome: Outcome,
    pub admitted: Instant,
    /// With no trial, all is the baseline.
    pub side: Side,
    /// Only for a request that a trial counts.
    pub sample: Option<Box<Sample>>,
    /// The client's own, where the backend takes a PROXY header.
    pub own_pool: Option<Arc<Pool>>,
    _in_flight: Ticket,
}

impl Lease {
    pub fn new(endpoint: Arc<Endpoint>, protocol: Option<AppProtocol>, admitted: Instant) -> Self {
        let _in_flight = endpoint.in_flight.enter();
        Self {
            endpoint,
            protocol,
            outcome: Outcome::ClientLeft,
            admitted,
            side: Side::Baseline,
            sample: None,
            own_pool: None,
            _in_flight,
        }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        self.own_pool.as_ref().unwrap_or(&self.endpoint.pool)
    }

    pub fn end(mut self, outcome: Outcome) -> Outcome {
        self.outcome = outcome;
        outcome
    }

    /// However the request ends, that is not the instance's doing.
    pub fn excuse(&mut self) {
        self.sample = None;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(sample) = &mut self.sample {
            sample.finish(match self.outcome {
                Outcome::Answered(_) => judge::Outcome::Good,
                Outcome::Unreachable | Outcome::NoAnswer | Outcome::Cut | Outcome::TimedOut => {
                    judge::Outcome::Bad
                }
                _ => judge::Outcome::Unjudged,
            });
        }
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
