//! `status`: the stack as it is now.

use model::api::{
    InstanceStatus, RolloutStatus, ServiceProgress, ServiceStatus, SlotActivity, SlotStatus, StackStatus,
};
use model::slot_ranges::SlotRanges;
use model::words::{describe_wait, instance_note, instance_state, rollout_time};
use model::{StackName, Timestamp};

use super::listing;
use crate::args::Status;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, canary, table, words};
use crate::target::Target;

/// As many digits of a container's id as `docker ps` shows.
const SHORT_ID: usize = 12;

pub async fn run(stack: &StackName, args: &Status, target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut status: StackStatus =
        super::look(&format!("/v1/stacks/{stack}?all={}", args.all), target, out).await?;
    listing::keep_named(&mut status, args)?;
    let one_offs = listing::one_offs(stack, args, target).await;
    if out.is_json() {
        out.document(&listing::Document { status: &status, one_offs: &one_offs });
    } else {
        out.say_all(describe(&status));
        out.say_all(listing::one_off_table(&one_offs));
        out.say_all(status.services.iter().filter_map(|service| way_past_hook(stack, service, target)));
        out.say_all(status.rollout.as_ref().and_then(|rollout| way_past_hold(stack, rollout, target)));
        status.problems.iter().for_each(|problem| out.warn(problem));
        crate::doctor::show_warnings(&status.warnings, out);
    }
    Ok(Exit::SUCCESS)
}

fn describe(status: &StackStatus) -> Vec<Line> {
    let revision = status.revision.map(|number| format!(", revision {number}")).unwrap_or_default();
    let mut lines = vec![Line::styled(Style::Strong, &status.stack).plain(revision)];
    if let Some(rollout) = &status.rollout {
        lines.push(
            words::summary(rollout)
                .and(Style::Faint, format!(" ({})", rollout_time(rollout, Timestamp::now()))),
        );
        lines.extend(rollout.services.iter().flat_map(|service| progress(rollout, service)));
    }
    lines.push(Line::default());
    lines.extend(table(&["SERVICE", "READY", "PORTS"], status.services.iter().map(service_row)));

    let instances = || status.services.iter().flat_map(|service| &service.instances);
    if instances().next().is_some() {
        let has_containers = instances().any(|instance| instance.container_id.is_some());
        let mut heading = vec!["SLOT", "REVISION", "STATE"];
        heading.extend(status.in_cluster.then_some("NODE"));
        heading.push("PID");
        heading.extend(has_containers.then_some("CONTAINER"));
        heading.extend(["STARTED", "RESTARTS", "NOTE"]);
        lines.push(Line::default());
        lines.extend(table(
            &heading,
            instances().map(|instance| instance_row(instance, status.in_cluster, has_containers)),
        ));
    }
    lines.extend(slot_table(&status.services));
    let mut notes = status.services.iter().flat_map(|service| &service.notes).peekable();
    lines.extend(notes.peek().map(|_| Line::default()));
    lines.extend(notes.map(Line::from));
    lines
}

/// What a service waits for, and its trial. Once the rollout has ended, only a failed trial is still news.
fn progress(rollout: &RolloutStatus, service: &ServiceProgress) -> Vec<Line> {
    let wait = service.waits.first().filter(|_| rollout.state.is_moving());
    let trial =
        canary::worth_showing(service).filter(|trial| !rollout.state.is_final() || canary::has_failed(trial));
    let comparison = trial.map(|trial| canary::comparison(trial, rollout)).unwrap_or_default();
    let title = match wait {
        Some(wait) => format!("  {}: {}", service.name, describe_wait(wait, Timestamp::now())),
        None if comparison.is_empty() => return Vec::new(),
        None => format!("  {}:", service.name),
    };
    std::iter::once(title.into()).chain(comparison).collect()
}

/// What to type next, if a canary waits for a person.
pub fn way_past_hold(stack: &StackName, rollout: &RolloutStatus, target: &Target) -> Option<Line> {
    let mut trials = rollout.services.iter().filter_map(|service| service.canary.as_ref());
    // While other services still move, the rollout itself does not wait yet.
    let is_held_early = rollout.state.is_moving() && trials.any(|trial| trial.held);
    if rollout.awaits.is_empty() && !is_held_early {
        return None;
    }
    let (promote, back) = (target.command(Some(stack), "promote"), target.command(Some(stack), "rollback"));
    Some(Line::styled(Style::Strong, "hint: ").plain(format!("`{promote}` goes on, and `{back}` goes back")))
}

/// What to do about a service's failed hooks, if it has any.
pub fn way_past_hook(stack: &StackName, service: &ServiceStatus, target: &Target) -> Option<Line> {
    let failed =
        SlotRanges::of(service.slots.iter().filter(|slot| slot.failed_hook.is_some()).map(|slot| slot.slot))?;
    let command = target.command(Some(stack), &format!("resolved {} --slots {failed}", service.name));
    Some(
        Line::styled(Style::Strong, "hint: ")
            .plain(format!("`{command}` runs the failed hook again; with --no-retry it is skipped")),
    )
}

/// Only the slots that have more to say than their instances' rows do.
fn slot_table(services: &[ServiceStatus]) -> Vec<Line> {
    let has_news = |slot: &SlotStatus| {
        slot.activity == SlotActivity::Waiting || slot.hook.is_some() || slot.status.is_some()
    };
    let slots = services.iter().flat_map(|service| service.slots.iter().map(|slot| (&service.name, slot)));
    let slots: Vec<_> = slots.filter(|(_, slot)| has_news(slot)).collect();
    if slots.is_empty() {
        return Vec::new();
    }
    let mut heading = vec!["SLOT", "ACTIVITY"];
    heading.extend(slots.iter().any(|(_, slot)| slot.status.is_some()).then_some("STATUS"));
    let rows = slots.into_iter().map(|(service, slot)| {
        let style = if slot.activity == SlotActivity::Waiting { Style::Warning } else { Style::Plain };
        let activity = Line::styled(style, slot.reason.as_deref().unwrap_or("idle"));
        vec![
            format!("{service}.{}", slot.slot).into(),
            activity,
            slot.status.as_deref().unwrap_or_default().into(),
        ]
    });
    std::iter::once(Line::default()).chain(table(&heading, rows)).collect()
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

fn instance_row(instance: &InstanceStatus, in_cluster: bool, has_containers: bool) -> Vec<Line> {
    let (style, state) = instance_state(instance);
    let mut row = vec![
        format!("{}.{}", instance.id.key.slot.service, instance.slot).into(),
        instance.revision.into(),
        Line::styled(style, state),
    ];
    row.extend(in_cluster.then(|| instance.node.as_str().into()));
    row.push(words::or_dash(instance.pid).into());
    let container = instance.container_id.as_deref().map(|id| id.get(..SHORT_ID).unwrap_or(id));
    row.extend(has_containers.then(|| words::or_dash(container).into()));
    row.extend([
        words::or_dash(instance.started_at.map(words::ago)).into(),
        instance.restarts.into(),
        instance_note(instance).unwrap_or_default().into(),
    ]);
    row
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn shown(slots: Value) -> Vec<String> {
        let service = json!({"name": "web", "replicas": 3, "ready": 0, "completed": 0, "ports": [],
                             "instances": [], "slots": slots, "notes": []});
        slot_table(&[serde_json::from_value(service).unwrap()])
            .iter()
            .map(|line| line.render(false))
            .collect()
    }

    #[test]
    fn slots_with_nothing_to_say_get_no_table() {
        let starting = json!({"slot": 2, "activity": "working", "reason": "starting an instance"});
        assert!(shown(json!([{"slot": 1, "activity": "idle"}, starting])).is_empty());
    }

    #[test]
    fn a_wait_shows_its_reason_and_a_status_line_stays_text() {
        let slots = json!([
            {"slot": 1, "activity": "idle", "status": "fine\u{1b}[2J"},
            {"slot": 2, "activity": "waiting", "reason": "waiting for it"},
            {"slot": 3, "activity": "idle"},
        ]);
        assert_eq!(
            shown(slots),
            [
                "",
                "SLOT   ACTIVITY        STATUS",
                r"web.1  idle            fine\u{1b}[2J",
                "web.2  waiting for it"
            ]
        );
    }
}
