//! The work between rollouts: recording ends as events, and keeping history bounded.

use std::collections::BTreeSet;

use model::RevisionNumber;
use model::event::EventKind;
use model::instance::Instance;
use model::limits::{KEPT_EVENTS, KEPT_REVISIONS, KEPT_ROLLOUTS};
use model::slot::Slot;

use crate::journal::Journal;
use crate::{Change, StackState};

/// Makes one event of each instance that has ended, and remembers completed work.
pub(crate) fn note_ends(journal: &mut Journal) {
    for (name, report) in &journal.heard.slots {
        let Some(slot) = journal.state.slots.get(name) else { continue };
        let sequence = |instance: &Instance| instance.end.as_ref().map_or(0, |end| end.sequence);
        let mut ended: Vec<_> = report.instances.iter().filter(|i| sequence(i) > slot.ends_noted).collect();
        let completed =
            slot.current.filter(|&pin| journal.heard.is_completed(slot, pin)).map(|pin| pin.revision);
        let completed = completed.filter(|revision| !slot.completed.contains(revision));
        if ended.is_empty() && completed.is_none() {
            continue;
        }
        let mut slot = slot.clone();
        slot.completed.retain(|revision| journal.state.revisions.contains_key(revision));
        slot.completed.extend(completed);
        ended.sort_by_key(|instance| sequence(instance));
        for instance in ended {
            slot.ends_noted = sequence(instance);
            let ending = instance.ending().unwrap_or_default();
            journal.slot_event(
                EventKind::InstanceEnded,
                name,
                format!("on revision {} {ending}", instance.revision),
            );
        }
        journal.put(Change::Slot(slot));
        journal.end_step();
    }
}

pub(crate) fn prune(journal: &mut Journal) {
    let state = &*journal.state;
    let old_events = state.events.keys().take(state.events.len().saturating_sub(KEPT_EVENTS));
    let old_rollouts = state.rollouts.keys().take(state.rollouts.len().saturating_sub(KEPT_ROLLOUTS));
    let mut drops: Vec<_> = old_events.map(|&sequence| Change::DropEvent(sequence)).collect();
    drops.extend(old_rollouts.map(|&id| Change::DropRollout(id)));

    if state.revisions.len() > KEPT_REVISIONS {
        let in_use = revisions_in_use(state);
        let old = state.revisions.keys().take(state.revisions.len() - KEPT_REVISIONS);
        let old: Vec<_> = old.filter(|number| !in_use.contains(number)).copied().collect();
        if state.stack.good.iter().any(|good| old.contains(good)) {
            journal.change_stack(|stack| stack.good.retain(|good| !old.contains(good)));
        }
        drops.extend(old.into_iter().map(Change::DropRevision));
    }
    drop_each(journal, drops);

    // Only now, as the revision that just went may have been the last with the slot's service.
    let state = &*journal.state;
    let is_forgotten = |slot: &&Slot| {
        slot.current.is_none()
            && journal.heard.is_quiet(slot)
            && state
                .revisions
                .values()
                .all(|revision| !revision.spec.services.contains_key(&slot.name.service))
    };
    let drops =
        state.slots.values().filter(is_forgotten).map(|slot| Change::DropSlot(slot.name.clone())).collect();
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
    let pinned = state.pinned().map(|(_, revision)| revision);
    let rolling =
        state.latest_rollout().into_iter().flat_map(|rollout| rollout.from.into_iter().chain([rollout.to]));
    targets.chain(pinned).chain(rolling).chain(state.last_good()).chain([stack.revision]).collect()
}
