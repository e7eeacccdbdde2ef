//! The test of slow requests. They come in bursts, so all those of a round weigh as much as one.

use std::collections::VecDeque;

use crate::bet::{Bet, Payout, tolerated_share};
use crate::evidence::{Case, Counts, Sides};
use crate::limit::Limit;
use crate::{MILLISECOND, Settings, Side};

const ROUND: u64 = 250 * MILLISECOND;
/// A round does not end during a silence of the canary that is shorter than this, so a pause is one round.
const LONGEST_PAUSE: u64 = 1_500 * MILLISECOND;
/// A side hangs when it has left so many requests in a row unanswered, for so long and beyond the limit.
const HANGS_AFTER: (u32, u64) = (16, 100 * MILLISECOND);
/// After so many timely requests of the canary in a row, each further one costs some score, up to a most for the
/// round. So pauses that come now and then do not add up.
const FORFEIT_AFTER: u64 = 30;
const FORFEIT_EACH: f64 = 0.02;
const MOST_FORFEIT: f64 = 0.4;
/// What a new instance costs, so that cold starts which outlast the warm-up do not add up either.
const JOIN_FORFEIT: f64 = 2.0;
/// Suspicion begins at the first score, and lapses at the second.
const SUSPICIOUS: f64 = 0.7;
const CLEARED: f64 = 0.01;
/// Further requests are not timed, whichever side they go to.
const MOST_TIMED: usize = 1 << 16;

#[derive(Debug)]
pub struct SlowTest {
    ratio: f64,
    limit: Limit,
    /// In the order of their start, from the oldest that is neither answered nor slow.
    timers: VecDeque<Timer>,
    /// The number of the first of them.
    first: u64,
    silences: Sides<Silence>,
    bet: Bet,
    round: Round,
    /// Since the score was last cleared.
    rounds_slow: u32,
    timely_run: u64,
    is_suspicious: bool,
}

#[derive(Debug)]
struct Timer {
    began: u64,
    side: Side,
    /// `None` if it is no evidence.
    share: Option<f64>,
    is_running: bool,
}

/// The requests that a side has taken since its last answer.
#[derive(Debug, Default)]
struct Silence {
    since: u64,
    requests: u32,
}

#[derive(Debug, Default)]
struct Round {
    ends: u64,
    payout: Payout,
    slow: Sides<u64>,
    canary_timely: u64,
}

impl SlowTest {
    pub fn new(settings: &Settings) -> Self {
        Self {
            ratio: settings.slow_ratio,
            limit: Limit::new(settings),
            timers: VecDeque::new(),
            first: 0,
            silences: Sides::default(),
            bet: Bet::new(),
            round: Round::default(),
            rounds_slow: 0,
            timely_run: 0,
            is_suspicious: false,
        }
    }

    pub fn limit(&self) -> Option<u64> {
        self.limit.get()
    }

    pub fn joined(&mut self) {
        self.bet.forfeit(JOIN_FORFEIT);
    }

    pub fn sent(&mut self, now: u64, side: Side) {
        let silence = &mut self.silences[side];
        if silence.requests == 0 {
            silence.since = now;
        }
        silence.requests = silence.requests.saturating_add(1);
    }

    pub fn answered(&mut self, side: Side, latency: u64) {
        self.heard(side);
        if side == Side::Baseline {
            self.limit.baseline_answered(latency);
        }
    }

    pub fn heard(&mut self, side: Side) {
        self.silences[side].requests = 0;
    }

    pub fn abandoned(&mut self, side: Side, began: u64) {
        let silence = &mut self.silences[side];
        if began >= silence.since {
            silence.requests = silence.requests.saturating_sub(1);
        }
    }

    pub fn only_canary_hangs(&self, now: u64) -> bool {
        let (requests, time) = HANGS_AFTER;
        self.silences.canary.requests >= requests
            && self.overdue(now, Side::Canary).is_some_and(|silence| silence >= time)
            && self.overdue(now, Side::Baseline).is_none()
    }

    /// Returns the timer's number.
    pub fn start(&mut self, now: u64, side: Side, share: Option<f64>) -> Option<u64> {
        if self.limit().is_none() || self.timers.len() >= MOST_TIMED {
            return None;
        }
        self.timers.push_back(Timer { began: now, side, share, is_running: true });
        Some(self.first + self.timers.len() as u64 - 1)
    }

    /// Returns whether the request had already been counted as slow.
    pub fn stop(&mut self, number: u64) -> bool {
        let Some(place) = number.checked_sub(self.first) else { return true };
        if let Some(timer) = self.timers.get_mut(place as usize) {
            timer.is_running = false;
        }
        false
    }

    pub fn count_timely(&mut self, side: Side, share: Option<f64>) {
        self.round.canary_timely += u64::from(side == Side::Canary && share.is_some());
    }

    pub fn count_slow(&mut self, side: Side, share: Option<f64>, counts: &mut Sides<Counts>) {
        counts[side].requests += 1;
        counts[side].slow += 1;
        if let Some(share) = share {
            let Round { payout, slow, .. } = &mut self.round;
            slow[side] += 1;
            let last = Payout::of(side, tolerated_share(share, self.ratio));
            payout.average_in(last, slow.baseline + slow.canary);
        }
    }

    /// Counts the requests that have passed the limit by now. Returns whether a round ended.
    pub fn advance(&mut self, now: u64, counts: &mut Sides<Counts>) -> bool {
        let limit = self.limit().unwrap_or(u64::MAX);
        while let Some(timer) =
            self.timers.pop_front_if(|timer| !timer.is_running || now - timer.began > limit)
        {
            self.first += 1;
            if timer.is_running {
                self.count_slow(timer.side, timer.share, counts);
            }
        }
        let is_over = now >= self.round.ends
            && self.overdue(now, Side::Canary).is_none_or(|silence| silence >= LONGEST_PAUSE);
        if is_over {
            self.end_round(now);
            self.limit.revise();
        }
        is_over
    }

    pub fn case(&self) -> Case {
        Case { score: self.bet.score(), rounds: self.rounds_slow, is_open: self.is_suspicious }
    }

    /// For how long the side has been silent, if that is beyond the limit.
    fn overdue(&self, now: u64, side: Side) -> Option<u64> {
        let Silence { since, requests } = self.silences[side];
        (requests > 0 && now - since > self.limit()?).then(|| now - since)
    }

    fn end_round(&mut self, now: u64) {
        let round = std::mem::replace(&mut self.round, Round { ends: now + ROUND, ..Round::default() });
        if round.slow.baseline + round.slow.canary > 0 {
            self.bet.begin_round();
            self.bet.settle(round.payout);
        }
        if round.slow.canary > 0 {
            self.rounds_slow += 1;
            self.timely_run = 0;
        } else {
            self.timely_run += round.canary_timely;
            let beyond = round.canary_timely.min(self.timely_run.saturating_sub(FORFEIT_AFTER));
            self.bet.forfeit(MOST_FORFEIT.min(FORFEIT_EACH * beyond as f64));
        }
        let score = self.bet.score();
        if score <= CLEARED {
            (self.rounds_slow, self.is_suspicious) = (0, false);
        } else if score >= SUSPICIOUS && self.rounds_slow >= 2 {
            self.is_suspicious = true;
        }
    }
}
