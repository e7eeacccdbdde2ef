//! One service: what it waits for, its slots, and its canary.

use maud::{Markup, html};
use model::Timestamp;
use model::api::{CanaryStatus, RolloutStatus, ServiceProgress, ServiceStatus, StackStatus};
use model::wait::Wait;
use model::words::{self, Style};

use super::{buttons, canary, grid, parts, text};
use crate::place::Place;
use crate::view::Sample;

pub fn card(status: &StackStatus, service: &ServiceStatus, samples: &[Sample], now: Timestamp) -> Markup {
    let name = &service.name;
    let moved = status.rollout.as_ref().and_then(|rollout| {
        Some((rollout, rollout.services.iter().find(|progress| progress.name == *name)?))
    });
    // With only its slots to show, it takes a single row.
    let is_quiet = moved.is_none_or(|(rollout, progress)| {
        rollout.state.is_final() && words::canary::worth_showing(progress).is_none()
    });
    html! {
        section.card.service.quiet[is_quiet] id={ "service-" (name) } aria-labelledby={ "title-" (name) } {
            header {
                h2 id={ "title-" (name) } { (name) }
                span.facts {
                    span {
                        (service.ready + service.completed) "/" (service.replicas)
                        @if service.ready == 0 && service.completed > 0 { " completed" } @else { " ready" }
                    }
                    @for port in &service.ports { span { (words::address(port)) " → " (port.target) } }
                    span {
                        a href=(Place::Logs { stack: status.stack.clone(), service: Some(name.clone()), slot: None }) {
                            "logs" span.unseen { " of " (name) }
                        }
                    }
                }
                @if let Some((rollout, progress)) = moved {
                    div.buttons.end { @for button in buttons::of_service(&status.stack, rollout, progress) { (button) } }
                }
            }
            @if let Some((rollout, progress)) = moved.filter(|(rollout, _)| !rollout.state.is_final()) {
                (progress_of(rollout, progress, service, now))
            }
            (grid::slots(status, service))
            @if !service.notes.is_empty() {
                ul.notes id={ "notes-" (name) } { (parts::first_few(service.notes.iter().map(|note| text::prose(note)))) }
            }
            @if let Some((rollout, progress)) = moved { (canary::comparison(rollout, progress, samples)) }
        }
    }
}

fn progress_of(
    rollout: &RolloutStatus,
    progress: &ServiceProgress,
    service: &ServiceStatus,
    now: Timestamp,
) -> Markup {
    let is_waiting = rollout.state.is_moving() || !rollout.awaits.is_empty();
    let trial = progress.canary.as_ref().filter(|trial| words::canary::is_open(trial, rollout));
    html! {
        div.progress id={ "progress-" (progress.name) } {
            @if let Some(wait) = progress.waits.first().filter(|_| is_waiting) {
                p.wait {
                    (parts::icon(Style::Plain)) (text::prose(&words::describe_wait(wait, now)))
                    @if let Some(note) = why_not_ready(wait, service) { span.faint { " · " (text::plain(&note)) } }
                }
            } @else if !is_waiting && !words::is_done(progress) {
                p.wait.faint { (rollout.state) }
            } @else {
                @let (style, state) = words::service_at_rest(progress);
                p.wait.(parts::tone(style)) { (state) }
            }
            @if progress.failed > 0 { (parts::badge(Style::Bad, format_args!("{} failed", progress.failed))) }
            @if let Some(trial) = trial { (steps(trial)) }
            @if let Some(revision) = progress.revision.filter(|_| rollout.kind.changes_revision()) {
                span.moved { (parts::fraction(progress.ready, progress.replicas)) " on revision " (revision) }
            }
        }
    }
}

fn why_not_ready(wait: &Wait, service: &ServiceStatus) -> Option<String> {
    let Wait::Ready { slot, .. } = wait else { return None };
    service.instances.iter().filter(|instance| instance.slot == slot.number).find_map(words::instance_note)
}

fn steps(trial: &CanaryStatus) -> Markup {
    /// More would not fit a phone, and the words say it too.
    const DRAWN: u32 = 10;
    let Some(current) = trial.step.filter(|_| trial.steps > 1) else { return html! {} };
    html! {
        span.steps {
            @if trial.steps <= DRAWN {
                span aria-hidden="true" {
                    @for step in 1..=trial.steps { i.passed[step < current].current[step == current] {} }
                }
            }
            "step " (current) " of " (trial.steps)
        }
    }
}
