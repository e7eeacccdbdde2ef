//! What a stack needs on the engine, and which containers can be made ahead of their turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::node::{Provision, Upcoming};
use model::rollout::Phase;
use model::slot::Slot;
use model::spec::Launch;
use model::{ServiceName, SlotName};

use crate::StackState;
use crate::leg::Leg;

/// Containers that wait for their slot, per service. More would only slow the ones that start.
const PREPARED_AHEAD: usize = 4;

/// It covers the way back and whatever may still be draining, since an address must outlast its callers.
pub fn provision(state: &StackState) -> Provision {
    let stack = &state.stack;
    let mut provision = Provision { stack: stack.name.clone(), services: BTreeMap::new(), images: [].into() };
    if stack.removal.is_some() && state.slots.is_empty() {
        return provision;
    }
    let mut in_use: Vec<_> =
        stack.targets.iter().chain(&stack.origins).map(|(name, t)| (name, t.revision)).collect();
    let abandoned = state.unfinished_rollout().and_then(|rollout| state.revisions.get(&rollout.to));
    in_use.extend(abandoned.iter().flat_map(|to| to.spec.services.keys().map(|name| (name, to.number))));
    in_use.extend(state.pinned());
    in_use.dedup();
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
    provision.images = kept.filter_map(|spec| spec.launch.container()?.image.id.clone()).collect();
    provision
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
        let waits = |slot: &&Slot| {
            leg.own_move(slot).is_none()
                && !slot.stopped
                && !leg.leaves_alone(slot)
                && !slot.pins().any(|pin| leg.is_on_target(pin))
        };
        for slot in leg.wanted(state).filter(waits).take(leg.parallelism().min(PREPARED_AHEAD)) {
            let launch = leg.spec.launch.clone();
            upcoming.insert(slot.name.clone(), Upcoming { revision: leg.target.revision, launch });
        }
    }
    upcoming
}
