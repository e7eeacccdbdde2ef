//! What the node is told, as a function of the stored state.

use std::collections::BTreeSet;

use model::node::{AssignedPin, Assignment, Upcoming};
use model::port::{Listen, Port};
use model::slot::{MoveKind, MoveState, Slot};
use model::{SlotKey, Timestamp};

use crate::provision::upcoming;
use crate::{Change, StackState, Step};

pub fn all_assignments(state: &StackState) -> Vec<Assignment> {
    let upcoming = upcoming(state);
    state.slots.values().filter_map(|slot| assignment(state, slot, upcoming.get(&slot.name))).collect()
}

/// The assignments that these steps may have changed.
pub fn assignments(state: &StackState, steps: &[Step]) -> Vec<Assignment> {
    let mut touched = BTreeSet::new();
    for change in steps.iter().flat_map(|step| &step.0) {
        match change {
            // Holding and drain times follow the rollout.
            Change::Rollout(_) => return all_assignments(state),
            Change::Slot(slot) => drop(touched.insert(&slot.name)),
            _ => {}
        }
    }
    if touched.is_empty() {
        return Vec::new();
    }
    let upcoming = upcoming(state);
    let touched = touched.into_iter().chain(upcoming.keys()).collect::<BTreeSet<_>>();
    touched
        .into_iter()
        .filter_map(|name| assignment(state, state.slots.get(name)?, upcoming.get(name)))
        .collect()
}

/// `None` if a pin's revision is missing: saying nothing leaves the slot running as it is.
fn assignment(state: &StackState, slot: &Slot, upcoming: Option<&Upcoming>) -> Option<Assignment> {
    let service = &slot.name.service;
    let pins = slot
        .pins()
        .filter(|_| !slot.stopped)
        .map(|pin| Some(AssignedPin { pin, launch: state.service(pin.revision, service)?.launch.clone() }));
    Some(Assignment {
        key: SlotKey { stack: state.stack.name.clone(), slot: slot.name.clone() },
        generation: slot.generation,
        pins: pins.collect::<Option<_>>()?,
        stop_reason: slot.stop_reason,
        drain: state.last_known_service(service).and_then(|spec| spec.drain),
        hold_until: hold_until(state, slot),
        is_moving: is_moving(state, slot),
        is_judged: is_judged(state, slot),
        upcoming: upcoming.cloned(),
    })
}

fn is_judged(state: &StackState, slot: &Slot) -> bool {
    let own = slot
        .last_move
        .as_ref()
        .filter(|own| state.unfinished_rollout().is_some_and(|open| open.id == own.rollout));
    own.is_some_and(|own| matches!(own.state, MoveState::Starting | MoveState::Monitoring { .. }))
}

fn is_moving(state: &StackState, slot: &Slot) -> bool {
    let Some(rollout) = state.moving_rollout() else {
        return state.stack.removal.is_some() && slot.current.is_none();
    };
    slot.current.is_none() || slot.last_move.as_ref().is_some_and(|own| own.rollout == rollout.id)
}

/// It lasts past the move itself, so that requests also wait for the rollback of a failed replacement.
fn hold_until(state: &StackState, slot: &Slot) -> Option<Timestamp> {
    let rollout = state.moving_rollout()?;
    let own = slot.last_move.as_ref().filter(|own| own.rollout == rollout.id)?;
    let spec = state.service(slot.current?.revision, &slot.name.service)?;
    matches!(own.kind, MoveKind::Replace | MoveKind::Canary).then(|| own.since + spec.ready_deadline)
}

/// The addresses that the stack holds: of what runs, what is wanted, and the way back.
pub fn listens(state: &StackState) -> BTreeSet<Listen> {
    let mut in_use: BTreeSet<_> = state.pinned().collect();
    if state.stack.removal.is_none() {
        let way_back = state.stack.origins.iter().filter(|_| state.unfinished_rollout().is_some());
        in_use
            .extend(state.stack.targets.iter().chain(way_back).map(|(name, target)| (name, target.revision)));
    }
    let specs = in_use.into_iter().filter_map(|(name, revision)| state.service(revision, name));
    specs.flat_map(|spec| &spec.launch.ports).filter_map(Port::listen).collect()
}
