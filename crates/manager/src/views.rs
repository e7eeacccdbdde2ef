//! The state as clients see it.

use std::collections::BTreeSet;

use model::api::{
    ApiError, ErrorKind, History, InstanceStatus, PortStatus, Progress, RevisionSummary, RolloutStatus,
    ServiceStatus, StackStatus, StackSummary,
};
use model::event::Event;
use model::instance::{EndCause, Exit, Instance};
use model::node::{PinState, SlotReport};
use model::rollout::{Phase, Rollout, RolloutState, ServiceRollout};
use model::slot::Slot;
use model::{InstanceId, NodeName, RolloutId, ServiceName, StackName, Timestamp};

use crate::control::Control;
use crate::tracked::Tracked;

fn count(items: impl Iterator) -> u32 {
    u32::try_from(items.count()).unwrap_or(u32::MAX)
}

fn existing(control: &Control) -> impl Iterator<Item = &Tracked> {
    control.stacks.values().filter(|tracked| tracked.exists())
}

pub(crate) fn find<'a>(control: &'a Control, name: &StackName) -> Result<&'a Tracked, ApiError> {
    control.stacks.get(name).filter(|tracked| tracked.exists()).ok_or_else(|| {
        let error = ApiError::new(ErrorKind::NotFound, format!("there is no stack {name}"));
        error.hint("`rollwright up` deploys it, and `rollwright ls` lists the stacks")
    })
}

fn stack_problems(tracked: &Tracked) -> impl Iterator<Item = String> {
    let name = &tracked.state.stack.name;
    let is_ahead = tracked.state.stack.removal.is_none() && tracked.heard.is_ahead_of(&tracked.state);
    let ahead = is_ahead.then(|| {
        format!(
            "{name} runs from a store that has since been lost or replaced by an older copy; \
             it is left as it is until that store is back, or until `rollwright -p {name} down`"
        )
    });
    tracked.problem.clone().into_iter().chain(ahead)
}

fn problems(control: &Control, tracked: &Tracked) -> Vec<String> {
    stack_problems(tracked).chain(control.node_problem.clone()).collect()
}

pub(crate) fn health(control: &Control) -> (u32, Vec<String>) {
    let problems: BTreeSet<_> =
        existing(control).flat_map(stack_problems).chain(control.node_problem.clone()).collect();
    (count(existing(control)), problems.into_iter().collect())
}

pub(crate) fn stacks(control: &Control) -> Vec<StackSummary> {
    let summary = |tracked| {
        let status = status(control, tracked, false);
        StackSummary {
            stack: status.stack,
            revision: status.revision,
            state: status.rollout.map(|rollout| rollout.state),
            services: count(status.services.iter()),
            replicas: status.services.iter().map(|service| service.replicas).sum(),
            ready: status.services.iter().map(|service| service.ready + service.completed).sum(),
            problems: status.problems,
        }
    };
    existing(control).map(summary).collect()
}

pub(crate) fn status(control: &Control, tracked: &Tracked, all: bool) -> StackStatus {
    let Tracked { state, heard, .. } = tracked;
    let mut names = state.service_names();
    names.extend(
        heard
            .slots
            .iter()
            .filter(|(_, report)| all || !report.is_vacant())
            .map(|(slot, _)| slot.service.clone()),
    );
    StackStatus {
        stack: state.stack.name.clone(),
        revision: Some(state.stack.revision).filter(|number| state.revisions.contains_key(number)),
        rollout: state.latest_rollout().map(|latest| rollout(tracked, latest)),
        services: names.into_iter().map(|name| service(tracked, control.node.name(), name, all)).collect(),
        problems: problems(control, tracked),
    }
}

/// Every service that has a slot, and so may have logs.
pub(crate) fn known_services(tracked: &Tracked) -> BTreeSet<ServiceName> {
    let mut names = tracked.state.service_names();
    names.extend(tracked.heard.slots.keys().map(|slot| slot.service.clone()));
    names
}

fn service(tracked: &Tracked, node: &NodeName, name: ServiceName, all: bool) -> ServiceStatus {
    let Tracked { state, heard, .. } = tracked;
    let reports = || heard.slots.iter().filter(|(slot, _)| slot.service == name).map(|(_, report)| report);
    let shown = reports().flat_map(|report| report.instances.iter().map(move |instance| (report, instance)));
    let shown = shown.filter(|(_, instance)| all || instance.end.is_none());
    let ports =
        state.current_service(&name).into_iter().flat_map(|spec| &spec.launch.ports).filter_map(|port| {
            Some(PortStatus {
                host_ip: port.host_ip,
                published: port.host_port()?,
                target: port.target,
                protocol: port.transport,
            })
        });
    let is_completed = |slot: &&Slot| slot.current.is_some_and(|pin| heard.is_completed(slot, pin));
    ServiceStatus {
        replicas: state.stack.targets.get(&name).map_or(0, |target| target.replicas),
        ready: count(reports().filter(|report| report.instances.iter().any(|instance| instance.ready))),
        completed: count(state.occupied(&name).filter(is_completed)),
        stopped: count(state.occupied(&name).filter(|slot| slot.stopped)),
        ports: ports.collect(),
        instances: shown
            .map(|(report, shown)| instance(state.slots.get(&report.key.slot), report, shown, node))
            .collect(),
        notes: state.occupied(&name).filter_map(|slot| note(tracked, slot)).collect(),
        name,
    }
}

fn note(tracked: &Tracked, slot: &Slot) -> Option<String> {
    let pin = slot.current?;
    if slot.stopped {
        return Some(format!(
            "{} is stopped, and `rollwright start` starts it on revision {}",
            slot.name, pin.revision
        ));
    }
    let outlook = match tracked.heard.pin_state(slot, pin)? {
        PinState::GaveUp => "is not restarted".to_owned(),
        PinState::Restarting { at } => format!("restarts in {}", at.since(Timestamp::now())),
        PinState::Held | PinState::Active | PinState::Completed => return None,
    };
    Some(format!("{} {} and {outlook}", slot.name, tracked.heard.latest(slot, pin)?.ending()?))
}

fn instance(
    slot: Option<&Slot>,
    report: &SlotReport,
    instance: &Instance,
    node: &NodeName,
) -> InstanceStatus {
    // The slot knows a pin's new number a moment before the node does.
    let pin = slot
        .and_then(|slot| slot.pins().find(|pin| pin.id == instance.pin))
        .filter(|_| instance.end.is_none());
    let exit = instance.end.as_ref().and_then(|end| match end.cause {
        EndCause::Exited(exit) => Some(exit),
        EndCause::Completed => Some(Exit::Code(0)),
        _ => None,
    });
    InstanceStatus {
        id: InstanceId { key: report.key.clone(), number: instance.number },
        slot: report.key.slot.number,
        revision: pin.map_or(instance.revision, |pin| pin.revision),
        state: instance.state,
        ready: instance.ready,
        node: node.clone(),
        pid: instance.pid,
        container_id: instance.container_id.clone(),
        restarts: instance.attempt.saturating_sub(1),
        started_at: instance.started_at,
        ended_at: instance.end.as_ref().map(|end| end.at),
        reason: instance.ending(),
        exit_code: exit.and_then(Exit::code),
        signal: exit.and_then(Exit::signal),
        probe_output: instance.probe_output.clone(),
    }
}

fn rollout(tracked: &Tracked, rollout: &Rollout) -> RolloutStatus {
    let is_latest = tracked.state.latest_rollout().is_some_and(|latest| latest.id == rollout.id);
    let has_work = |service: &&ServiceRollout| {
        service.began_at.is_some()
            || service.phase != Phase::Rolled
            || service.target.is_none()
            || tracked.waits.contains_key(&service.name)
    };
    let progress = |service: &ServiceRollout| model::api::ServiceProgress {
        waits: tracked
            .waits
            .get(&service.name)
            .filter(|_| rollout.state.is_moving())
            .cloned()
            .unwrap_or_default(),
        ..planner::progress(&tracked.state, &tracked.heard, rollout, service)
    };
    RolloutStatus {
        id: rollout.id,
        kind: rollout.kind,
        from: rollout.from,
        to: rollout.to,
        state: rollout.state,
        reason: rollout.reason.clone(),
        exit_code: rollout.exit_code(),
        summary: planner::summary(rollout),
        started_at: rollout.started_at,
        stopped_at: rollout.stopped_at,
        failures: rollout.failures.clone(),
        services: rollout.services.iter().filter(|_| is_latest).filter(has_work).map(progress).collect(),
    }
}

pub(crate) fn events(tracked: &Tracked, after: u64) -> impl Iterator<Item = &Event> {
    tracked.state.events.range(after.saturating_add(1)..).map(|(_, event)| event)
}

pub(crate) fn progress(
    control: &Control,
    name: &StackName,
    id: RolloutId,
    after: u64,
) -> Result<Progress, ApiError> {
    let tracked = find(control, name)?;
    let Some(found) = tracked.state.rollouts.get(&id) else {
        return Err(ApiError::new(ErrorKind::NotFound, format!("{name} has no rollout {id}")));
    };
    // An outcome that could not be stored is not an outcome.
    if tracked.is_unsaved() {
        return Err(ApiError::internal(tracked.problem.as_deref().unwrap_or("the store cannot be read")));
    }
    Ok(Progress {
        rollout: rollout(tracked, found),
        events: events(tracked, after).filter(|event| event.rollout == Some(id)).cloned().collect(),
        problems: problems(control, tracked),
    })
}

pub(crate) fn history(tracked: &Tracked) -> History {
    let state = &tracked.state;
    let mut before = None;
    let mut revisions = Vec::new();
    for revision in state.revisions.values() {
        let services = &revision.spec.services;
        let earlier = before.replace(services);
        let names: BTreeSet<_> =
            services.keys().chain(earlier.into_iter().flat_map(|earlier| earlier.keys())).collect();
        let differs =
            |name: &&ServiceName| earlier.and_then(|earlier| earlier.get(*name)) != services.get(*name);
        let reached =
            |rollout: &Rollout| rollout.to == revision.number && rollout.state == RolloutState::Succeeded;
        revisions.push(RevisionSummary {
            revision: revision.number,
            created_at: revision.created_at,
            current: revision.number == state.stack.revision,
            good: state.stack.good.contains(&revision.number) || state.rollouts.values().any(reached),
            changed: names.into_iter().filter(differs).cloned().collect(),
        });
    }
    let rollouts = state.rollouts.values().map(|each| rollout(tracked, each)).collect();
    History { stack: state.stack.name.clone(), revisions, rollouts }
}
