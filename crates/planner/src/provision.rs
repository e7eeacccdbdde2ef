//! What a stack needs on the engine, and which containers can be made ahead of their turn.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::node::{Provision, Upcoming};
use model::rollout::Phase;
use model::slot::Slot;
use model::spec::Launch;
use model::{RevisionNumber, ServiceName, SlotName};

use crate::leg::Leg;
use crate::{StackState, adoption};

/// Containers that wait for their slot, per service. More would only slow the ones that start.
const PREPARED_AHEAD: usize = 4;

/// It covers the way back and whatever may still be draining, since an address must outlast its callers.
pub fn provision(state: &StackState) -> Provision {
    let stack = &state.stack;
    let mut provision = Provision::nothing(stack.name.clone());
    if stack.removal.is_some() && state.slots.is_empty() {
        return provision;
    }
    let mut in_use: Vec<_> =
        stack.targets.iter().chain(&stack.origins).map(|(name, t)| (name, t.revision)).collect();
    let abandoned = state.unfinished_rollout().and_then(|rollout| state.revisions.get(&rollout.to));
    in_use.extend(abandoned.iter().flat_map(|to| to.spec.services.keys().map(|name| (name, to.number))));
    in_use.extend(state.pinned());
    in_use.extend(parting(state));
    let mut seen = BTreeSet::new();
    in_use.retain(|used| seen.insert(*used));
    if adoption::is_handing_over(state) {
        in_use.clear();
    }
    provision.called = called(state, &in_use);
    for (name, revision) in in_use {
        let Some(launch) = state.service(revision, name).map(|spec| &spec.launch) else { continue };
        if launch.container().is_some() {
            let launches = provision.services.entry(name.clone()).or_default();
            if !launches.iter().any(|known| Arc::ptr_eq(known, launch) || known == launch) {
                launches.push(launch.clone());
            }
        }
    }
    let kept = state.revisions.values().flat_map(|revision| revision.spec.services.values());
    provision.images =
        kept.flat_map(|spec| spec.launch.images()).filter_map(|image| image.id.clone()).collect();
    provision
}

/// Nothing, unless the stack has a process.
fn called(state: &StackState, in_use: &[(&ServiceName, RevisionNumber)]) -> BTreeMap<ServiceName, Vec<u16>> {
    let launches =
        in_use.iter().filter_map(|&(name, number)| Some((name, &state.service(number, name)?.launch)));
    let (mut called, mut seen) = (BTreeMap::<_, Vec<_>>::new(), BTreeSet::new());
    if launches.clone().any(|(_, launch)| launch.container().is_none()) {
        for (name, launch) in
            launches.filter(|(_, launch)| launch.completion != model::spec::Completion::Required)
        {
            for port in launch.declared_ports().filter(|port| seen.insert((name, *port))) {
                called.entry(name.clone()).or_default().push(port);
            }
        }
    }
    called
}

/// The launches whose `remove` hook a vacated slot may still owe. It runs on their networks and volumes.
fn parting(state: &StackState) -> Vec<(&ServiceName, RevisionNumber)> {
    if state.unfinished_rollout().is_none() && state.stack.removal.is_none() {
        return Vec::new();
    }
    let is_parting = |slot: &Slot| slot.current.is_none() && slot.generation > state.stack.settled;
    let mut names: Vec<_> = state.slots.due(is_parting).into_iter().map(|slot| &slot.name.service).collect();
    names.dedup();
    // Whatever a rollout has pinned since the last good revision may have been the slot's last.
    let tried = state.revisions.keys().filter(|&&number| Some(number) >= state.last_good());
    let has_hook = |&(name, number): &(&ServiceName, RevisionNumber)| {
        state.service(number, name).is_some_and(|spec| spec.launch.hooks.remove.is_some())
    };
    tried.flat_map(|&number| names.iter().map(move |&name| (name, number))).filter(has_hook).collect()
}

/// The container launches that a failure would go back to. Completed work is not run again, so not jobs.
pub fn way_back(state: &StackState) -> Vec<(ServiceName, Arc<Launch>)> {
    let origins = state.stack.origins.iter();
    let launches = origins.filter_map(|(name, origin)| {
        Some((name.clone(), state.service(origin.revision, name)?.launch.clone()))
    });
    let is_needed = |launch: &Launch| {
        launch.container().is_some() && launch.completion != model::spec::Completion::Required
    };
    launches.filter(|(_, launch)| is_needed(launch)).collect()
}

/// The slots that are next in line, unless one that goes down is taken first.
pub(crate) fn upcoming(state: &StackState) -> BTreeMap<SlotName, Upcoming> {
    let mut upcoming = BTreeMap::new();
    let Some(rollout) = state.moving_rollout() else {
        return upcoming;
    };
    for service in rollout.services.iter().filter(|s| matches!(s.phase, Phase::Canary | Phase::Rolling)) {
        let is_container = |target: model::stack::Target| {
            state
                .service(target.revision, &service.name)
                .is_some_and(|spec| spec.launch.container().is_some())
        };
        let Some(leg) = service
            .target
            .filter(|&target| is_container(target))
            .and_then(|_| Leg::of(state, rollout, service))
        else {
            continue;
        };
        let is_to_be_replaced = |slot: &Slot| {
            leg.own_move(slot).is_none()
                && !slot.pins().any(|pin| leg.is_on_target(pin) || leg.may_reload(pin))
        };
        let waits = |slot: &Slot| {
            leg.wants(slot) && is_to_be_replaced(slot) && !slot.stopped && !leg.leaves_alone(slot)
        };
        let most = leg.parallelism().min(PREPARED_AHEAD);
        for slot in state.slots.first_due(&leg.name, most, is_to_be_replaced, waits).into_iter().take(most) {
            let launch = leg.spec.launch.clone();
            upcoming.insert(slot.name.clone(), Upcoming { revision: leg.target.revision, launch });
        }
    }
    upcoming
}
