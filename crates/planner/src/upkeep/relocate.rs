//! Moves slots off nodes that are drained or no longer qualify, as their service's update policy allows.

use model::event::EventKind;
use model::instance::{EndCause, StopReason};
use model::node::PinState;
use model::policy::Order;
use model::rollout::Failure;
use model::slot::{MoveKind, MoveState, Pin, Relocation, Slot};
use model::spec::{Completion, ServiceSpec};
use model::wait::Wait;
use model::{Millis, NodeId, RolloutId};

use super::{begun_anew, global, is_under_way, moved, open_move, slots_where, wait_for_place};
use crate::classify::failure;
use crate::journal::Journal;
use crate::order::order_across_nodes;
use crate::place::{Wish, binding, host_of, meets};
use crate::{Change, Heard, StackState};

/// The pause after a replacement has failed. It doubles each time, so many times.
const FIRST_PAUSE: Millis = Millis::seconds(5);
const DOUBLINGS: u32 = 6;

/// Why a slot cannot leave its node now, whatever room there is.
pub(crate) enum Hold {
    Data,
    Unheard,
    Rollout(RolloutId),
    /// To start it elsewhere would do its work twice.
    Job,
}

/// Why the slot should be on another node, if it should. One in which nothing will run again may stay.
pub(crate) fn cause(state: &StackState, heard: &Heard, slot: &Slot) -> Option<StopReason> {
    let pin = slot.current.filter(|pin| heard.nodes.record(pin.node).is_some())?;
    let spec = state.service(pin.revision, &slot.name.service).filter(|spec| !spec.placement.is_global)?;
    let is_met = |spec: &ServiceSpec| meets(&heard.nodes, pin.node, spec);
    let is_apart = |host: &Slot| host.node != pin.node && host.node != NodeId::NOWHERE;
    let cause = if heard.nodes.is_drained(pin.node) {
        StopReason::Drained
    } else if (!is_met(spec) && !state.current_service(&slot.name.service).is_some_and(is_met))
        || host_of(state, slot, spec).is_some_and(is_apart)
    {
        StopReason::Misplaced
    } else {
        return None;
    };
    (!heard.is_spent(slot, pin)).then_some(cause)
}

pub(crate) fn hold(state: &StackState, heard: &Heard, slot: &Slot) -> Option<Hold> {
    let pin = slot.current?;
    let is_job = state
        .service(pin.revision, &slot.name.service)
        .is_some_and(|spec| spec.launch.completion == Completion::Required && !slot.stopped);
    let is_overlapping = slot.previous.is_some() && !slot.is_relocating();
    let is_judged = open_move(state, slot).is_some_and(is_under_way) || global::holds_a_failure(state, slot);
    if binding(state, heard, slot, pin.revision).is_some() {
        Some(Hold::Data)
    } else if heard.unheard(slot).is_some() {
        Some(Hold::Unheard)
    } else if let Some(rollout) = state.unfinished_rollout().filter(|_| is_judged || is_overlapping) {
        Some(Hold::Rollout(rollout.id))
    } else {
        is_job.then_some(Hold::Job)
    }
}

pub(crate) fn wish<'a>(state: &StackState, heard: &Heard, slot: &'a Slot, pin: Pin) -> Wish<'a> {
    let spec = state.service(pin.revision, &slot.name.service);
    let overlaps = spec.is_some_and(|spec| order_across_nodes(spec) == Order::StartFirst);
    let failure = slot.relocation.as_ref().and_then(|relocation| relocation.failure.as_ref());
    Wish {
        shuns: failure.map(|failure| failure.node),
        ..Wish::new(slot, pin.revision, Some(pin).filter(|&pin| overlaps && heard.is_ready(slot, pin)))
    }
}

pub(super) fn step(journal: &mut Journal) {
    for slot in slots_where(journal, |slot| slot.relocation.is_some()) {
        match (slot.current, slot.relocation.clone()) {
            (Some(pin), Some(relocation)) if slot.is_relocating() => judge(journal, slot, pin, relocation),
            _ if cause(journal.state, journal.heard, &slot).is_none() => {
                journal.put(Change::Slot(Slot { relocation: None, ..slot }));
            }
            _ => {}
        }
        journal.end_step();
    }
    let (state, heard) = (&*journal.state, journal.heard);
    let due = slots_where(journal, |slot| {
        !slot.is_relocating() && cause(state, heard, slot).is_some() && hold(state, heard, slot).is_none()
    });
    for slots in due.chunk_by(|a, b| a.name.service == b.name.service) {
        begin(journal, slots);
    }
}

/// Begins to move as many slots of one service as may be on their way.
fn begin(journal: &mut Journal, due: &[Slot]) {
    let (state, heard, service) = (&*journal.state, journal.heard, &due[0].name.service);
    let most = match state.current_service(service).map(|spec| spec.update.parallelism) {
        Some(0) => usize::MAX,
        most => most.unwrap_or(1) as usize,
    };
    let is_replaced = |slot: &Slot| {
        let own = open_move(state, slot).filter(|_| state.moving_rollout().is_some());
        own.is_some_and(|own| {
            own.state == MoveState::Starting && matches!(own.kind, MoveKind::Replace | MoveKind::Canary)
        })
    };
    let count = |is_one: &dyn Fn(&Slot) -> bool| {
        state.slots.due_of(service, |slot| slot.current.is_some() && is_one(slot)).len()
    };
    let mut moving =
        count(&|slot| heard.unheard(slot).is_none() && (slot.is_relocating() || is_replaced(slot)));
    let mut down = count(&|slot| !heard.is_available(slot));
    for slot in due {
        let (Some(pin), Some(reason)) = (slot.current, cause(journal.state, heard, slot)) else { continue };
        let wish = wish(journal.state, heard, slot, pin);
        // One that is stopped or down has nothing to lose.
        let serves = !slot.stopped && heard.is_ready(slot, pin);
        let failed_tries = slot.relocation.as_ref().map_or(0, |relocation| relocation.failed_tries);
        let pause = Millis(FIRST_PAUSE.0 << failed_tries.saturating_sub(1).min(DOUBLINGS));
        let is_too_soon = slot.relocation.as_ref().is_some_and(|last| !journal.has_passed(last.since, pause));
        if serves && (is_too_soon || moving >= most || (wish.beside.is_none() && down >= most)) {
            journal.wait(service, Wait::Move { slot: slot.name.clone() });
            continue;
        }
        let Some(node) = journal.find(wish).filter(|&node| node != pin.node) else {
            wait_for_place(journal, wish);
            continue;
        };
        moving += usize::from(serves);
        down += usize::from(serves && wish.beside.is_none());
        let (from, to) = (heard.nodes.describe(pin.node), heard.nodes.describe(node));
        let why = if reason == StopReason::Drained { "is drained" } else { "no longer qualifies" };
        let data = if slot.home == pin.node && heard.nodes.gives_up_data(pin.node) {
            ", without its data"
        } else {
            ""
        };
        journal.slot_event(EventKind::SlotMoved, &slot.name, format!("moves to {to}{data}, as {from} {why}"));
        let fresh = Pin { exclusive: wish.beside.is_none(), ..moved(journal, slot, pin, node) };
        let relocation =
            serves.then_some(Relocation { since: journal.now, reason, failed_tries, failure: None });
        let last_move =
            if serves { slot.last_move.clone() } else { begun_anew(journal.state, slot, journal.now) };
        journal.repin(Slot { relocation, last_move, ..slot.clone() }, Some(fresh), wish.beside, reason);
        journal.end_step();
    }
}

fn judge(journal: &mut Journal, slot: Slot, pin: Pin, relocation: Relocation) {
    let heard = journal.heard;
    if let Some(wait) = heard.node_wait(&slot) {
        return journal.wait(&slot.name.service, wait);
    }
    let there = heard.nodes.describe(pin.node);
    if heard.is_up(&slot, pin) {
        journal.slot_event(EventKind::SlotReady, &slot.name, format!("is ready on {there}"));
        return journal.repin(Slot { relocation: None, ..slot }, Some(pin), None, relocation.reason);
    }
    let Some(failure) = failure_of(journal, &slot, pin, &relocation) else {
        return journal.wait(&slot.name.service, Wait::Move { slot: slot.name.clone() });
    };
    journal.slot_event(EventKind::SlotFailed, &slot.name, format!("failed on {there}: it {}", failure.cause));
    let Some(old) = slot.previous else {
        // There is no way back, and its node restarts it as its policy says.
        return journal.put(Change::Slot(Slot { relocation: None, ..slot }));
    };
    let failed_tries = relocation.failed_tries.saturating_add(1);
    let relocation = Relocation { since: journal.now, failed_tries, failure: Some(failure), ..relocation };
    journal.repin(Slot { relocation: Some(relocation), ..slot }, Some(old), None, StopReason::Withdrawn);
}

fn failure_of(journal: &mut Journal, slot: &Slot, pin: Pin, relocation: &Relocation) -> Option<Failure> {
    let heard = journal.heard;
    if let Some(failure) = heard.hook_failure(slot, pin) {
        return Some(failure);
    }
    let instances = heard.report_on(pin.node, &slot.name).into_iter().flat_map(|report| &report.instances);
    for instance in instances.filter(|instance| instance.pin == pin.id) {
        let unhealthy = instance.unhealthy_at.map(|_| EndCause::Unhealthy.to_string());
        // After a reboot the node starts it again.
        let is_lost = instance.end.as_ref().is_some_and(|end| end.cause == EndCause::Lost);
        if let Some(cause) = unhealthy.or_else(|| instance.ending().filter(|_| !is_lost)) {
            return Some(failure(journal, slot, Some(instance), journal.now, cause));
        }
    }
    let deadline = journal.state.service(pin.revision, &slot.name.service)?.ready_deadline;
    let is_late = !heard.is_busy(slot)
        && heard.pin_state(slot, pin).is_some_and(|state| state != PinState::Held)
        && journal.has_passed_on(pin.node, heard.free_since(slot, relocation.since), deadline);
    let cause = format!("was not ready within {deadline}");
    is_late.then(|| failure(journal, slot, heard.latest(slot, pin), journal.now, cause))
}
