//! The counts that `status` shows of a service.

use model::ServiceName;
use model::api::ServiceProgress;
use model::rollout::{Rollout, ServiceRollout};
use model::slot::Slot;
use model::stack::Target;

use crate::leg::Leg;
use crate::upkeep::global;
use crate::{Heard, StackState, trial};

/// How many slots a service should have. For a global one, the nodes decide.
pub fn replicas(state: &StackState, heard: &Heard, service: &ServiceName) -> u32 {
    state.stack.targets.get(service).map_or(0, |&target| count(state, heard, service, target))
}

fn count(state: &StackState, heard: &Heard, name: &ServiceName, target: Target) -> u32 {
    let Some(spec) = state.service(target.revision, name).filter(|spec| spec.placement.is_global) else {
        return target.replicas;
    };
    let wanted = state.occupied(name).filter(|slot| heard.nodes.record(global::node_of(slot)).is_some());
    let there = wanted.filter(|slot| !heard.nodes.is_down(slot.node)).count();
    u32::try_from(there + global::vacancies(state, heard, name, spec).len()).unwrap_or(u32::MAX)
}

/// How far a service has come. The caller adds the waits of the last pass.
pub fn progress(
    state: &StackState,
    heard: &Heard,
    rollout: &Rollout,
    service: &ServiceRollout,
) -> ServiceProgress {
    let (mut ready, mut failed) = (0, 0);
    if let Some(leg) = Leg::of(state, rollout, service) {
        let count = |is_one: &dyn Fn(&Slot) -> bool| {
            heard.sum(state, &leg.name, |slot| usize::from(leg.wants(slot) && is_one(slot)))
        };
        ready = count(&|slot| {
            !slot.stopped && slot.current.is_some_and(|pin| leg.is_on_target(pin) && heard.is_up(slot, pin))
        });
        failed = count(&|slot| leg.has_failed(slot));
    }
    ServiceProgress {
        name: service.name.clone(),
        phase: service.phase,
        revision: service.target.map(|target| target.revision),
        replicas: service.target.map_or(0, |target| count(state, heard, &service.name, target)),
        ready,
        failed,
        waits: Vec::new(),
        canary: trial::of(state, rollout, &service.name)
            .and_then(|record| trial::status(state, heard, record)),
    }
}
