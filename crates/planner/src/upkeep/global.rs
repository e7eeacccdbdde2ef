//! A global service has a slot on each node that qualifies. The slot's number is the node's id.

use model::cluster::Availability;
use model::event::EventKind;
use model::instance::StopReason;
use model::rollout::{Phase, RolloutKind};
use model::slot::{MoveState, Pin, PreStartDuty, Slot};
use model::spec::ServiceSpec;
use model::{NodeId, RevisionNumber, ServiceName, SlotName, SlotNumber};

use super::{open_move, slots_where};
use crate::journal::Journal;
use crate::place::{Wish, meets};
use crate::pre_start::has_duty;
use crate::take_up::vacate;
use crate::{Change, Heard, StackState};

pub(crate) fn node_of(slot: &Slot) -> NodeId {
    NodeId(slot.name.number.0)
}

pub(crate) fn takes_slots(heard: &Heard, node: NodeId) -> bool {
    let is_active =
        heard.nodes.record(node).is_some_and(|record| record.availability == Availability::Active);
    heard.nodes.is_alone() || (is_active && heard.nodes.is_heard(node))
}

/// The slots that are missing on nodes which could get one now.
pub(crate) fn vacancies(
    state: &StackState,
    heard: &Heard,
    name: &ServiceName,
    spec: &ServiceSpec,
) -> Vec<Slot> {
    let vacancy = |node: &NodeId| {
        let name = SlotName { service: name.clone(), number: SlotNumber(node.0) };
        let known = state.slots.get(&name);
        let is_due = known.is_none_or(|slot| slot.current.is_none())
            && takes_slots(heard, *node)
            && meets(&heard.nodes, *node, spec);
        is_due.then(|| known.cloned().unwrap_or_else(|| Slot::vacant(name)))
    };
    heard.nodes.0.keys().filter_map(vacancy).collect()
}

/// A machine that is alone runs what it does not qualify for, and opening it must stop nothing.
pub(super) fn excuse(journal: &mut Journal) {
    let state = &*journal.state;
    let Some(record) = journal.heard.nodes.record(NodeId::FIRST) else { return };
    let is_unmet = |name: &&ServiceName| {
        let placement = state.current_service(name).map(|spec| &spec.placement);
        placement.is_some_and(|own| own.is_global && own.constraints.iter().any(|c| !c.is_met_by(record)))
    };
    let slots = state.stack.targets.keys().filter(is_unmet).flat_map(|name| state.occupied(name));
    for slot in slots.filter(|slot| !slot.is_excused).cloned().collect::<Vec<_>>() {
        journal.put(Change::Slot(Slot { is_excused: true, ..slot }));
        journal.end_step();
    }
}

pub(super) fn follow_nodes(journal: &mut Journal) {
    let (state, heard) = (&*journal.state, journal.heard);
    let due = slots_where(journal, |slot| {
        leaves_because(state, heard, slot).is_some() || is_excuse_spent(state, heard, slot)
    });
    for slot in due {
        match leaves_because(journal.state, heard, &slot) {
            Some(why) => vacate(journal, slot, why),
            None => journal.put(Change::Slot(Slot { is_excused: false, ..slot })),
        }
        journal.end_step();
    }
    let state = &*journal.state;
    let due =
        state.stack.targets.keys().filter_map(|name| Some((name.clone(), revision_to_add(state, name)?)));
    for (name, revision) in due.collect::<Vec<_>>() {
        add(journal, &name, revision);
    }
}

fn is_excuse_spent(state: &StackState, heard: &Heard, slot: &Slot) -> bool {
    let is_met = |spec| meets(&heard.nodes, node_of(slot), spec);
    slot.is_excused
        && (slot.current.is_none() || state.current_service(&slot.name.service).is_some_and(is_met))
}

/// A failure goes with its slot, so such a slot stays while the rollout that counts it is moving.
pub(super) fn holds_a_failure(state: &StackState, slot: &Slot) -> bool {
    let is_global = |pin: Pin| {
        state.service(pin.revision, &slot.name.service).is_some_and(|spec| spec.placement.is_global)
    };
    state.moving_rollout().is_some()
        && open_move(state, slot).is_some_and(|own| matches!(own.state, MoveState::Failed(_)))
        && slot.current.is_some_and(is_global)
}

/// A slot on a down node stays, as it may well be running. A change of constraints is its rollout's work.
fn leaves_because(state: &StackState, heard: &Heard, slot: &Slot) -> Option<StopReason> {
    let (pin, node) = (slot.current?, node_of(slot));
    let spec = state.service(pin.revision, &slot.name.service).filter(|spec| spec.placement.is_global)?;
    let is_met = |spec: &ServiceSpec| meets(&heard.nodes, node, spec);
    if heard.nodes.record(node).is_none() {
        Some(StopReason::Removed)
    } else if heard.is_completed(slot, pin) {
        // It is kept, so that its work is not done again when the node qualifies once more.
        None
    } else if holds_a_failure(state, slot) {
        None
    } else if heard.nodes.is_drained(node) {
        Some(StopReason::Drained)
    } else if !slot.is_excused
        && !is_met(spec)
        && !state.current_service(&slot.name.service).is_some_and(is_met)
    {
        Some(StopReason::Misplaced)
    } else {
        (pin.is_unplaced() && heard.nodes.is_down(node) && !is_last_to_try(state, slot))
            .then_some(StopReason::NodeDown)
    }
}

/// Without it, a release would pass that has run nowhere.
fn is_last_to_try(state: &StackState, slot: &Slot) -> bool {
    state
        .unfinished_rollout()
        .is_some_and(|rollout| rollout.kind == RolloutKind::Update && !rollout.goes_back())
        && open_move(state, slot).is_some()
        && state.occupied(&slot.name.service).nth(1).is_none()
}

/// What a new node gets: the last good revision, until a rollout has brought the service to its own.
fn revision_to_add(state: &StackState, name: &ServiceName) -> Option<RevisionNumber> {
    let is_global =
        |revision: &RevisionNumber| state.service(*revision, name).is_some_and(|s| s.placement.is_global);
    let target = Some(state.stack.targets.get(name)?.revision).filter(is_global)?;
    let origin = state.stack.origins.get(name).map(|origin| origin.revision);
    let latest = state.latest_rollout()?;
    let phase = latest.service(name).map(|service| service.phase);
    match phase {
        Some(Phase::Rolled) if !latest.state.is_final() && latest.kind.changes_revision() => Some(target),
        // The rollout adds them itself.
        Some(Phase::Rolling) if latest.state.is_moving() && latest.kind.changes_revision() => None,
        _ if origin.is_some() => origin.filter(is_global),
        // A first deploy that failed has left what it started running.
        _ => (latest.state.is_final() && state.occupied(name).next().is_some()).then_some(target),
    }
}

fn add(journal: &mut Journal, name: &ServiceName, revision: RevisionNumber) {
    let (state, heard) = (&*journal.state, journal.heard);
    let (Some(spec), Some(wanted)) = (state.service(revision, name), state.current_service(name)) else {
        return;
    };
    let mut due = vacancies(state, heard, name, spec);
    due.retain(|slot| meets(&heard.nodes, node_of(slot), wanted));
    if due.is_empty() {
        return;
    }
    // With no node at its rollout, nothing has run the steps of the whole service.
    let same = state.revisions_with(name, &spec.launch);
    let is_past = |slot: &Slot| !has_duty(slot) && slot.pins().any(|pin| same.contains(&pin.revision));
    let owes = spec.launch.hooks.has_service_steps()
        && !state.occupied(name).any(is_past)
        && state.stack.pre_started.get(name).is_none_or(|passed| passed.iter().all(|on| !same.contains(on)));
    if owes {
        due.truncate(usize::from(!state.occupied(name).any(has_duty)));
    }
    let pre_start = if owes { PreStartDuty::Service } else { PreStartDuty::PerReplica };
    let stopped = state.occupied(name).next().is_some() && state.occupied(name).all(|slot| slot.stopped);
    for slot in due {
        let node = journal.find(Wish::new(&slot, revision, None)).unwrap_or(NodeId::NOWHERE);
        let pin = Pin {
            // An instance from before a drain may still be stopping.
            exclusive: true,
            completed: slot.completed.iter().any(|done| same.contains(done)),
            pre_start,
            ..Pin::new(journal.next_generation(&slot.name), revision, node)
        };
        let what = format!("is added for {}, on revision {revision}", heard.nodes.describe(node_of(&slot)));
        journal.slot_event(EventKind::SlotMoved, &slot.name, what);
        let why = slot.stop_reason;
        journal.repin(Slot { stopped, last_move: None, ..slot }, Some(pin), None, why);
        journal.end_step();
    }
}
