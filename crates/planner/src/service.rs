//! Rolls one service that has begun: which slots to take up next, and when it is rolled.

use model::event::EventKind;
use model::instance::StopReason;
use model::node::PinState;
use model::policy::Order;
use model::rollout::{Phase, RolloutKind};
use model::slot::{MoveKind, MoveState, Slot};
use model::spec::Completion;
use model::wait::Wait;
use model::{Millis, Timestamp};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::take_up::{add_slots, restore, take_up, vacate};
use crate::{Change, run_state};

/// Marks the slots that will go, so that the choice holds. Returns the first phase.
pub(crate) fn begin(journal: &mut Journal, leg: &Leg) -> Phase {
    let excess: Vec<Slot> = leg.excess(journal.state, journal.heard).into_iter().cloned().collect();
    for slot in excess {
        let own = leg.new_move(MoveKind::Remove, journal.now, MoveState::Starting);
        journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
        journal.end_step();
    }
    let replaces = leg.wanted(journal.state).any(|slot| slot.pins().any(|pin| !leg.is_on_target(pin)));
    if leg.canary && (replaces || leg.kind == RolloutKind::Restart) { Phase::Canary } else { Phase::Rolling }
}

/// Returns the phase that the service is in afterwards.
pub(crate) fn roll(journal: &mut Journal, leg: &Leg, phase: Phase, began_at: Timestamp) -> Phase {
    if phase == Phase::Canary && canary_is_over(journal, leg) {
        return Phase::Rolling;
    }
    let steps = journal.step_count();
    let pending = take_up_next(journal, leg, phase, began_at);
    if phase == Phase::Canary {
        return phase;
    }
    add_slots(journal, leg);
    let is_starting = |slot: &Slot| leg.own_move(slot).is_some_and(|m| m.state == MoveState::Starting);
    let rolled = !pending && journal.step_count() == steps && !leg.wanted(journal.state).any(is_starting);
    // Surplus slots serve until the others are in place, unless the file wants no two versions at once.
    if rolled || (leg.order == Order::StopFirst && leg.policy.parallelism == 0) {
        let leaving = journal.state.occupied(&leg.name).filter(|slot| leg.is_leaving(slot));
        let why = if leg.goes_back { StopReason::RolledBack } else { StopReason::ScaledDown };
        for slot in leaving.cloned().collect::<Vec<_>>() {
            vacate(journal, slot, why);
        }
    }
    if rolled { Phase::Rolled } else { phase }
}

/// A first batch whose failures the file tolerates is made up again, until one stands or none is left.
fn canary_is_over(journal: &mut Journal, leg: &Leg) -> bool {
    let (mut members, mut last_ready) = (0, None);
    for own in leg.wanted(journal.state).filter_map(|slot| leg.own_move(slot)) {
        match own.state {
            _ if own.kind != MoveKind::Canary => continue,
            MoveState::Failed(_) => continue,
            MoveState::Starting => return false,
            MoveState::Monitoring { ready_at } => last_ready = last_ready.max(Some(ready_at)),
            MoveState::Complete { .. } => {}
        }
        members += 1;
    }
    if members == 0 {
        return !leg.wanted(journal.state).any(|slot| leg.needs_move(journal.heard, slot));
    }
    if let Some(from) = last_ready.map(|ready_at| leg.monitored_from(journal.heard, ready_at)) {
        if !journal.has_passed(from, leg.policy.monitor) {
            journal.wait(&leg.name, Wait::Canary { until: from + leg.policy.monitor });
            return false;
        }
        let message = format!("{}: the first batch stayed healthy for {}", leg.name, leg.policy.monitor);
        journal.event(EventKind::CanaryPassed, Some(&leg.name), None, message);
    }
    true
}

/// Takes up as many slots as parallelism and availability allow. Returns whether any had to wait.
fn take_up_next(journal: &mut Journal, leg: &Leg, phase: Phase, began_at: Timestamp) -> bool {
    let heard = journal.heard;
    let mut queue: Vec<_> = leg.wanted(journal.state).filter(|slot| leg.needs_move(heard, slot)).collect();
    if queue.is_empty() {
        return false;
    }
    // What is down loses nothing by going first, and what is half moved is finished before more is begun.
    queue.sort_by_key(|slot| {
        (
            leg.restorable(heard, slot).is_none() && !slot.stopped,
            heard.is_available(slot),
            slot.pins().all(|pin| !leg.is_on_target(pin)),
        )
    });
    let queue: Vec<_> = queue.into_iter().map(|slot| slot.name.clone()).collect();

    let (mut in_progress, delayed_until) = places_taken(journal, leg, phase);
    let takes_down =
        leg.order == Order::StopFirst && !matches!(leg.kind, RolloutKind::Start | RolloutKind::Stop);
    let mut down = if takes_down { slots_down(journal, leg, began_at) } else { 0 };
    let kind = if phase == Phase::Canary { MoveKind::Canary } else { MoveKind::Replace };
    for name in queue {
        let Some(slot) = journal.state.slots.get(&name).cloned() else { continue };
        if let Some(pin) = leg.restorable(heard, &slot) {
            restore(journal, leg, slot, pin);
            continue;
        }
        if slot.stopped && leg.kind.changes_revision() {
            take_up(journal, leg, slot, MoveKind::Restore);
            continue;
        }
        let is_replaced = leg.kind != RolloutKind::Stop && !slot.stopped;
        let goes_down = leg.order == Order::StopFirst && is_replaced && heard.is_available(&slot);
        if in_progress >= leg.parallelism() || (goes_down && down >= leg.parallelism()) {
            if let Some(until) = delayed_until {
                journal.wait(&leg.name, Wait::Delay { until });
            }
            return true;
        }
        in_progress += 1;
        down += usize::from(goes_down);
        match leg.kind {
            RolloutKind::Stop => run_state::stop(journal, leg, slot),
            _ => take_up(journal, leg, slot, kind),
        }
    }
    false
}

/// A slot holds its place until it is ready or has failed, and for `delay` after that.
fn places_taken(journal: &mut Journal, leg: &Leg, phase: Phase) -> (usize, Option<Timestamp>) {
    let (mut taken, mut finished) = (0, Vec::new());
    for own in leg.wanted(journal.state).filter_map(|slot| leg.own_move(slot)) {
        match &own.state {
            _ if !matches!(own.kind, MoveKind::Replace | MoveKind::Canary | MoveKind::Stop) => {}
            MoveState::Failed(failure) => finished.push(failure.at),
            MoveState::Monitoring { ready_at } | MoveState::Complete { ready_at }
                if phase != Phase::Canary =>
            {
                finished.push(*ready_at);
            }
            _ => taken += 1,
        }
    }
    finished.retain(|&at| !journal.has_passed(at, leg.policy.delay));
    (taken + finished.len(), finished.into_iter().min().map(|at| at + leg.policy.delay))
}

/// Wanted slots that are not up, apart from the failed ones that the file tolerates.
fn slots_down(journal: &mut Journal, leg: &Leg, began_at: Timestamp) -> usize {
    let heard = journal.heard;
    let (mut down, mut left_alone) = (0, Vec::new());
    for slot in leg.wanted(journal.state).filter(|slot| !heard.is_available(slot) && !leg.has_failed(slot)) {
        if !leg.leaves_alone(slot) {
            down += 1;
        } else if slot.pins().any(|pin| heard.pin_state(slot, pin) != Some(PinState::GaveUp)) {
            left_alone.push(slot.name.clone());
        }
    }
    // A rollback will not mend a slot that never moved, so it waits for one only so long.
    if !left_alone.is_empty() && !journal.has_passed(began_at, leg.spec.ready_deadline) {
        down += left_alone.len();
        let until = began_at + leg.spec.ready_deadline;
        left_alone.into_iter().for_each(|slot| journal.wait(&leg.name, Wait::Ready { slot, until }));
    }
    down
}

/// Records what the leg's moves wait for. Returns whether any is still open.
pub(crate) fn wait_for_moves(journal: &mut Journal, leg: &Leg, phase: Phase) -> bool {
    let (mut waits, mut monitor_end) = (Vec::new(), None);
    for (slot, own) in leg.wanted(journal.state).filter_map(|slot| Some((slot, leg.own_move(slot)?))) {
        let (name, until) = (slot.name.clone(), own.since + leg.spec.ready_deadline);
        let is_held =
            slot.current.is_some_and(|pin| journal.heard.pin_state(slot, pin) == Some(PinState::Held));
        match own.state {
            MoveState::Starting if is_held || own.kind == MoveKind::Stop => {
                waits.push(Wait::Stop { slot: name })
            }
            MoveState::Starting if leg.spec.launch.completion == Completion::Required => {
                waits.push(Wait::Completion { slot: name, until });
            }
            MoveState::Starting => waits.push(Wait::Ready { slot: name, until }),
            MoveState::Monitoring { ready_at } => {
                monitor_end =
                    monitor_end.max(Some(leg.monitored_from(journal.heard, ready_at) + leg.policy.monitor))
            }
            MoveState::Complete { .. } | MoveState::Failed(_) => {}
        }
    }
    let is_open = !waits.is_empty() || monitor_end.is_some();
    if let Some(until) = monitor_end.filter(|_| phase == Phase::Rolled && leg.policy.monitor > Millis::ZERO) {
        waits.push(Wait::Monitor { until });
    }
    waits.into_iter().for_each(|wait| journal.wait(&leg.name, wait));
    is_open
}
