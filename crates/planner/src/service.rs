//! Rolls one service that has begun: which slots to take up next, and when it is rolled.

use model::course::Standing;
use model::event::EventKind;
use model::node::PinState;
use model::policy::Order;
use model::rollout::{Phase, RolloutKind};
use model::slot::{MoveKind, MoveState, Pin, PreStartDuty, Slot};
use model::spec::Completion;
use model::wait::Wait;
use model::{Millis, Timestamp};

use crate::journal::Journal;
use crate::leg::Leg;
use crate::place::is_stateful;
use crate::pre_start::Gate;
use crate::queue::Queue;
use crate::take_up::{add_slots, restore, take_up};
use crate::trial::Members;
use crate::upkeep::is_under_way;
use crate::{Change, blocked, run_state, surplus, trial};

/// Marks the slots that will go, so that the choice holds. Returns the first phase.
pub(crate) fn begin(journal: &mut Journal, leg: &Leg) -> Phase {
    let excess: Vec<Slot> = leg.excess(journal.state, journal.heard).into_iter().cloned().collect();
    excess.into_iter().for_each(|slot| mark_to_go(journal, leg, slot));
    // After `resume` a service may queue a second time, with its steps behind it.
    if leg.trial(journal.state).is_some() {
        return if trial::revive(journal, leg.rollout, &leg.name) { Phase::Canary } else { Phase::Rolling };
    }
    if trial::begin(journal, leg) {
        return Phase::Canary;
    }
    let replaces = leg.wanted(journal.state).any(|slot| slot.pins().any(|pin| !leg.is_on_target(pin)));
    if leg.canary && (replaces || leg.kind == RolloutKind::Restart) { Phase::Canary } else { Phase::Rolling }
}

fn mark_to_go(journal: &mut Journal, leg: &Leg, slot: Slot) {
    let own = leg.new_move(MoveKind::Remove, journal.now, MoveState::Starting);
    journal.put(Change::Slot(Slot { last_move: Some(own), ..slot }));
    journal.end_step();
}

/// Returns the phase that the service is in afterwards.
pub(crate) fn roll(journal: &mut Journal, leg: &Leg, phase: Phase, began_at: Timestamp) -> Phase {
    if phase == Phase::Canary && canary_is_over(journal, leg) {
        return Phase::Rolling;
    }
    let steps = journal.step_count();
    let mut pending = take_up_next(journal, leg, phase, began_at);
    if phase == Phase::Canary {
        blocked::forget_if_lifted(journal, leg);
        if journal.step_count() == steps {
            surplus::give_way(journal, leg, phase);
        }
        return phase;
    }
    pending |= add_slots(journal, leg);
    let rolled = !pending && journal.step_count() == steps && !leg.has_starting(journal.state);
    // Surplus slots serve until the others are in place, unless the file wants no two versions at once.
    if rolled || (leg.order == Order::StopFirst && leg.policy.parallelism == 0) {
        surplus::remove_all(journal, leg);
    } else if journal.step_count() == steps {
        surplus::give_way(journal, leg, phase);
    }
    if rolled { Phase::Rolled } else { phase }
}

fn canary_is_over(journal: &mut Journal, leg: &Leg) -> bool {
    let Some(record) = leg.trial(journal.state) else { return first_batch_is_over(journal, leg) };
    if trial::has_no_members(journal.state, journal.heard, leg) {
        trial::close(journal, &leg.name, Standing::Dropped, None);
        return true;
    }
    record.standing == Standing::Dropped || trial::has_passed(record)
}

/// With no trial, as in a restart. A batch whose failures the file tolerates is made up again, until one
/// stands or none is left.
fn first_batch_is_over(journal: &mut Journal, leg: &Leg) -> bool {
    let (mut members, mut last_ready) = (0, None);
    for (slot, own) in leg.canaries(journal.state) {
        match own.state {
            MoveState::Failed(_) => continue,
            _ if journal.heard.unheard(slot).is_some() => return false,
            MoveState::Starting => return false,
            MoveState::Monitoring { ready_at } => last_ready = last_ready.max(Some(ready_at)),
            MoveState::Complete { .. } => {}
        }
        members += 1;
    }
    if members == 0 {
        return !leg.has_queued(journal.state, journal.heard, |_| true);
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
    let mut room = Members::of(journal.state, heard, leg).map(|members| members.room);
    let gate = Gate::new(journal.state, heard, leg);
    // Unless one can be passed over, each slot at rest takes a place or ends the loop. If a step has no room
    // for one, it has none for those behind it.
    let is_plain = gate.is_open() && !leg.is_global();
    let most = if is_plain { leg.parallelism().saturating_add(1) } else { usize::MAX };
    let queue = Queue::of(journal.state, heard, leg, most);
    if queue.slots.is_empty() {
        return false;
    }
    let (mut in_progress, delayed_until) =
        places_taken(journal, leg, phase == Phase::Canary && room.is_none());
    let takes_down =
        leg.order == Order::StopFirst && !matches!(leg.kind, RolloutKind::Start | RolloutKind::Stop);
    let mut down = takes_down.then(|| slots_down(journal, leg, began_at));
    let kind = if phase == Phase::Canary { MoveKind::Canary } else { MoveKind::Replace };
    let (mut pending, mut left_down) = (false, None);
    for name in queue.slots {
        let Some(slot) = journal.state.slots.get(&name).cloned() else { continue };
        // Its node's labels have changed since the leg began.
        if leg.is_spare(heard, &slot) {
            mark_to_go(journal, leg, slot);
            continue;
        }
        if slot.is_relocating() {
            pending = true;
            continue;
        }
        if let Some(pin) = leg.restorable(heard, &slot) {
            restore(journal, leg, slot, pin);
            continue;
        }
        if slot.stopped && leg.kind.changes_revision() {
            let spot = leg.spot(journal, &slot);
            take_up(journal, leg, slot, MoveKind::Restore, leg.usual_duty(), spot);
            continue;
        }
        if is_out_of_reach(journal, leg, &slot) {
            pending = true;
            continue;
        }
        let needs_room = u32::from(Members::takes_room(leg, &slot));
        if room.is_some_and(|room| room < needs_room) {
            left_down = left_down.or(leg.counts_as_down(heard, &slot).then_some(name));
            pending = true;
            continue;
        }
        if leg.kind != RolloutKind::Stop && leg.is_unsettled(heard, &slot) {
            heard.hook_wait(&slot).into_iter().for_each(|wait| journal.wait(&leg.name, wait));
            return true;
        }
        let duty = match gate.duty(leg, &slot) {
            Err(wait) if leg.kind != RolloutKind::Stop => {
                journal.wait(&leg.name, wait);
                pending = true;
                continue;
            }
            duty => duty.unwrap_or_default(),
        };
        let serves_on = leg.reloads(heard, &slot)
            || leg.adoptable(heard, &slot).is_some_and(|pin| heard.is_ready(&slot, pin));
        let is_replaced = leg.kind != RolloutKind::Stop && !slot.stopped && !serves_on;
        let spot = leg.spot(journal, &slot);
        let goes_down = spot.order == Order::StopFirst && is_replaced && heard.is_available(&slot);
        let is_too_many =
            goes_down && *down.get_or_insert_with(|| slots_down(journal, leg, began_at)) >= leg.parallelism();
        // The old instances of a first batch stay, so only later moves free any room.
        let gets_room = spot.is_tight && in_progress > 0 && phase != Phase::Canary;
        if in_progress >= leg.parallelism() || is_too_many || gets_room {
            if let Some(until) = delayed_until {
                journal.wait(&leg.name, Wait::Delay { until });
                journal.is_delayed = true;
            } else if let Some(other) = left_down.filter(|_| is_too_many && in_progress == 0) {
                blocked::wait_or_fail(journal, leg, slot, other, began_at);
            }
            return true;
        }
        in_progress += 1;
        room = room.map(|room| room - needs_room);
        down = down.map(|down| down + usize::from(goes_down));
        match leg.kind {
            RolloutKind::Stop => run_state::stop(journal, leg, slot),
            _ => take_up(journal, leg, slot, kind, duty, spot),
        }
        if duty == PreStartDuty::Service {
            return true;
        }
    }
    debug_assert!(!queue.is_cut || room == Some(0), "the queue was cut too short");
    pending || queue.is_cut
}

/// Nothing is taken up on an unheard node. A stateless slot may leave one that is down, if the target fits elsewhere.
fn is_out_of_reach(journal: &mut Journal, leg: &Leg, slot: &Slot) -> bool {
    let heard = journal.heard;
    let Some(node) = heard.unheard(slot) else { return false };
    let has_data = slot.pins().any(|pin| is_stateful(journal.state, slot, pin.revision));
    let may_leave = heard.nodes.is_down(node) && !has_data && leg.kind != RolloutKind::Stop;
    !may_leave || !heard.nodes.is_heard(leg.spot(journal, slot).node)
}

/// A slot holds its place until it is ready or has failed, and for `delay` after that.
/// In a first batch that no step bounds, it `stays` there. After that, one on an unheard node holds none.
fn places_taken(journal: &mut Journal, leg: &Leg, stays: bool) -> (usize, Option<Timestamp>) {
    let (mut taken, mut finished) = (0, Vec::new());
    let (state, heard, delay) = (&*journal.state, journal.heard, leg.policy.delay);
    let since = (delay > Millis::ZERO).then(|| Timestamp(heard.as_of.0.saturating_sub(delay.0)));
    let may_hold_one = |slot: &Slot| {
        let is_recent = leg.own_move(slot).is_some_and(|own| match own.state {
            MoveState::Complete { ready_at } => since.is_some_and(|since| ready_at >= since),
            _ => true,
        });
        (is_recent || slot.is_relocating()) && leg.wants(slot) && heard.unheard(slot).is_none()
    };
    let slots = match stays {
        true => {
            let has_moved =
                |slot: &Slot| leg.wants(slot) && (leg.own_move(slot).is_some() || slot.is_relocating());
            state.slots.first_due(&leg.name, usize::MAX, has_moved, has_moved)
        }
        false => state.slots.due_since(&leg.name, since, may_hold_one),
    };
    for slot in slots {
        taken += usize::from(slot.is_relocating());
        let Some(own) = leg.own_move(slot) else { continue };
        match &own.state {
            _ if !matches!(own.kind, MoveKind::Replace | MoveKind::Canary | MoveKind::Stop) => {}
            MoveState::Failed(failure) => finished.push(failure.at),
            // After `resume`, a first batch may be made up again behind slots that have moved since.
            MoveState::Monitoring { ready_at } | MoveState::Complete { ready_at }
                if !stays || own.kind != MoveKind::Canary =>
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
    let (mut down, mut left_alone, mut hooks) = (0, Vec::new(), Vec::new());
    for slot in leg.due(journal.state, |slot| leg.counts_as_down(heard, slot)) {
        if !leg.leaves_alone(slot) {
            down += 1;
        } else if heard.is_at_first_hooks(slot) {
            down += 1;
            hooks.extend(heard.hook_wait(slot));
        } else if slot.pins().any(|pin| heard.pin_state(slot, pin) != Some(PinState::GaveUp)) {
            left_alone.push(slot.name.clone());
        }
    }
    hooks.into_iter().for_each(|wait| journal.wait(&leg.name, wait));
    let began_at = began_at.max(heard.resumed_at(journal.state));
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
    let (mut waits, mut monitor_end, mut is_unplaced) = (Vec::new(), None, false);
    let open = leg.due(journal.state, |slot| leg.own_move(slot).is_some_and(is_under_way));
    let heard_of = open.filter(|slot| journal.heard.unheard(slot).is_none());
    for (slot, own) in heard_of.filter_map(|slot| Some((slot, leg.own_move(slot)?))) {
        // Placing it has said what it waits for.
        if own.state == MoveState::Starting && slot.current.is_some_and(Pin::is_unplaced) {
            is_unplaced = true;
            continue;
        }
        let wait = journal.heard.comeback_wait(slot).or_else(|| journal.heard.hook_wait(slot));
        if let Some(wait) = wait.filter(|_| own.state == MoveState::Starting) {
            waits.push(wait);
            continue;
        }
        let name = slot.name.clone();
        let until = journal.heard.free_since(slot, own.since) + leg.spec.ready_deadline;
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
    let is_open = !waits.is_empty() || monitor_end.is_some() || is_unplaced;
    if let Some(until) = monitor_end.filter(|_| phase == Phase::Rolled && leg.policy.monitor > Millis::ZERO) {
        waits.push(Wait::Monitor { until });
    }
    waits.into_iter().for_each(|wait| journal.wait(&leg.name, wait));
    is_open
}
