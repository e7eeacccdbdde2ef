//! What the nodes are told, as a function of the stored state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::node::{AssignedPin, Assignment, Prerequisites, Upcoming};
use model::port::{Listen, Port};
use model::slot::{MoveKind, MoveState, Pin, Slot};
use model::trial::Trial;
use model::{Millis, NodeId, ServiceName, SlotKey, SlotName, Timestamp};

use crate::dependencies::prerequisites;
use crate::provision::upcoming;
use crate::{Change, StackState, Step, adoption, trial};

pub fn all_assignments(state: &StackState) -> Vec<(NodeId, Assignment)> {
    let on_nodes = state.slots.values().flat_map(|slot| slot.nodes().map(move |node| (node, slot)));
    assign(state, &upcoming(state), on_nodes)
}

/// For a new link. Slots that have left the node meanwhile are among them, with no pin: that stops their duplicates.
pub fn assignments_of(state: &StackState, node: NodeId) -> Vec<Assignment> {
    let there = state.slots.values().filter(|slot| slot.nodes().any(|other| other == node));
    let assignments = assign(state, &upcoming(state), there.map(|slot| (node, slot)));
    assignments.into_iter().map(|(_, assignment)| assignment).collect()
}

fn assign<'a>(
    state: &StackState,
    upcoming: &BTreeMap<SlotName, Upcoming>,
    slots: impl Iterator<Item = (NodeId, &'a Slot)>,
) -> Vec<(NodeId, Assignment)> {
    let (trials, mut order) = (trials(state), Order::new());
    let one = |(node, slot): (NodeId, &Slot)| {
        Some((node, assignment(state, slot, node, upcoming.get(&slot.name), &trials, &mut order)?))
    };
    slots.filter_map(one).collect()
}

/// A node by itself would drain its last ready instance for less, though another node has one.
const DRAIN_BESIDE_OTHERS: Millis = Millis::seconds(30);

/// Worked out once for each service that is asked about: its prerequisites, and whether it is on several nodes.
type Order = BTreeMap<ServiceName, (Arc<Prerequisites>, bool)>;
type Trials<'a> = BTreeMap<&'a ServiceName, Arc<Trial>>;

/// How each service on trial has its traffic split and judged.
pub fn trials(state: &StackState) -> Trials<'_> {
    state.trials.iter().filter_map(|(name, record)| Some((name, trial::assigned(state, record)?))).collect()
}

/// The assignments that these steps may have changed.
pub fn assignments(state: &StackState, steps: &[Step]) -> Vec<(NodeId, Assignment)> {
    let mut touched = BTreeSet::new();
    for change in steps.iter().flat_map(|step| &step.0) {
        match change {
            // Holding and drain times follow the rollout.
            Change::Rollout(_) => return all_assignments(state),
            // A second `down` may bring a shorter grace.
            Change::Stack(stack) if stack.removal.is_some_and(|removal| removal.stop_grace.is_some()) => {
                return all_assignments(state);
            }
            Change::Slot(slot) => drop(touched.insert(&slot.name)),
            Change::Trial(record) => {
                touched.extend(state.slots_of(&record.id.service).map(|slot| &slot.name))
            }
            _ => {}
        }
    }
    if touched.is_empty() {
        return Vec::new();
    }
    let upcoming = upcoming(state);
    let touched = touched.into_iter().chain(upcoming.keys()).collect::<BTreeSet<_>>();
    let slots = touched.into_iter().filter_map(|name| state.slots.get(name));
    assign(state, &upcoming, slots.flat_map(|slot| slot.nodes().map(move |node| (node, slot))))
}

/// `None` if a pin's revision is missing: saying nothing leaves the slot running as it is.
fn assignment(
    state: &StackState,
    slot: &Slot,
    node: NodeId,
    upcoming: Option<&Upcoming>,
    trials: &Trials,
    order: &mut Order,
) -> Option<Assignment> {
    let service = &slot.name.service;
    let (prerequisites, is_spread) = order.entry(service.clone()).or_insert_with(|| {
        let astir = state.slots.astir_of(service).flat_map(Slot::pins).map(|pin| pin.node);
        let mut nodes = state.slots.at_rest_of(service).map(|(node, ..)| node).chain(astir);
        (
            prerequisites(state, service).into(),
            nodes.next().is_some_and(|first| nodes.any(|node| node != first)),
        )
    });
    let is_own = node == slot.node;
    let has_left = slot.pins().all(|pin| pin.node != node);
    let serves_elsewhere = *is_spread || (has_left && slot.current.is_some() && !slot.is_withheld);
    let pins = slot
        .pins()
        .filter(|&pin| pin.node == node && !slot.stopped && !(slot.is_withheld && slot.current == Some(pin)))
        .map(|pin| {
            let launch = state.service(pin.revision, service)?.launch.clone();
            // Start-first across nodes, it may come back to a node where an earlier instance still holds its port.
            let exclusive = pin.exclusive || launch.exclusive_because().is_some();
            Some(AssignedPin { pin: Pin { exclusive, ..pin }, launch })
        });
    Some(Assignment {
        trial: trials.get(service).cloned(),
        key: SlotKey { stack: state.stack.name.clone(), slot: slot.name.clone() },
        generation: slot.generation,
        pins: pins.collect::<Option<_>>()?,
        stop_reason: slot.stop_reason,
        drain: state
            .last_known_service(service)
            .and_then(|spec| spec.drain)
            .or(serves_elsewhere.then_some(DRAIN_BESIDE_OTHERS)),
        stop_grace: match state.stack.removal {
            Some(removal) => removal.stop_grace,
            None => state.unfinished_rollout().and_then(|rollout| rollout.stop_grace),
        },
        hold_until: hold_until(state, slot),
        is_removed: has_left && !adoption::shares_data(state),
        is_moving: is_moving(state, slot) || slot.is_relocating(),
        is_judged: is_own && (is_judged(state, slot) || slot.is_relocating()),
        upcoming: upcoming.filter(|_| is_own).cloned(),
        prerequisites: prerequisites.clone(),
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

/// Until when requests wait for the slot, if no instance is ready.
///
/// It lasts past a rollout's move, so that they also wait for the rollback of a failed replacement.
pub fn hold_until(state: &StackState, slot: &Slot) -> Option<Timestamp> {
    let spec = state.service(slot.current?.revision, &slot.name.service)?;
    if let Some(relocation) = slot.relocation.as_ref().filter(|_| slot.is_relocating()) {
        return Some(relocation.since + spec.ready_deadline);
    }
    let rollout = state.moving_rollout()?;
    let own = slot.last_move.as_ref().filter(|own| own.rollout == rollout.id)?;
    matches!(own.kind, MoveKind::Replace | MoveKind::Canary).then(|| own.since + spec.ready_deadline)
}

/// The addresses that the stack holds: of what runs, what is wanted, the way back, and previews.
pub fn listens(state: &StackState) -> BTreeSet<Listen> {
    let mut in_use = state.pinned();
    if state.stack.removal.is_none() && !adoption::is_handing_over(state) {
        let way_back = state.stack.origins.iter().filter(|_| state.unfinished_rollout().is_some());
        in_use
            .extend(state.stack.targets.iter().chain(way_back).map(|(name, target)| (name, target.revision)));
    }
    let specs = in_use.into_iter().filter_map(|(name, revision)| state.service(revision, name));
    specs
        .flat_map(|spec| &spec.launch.ports)
        .filter_map(Port::listen)
        .chain(trial::preview_listens(state))
        .collect()
}
