//! `status`: the stack as it is now.

use model::api::{InstanceStatus, ServiceStatus, StackStatus};
use model::instance::InstanceState;
use model::{StackName, Timestamp};

use crate::args::Status;
use crate::error::{Error, Exit};
use crate::follow::describe_wait;
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

/// As many digits of a container's id as `docker ps` shows.
const SHORT_ID: usize = 12;

pub async fn run(stack: &StackName, args: &Status, target: &Target, out: &Output) -> Result<Exit, Error> {
    let status: StackStatus =
        super::look(&format!("/v1/stacks/{stack}?all={}", args.all), target, out).await?;
    if out.is_json() {
        out.document(&status);
    } else {
        out.say_all(describe(&status));
        status.problems.iter().for_each(|problem| out.warn(problem));
    }
    Ok(Exit::SUCCESS)
}

fn describe(status: &StackStatus) -> Vec<Line> {
    let revision = status.revision.map(|number| format!(", revision {number}")).unwrap_or_default();
    let mut lines = vec![Line::styled(Style::Strong, &status.stack).plain(revision)];
    if let Some(rollout) = &status.rollout {
        let when = words::ago(rollout.stopped_at.unwrap_or(rollout.started_at));
        let when =
            if rollout.stopped_at.is_some() { format!(" ({when})") } else { format!(" (began {when})") };
        lines.push(Line::styled(words::state_style(rollout.state), &rollout.summary).and(Style::Faint, when));
        for service in rollout.services.iter().filter(|_| rollout.state.is_moving()) {
            let line = |wait| format!("  {}: {}", service.name, describe_wait(wait, Timestamp::now())).into();
            lines.extend(service.waits.first().map(line));
        }
    }
    lines.push(Line::default());
    lines.extend(table(&["SERVICE", "READY", "PORTS"], status.services.iter().map(service_row)));

    let instances = || status.services.iter().flat_map(|service| &service.instances);
    if instances().next().is_some() {
        let has_containers = instances().any(|instance| instance.container_id.is_some());
        let mut heading = vec!["SLOT", "REVISION", "STATE", "PID"];
        heading.extend(has_containers.then_some("CONTAINER"));
        heading.extend(["STARTED", "RESTARTS", "NOTE"]);
        lines.push(Line::default());
        lines.extend(table(&heading, instances().map(|instance| instance_row(instance, has_containers))));
    }
    let mut notes = status.services.iter().flat_map(|service| &service.notes).peekable();
    lines.extend(notes.peek().map(|_| Line::default()));
    lines.extend(notes.map(Line::from));
    lines
}

fn service_row(service: &ServiceStatus) -> Vec<Line> {
    let mut ready = words::fraction(service.ready + service.completed, service.replicas);
    if service.completed > 0 {
        let some = if service.ready > 0 { format!(", {}", service.completed) } else { String::new() };
        ready = ready.plain(format!("{some} completed"));
    }
    if service.stopped > 0 {
        ready = ready.plain(format!(", {} stopped", service.stopped));
    }
    let port = |port| format!("{}->{}", words::address(port), port.target);
    vec![service.name.as_str().into(), ready, words::list(service.ports.iter().map(port)).into()]
}

fn instance_row(instance: &InstanceStatus, has_containers: bool) -> Vec<Line> {
    let state = match instance.state {
        _ if instance.ready => Line::styled(Style::Good, "ready"),
        InstanceState::Ended => Line::styled(Style::Faint, instance.state),
        state => Line::styled(Style::Warning, state),
    };
    let probe = instance.probe_output.as_deref().filter(|_| !instance.ready);
    let probe = probe.and_then(|output| output.lines().next()).map(|first| format!("not ready: {first}"));
    let mut row = vec![
        format!("{}.{}", instance.id.key.slot.service, instance.slot).into(),
        instance.revision.into(),
        state,
        words::or_dash(instance.pid).into(),
    ];
    let container = instance.container_id.as_deref().map(|id| id.get(..SHORT_ID).unwrap_or(id));
    row.extend(has_containers.then(|| words::or_dash(container).into()));
    row.extend([
        words::or_dash(instance.started_at.map(words::ago)).into(),
        instance.restarts.into(),
        instance.reason.clone().or(probe).unwrap_or_default().into(),
    ]);
    row
}
