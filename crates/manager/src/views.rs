//! The state as clients see it.

use std::collections::BTreeSet;

use model::api::{
    ApiError, ErrorKind, History, InstanceStatus, NodeState, PortStatus, Progress, RevisionSummary,
    RolloutStatus, ServiceStatus, SlotActivity, StackStatus, StackSummary,
};
use model::event::Event;
use model::instance::{EndCause, Exit, Instance};
use model::node::SlotReport;
use model::rollout::{Phase, Rollout, RolloutState, ServiceRollout};
use model::slot::Slot;
use model::wait::Wait;
use model::{InstanceId, NodeId, RolloutId, ServiceName, SlotName, SlotNumber, StackName};

use crate::control::Control;
use crate::nodes::Nodes;
use crate::tracked::Tracked;
use crate::{node_views, slot_views};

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

fn stack_problems(control: &Control, tracked: &Tracked) -> Vec<String> {
    let name = &tracked.state.stack.name;
    let is_ahead = tracked.state.stack.removal.is_none() && tracked.heard.is_ahead_of(&tracked.state);
    let ahead = is_ahead.then(|| {
        format!(
            "{name} runs from a store that has since been lost or replaced by an older copy; \
             it is left as it is until that store is back, or until `rollwright cluster confirm {name}` \
             or `rollwright -p {name} down`"
        )
    });
    let clearing = tracked.leftovers.keys().filter(|&&node| control.nodes.is_heard(node)).map(|&node| {
        format!(
            "node {} runs nothing of {name} until it has finished a `down` that it missed",
            control.nodes.name(node)
        )
    });
    let own =
        tracked.problem.clone().filter(|problem| Some(problem) != control.records.store.problem().as_ref());
    own.into_iter().chain(ahead).chain(tracked.bindings.problems(&control.nodes)).chain(clearing).collect()
}

fn problems(control: &Control, tracked: &Tracked) -> Vec<String> {
    [stack_problems(control, tracked), node_views::problems(control)].concat()
}

pub(crate) fn health(control: &Control) -> (u32, Vec<String>) {
    let of_stacks = existing(control).flat_map(|tracked| stack_problems(control, tracked));
    let problems: BTreeSet<_> = of_stacks.chain(node_views::problems(control)).collect();
    (count(existing(control)), problems.into_iter().collect())
}

/// An outcome that could not be stored is not an outcome. A client waits for a store that is only away.
pub(crate) fn require_saved(control: &Control, tracked: &Tracked) -> Result<(), ApiError> {
    match control.records.store.problem() {
        _ if !tracked.is_unsaved => Ok(()),
        Some(problem) => Err(ApiError::new(ErrorKind::Unavailable, problem)),
        None => Err(ApiError::internal(tracked.problem.as_deref().unwrap_or("the store cannot be read"))),
    }
}

pub(crate) fn stacks(control: &Control) -> Vec<StackSummary> {
    let summary = |tracked| {
        let status = status(control, tracked, false);
        StackSummary {
            stack: status.stack,
            revision: status.revision,
            state: status.rollout.as_ref().map(|rollout| rollout.state),
            exit_code: status.rollout.as_ref().and_then(|rollout| rollout.exit_code),
            summary: status.rollout.map(|rollout| rollout.summary),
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
        services: names.into_iter().map(|name| service(tracked, &control.nodes, name, all)).collect(),
        problems: problems(control, tracked),
        warnings: Vec::new(),
        in_cluster: control.nodes.are_several(),
    }
}

pub(crate) fn add_latencies(tracked: &Tracked, status: &mut StackStatus) {
    for service in status.rollout.iter_mut().flat_map(|rollout| &mut rollout.services) {
        if let Some(canary) = &mut service.canary
            && let Some(sides) = planner::latencies(&tracked.state, &tracked.heard, &service.name)
        {
            [canary.baseline.latencies, canary.canary.latencies] = sides;
        }
    }
}

/// Refuses a service that has no slot, and so no logs either.
pub(crate) fn check_services<'a>(
    tracked: &Tracked,
    services: impl IntoIterator<Item = &'a ServiceName>,
) -> Result<(), ApiError> {
    let mut known = tracked.state.service_names();
    known.extend(tracked.heard.slots.keys().map(|slot| slot.service.clone()));
    let Some(unknown) = services.into_iter().find(|service| !known.contains(service)) else { return Ok(()) };
    let known: Vec<_> = known.iter().map(ServiceName::as_str).collect();
    let error =
        ApiError::new(ErrorKind::NotFound, format!("{} has no service {unknown}", tracked.state.stack.name));
    Err(error.hint(format!("the services are: {}", known.join(", "))))
}

fn service(tracked: &Tracked, nodes: &Nodes, name: ServiceName, all: bool) -> ServiceStatus {
    let Tracked { state, heard, .. } = tracked;
    let slot = |number| SlotName { service: name.clone(), number: SlotNumber(number) };
    let reports = || heard.slots.range(slot(0)..=slot(u32::MAX)).map(|(_, report)| report);
    let mut slots: BTreeSet<_> = state.occupied(&name).map(|slot| &slot.name).collect();
    slots.extend(reports().filter(|report| !report.is_vacant()).map(|report| &report.key.slot));
    let now = nodes.now();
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
    let slot_status = |name: &SlotName| {
        let slot = state.slots.get(name);
        let mut status = slot_views::status(name.number, heard.slots.get(name));
        if let Some(why) = slot.and_then(|slot| out_of_reach(nodes, slot.current?.node)) {
            (status.activity, status.reason, status.hook) = (SlotActivity::Waiting, Some(why), None);
        }
        status.stopped = slot.is_some_and(|slot| slot.stopped);
        model::api::SlotStatus { removed: slot.is_none_or(|slot| slot.current.is_none()), ..status }
    };
    let is_ready = |instance: &Instance| instance.ready && node_views::state(nodes, instance.node).is_ready();
    let in_reach = |slot: &&Slot| slot.current.is_some_and(|pin| out_of_reach(nodes, pin.node).is_none());
    // A rollout's progress has them.
    let waits = tracked
        .waits
        .get(&name)
        .filter(|_| state.latest_rollout().is_none_or(|rollout| !rollout.state.is_moving()));
    let waits =
        waits.into_iter().flatten().filter(|wait| matches!(wait, Wait::Place { .. } | Wait::Move { .. }));
    let notes = state.occupied(&name).filter(in_reach).flat_map(|slot| slot_views::notes(heard, slot, now));
    ServiceStatus {
        replicas: planner::replicas(state, heard, &name),
        ready: count(reports().filter(|report| report.instances.iter().any(is_ready))),
        completed: count(state.occupied(&name).filter(is_completed)),
        stopped: count(state.occupied(&name).filter(|slot| slot.stopped)),
        ports: ports.collect(),
        instances: shown
            .filter_map(|(report, shown)| instance(state.slots.get(&report.key.slot), report, shown, nodes))
            .collect(),
        slots: slots.into_iter().map(slot_status).collect(),
        notes: notes.chain(waits.map(Wait::to_string)).collect(),
        name,
    }
}

/// Why nothing is known of a slot on this node.
fn out_of_reach(nodes: &Nodes, node: NodeId) -> Option<String> {
    match node_views::state(nodes, node) {
        NodeState::Ready => None,
        _ if nodes.get(node).is_none() => Some("waiting for a node that fits it".to_owned()),
        state => Some(format!("waiting for node {}, which is {state}", nodes.name(node))),
    }
}

fn instance(
    slot: Option<&Slot>,
    report: &SlotReport,
    instance: &Instance,
    nodes: &Nodes,
) -> Option<InstanceStatus> {
    let node_state = node_views::state(nodes, instance.node);
    // The slot knows a pin's new number a moment before the node does.
    let pin = slot
        .and_then(|slot| slot.pins().find(|pin| pin.id == instance.pin))
        .filter(|_| instance.end.is_none());
    let exit = instance.end.as_ref().and_then(|end| match end.cause {
        EndCause::Exited(exit) => Some(exit),
        EndCause::Completed => Some(Exit::Code(0)),
        _ => None,
    });
    Some(InstanceStatus {
        id: InstanceId { key: report.key.clone(), number: instance.number },
        slot: report.key.slot.number,
        revision: pin.map_or(instance.revision, |pin| pin.revision),
        state: instance.state,
        ready: instance.ready && node_state.is_ready(),
        node: nodes.get(instance.node)?.record.name.clone(),
        node_state,
        pid: instance.pid,
        container_id: instance.container_id.clone(),
        restarts: instance.attempt.saturating_sub(1).saturating_sub(instance.failed_hooks),
        started_at: instance.started_at,
        ended_at: instance.end.as_ref().map(|end| end.at),
        reason: instance.ending(),
        exit_code: exit.and_then(Exit::code),
        signal: exit.and_then(Exit::signal),
        probe_output: instance.probe_output.clone(),
    })
}

fn rollout(tracked: &Tracked, rollout: &Rollout) -> RolloutStatus {
    let is_latest = tracked.state.latest_rollout().is_some_and(|latest| latest.id == rollout.id);
    let has_work = |service: &&ServiceRollout| {
        service.began_at.is_some()
            || service.phase != Phase::Rolled
            || service.target.is_none()
            || tracked.waits.contains_key(&service.name)
            || tracked.state.trials.get(&service.name).is_some_and(|trial| trial.id.rollout == rollout.id)
    };
    let progress = |service: &ServiceRollout| model::api::ServiceProgress {
        waits: tracked.waits.get(&service.name).filter(|_| rollout.is_judged()).cloned().unwrap_or_default(),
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
        awaits: rollout.awaits.clone(),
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
    require_saved(control, tracked)?;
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
    History { stack: state.stack.name.clone(), revisions, rollouts, rollback_to: planner::rollback_to(state) }
}
