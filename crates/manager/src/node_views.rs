//! The nodes as clients see them.

use std::collections::BTreeMap;

use model::api::{ApiError, Drain, ErrorKind, NodeState, NodeStatus, RemainingSlot};
use model::{NodeId, NodeName};
use planner::Liveness;

use crate::control::Control;
use crate::nodes::{Member, Nodes};

/// A message names so many slots or nodes, and counts the rest.
const NAMED: usize = 10;

pub(crate) fn find<'a>(control: &'a Control, name: &NodeName) -> Result<&'a Member, ApiError> {
    control.nodes.named(name).ok_or_else(|| {
        ApiError::new(ErrorKind::NotFound, format!("there is no node {name}"))
            .hint("`rollwright node ls` lists them")
    })
}

pub(crate) fn state(nodes: &Nodes, id: NodeId) -> NodeState {
    match nodes.get(id).map(|member| nodes.liveness(member)) {
        Some(Liveness::Heard) => NodeState::Ready,
        Some(Liveness::Silent) => NodeState::Silent,
        Some(Liveness::Down) | None => NodeState::Down,
    }
}

pub(crate) fn all(control: &Control) -> Vec<NodeStatus> {
    let slots = slot_counts(control);
    control.nodes.all().map(|member| status(&control.nodes, member, &slots)).collect()
}

pub(crate) fn one(control: &Control, name: &NodeName) -> Result<NodeStatus, ApiError> {
    Ok(status(&control.nodes, find(control, name)?, &slot_counts(control)))
}

fn slot_counts(control: &Control) -> BTreeMap<NodeId, u32> {
    let mut counts = BTreeMap::new();
    let slots = control.stacks.values().flat_map(|tracked| tracked.state.slots.values());
    slots.filter_map(|slot| slot.current).for_each(|pin| *counts.entry(pin.node).or_default() += 1);
    counts
}

fn status(nodes: &Nodes, member: &Member, slots: &BTreeMap<NodeId, u32>) -> NodeStatus {
    let record = &member.record;
    NodeStatus {
        id: record.id,
        name: record.name.clone(),
        role: record.role,
        is_leader: record.id == nodes.own,
        availability: record.availability,
        state: state(nodes, record.id),
        labels: record.labels.clone(),
        host: record.contact.as_ref().map(|contact| contact.host.clone()),
        slots: slots.get(&record.id).copied().unwrap_or(0),
        down_since: record.down_since,
        clock_offset: member.offset,
        problem: member.problem.clone(),
        facts: record.facts.clone(),
    }
}

pub(crate) fn remaining(control: &Control, id: NodeId) -> Vec<RemainingSlot> {
    let of_stacks = control.stacks.iter().flat_map(|(stack, tracked)| {
        planner::remaining(&tracked.state, &tracked.heard, id).into_iter().map(|each| RemainingSlot {
            stack: stack.clone(),
            slot: each.slot,
            why: each.why,
            is_stateful: each.is_stateful,
            is_stuck: each.is_stuck,
        })
    });
    of_stacks.collect()
}

pub(crate) fn drain(control: &Control, name: &NodeName) -> Result<Drain, ApiError> {
    let record = &find(control, name)?.record;
    // What could not be stored has not happened.
    control.stacks.values().try_for_each(|tracked| crate::views::require_saved(control, tracked))?;
    Ok(Drain {
        node: name.clone(),
        availability: record.availability,
        state: state(&control.nodes, record.id),
        remaining: remaining(control, record.id),
    })
}

pub(crate) fn list(slots: &[RemainingSlot]) -> String {
    let named: Vec<_> =
        slots.iter().take(NAMED).map(|each| format!("{}.{}", each.stack, each.slot)).collect();
    match slots.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more slots", named.join(", ")),
    }
}

/// What keeps the nodes, or the store, from their work.
pub(crate) fn problems(control: &Control) -> Vec<String> {
    let nodes = &control.nodes;
    let mut all = nodes.all().filter_map(|member| Some((member.record.id, member.problem.as_ref()?)));
    let mut problems: Vec<_> =
        all.by_ref().take(NAMED).map(|(id, problem)| nodes.about(id, problem)).collect();
    problems.extend(
        Some(all.count()).filter(|&more| more > 0).map(|more| format!("{more} more nodes have problems")),
    );
    problems.extend(control.records.store.problem());
    problems
}
