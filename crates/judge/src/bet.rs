//! The sequential test, as a bet that bad requests fall on the canary more often than its share explains.
//!
//! The bet is fair or losing while the canary is within its tolerance, so by Ville's inequality the chance that
//! a wealth of 1 ever grows to 1/α is at most α.

use crate::Side;

/// How many times the tolerated rate a worse canary may have, each with its part of the stake.
const GUESSES: [(f64, f64); 6] =
    [(1.3, 0.05), (2.0, 0.25), (5.0, 0.25), (15.0, 0.1), (60.0, 0.15), (1000.0, 0.2)];
/// Kept back and staked bit by bit, so that a bad spell of the baseline cannot end the game.
const RESERVE: f64 = 0.2;
/// Half of the reserve is staked within so many rounds.
const HALF_SPENT: f64 = 6.0;

/// What the stake on each guess is multiplied by.
#[derive(Clone, Copy, Debug, Default)]
pub struct Payout([f64; GUESSES.len()]);

#[derive(Debug)]
pub struct Bet {
    stakes: [f64; GUESSES.len()],
    reserve: f64,
    rounds: f64,
}

/// The chance that a bad request is the canary's, if its rate is `ratio` times the baseline's.
pub fn tolerated_share(share: f64, ratio: f64) -> f64 {
    let weight = ratio.max(1.0) * share;
    weight / (weight + 1.0 - share)
}

impl Payout {
    /// The likelihood ratios of one bad request.
    pub fn of(side: Side, tolerated_share: f64) -> Self {
        Self(GUESSES.map(|(ratio, _)| {
            let weight = if side == Side::Canary { ratio } else { 1.0 };
            weight / (ratio * tolerated_share + 1.0 - tolerated_share)
        }))
    }

    /// Makes this the mean of `count` payouts, of which `last` is the last.
    pub fn average_in(&mut self, last: Self, count: u64) {
        for (mean, last) in self.0.iter_mut().zip(last.0) {
            *mean += (last - *mean) / count as f64;
        }
    }
}

impl Bet {
    pub fn new() -> Self {
        Self { stakes: GUESSES.map(|(_, part)| part * (1.0 - RESERVE)), reserve: RESERVE, rounds: 0.0 }
    }

    /// The logarithm of the wealth. It is finite, as the reserve never runs out.
    pub fn score(&self) -> f64 {
        (self.staked() + self.reserve).min(f64::MAX).ln()
    }

    pub fn settle(&mut self, payout: Payout) {
        for (stake, factor) in self.stakes.iter_mut().zip(payout.0) {
            *stake *= factor;
        }
    }

    pub fn begin_round(&mut self) {
        self.rounds += 1.0;
        let outlay = self.reserve / (HALF_SPENT + self.rounds);
        self.reserve -= outlay;
        for (stake, (_, part)) in self.stakes.iter_mut().zip(GUESSES) {
            *stake += outlay * part;
        }
    }

    /// Gives up winnings, by so much of the score at most. That can only make an alarm rarer.
    pub fn forfeit(&mut self, score: f64) {
        let factor = (-score).exp().max((1.0 - self.reserve) / self.staked()).min(1.0);
        self.settle(Payout([factor; GUESSES.len()]));
    }

    fn staked(&self) -> f64 {
        self.stakes.iter().sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bet_is_fair_at_the_tolerance_whatever_went_before() {
        let mut history = Vec::new();
        for (turn, share) in [0.001, 0.1, 0.25, 0.5, 0.99, 0.3].into_iter().enumerate() {
            let tolerated = tolerated_share(share, 2.0);
            let wealth_after = |last: Option<Side>| {
                let mut bet = Bet::new();
                for payout in history.iter().copied().chain(last.map(|side| Payout::of(side, tolerated))) {
                    bet.begin_round();
                    bet.settle(payout);
                }
                bet.score().exp()
            };
            let expected = tolerated * wealth_after(Some(Side::Canary))
                + (1.0 - tolerated) * wealth_after(Some(Side::Baseline));
            assert!((expected / wealth_after(None) - 1.0).abs() < 1e-9, "at {share}");
            history.push(Payout::of([Side::Canary, Side::Baseline][turn % 2], tolerated));
        }
        assert!(Bet::new().score().abs() < 1e-12);
    }
}
