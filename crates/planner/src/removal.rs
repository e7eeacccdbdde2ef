//! Stops whole services: orphans, what a failed rollout added, and everything on `down`.

use model::ServiceName;
use model::Timestamp;
use model::instance::StopReason;
use model::rollout::RolloutState;
use model::slot::Slot;
use model::stack::Removal;
use model::wait::Wait;

use crate::dependencies::Dependencies;
use crate::journal::Journal;
use crate::take_up::vacate;
use crate::upkeep::stays;
use crate::{Change, Heard, StackState, Step, adoption, ending};

/// Begins `down`. Repeating it is safe, and can only add `volumes` or change `stop_grace`.
pub fn remove(state: &mut StackState, heard: &Heard, wanted: Removal, now: Timestamp) -> Vec<Step> {
    let mut journal = Journal::new(state, heard, now);
    if adoption::is_under_way(journal.state) {
        adoption::abort(&mut journal);
    } else if let Some(rollout) = journal.state.unfinished_rollout().cloned() {
        ending::end(
            &mut journal,
            rollout,
            RolloutState::Aborted,
            Some("the stack was taken down".to_owned()),
        );
    }
    journal.change_stack(|stack| {
        let earlier = stack.removal.unwrap_or(wanted);
        let stop_grace = wanted.stop_grace.or(earlier.stop_grace);
        stack.removal = Some(Removal { volumes: wanted.volumes || earlier.volumes, stop_grace, ..earlier });
    });
    journal.finish().steps
}

/// Goes on with `down`. Returns whether nothing is left.
pub(crate) fn step(journal: &mut Journal) -> bool {
    // `down` is the word of a person that also stops what a lost store once started.
    let heard = journal.heard;
    let reports = || {
        heard
            .slots
            .keys()
            .flat_map(|name| heard.reports(name))
            .filter(|(node, _)| !heard.nodes.is_lost(*node))
    };
    for (_, report) in reports().filter(|(_, report)| !report.is_vacant()) {
        let name = &report.key.slot;
        let slot = journal.state.slots.get(name).cloned().unwrap_or_else(|| Slot::vacant(name.clone()));
        if slot.generation < report.generation || !journal.state.slots.contains_key(name) {
            journal.repin(Slot { stop_reason: StopReason::Removed, ..slot }, None, None, StopReason::Removed);
            journal.end_step();
        }
    }
    if !heard.nodes.is_alone() {
        stays::tend(journal);
    }
    let names = journal.state.services_with_slots();
    if stop_services(journal, &names, StopReason::Removed) {
        for name in journal.state.slots.keys().cloned().collect::<Vec<_>>() {
            journal.put(Change::DropSlot(name));
            journal.end_step();
        }
    }
    journal.state.slots.is_empty() && reports().next().is_none()
}

/// Vacates each service once those that depend on it have stopped. Returns whether all have stopped.
pub(crate) fn stop_services(journal: &mut Journal, names: &[ServiceName], why: StopReason) -> bool {
    let state = &*journal.state;
    let specs = names.iter().filter_map(|name| Some((name, state.last_known_service(name)?)));
    let dependencies = Dependencies::new(specs);
    let mut order = dependencies.order();
    order.reverse();
    let unknown: Vec<_> = names.iter().filter(|name| !order.contains(name)).cloned().collect();
    order.extend(unknown);
    let after = dependencies.predecessors(&order);

    let mut running: Vec<&ServiceName> = Vec::new();
    for name in &order {
        if let Some(other) = after.get(name).into_iter().flatten().find(|other| running.contains(other)) {
            journal.wait(name, Wait::Service { service: other.clone() });
            running.push(name);
            continue;
        }
        for slot in journal.state.occupied(name).cloned().collect::<Vec<_>>() {
            vacate(journal, slot, why);
        }
        if !wait_until_quiet(journal, name) {
            running.push(name);
        }
    }
    running.is_empty()
}

/// Whether every instance that left the service's slots has ended, and every `remove` hook.
pub(crate) fn wait_until_quiet(journal: &mut Journal, service: &ServiceName) -> bool {
    let busy = journal.state.slots.due_of(service, |slot| !journal.heard.is_quiet(slot)).first().copied();
    let Some(slot) = busy else { return true };
    let heard = journal.heard;
    let silent = slot.nodes().find(|&node| heard.nodes.is_silent(node) && !heard.is_quiet_on(slot, node));
    let wait = silent.and_then(|node| heard.wait_for_node(slot, node)).or_else(|| heard.hook_wait(slot));
    let wait = wait.unwrap_or_else(|| Wait::Stop { slot: slot.name.clone() });
    journal.wait(service, wait);
    false
}
