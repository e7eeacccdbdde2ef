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
use crate::{Change, Heard, StackState, Step, ending};

/// Begins `down`. Repeating it is safe, and can only add `volumes`.
pub fn remove(state: &mut StackState, heard: &Heard, volumes: bool, now: Timestamp) -> Vec<Step> {
    let mut journal = Journal::new(state, heard, now);
    if let Some(rollout) = journal.state.unfinished_rollout().cloned() {
        ending::end(
            &mut journal,
            rollout,
            RolloutState::Aborted,
            Some("the stack was taken down".to_owned()),
        );
    }
    journal.change_stack(|stack| {
        stack.removal =
            Some(Removal { volumes: volumes || stack.removal.is_some_and(|earlier| earlier.volumes) });
    });
    journal.finish().steps
}

/// Goes on with `down`. Returns whether nothing is left.
pub(crate) fn step(journal: &mut Journal) -> bool {
    // `down` is the word of a person that also stops what a lost store once started.
    for (name, report) in journal.heard.slots.iter().filter(|(_, report)| !report.is_vacant()) {
        let slot = journal.state.slots.get(name).cloned().unwrap_or_else(|| Slot::vacant(name.clone()));
        if slot.generation < report.generation || !journal.state.slots.contains_key(name) {
            journal.repin(Slot { stop_reason: StopReason::Removed, ..slot }, None, None, StopReason::Removed);
            journal.end_step();
        }
    }
    let names = journal.state.services_with_slots();
    if stop_services(journal, &names, StopReason::Removed) {
        for name in journal.state.slots.keys().cloned().collect::<Vec<_>>() {
            journal.put(Change::DropSlot(name));
            journal.end_step();
        }
    }
    journal.state.slots.is_empty() && journal.heard.slots.is_empty()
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

/// Whether every instance that left the service's slots has ended.
pub(crate) fn wait_until_quiet(journal: &mut Journal, service: &ServiceName) -> bool {
    let busy = journal.state.slots_of(service).find(|slot| !journal.heard.is_quiet(slot));
    let Some(slot) = busy.map(|slot| slot.name.clone()) else { return true };
    journal.wait(service, Wait::Stop { slot });
    false
}
