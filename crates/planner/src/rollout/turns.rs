//! When a service may move: after those that it depends on, and in its turn if it stops first.

use std::collections::BTreeSet;

use model::instance::InstanceState;
use model::policy::Order;
use model::rollout::{Phase, RolloutKind, ServiceRollout};
use model::slot::Slot;
use model::spec::{Completion, Condition};
use model::wait::Wait;

use super::{Round, has_begun};
use crate::breach::unusable;
use crate::ending;
use crate::journal::Journal;
use crate::leg::Leg;

impl Round {
    pub(super) fn may_begin(&self, journal: &mut Journal, service: &ServiceRollout, leg: &Leg) -> bool {
        if !self.predecessors_are_rolled(journal, service) {
            return false;
        }
        let is_required = |name| service.after.contains(name) && !leg.spec.optional.contains(name);
        for (other, other_leg) in self.legs().filter(|(other, _)| is_required(&other.name)) {
            if let Some(why) = unusable(journal, other, other_leg)
                .filter(|_| !self.rollout.goes_back() && leg.kind != RolloutKind::Stop)
            {
                let reason = format!("{why}, and {} depends on it", service.name);
                ending::fail(journal, self.rollout.clone(), &other.name, self.way_out(), reason);
                return false;
            }
        }
        let takes_turns =
            |leg: &Leg| leg.order == Order::StopFirst && journal.state.stack.origins.contains_key(&leg.name);
        let limit =
            journal.state.revisions.get(&self.rollout.to).map_or(1, |to| to.spec.stop_first_parallelism);
        if limit == 0 || !takes_turns(leg) {
            return true;
        }
        let needs_turn =
            |(other, leg): &(&ServiceRollout, &Leg)| other.phase == Phase::Waiting && takes_turns(leg);
        let is_awaited =
            self.legs().any(|(other, _)| has_begun(other) && self.waits_for(journal, other, service));
        // One that cannot go on before another has had a turn lends its own, once its moves have ended. It takes
        // that back unasked, so only a service that is awaited may borrow it.
        let lends = |other: &ServiceRollout, leg: &Leg| {
            is_awaited
                && self.legs().filter(needs_turn).any(|(first, _)| self.waits_for(journal, other, first))
                && !leg.has_starting(journal.state)
        };
        let mut busy =
            self.legs().filter(|(other, leg)| has_begun(other) && takes_turns(leg) && !lends(other, leg));
        if let Some((other, _)) = busy.nth(limit as usize - 1) {
            journal.wait(&service.name, Wait::Turn { service: other.name.clone() });
            return false;
        }
        true
    }

    pub(super) fn predecessors_are_rolled(&self, journal: &mut Journal, service: &ServiceRollout) -> bool {
        let Some(other) = self.awaited(journal, service).next().map(|other| other.name.clone()) else {
            return true;
        };
        journal.wait(&service.name, Wait::Service { service: other });
        false
    }

    /// Whether it has begun, and waits for a dependency again. That may be held for hours, so no deadline runs.
    pub(super) fn is_held_up(&self, journal: &Journal, service: &ServiceRollout) -> bool {
        has_begun(service) && self.awaited(journal, service).next().is_some()
    }

    /// Those that must be rolled before `service` moves. It can have begun all the same: `resume` and the loss of
    /// a node give a rolled service more to do.
    pub(super) fn awaited(
        &self,
        journal: &Journal,
        service: &ServiceRollout,
    ) -> impl Iterator<Item = &ServiceRollout> {
        self.rollout.services.iter().filter(move |other| {
            other.phase != Phase::Rolled
                && service.after.contains(&other.name)
                && !self.has_started_for(journal, other, service)
        })
    }

    /// Directly, or through others that wait.
    fn waits_for(&self, journal: &Journal, service: &ServiceRollout, first: &ServiceRollout) -> bool {
        let (mut seen, mut open) = (BTreeSet::new(), vec![service]);
        while let Some(next) = open.pop() {
            open.extend(self.awaited(journal, next).filter(|other| seen.insert(&other.name)));
        }
        seen.contains(&first.name)
    }

    /// Whether `service` asks only that `other` has started, and it has. A new service may need its dependents
    /// to get healthy, as a database does the job that initialises it. One that is replaced is always waited for.
    fn has_started_for(&self, journal: &Journal, other: &ServiceRollout, service: &ServiceRollout) -> bool {
        let leg = |name: &model::ServiceName| {
            self.legs().find(|(service, _)| service.name == *name).map(|(_, leg)| leg)
        };
        let (Some(dependency), Some(dependent)) = (leg(&other.name), leg(&service.name)) else {
            return false;
        };
        let launch = &dependency.spec.launch;
        let runs = |slot: &Slot| {
            let latest = slot
                .current
                .filter(|&pin| dependency.is_on_target(pin))
                .and_then(|pin| journal.heard.latest(slot, pin));
            latest.is_some_and(|instance| instance.state == InstanceState::Running)
        };
        dependent.spec.depends_on.get(&other.name) == Some(&Condition::ServiceStarted)
            && launch.healthcheck.is_some()
            && launch.completion != Completion::Required
            && other.phase == Phase::Rolling
            && !journal.state.stack.origins.contains_key(&other.name)
            && dependency.wanted(journal.state).filter(|slot| runs(slot)).count()
                >= crate::replicas(journal.state, journal.heard, &other.name) as usize
    }
}
