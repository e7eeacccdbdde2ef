//! One proxy's view of one trial: it draws each request's side, and gathers the evidence.

use crate::errors::ErrorTest;
use crate::slow::SlowTest;
use crate::stalls::{StallTest, Wait};
use crate::{Evidence, MILLISECOND, Measure, Outcome, Settings, Side};

/// A probe that has not ended by then no longer keeps the next one back.
const PROBE_PATIENCE: u64 = 250 * MILLISECOND;

#[derive(Debug)]
pub struct Watch {
    settings: Settings,
    /// Threads read the clock before they get their turn, so times may come a little out of order.
    now: u64,
    cold_until: u64,
    next_probe: u64,
    errors: ErrorTest,
    slow: SlowTest,
    stalls: StallTest,
    evidence: Evidence,
}

/// A request in flight. Each must be given back to `Watch::finish`, or it will count as slow.
#[derive(Debug)]
#[must_use]
pub struct Ticket {
    side: Side,
    began: u64,
    /// The chance that it had of going to the canary. `None` if it is no evidence.
    share: Option<f64>,
    /// Whether it was drawn while the canary got one request at a time.
    probing: bool,
    /// There was no choice of side.
    is_alone: bool,
    /// The same as `share`, for the tests of time.
    timed_share: Option<f64>,
    /// It has yet to be counted as slow or timely.
    is_timed: bool,
    /// Its side is known to have it.
    is_with_side: bool,
    timer: Option<u64>,
    wait: Option<Wait>,
    is_answered: bool,
    is_slow: bool,
}

impl Ticket {
    pub fn side(&self) -> Side {
        self.side
    }
}

impl Watch {
    /// The warm-up begins now.
    pub fn new(settings: Settings, now: u64) -> Self {
        let mut watch = Self {
            settings,
            now,
            cold_until: now,
            next_probe: now,
            errors: ErrorTest::new(settings.error_ratio),
            slow: SlowTest::new(&settings),
            stalls: StallTest::new(settings.slow_ratio),
            evidence: Evidence::default(),
        };
        watch.joined(now);
        watch
    }

    /// Picks the canary with a chance of `share`, by a `draw` that is uniform from 0 to 1. It gets less while it
    /// rests, and nothing once it is withdrawn. A share of 0 or 1 leaves no choice, and is always followed.
    pub fn admit(&mut self, now: u64, share: f64, draw: f64) -> Ticket {
        let now = self.advance(now);
        let side_at = |share: f64| if draw < share { Side::Canary } else { Side::Baseline };
        if share >= 1.0 {
            return self.assign(now, Side::Canary);
        }
        if share <= 0.0 || share.is_nan() || self.is_withdrawn() {
            return self.assign(now, Side::Baseline);
        }
        let probing = self.errors.is_on_probation() || self.slow.only_canary_hangs(now);
        if self.errors.is_resting(now) || (probing && now < self.next_probe) {
            // A mere doubt must not put more than twice its load on the baseline.
            return self.issue(side_at(2.0 * share - 1.0), None, false);
        }
        let side = side_at(share);
        if probing && side == Side::Canary {
            self.next_probe = now + PROBE_PATIENCE;
        }
        self.issue(side, Some(share), probing)
    }

    /// For a request whose side was not drawn. It is tallied, but is no evidence.
    pub fn assign(&mut self, now: u64, side: Side) -> Ticket {
        self.advance(now);
        Ticket { is_alone: true, ..self.issue(side, None, false) }
    }

    /// The head of the answer has come, which ends the request's latency.
    pub fn answered(&mut self, ticket: &mut Ticket, now: u64) {
        let now = self.advance(now);
        self.note_answer(ticket, now.saturating_sub(ticket.began));
    }

    /// The request is timed on another node, so that the way there and back is no part of its latency. No time
    /// passes for it until `waited` or `answered_after` says so. Call it again when that node falls silent.
    pub fn entrust(&mut self, ticket: &mut Ticket, now: u64) {
        self.advance(now);
        if ticket.timer.take().is_some_and(|timer| self.slow.stop(timer)) {
            (ticket.is_slow, ticket.is_timed) = (true, false);
        }
        if let Some(wait) = ticket.wait.take() {
            self.stalls.forget(wait, ticket.side);
        }
        if std::mem::take(&mut ticket.is_with_side) && !ticket.is_answered {
            self.slow.abandoned(ticket.side, ticket.began);
        }
    }

    /// An instance has had an entrusted request for so long.
    pub fn waited(&mut self, ticket: &mut Ticket, now: u64, time: u64) {
        let (now, side) = (self.advance(now), ticket.side);
        if ticket.is_answered {
            return;
        }
        if !std::mem::replace(&mut ticket.is_with_side, true) {
            ticket.began = now.saturating_sub(time);
            self.slow.sent(ticket.began, side);
            let from = ticket.began.max(self.cold_until);
            ticket.wait = ticket.timed_share.map(|share| self.stalls.start(from, side, share));
        }
        if ticket.is_timed && self.slow.limit().is_some_and(|limit| time > limit) {
            (ticket.is_slow, ticket.is_timed) = (true, false);
            self.slow.count_slow(side, ticket.timed_share, &mut self.evidence.sides);
        }
    }

    /// `answered`, for an entrusted request.
    pub fn answered_after(&mut self, ticket: &mut Ticket, now: u64, latency: u64) {
        self.waited(ticket, now, latency);
        self.note_answer(ticket, latency);
    }

    /// In place of `finish`, for a request that reached no instance and will be drawn again.
    pub fn cancel(&mut self, mut ticket: Ticket, now: u64) {
        self.entrust(&mut ticket, now);
    }

    fn note_answer(&mut self, ticket: &mut Ticket, latency: u64) {
        if !std::mem::replace(&mut ticket.is_answered, true) {
            self.stop_timer(ticket, true);
            self.slow.answered(ticket.side, latency);
            self.evidence.sides[ticket.side].latencies.record(latency);
        }
    }

    pub fn finish(&mut self, mut ticket: Ticket, now: u64, outcome: Outcome) {
        let now = self.advance(now);
        let Ticket { side, probing, .. } = ticket;
        match outcome {
            _ if ticket.is_answered => {}
            Outcome::Good => self.answered(&mut ticket, now),
            Outcome::Bad => self.slow.heard(side),
            Outcome::Unjudged if ticket.is_with_side => self.slow.abandoned(side, ticket.began),
            Outcome::Unjudged => ticket.is_timed = false,
        }
        self.stop_timer(&mut ticket, outcome != Outcome::Unjudged);
        let is_bad = outcome == Outcome::Bad;
        let counts = &mut self.evidence.sides[side];
        counts.requests += u64::from(!ticket.is_slow);
        counts.errors += u64::from(is_bad);
        if ticket.is_alone && outcome != Outcome::Unjudged {
            counts.alone += 1;
            counts.alone_errors += u64::from(is_bad);
        }

        let Some(share) = ticket.share.filter(|_| outcome != Outcome::Unjudged) else { return };
        counts.compared += 1;
        counts.compared_errors += u64::from(is_bad);
        if probing && side == Side::Canary {
            self.next_probe = now;
        }
        if is_bad && !self.is_withdrawn() {
            self.errors.failed(now, side, share, probing);
            self.weigh();
        } else if side == Side::Canary {
            self.errors.canary_passed(now, probing);
        }
    }

    /// A cold instance has joined. Requests that begin during its warm-up are never slow.
    pub fn joined(&mut self, now: u64) {
        self.cold_until =
            self.advance(now).saturating_add(self.settings.warm_up_ms.saturating_mul(MILLISECOND));
        self.slow.joined();
    }

    /// Once true it stays true, and the verdict on any evidence that includes this watch's is `Worse`.
    pub fn is_withdrawn(&self) -> bool {
        self.evidence.withdrawn.is_some()
    }

    pub fn evidence(&mut self, now: u64) -> Evidence {
        self.advance(now);
        self.weigh();
        self.evidence.clone()
    }

    fn issue(&mut self, side: Side, share: Option<f64>, probing: bool) -> Ticket {
        let now = self.now;
        self.slow.sent(now, side);
        // Probes for errors end with the canary's draw, which would overweigh it in a round's mean.
        let timed_share = share.filter(|_| !self.errors.is_on_probation());
        let timer = if now >= self.cold_until { self.slow.start(now, side, timed_share) } else { None };
        let wait = timed_share.map(|share| self.stalls.start(now.max(self.cold_until), side, share));
        Ticket {
            side,
            began: now,
            share,
            probing,
            is_alone: false,
            timed_share,
            is_timed: timer.is_some(),
            is_with_side: true,
            timer,
            wait,
            is_answered: false,
            is_slow: false,
        }
    }

    fn stop_timer(&mut self, ticket: &mut Ticket, is_answered: bool) {
        if let Some(wait) = ticket.wait.take() {
            self.stalls.stop(self.now, wait, ticket.side, is_answered);
        }
        if let Some(timer) = ticket.timer.take() {
            ticket.is_slow = self.slow.stop(timer);
        }
        if std::mem::take(&mut ticket.is_timed) && !ticket.is_slow {
            self.slow.count_timely(ticket.side, ticket.timed_share);
        }
    }

    fn advance(&mut self, now: u64) -> u64 {
        self.now = self.now.max(now);
        self.stalls.advance(self.now, self.slow.limit());
        if self.slow.advance(self.now, &mut self.evidence.sides) {
            self.weigh();
        }
        self.now
    }

    fn weigh(&mut self) {
        if !self.is_withdrawn() {
            self.evidence.errors = self.errors.case();
            self.evidence.slow = self.slow.case();
            self.evidence.slow_after_us = self.slow.limit();
            let proven = self.stalls.proven(self.settings.proof(Measure::Stalls));
            self.evidence.stalled = proven.or_else(|| self.stalls.suspected(self.now));
            self.evidence.withdrawn =
                self.evidence.proven(&self.settings).or(proven.map(|_| Measure::Stalls));
        }
    }
}
