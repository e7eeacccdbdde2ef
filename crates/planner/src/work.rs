//! Lists what a rollout has to do to each service, in the order in which it does it.

use std::collections::{BTreeMap, BTreeSet};

use model::ServiceName;
use model::rollout::{Direction, Phase, Rollout, RolloutKind, ServiceRollout};
use model::spec::ServiceSpec;
use model::stack::Target;

use crate::dependencies::Dependencies;
use crate::leg::{Leg, Survey};
use crate::{Heard, StackState};

/// A service's leg, and how much it has to change.
pub(crate) struct Work {
    pub leg: Leg,
    pub survey: Survey,
}

impl Work {
    pub fn new(
        state: &StackState,
        heard: &Heard,
        rollout: &Rollout,
        name: &ServiceName,
        target: Target,
        spec: &ServiceSpec,
    ) -> Self {
        let leg = Leg::new(state, rollout, name, target, spec);
        Self { survey: leg.survey(state, heard), leg }
    }

    pub fn is_empty(&self) -> bool {
        self.survey.to_change() + self.survey.remove == 0
    }

    /// Whether it does more than try slots again that were down on the way back too.
    pub fn changes(&self, state: &StackState) -> bool {
        let origin = state.stack.origins.get(&self.leg.name);
        let as_before = origin.is_some_and(|origin| {
            origin.replicas == self.leg.target.replicas && self.leg.has_same_launch(origin.revision)
        });
        // A restart that was superseded may have left a slot with two instances.
        let overlaps =
            state.occupied(&self.leg.name).any(|slot| slot.previous.is_some() && !slot.is_relocating());
        !self.leg.kind.changes_revision()
            || overlaps
            || !as_before
            || self.survey.replace + self.survey.add + self.survey.remove > 0
    }
}

/// Orders the work of a rollout. Services that have pins but no target are removed.
///
/// `specs` holds every service with a target; `work` those that the rollout answers for.
pub(crate) fn arrange(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    specs: &BTreeMap<ServiceName, &ServiceSpec>,
    work: &BTreeMap<ServiceName, Work>,
) -> Vec<ServiceRollout> {
    let is_removed = |name: &ServiceName| {
        rollout.kind.changes_revision() && !specs.contains_key(name) && state.occupied(name).next().is_some()
    };
    let removed: BTreeSet<ServiceName> = state.service_names().into_iter().filter(is_removed).collect();
    let removed_specs = removed.iter().filter_map(|name| Some((name, state.current_service(name)?)));
    let dependencies = Dependencies::new(specs.iter().map(|(name, spec)| (name, *spec)).chain(removed_specs));

    let mut order = dependencies.order();
    if rollout.kind == RolloutKind::Stop {
        order.reverse();
    } else if rollout.goes_back() {
        // In reverse, except that what is down comes first: its dependents may need it to get ready.
        let is_down = |name: &ServiceName| {
            specs.contains_key(name) && !state.occupied(name).any(|s| heard.is_available(s))
        };
        let (down, rest): (Vec<_>, Vec<_>) = order.into_iter().partition(is_down);
        order = down.into_iter().chain(rest.into_iter().rev()).collect();
    }
    // Going forward, removals come last and hold nothing up.
    let takes_a_turn = |name: &ServiceName| {
        work.get(name)
            .map_or(removed.contains(name) && rollout.direction == Direction::Back, |work| !work.is_empty())
    };
    let turns: Vec<_> = order.iter().filter(|name| takes_a_turn(name)).cloned().collect();
    let mut after = dependencies.predecessors(&turns);
    order.sort_by_key(|name| removed.contains(name) && !turns.contains(name));

    let service = |name: ServiceName| {
        let work = work.get(&name);
        (work.is_some() || removed.contains(&name)).then(|| ServiceRollout {
            target: work.map(|work| work.leg.target),
            after: after.remove(&name).unwrap_or_default(),
            to_change: work.map_or(0, |work| work.survey.to_change()),
            changed: work.is_none_or(|work| work.changes(state) || rollout.direction == Direction::Back),
            phase: if work.is_some_and(Work::is_empty) { Phase::Rolled } else { Phase::Waiting },
            began_at: None,
            breach: None,
            block: None,
            is_cramped: work.is_some_and(|work| work.leg.is_cramped),
            name,
        })
    };
    order.into_iter().filter_map(service).collect()
}

/// The work of a rollout that has just turned back toward `targets`.
pub(crate) fn to_go_back(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    targets: &BTreeMap<ServiceName, Target>,
) -> Vec<ServiceRollout> {
    let (mut specs, mut all_work) = (BTreeMap::new(), BTreeMap::new());
    for (name, &target) in targets {
        let Some(spec) = state.service(target.revision, name) else { continue };
        specs.insert(name.clone(), spec);
        let work = Work::new(state, heard, rollout, name, target, spec);
        // A slot whose new instance was withdrawn has nothing to change, but the rollout waits for that stop.
        let was_changed = rollout.services.iter().any(|service| service.name == *name && service.changed);
        if was_changed || work.changes(state) {
            all_work.insert(name.clone(), work);
        }
    }
    arrange(state, heard, rollout, &specs, &all_work)
}
