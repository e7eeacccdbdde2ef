//! The work between rollouts: recording ends as events, and keeping history bounded.

use std::collections::BTreeSet;

use model::event::EventKind;
use model::instance::Instance;
use model::limits::{KEPT_EVENTS, KEPT_REVISIONS, KEPT_ROLLOUTS};
use model::node::SlotReport;
use model::slot::Slot;
use model::{Generation, RevisionNumber};

use crate::journal::Journal;
use crate::upkeep::global;
use crate::{Change, StackState, pre_start, trial};

/// Makes one event of each instance that has ended, and remembers completed work.
pub(crate) fn note_ends(journal: &mut Journal) {
    let heard = journal.heard;
    let is_alone = heard.nodes.is_alone();
    for (node, report) in heard.reports_astir(journal.state) {
        let name = &report.key.slot;
        let Some(slot) = journal.state.slots.get(name) else { continue };
        let Some((arrived, noted, hooks)) = slot.noted_on(node) else { continue };
        let mut ended: Vec<_> = ends_after(report, arrived, noted).collect();
        let done = slot.current.filter(|&pin| heard.is_completed(slot, pin));
        let completed = done.map(|pin| pin.revision).filter(|revision| !slot.completed.contains(revision));
        let completed_pin = done.filter(|_| !is_alone).map(|pin| pin.id).or(slot.completed_pin);
        if ended.is_empty() && completed.is_none() && completed_pin == slot.completed_pin {
            continue;
        }
        let mut slot = Slot { completed_pin, ..slot.clone() };
        slot.completed.retain(|revision| journal.state.revisions.contains_key(revision));
        slot.completed.extend(completed);
        ended.sort_by_key(|instance| sequence(instance));
        for instance in ended {
            slot.note_on(node, sequence(instance), hooks);
            let (ending, there) = (instance.ending().unwrap_or_default(), heard.nodes.aside(node));
            journal.slot_event(
                EventKind::InstanceEnded,
                name,
                format!("on revision {}{there} {ending}", instance.revision),
            );
        }
        journal.put(Change::Slot(slot));
        journal.end_step();
    }
}

fn sequence(instance: &Instance) -> u64 {
    instance.end.as_ref().map_or(0, |end| end.sequence)
}

pub(crate) fn ends_after(
    report: &SlotReport,
    arrived: Generation,
    noted: u64,
) -> impl Iterator<Item = &Instance> {
    report.instances.iter().filter(move |instance| sequence(instance) > noted && instance.pin >= arrived)
}

pub(crate) fn prune(journal: &mut Journal) {
    let state = &*journal.state;
    let old_events = state.events.keys().take(state.events.len().saturating_sub(KEPT_EVENTS));
    let old_rollouts = state.rollouts.keys().take(state.rollouts.len().saturating_sub(KEPT_ROLLOUTS));
    let mut drops: Vec<_> = old_events.map(|&sequence| Change::DropEvent(sequence)).collect();
    drops.extend(old_rollouts.map(|&id| Change::DropRollout(id)));
    drops.extend(trial::forget(state));

    if state.revisions.len() > KEPT_REVISIONS {
        let in_use = revisions_in_use(state);
        let old = state.revisions.keys().take(state.revisions.len() - KEPT_REVISIONS);
        let old: Vec<_> = old.filter(|number| !in_use.contains(number)).copied().collect();
        if state.stack.good.iter().any(|good| old.contains(good)) {
            journal.change_stack(|stack| stack.good.retain(|good| !old.contains(good)));
        }
        if !old.is_empty() {
            pre_start::outlive(journal, &old);
        }
        drops.extend(old.into_iter().map(Change::DropRevision));
    }
    drop_each(journal, drops);

    // Only now, as the revision that just went may have been the last with the slot's service.
    let state = &*journal.state;
    let nodes = &journal.heard.nodes;
    // A trial waits for the last word of its service's slots, vacant ones too.
    let is_settled = state.unfinished_rollout().is_none();
    let is_past = |slot: &Slot| {
        let service = &slot.name.service;
        let is_global = || state.current_service(service).is_some_and(|spec| spec.placement.is_global);
        state.revisions.values().all(|revision| !revision.spec.services.contains_key(service))
            || (is_settled && !nodes.is_alone() && nodes.is_removed(global::node_of(slot)) && is_global())
    };
    let is_forgotten = |slot: &Slot| {
        slot.current.is_none()
            && slot.nodes().all(|node| journal.heard.is_quiet_on(slot, node))
            // Nothing else tells which node has its data.
            && (nodes.is_alone() || nodes.record(slot.home).is_none())
            && is_past(slot)
    };
    let drops =
        state.slots.due(is_forgotten).iter().map(|slot| Change::DropSlot(slot.name.clone())).collect();
    drop_each(journal, drops);
}

fn drop_each(journal: &mut Journal, drops: Vec<Change>) {
    for change in drops {
        journal.put(change);
        journal.end_step();
    }
}

/// The revisions that the stack cannot do without.
pub fn revisions_in_use(state: &StackState) -> BTreeSet<RevisionNumber> {
    let stack = &state.stack;
    let targets = stack.targets.values().chain(stack.origins.values()).map(|target| target.revision);
    let pinned = state.pinned().into_iter().map(|(_, revision)| revision);
    let rolling =
        state.latest_rollout().into_iter().flat_map(|rollout| rollout.from.into_iter().chain([rollout.to]));
    targets.chain(pinned).chain(rolling).chain(state.last_good()).chain([stack.revision]).collect()
}
