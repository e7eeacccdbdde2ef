//! Steps the unfinished rollout: judge, count failures, and only then take up more.

mod turns;

use model::instance::StopReason;
use model::policy::FailureAction;
use model::rollout::{Direction, Failure, Phase, Rollout, ServiceRollout};
use model::slot::Slot;
use model::wait::Wait;

use crate::breach::{breach, end_failed_trial, failures, missed_deadline, setback};
use crate::classify::{Rules, classify};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::recovery::watch_relapses;
use crate::{Change, adoption, ending, hold, hooks, removal, service, stranded, trial, upkeep};

/// A rollout, with a leg for each of its services that is not being removed.
struct Round {
    rollout: Rollout,
    legs: Vec<(usize, Leg)>,
}

pub(crate) fn step(journal: &mut Journal) {
    // A round that changes anything is followed by another, so that each decision sees stored state.
    // That ends: within one pass, slots only move forward, and a phase goes back only for a slot to add.
    loop {
        trial::close_left(journal);
        let steps = journal.step_count();
        journal.clear_waits();
        upkeep::step(journal);
        if let Some(rollout) =
            journal.state.unfinished_rollout().filter(|_| journal.step_count() == steps).cloned()
        {
            let leg = |(index, service)| Some((index, Leg::of(journal.state, &rollout, service)?));
            let legs = rollout.services.iter().enumerate().filter_map(leg).collect();
            if adoption::step(journal) {
                Round { rollout, legs }.run(journal);
            }
        }
        journal.end_step();
        if journal.step_count() == steps {
            return;
        }
    }
}

fn has_begun(service: &ServiceRollout) -> bool {
    matches!(service.phase, Phase::Canary | Phase::Rolling)
}

impl Round {
    fn run(&self, journal: &mut Journal) {
        let steps = journal.step_count();
        let moving = self.rollout.is_judged();
        if journal.heard.awaits_engine(journal.state) {
            return self.legs().for_each(|(service, _)| journal.wait(&service.name, Wait::Engine));
        }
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
        if journal.step_count() != steps || (moving && self.count_failures(journal)) {
            return;
        }
        for (service, leg) in self.legs() {
            trial::drive(journal, &self.rollout, leg, self.is_held_up(journal, service));
        }
        if !moving || journal.step_count() != steps || self.miss_deadlines(journal) {
            return;
        }
        let (mut is_open, mut can_move, mut held) = (false, false, Vec::new());
        for (index, leg) in &self.legs {
            let service = &self.rollout.services[*index];
            if self.rollout.state.is_moving() {
                self.advance(journal, *index, leg);
            }
            let is_held_up = self.is_held_up(journal, service);
            // A canary that is ready stands for as long as its service is held up.
            let stands = is_held_up && service.phase == Phase::Canary && !leg.has_starting(journal.state);
            let has_moves = service::wait_for_moves(journal, leg, service.phase) && !stands;
            if journal.step_count() != steps {
                return;
            }
            is_open |= has_moves;
            match leg.trial(journal.state).filter(|record| record.course.hold.is_some()) {
                Some(_) => held.push(leg.name.clone()),
                None => can_move |= has_moves || (has_begun(service) && !is_held_up),
            }
        }
        is_open |= self.watch_stranded(journal, is_open);
        if journal.step_count() != steps {
            return;
        }
        hold::wait_for(journal, &self.rollout, if can_move { Vec::new() } else { held });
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

    /// Returns whether a slot on an unheard node is waited for. A rollout that nothing else is left of ends on one
    /// that is overdue, and does not go back: the release has not failed.
    fn watch_stranded(&self, journal: &mut Journal, has_moves: bool) -> bool {
        let (steps, mut is_open, mut overdue) = (journal.step_count(), false, None);
        for (service, leg) in self.legs() {
            let stranded = stranded::watch(journal, &self.rollout, service, leg);
            is_open |= stranded.is_open;
            overdue = overdue.or(stranded.overdue.map(|reason| (&leg.name, reason)));
        }
        let is_stuck = !has_moves && !journal.is_delayed && journal.step_count() == steps;
        if let Some((name, reason)) = overdue.filter(|_| is_stuck) {
            ending::fail(journal, self.rollout.clone(), name, FailureAction::Continue, reason);
        }
        is_open
    }

    fn legs(&self) -> impl Iterator<Item = (&ServiceRollout, &Leg)> {
        self.legs.iter().map(|(index, leg)| (&self.rollout.services[*index], leg))
    }

    fn removed(&self) -> impl Iterator<Item = &ServiceRollout> {
        self.rollout.services.iter().filter(|service| service.target.is_none())
    }

    fn change_service(&self, journal: &mut Journal, index: usize, change: impl FnOnce(&mut ServiceRollout)) {
        let mut rollout = hold::released(self.rollout.clone());
        change(&mut rollout.services[index]);
        journal.put(Change::Rollout(rollout));
        journal.end_step();
    }

    /// Fires the failure action of the first service that is past its threshold, or whose trial has failed.
    fn count_failures(&self, journal: &mut Journal) -> bool {
        for (index, leg) in &self.legs {
            let service = &self.rollout.services[*index];
            let fails_service = |slot: &Slot| leg.own_move(slot).is_some_and(|own| own.fails_service);
            let fatal = failures(journal, leg).find(|(slot, _)| fails_service(slot));
            if let Some(reason) = fatal.map(|(_, failure)| failure.to_string()) {
                let action = match leg.policy.failure_action {
                    FailureAction::Pause => FailureAction::Pause,
                    _ => self.way_out(),
                };
                ending::fail(journal, self.rollout.clone(), &leg.name, action, reason);
                return true;
            }
            let reason = service.breach.is_none().then(|| breach(journal, service, leg)).flatten();
            if let Some(reason) = reason.or_else(|| end_failed_trial(journal, leg)) {
                self.fire(journal, *index, leg, reason);
                return true;
            }
        }
        false
    }

    /// The same for its deadline. It comes after the trials, as a hold that has just begun stops the clock.
    fn miss_deadlines(&self, journal: &mut Journal) -> bool {
        for (index, leg) in &self.legs {
            let service = &self.rollout.services[*index];
            if !self.is_held_up(journal, service)
                && let Some(reason) = missed_deadline(journal, service, leg)
            {
                self.fire(journal, *index, leg, reason);
                return true;
            }
        }
        false
    }

    fn fire(&self, journal: &mut Journal, index: usize, leg: &Leg, reason: String) {
        // Going back would not mend a service that was broken before, so its failure holds up no other.
        if leg.policy.failure_action == FailureAction::Continue || !self.rollout.services[index].changed {
            self.change_service(journal, index, |service| {
                service.breach = service.breach.take().or(Some(reason))
            });
        } else {
            ending::fail(journal, self.rollout.clone(), &leg.name, leg.policy.failure_action, reason);
        }
    }

    /// What follows a failure that leaves nothing to go on with.
    fn way_out(&self) -> FailureAction {
        if self.legs().any(|(s, _)| s.changed) { FailureAction::Rollback } else { FailureAction::Continue }
    }

    fn advance(&self, journal: &mut Journal, index: usize, leg: &Leg) {
        let service = &self.rollout.services[index];
        let (phase, began_at) = match (service.phase, service.began_at) {
            (Phase::Rolled, at) if leg.has_lost_slots(journal.state, journal.heard) => {
                (Phase::Rolling, at.unwrap_or(journal.now))
            }
            (Phase::Rolled, _) => return,
            (Phase::Canary | Phase::Rolling, _) if !self.predecessors_are_rolled(journal, service) => return,
            (Phase::Canary | Phase::Rolling, Some(at)) => {
                (service::roll(journal, leg, service.phase, at), at)
            }
            _ if self.may_begin(journal, service, leg) => (service::begin(journal, leg), journal.now),
            _ => return,
        };
        if phase == service.phase {
            return;
        }
        let mut rollout = hold::released(self.rollout.clone());
        // The deadline of a service that this one has held up counts anew.
        for other in rollout.services.iter_mut().filter(|other| phase == Phase::Rolled && has_begun(other)) {
            if self.awaited(journal, other).any(|awaited| awaited.name == service.name) {
                other.began_at = Some(journal.now);
            }
        }
        (rollout.services[index].phase, rollout.services[index].began_at) = (phase, Some(began_at));
        journal.put(Change::Rollout(rollout));
        journal.end_step();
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

    /// Every move is over. Ends the rollout once all is up, orphans are gone, old instances have stopped
    /// and no hook is owed.
    fn conclude(&self, journal: &mut Journal) {
        let steps = journal.step_count();
        self.legs().for_each(|(_, leg)| watch_relapses(journal, leg, true));
        if journal.step_count() != steps {
            return;
        }
        let setback = self.legs().find_map(|(service, leg)| setback(journal, service, leg));
        let failed_hook =
            self.legs().find_map(|(_, leg)| hooks::standing_failure(journal, &self.rollout, leg));
        let failed_hook = failed_hook.filter(|_| setback.is_none());
        let setback = setback.or(failed_hook.as_ref().map(Failure::to_string));
        let mut is_quiet = true;
        if setback.is_none() || self.rollout.direction == Direction::Back {
            let names: Vec<_> = self.removed().map(|service| service.name.clone()).collect();
            is_quiet = removal::stop_services(journal, &names, StopReason::Removed);
        }
        // Not only this rollout's services: one that it superseded may have left instances stopping.
        for name in journal.state.services_with_slots() {
            is_quiet &= removal::wait_until_quiet(journal, &name);
        }
        is_quiet &= hooks::wait_for_owed(journal, &self.rollout);
        is_quiet =
            is_quiet && (setback.is_some() || self.legs().all(|(_, leg)| trial::has_last_word(journal, leg)));
        if is_quiet && journal.step_count() == steps {
            let mut rollout = self.rollout.clone();
            rollout.failures.extend(failed_hook);
            ending::conclude(journal, rollout, setback);
        }
    }
}
