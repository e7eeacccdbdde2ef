//! The test of errors. A burst can win only so much: then the canary rests, and must fail again later.

use crate::bet::{Bet, Payout, tolerated_share};
use crate::evidence::Case;
use crate::{MILLISECOND, Side};

/// The length of a round, and of a rest.
const ROUND: u64 = 500 * MILLISECOND;
/// The canary rests once a round has raised the score by this, or by what one failure can at its share.
const MOST_GAIN: f64 = 1.0;
/// It also rests after so many failures in a row, whatever the baseline does.
const LONGEST_RUN: u32 = 3;
/// A wealth of about 3.
const SUSPICIOUS: f64 = 1.1;
/// Suspicion lapses after so many good requests in a row.
const CLEARED_AFTER: u64 = 100;

#[derive(Debug)]
pub struct ErrorTest {
    ratio: f64,
    bet: Bet,
    round: Round,
    rounds_failed: u32,
    rests_until: u64,
    /// From a rest until a probe is good.
    on_probation: bool,
    bad_run: u32,
    good_run: u64,
}

/// It begins with a failure.
#[derive(Debug, Default)]
struct Round {
    ends: u64,
    first_score: f64,
    canary_failed: bool,
}

impl ErrorTest {
    pub fn new(ratio: f64) -> Self {
        Self {
            ratio,
            bet: Bet::new(),
            round: Round::default(),
            rounds_failed: 0,
            rests_until: 0,
            on_probation: false,
            bad_run: 0,
            good_run: 0,
        }
    }

    pub fn is_resting(&self, now: u64) -> bool {
        now < self.rests_until
    }

    pub fn is_on_probation(&self) -> bool {
        self.on_probation
    }

    pub fn canary_passed(&mut self, now: u64, probing: bool) {
        self.bad_run = 0;
        self.good_run += 1;
        if probing && !self.is_resting(now) {
            self.on_probation = false;
        }
    }

    pub fn failed(&mut self, now: u64, side: Side, share: f64, probing: bool) {
        if side == Side::Canary {
            self.good_run = 0;
        }
        // Probing draws until it hits the canary, so to drop the baseline's draws would count against it.
        if self.is_resting(now) && !(probing && side == Side::Baseline) {
            return;
        }
        if now >= self.round.ends {
            self.bet.begin_round();
            self.round = Round { ends: now + ROUND, first_score: self.bet.score(), canary_failed: false };
        }
        let tolerated = tolerated_share(share, self.ratio);
        self.bet.settle(Payout::of(side, tolerated));
        if side == Side::Baseline {
            return;
        }
        self.rounds_failed += u32::from(!self.round.canary_failed);
        self.round.canary_failed = true;
        self.bad_run += 1;
        let gain = self.bet.score() - self.round.first_score;
        if gain >= MOST_GAIN.min(-tolerated.ln()) || self.bad_run >= LONGEST_RUN {
            self.rests_until = now + ROUND;
            self.on_probation = true;
            self.bad_run = 0;
        }
    }

    pub fn case(&self) -> Case {
        let score = self.bet.score();
        // With little traffic, a canary that has done nothing but fail is worth waiting for.
        let is_strong = score >= SUSPICIOUS || (score > 0.0 && self.rounds_failed > 0 && self.good_run == 0);
        Case { score, rounds: self.rounds_failed, is_open: is_strong && self.good_run < CLEARED_AFTER }
    }
}
