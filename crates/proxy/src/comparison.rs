//! What this proxy has seen of one trial, over all of its ports.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::{HeaderMap, StatusCode};
use judge::{Outcome, Side, Ticket, Watch};
use model::Timestamp;
use model::routes::Findings;
use model::trial::{Trial, TrialId};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::lock;

pub struct Comparison {
    id: TrialId,
    /// Tells its evidence from that of other proxies.
    witness: String,
    began: Instant,
    watch: Mutex<Watch>,
    is_withdrawn: AtomicBool,
    /// Shared by all trials.
    withdrawals: Arc<Notify>,
}

/// A request that is being counted. If it is dropped unfinished, it says nothing about its side.
pub struct Sample {
    comparison: Arc<Comparison>,
    side: Side,
    ticket: Option<Ticket>,
}

impl Comparison {
    pub fn new(trial: &Trial, withdrawals: Arc<Notify>) -> Arc<Self> {
        Arc::new(Self {
            id: trial.id.clone(),
            witness: format!("{}-{:08x}", Timestamp::now().0, fastrand::u32(..)),
            began: Instant::now(),
            watch: Mutex::new(Watch::new(trial.judge, 0)),
            is_withdrawn: AtomicBool::new(false),
            withdrawals,
        })
    }

    /// The judge chooses the side, as it may be resting the canary.
    pub fn admit(self: &Arc<Self>, share: f64, draw: f64) -> Sample {
        self.sample(self.with(|watch, now| watch.admit(now, share, draw)))
    }

    /// For a request that is tallied, but is no evidence.
    pub fn assign(self: &Arc<Self>, side: Side) -> Sample {
        self.sample(self.with(|watch, now| watch.assign(now, side)))
    }

    /// An instance gets its first requests.
    pub fn warm_up(&self) {
        self.with(|watch, now| watch.joined(now));
    }

    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(SeqCst)
    }

    /// For the rest of the trial.
    pub fn withdraw(&self) {
        if !self.is_withdrawn.swap(true, SeqCst) {
            tracing::info!("the canary of {}.{} is withdrawn", self.id.stack, self.id.service);
            self.withdrawals.notify_waiters();
        }
    }

    pub fn findings(&self) -> Findings {
        let evidence = self.with(|watch, now| watch.evidence(now));
        let (trial, witness) = (self.id.clone(), self.witness.clone());
        Findings { trial, witness, evidence, is_withdrawn: self.is_withdrawn() }
    }

    fn sample(self: &Arc<Self>, ticket: Ticket) -> Sample {
        Sample { comparison: self.clone(), side: ticket.side(), ticket: Some(ticket) }
    }

    /// The clock is read under the lock, so the watch never sees it go back.
    fn with<T>(&self, act: impl FnOnce(&mut Watch, u64) -> T) -> T {
        let mut watch = lock(&self.watch);
        let result = act(&mut watch, u64::try_from(self.began.elapsed().as_micros()).unwrap_or(u64::MAX));
        if watch.is_withdrawn() {
            self.withdraw();
        }
        result
    }
}

impl Sample {
    pub fn side(&self) -> Side {
        self.side
    }

    /// The head of the answer has come, or the time from here on is not the instance's.
    pub fn stop_clock(&mut self) {
        if let Some(ticket) = &mut self.ticket {
            self.comparison.with(|watch, now| watch.answered(ticket, now));
        }
    }

    /// The clock stands until `waited` is called, since another node takes the time.
    pub fn entrust(&mut self) {
        if let Some(ticket) = &mut self.ticket {
            self.comparison.with(|watch, now| watch.entrust(ticket, now));
        }
    }

    /// What that node's clock says. `is_last` stops it.
    pub fn waited(&mut self, time: Duration, is_last: bool) {
        let Some(ticket) = &mut self.ticket else { return };
        let time = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        let tell = if is_last { Watch::answered_after } else { Watch::waited };
        self.comparison.with(|watch, now| tell(watch, ticket, now, time));
    }

    /// No instance has seen the request, so it is not counted, and may be drawn afresh.
    pub fn cancel(mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.comparison.with(|watch, now| watch.cancel(ticket, now));
        }
    }

    /// A fault counts at once, however long its body takes.
    pub fn saw_head(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.stop_clock();
        if status.is_server_error() || is_grpc_fault(headers) {
            self.finish(Outcome::Bad);
        } else if status == StatusCode::SWITCHING_PROTOCOLS {
            self.finish(Outcome::Good);
        }
    }

    pub fn saw_trailers(&mut self, trailers: &HeaderMap) {
        if is_grpc_fault(trailers) {
            self.finish(Outcome::Bad);
        }
    }

    /// Only the first outcome counts.
    pub fn finish(&mut self, outcome: Outcome) {
        if let Some(ticket) = self.ticket.take() {
            self.comparison.with(|watch, now| watch.finish(ticket, now, outcome));
        }
    }
}

/// UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE or DATA_LOSS, which stand for a 5xx.
fn is_grpc_fault(fields: &HeaderMap) -> bool {
    let status = fields.get("grpc-status");
    status.is_some_and(|code| matches!(code.as_bytes(), b"2" | b"4" | b"12" | b"13" | b"14" | b"15"))
}

impl Drop for Sample {
    fn drop(&mut self) {
        self.finish(Outcome::Unjudged);
    }
}
