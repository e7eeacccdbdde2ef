//! Which services a rollback after another one's failure leaves on the new revision.

use std::collections::{BTreeMap, BTreeSet};

use model::ServiceName;
use model::course::{Standing, TrialRecord};
use model::rollout::{Phase, Rollout};
use model::spec::ServiceSpec;

use crate::dependencies::Dependencies;
use crate::leg::Leg;
use crate::{Heard, StackState, trial};

/// A new image may migrate its data as it starts, and the old one may then be unable to read it.
fn is_kept_by_default(state: &StackState, leg: &Leg) -> bool {
    let image = |spec: &ServiceSpec| spec.launch.container().map(|container| container.image.id.clone());
    let origin =
        state.stack.origins.get(&leg.name).and_then(|origin| state.service(origin.revision, &leg.name));
    leg.spec.keep_on_rollback.is_none()
        && leg.spec.launch.is_stateful()
        && origin.is_some_and(|origin| image(&leg.spec).is_some_and(|new| image(origin) != Some(new)))
}

/// Of these legs, those to keep, each with why. `has_run` says whether a leg has come far enough to matter.
pub(crate) fn to_keep(
    state: &StackState,
    legs: &[&Leg],
    has_run: impl Fn(&Leg) -> bool,
) -> BTreeMap<ServiceName, String> {
    let to = legs.first().and_then(|leg| state.revisions.get(&leg.target.revision));
    let stored = to.into_iter().flat_map(|revision| &revision.spec.services);
    let dependencies = Dependencies::new(stored.chain(legs.iter().map(|leg| (&leg.name, &leg.spec))));
    let mut kept = BTreeMap::new();
    for leg in legs.iter().filter(|leg| is_kept_by_default(state, leg) && has_run(leg)) {
        kept.insert(leg.name.clone(), "it keeps data and has a new image".to_owned());
        let needed: BTreeSet<_> = dependencies.closure(std::slice::from_ref(&leg.name));
        for other in legs
            .iter()
            .filter(|other| needed.contains(&other.name) && other.spec.keep_on_rollback != Some(false))
        {
            kept.entry(other.name.clone()).or_insert_with(|| format!("{} depends on it", leg.name));
        }
    }
    for leg in legs.iter().filter(|leg| leg.spec.keep_on_rollback == Some(true)) {
        kept.insert(leg.name.clone(), "the file says so".to_owned());
    }
    kept
}

/// The services that stay when `culprit` turns the rollout back.
pub(crate) fn kept(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    culprit: &ServiceName,
) -> Vec<ServiceName> {
    let has_failed = |name: &ServiceName| {
        name == culprit
            || trial::of(state, rollout, name).is_some_and(|record| record.course.failure.is_some())
    };
    let begun =
        rollout.services.iter().filter(|s| s.changed && s.phase != Phase::Waiting && !has_failed(&s.name));
    // Keeping it would take it past its steps and holds, and it loses nothing by going back.
    let is_beside_old = |leg: &Leg| {
        let is_in_steps =
            |record: &TrialRecord| record.standing != Standing::Dropped && record.course.step.is_some();
        leg.has_steps()
            && leg.trial(state).is_some_and(is_in_steps)
            && !leg.spec.launch.is_stateful()
            && leg.wanted(state).all(|slot| slot.stopped || slot.pins().any(|pin| !leg.is_on_target(pin)))
    };
    let legs = begun.filter_map(|service| Leg::of(state, rollout, service));
    let legs: Vec<Leg> = legs.filter(|leg| !is_beside_old(leg)).collect();
    let has_been_ready = |leg: &Leg| {
        state.occupied(&leg.name).any(|slot| {
            let instances = heard.slots.get(&slot.name).into_iter().flat_map(|report| &report.instances);
            let mut been_ready = instances.filter(|instance| instance.ready_at.is_some());
            been_ready.any(|instance| slot.pins().any(|pin| pin.id == instance.pin && leg.is_on_target(pin)))
        })
    };
    to_keep(state, &legs.iter().collect::<Vec<_>>(), has_been_ready).into_keys().collect()
}
