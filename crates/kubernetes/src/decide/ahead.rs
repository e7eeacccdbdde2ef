//! Lets the partition run ahead of the edge, for as long as a write for each pod is what a rollout waits for.
//!
//! Past the steps and with no monitor period, the native controller's rule is ours: a pod at a time, each
//! ready before the next. But a low partition leaves more pods open to the next template, so it runs ahead
//! only of quick pods, and only a stint at a time. Within a stint nothing is written: the pods tell how far it is.

use model::{Millis, Timestamp};

use super::drive::Drive;
use super::progress::{Kind, Rollout};
use super::{view, watch};

/// A pod that takes longer gains nothing worth the risk.
const STINT: Millis = Millis::seconds(1);

/// What was stored of a rollout.
#[derive(Clone, Copy)]
pub struct Before {
    edge: u32,
    ahead_until: Option<Timestamp>,
}

impl Before {
    pub fn of(rollout: &Rollout) -> Self {
        Self { edge: rollout.edge, ahead_until: rollout.ahead_until }
    }
}

impl Drive<'_, '_> {
    /// Takes up the pods that the native controller has replaced in this stint, and the one that it is at.
    pub fn catch_up(&mut self) {
        let (places, rollout) = (&self.pass.places, &mut self.rollout);
        if rollout.ahead_until.is_none() {
            return;
        }
        for place in (0..rollout.edge.min(places.replicas)).rev() {
            let is_replaced = places.at(place, &self.target).is_some();
            let is_next = places.pod(place).is_none() && places.is_ready_at(place + 1, &self.target);
            if !is_replaced && !is_next {
                return;
            }
            watch::begin(rollout, places, place, &self.target, self.pass.now);
            // The pod is this rollout's own, and so is every restart of it.
            if let Some(watch) = rollout.watches.get_mut(&places.start.saturating_add(place)) {
                watch.excused = None;
            }
            rollout.edge = place;
        }
    }

    /// Whether the pods that are about to count were all ready within a stint.
    pub fn is_quick(&self) -> bool {
        let mut waits = self.watches().map(|(_, watch)| Some(watch.ready.as_ref()?.at.since(watch.since?)));
        !self.rollout.watches.is_empty() && waits.all(|wait| wait.is_some_and(|wait| wait < STINT))
    }

    /// Begins, renews or ends a stint. Returns whether the stored one goes on, which needs no write.
    pub fn run_ahead(&mut self, before: Before, is_quick: bool) -> bool {
        let is_safe = self.is_safe_ahead();
        let running = before.ahead_until.filter(|&until| is_safe && self.pass.now < until);
        let has_earned = match before.ahead_until {
            Some(_) => self.rollout.edge < before.edge,
            None => is_quick && self.is_untouched_below_edge(),
        };
        let next = (is_safe && has_earned && self.rollout.edge > 0).then(|| self.pass.now + STINT);
        self.rollout.ahead_until = running.or(next);
        self.rollout.ahead_until.into_iter().for_each(|until| self.pass.wake(until));
        running.is_some()
    }

    /// A pod that an earlier rollout left at the target would pass for one of this stint, with its restarts.
    fn is_untouched_below_edge(&self) -> bool {
        let places = &self.pass.places;
        (0..self.rollout.edge.min(places.replicas)).all(|place| places.at(place, &self.target).is_none())
    }

    /// Whether the native controller, left alone, does just what this rollout would have it do.
    fn is_safe_ahead(&self) -> bool {
        let (places, rollout) = (&self.pass.places, &self.rollout);
        rollout.kind == Kind::Update
            && rollout.course.step.is_none()
            && rollout.overlooked.is_none()
            && self.monitor() == Millis::ZERO
            && self.batch_size() == 1
            && view::allowance(self.pass.strategy.max_unavailable.as_ref(), places.replicas) == 1
            && rollout.edge < places.replicas
            && (0..places.replicas).all(|place| place == rollout.edge || places.is_ready(place))
    }
}
