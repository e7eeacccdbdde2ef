//! Steps the unfinished rollout: judge, count failures, and only then take up more.

use model::instance::{InstanceState, StopReason};
use model::policy::{FailureAction, Order};
use model::rollout::{Direction, Failure, Phase, Rollout, RolloutKind, ServiceRollout};
use model::slot::{MoveState, Slot};
use model::spec::{Completion, Condition};
use model::wait::Wait;

use crate::classify::{Rules, classify, watch_relapses};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::{Change, ending, removal, service};

/// A rollout, with a leg for each of its services that is not being removed.
struct Round {
    rollout: Rollout,
    legs: Vec<(usize, Leg)>,
}

pub(crate) fn step(journal: &mut Journal) {
    // A round that changes anything is followed by another, so that each decision sees stored state.
    // That ends: within one pass, slots and phases only move forward.
    while let Some(rollout) = journal.state.unfinished_rollout().cloned() {
        let steps = journal.step_count();
        journal.clear_waits();
        let leg = |(index, service)| Some((index, Leg::of(journal.state, &rollout, service)?));
        let legs = rollout.services.iter().enumerate().filter_map(leg).collect();
        Round { rollout, legs }.run(journal);
        journal.end_step();
        if journal.step_count() == steps {
            return;
        }
    }
    journal.clear_waits();
}

impl Round {
    fn run(&self, journal: &mut Journal) {
        let steps = journal.step_count();
        let moving = self.rollout.state.is_moving();
        for (service, leg) in self.legs() {
            classify(
                journal,
                leg,
                Rules { canary_stands: service.phase == Phase::Canary, deadlines: moving },
            );
            if moving && service.changed {
                watch_relapses(journal, leg, false);
            }
        }
        if !moving || journal.step_count() != steps || self.count_failures(journal) {
            return;
        }
        let mut is_open = false;
        for (index, leg) in &self.legs {
            self.advance(journal, *index, leg);
            is_open |= service::wait_for_moves(journal, leg, self.rollout.services[*index].phase);
            if journal.step_count() != steps {
                return;
            }
        }
        is_open |= self.legs().any(|(service, _)| service.phase != Phase::Rolled);
        if self.rollout.direction == Direction::Back {
            self.remove_added(journal);
        }
        if journal.step_count() != steps {
            return;
        }
        if is_open {
            for service in self.removed().filter(|_| self.rollout.direction == Direction::Forward) {
                journal.wait(&service.name, Wait::Rest);
            }
        } else {
            self.conclude(journal);
        }
    }

    fn legs(&self) -> impl Iterator<Item = (&ServiceRollout, &Leg)> {
        self.legs.iter().map(|(index, leg)| (&self.rollout.services[*index], leg))
    }

    fn removed(&self) -> impl Iterator<Item = &ServiceRollout> {
        self.rollout.services.iter().filter(|service| service.target.is_none())
    }

    fn change_service(&self, journal: &mut Journal, index: usize, change: impl FnOnce(&mut ServiceRollout)) {
        let mut rollout = self.rollout.clone();
        change(&mut rollout.services[index]);
        journal.put(Change::Rollout(rollout));
        journal.end_step();
    }

    /// Fires the failure action of the first service that is past its threshold or its deadline.
    fn count_failures(&self, journal: &mut Journal) -> bool {
        for (index, leg) in &self.legs {
            let service = &self.rollout.services[*index];
            let Some(reason) = service.breach.is_none().then(|| breach(journal, service, leg)).flatten()
            else {
                continue;
            };
            // Going back would not mend a service that was broken before, so its failure holds up no other.
            if leg.policy.failure_action == FailureAction::Continue || !service.changed {
                self.change_service(journal, *index, |service| service.breach = Some(reason));
            } else {
                ending::fail(journal, self.rollout.clone(), &leg.name, leg.policy.failure_action, reason);
            }
            return true;
        }
        false
    }

    fn advance(&self, journal: &mut Journal, index: usize, leg: &Leg) {
        let service = &self.rollout.services[index];
        let (phase, began_at) = match (service.phase, service.began_at) {
            (Phase::Rolled, _) => return,
            (Phase::Canary | Phase::Rolling, Some(at)) => {
                (service::roll(journal, leg, service.phase, at), at)
            }
            _ if self.may_begin(journal, service, leg) => (service::begin(journal, leg), journal.now),
            _ => return,
        };
        if phase != service.phase {
            self.change_service(journal, index, |service| {
                (service.phase, service.began_at) = (phase, Some(began_at))
            });
        }
    }

    fn may_begin(&self, journal: &mut Journal, service: &ServiceRollout, leg: &Leg) -> bool {
        if !self.predecessors_are_rolled(journal, service) {
            return false;
        }
        let is_required = |name| service.after.contains(name) && !leg.spec.optional.contains(name);
        for (other, other_leg) in self.legs().filter(|(other, _)| is_required(&other.name)) {
            if let Some(why) = unusable(journal, other, other_leg)
                .filter(|_| !self.rollout.goes_back() && leg.kind != RolloutKind::Stop)
            {
                let reason = format!("{why}, and {} depends on it", service.name);
                let action = if self.legs().any(|(s, _)| s.changed) {
                    FailureAction::Rollback
                } else {
                    FailureAction::Continue
                };
                ending::fail(journal, self.rollout.clone(), &other.name, action, reason);
                return false;
            }
        }
        let takes_turns =
            |leg: &Leg| leg.order == Order::StopFirst && journal.state.stack.origins.contains_key(&leg.name);
        let limit =
            journal.state.revisions.get(&self.rollout.to).map_or(1, |to| to.spec.stop_first_parallelism);
        let mut busy = self
            .legs()
            .filter(|(s, leg)| matches!(s.phase, Phase::Canary | Phase::Rolling) && takes_turns(leg));
        if limit > 0
            && takes_turns(leg)
            && let Some((other, _)) = busy.nth(limit as usize - 1)
        {
            journal.wait(&service.name, Wait::Turn { service: other.name.clone() });
            return false;
        }
        true
    }

    fn predecessors_are_rolled(&self, journal: &mut Journal, service: &ServiceRollout) -> bool {
        let mut others = self.rollout.services.iter();
        let unrolled = others.find(|other| {
            other.phase != Phase::Rolled
                && service.after.contains(&other.name)
                && !self.has_started_for(journal, other, service)
        });
        if let Some(other) = unrolled {
            journal.wait(&service.name, Wait::Service { service: other.name.clone() });
        }
        unrolled.is_none()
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
                >= dependency.target.replicas as usize
    }

    /// On the way back, a service that the rollout added goes in its turn.
    fn remove_added(&self, journal: &mut Journal) {
        for (index, service) in self.rollout.services.iter().enumerate() {
            if service.target.is_none()
                && service.phase != Phase::Rolled
                && self.predecessors_are_rolled(journal, service)
                && removal::stop_services(
                    journal,
                    std::slice::from_ref(&service.name),
                    StopReason::RolledBack,
                )
            {
                return self.change_service(journal, index, |service| service.phase = Phase::Rolled);
            }
        }
    }

    /// Every move is over. Ends the rollout once all is up, orphans are gone and old instances have stopped.
    fn conclude(&self, journal: &mut Journal) {
        let steps = journal.step_count();
        self.legs().for_each(|(_, leg)| watch_relapses(journal, leg, true));
        if journal.step_count() != steps {
            return;
        }
        let setback = self.legs().find_map(|(service, leg)| setback(journal, service, leg));
        let mut is_quiet = true;
        if setback.is_none() || self.rollout.direction == Direction::Back {
            let names: Vec<_> = self.removed().map(|service| service.name.clone()).collect();
            is_quiet = removal::stop_services(journal, &names, StopReason::Removed);
        }
        // Not only this rollout's services: one that it superseded may have left instances stopping.
        for name in journal.state.services_with_slots() {
            is_quiet &= removal::wait_until_quiet(journal, &name);
        }
        if is_quiet && journal.step_count() == steps {
            ending::conclude(journal, self.rollout.clone(), setback);
        }
    }
}

fn failures<'a>(journal: &'a Journal, leg: &'a Leg) -> impl Iterator<Item = (&'a Slot, &'a Failure)> {
    leg.wanted(journal.state).filter_map(|slot| match &leg.own_move(slot)?.state {
        MoveState::Failed(failure) => Some((slot, failure)),
        _ => None,
    })
}

/// Why a service that has been rolled cannot be depended on, if it cannot.
fn unusable(journal: &Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if leg.spec.launch.completion != Completion::Required {
        return service.breach.clone().filter(|_| !service.changed);
    }
    // `continue` and a ratio ask to go on regardless, but nothing may start on a job that did not complete.
    let is_completed = |slot: &Slot| {
        slot.current.is_some_and(|pin| leg.is_on_target(pin) && journal.heard.is_completed(slot, pin))
    };
    failures(journal, leg).find(|(slot, _)| !is_completed(slot)).map(|(_, failure)| failure.to_string())
}

/// Why the service's failure action fires, if it does.
fn breach(journal: &mut Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if leg.kind == RolloutKind::Stop {
        return None;
    }
    let counted = || failures(journal, leg).filter(|(slot, _)| leg.answers_for(slot));
    let count = u32::try_from(counted().count()).unwrap_or(u32::MAX);
    if let Some((_, first)) = counted().min_by_key(|(_, failure)| failure.at)
        && leg.is_breached(count, service.to_change)
    {
        return Some(match count {
            1 => first.to_string(),
            _ => format!("{first} ({count} of {} slots failed)", service.to_change.max(count)),
        });
    }
    let deadline = leg.spec.deadline.filter(|_| service.phase != Phase::Rolled && !leg.goes_back)?;
    journal
        .has_passed(service.began_at?, deadline)
        .then(|| format!("{} was not rolled within {deadline}", leg.name))
}

/// Why a service that was rolled to the end is not wholly on its target, if it is not.
fn setback(journal: &Journal, service: &ServiceRollout, leg: &Leg) -> Option<String> {
    if let Some(breach) = &service.breach {
        return Some(if service.changed {
            format!("{breach}, and failure_action is continue")
        } else {
            breach.clone()
        });
    }
    let has_recovered = |slot: &Slot| {
        slot.current.is_some_and(|pin| leg.is_on_target(pin) && leg.is_proven(journal.heard, slot, pin))
    };
    let (slot, failure) = failures(journal, leg).find(|(slot, _)| !has_recovered(slot))?;
    if leg.kind == RolloutKind::Stop {
        return Some(format!("{failure} after it was started by hand; the other slots have stopped"));
    }
    if !leg.answers_for(slot) {
        return Some(format!("{failure}; the new count stands"));
    }
    Some(format!("{failure}; the file tolerates that, so the other slots went ahead"))
}
