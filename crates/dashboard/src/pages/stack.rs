//! A stack as it is now: its latest rollout, then its services.

use std::collections::BTreeMap;

use maud::{Markup, html};
use model::api::{History, RolloutStatus, StackStatus};
use model::event::Event;
use model::rollout::Failure;
use model::words::{self, Style};
use model::{ServiceName, StackName, Timestamp};

use super::{buttons, events, history, parts, service, text};
use crate::place::Place;
use crate::view::Sample;

pub fn overview(
    status: &StackStatus,
    history: &History,
    events: &[Event],
    trends: &BTreeMap<ServiceName, Vec<Sample>>,
    now: Timestamp,
) -> Markup {
    // Those that the rollout changes come first, in its order.
    let changing = status.rollout.as_ref().map(|rollout| &rollout.services[..]).unwrap_or_default();
    let mut services: Vec<_> = status.services.iter().collect();
    services.sort_by_key(|service| {
        changing.iter().position(|one| one.name == service.name).unwrap_or(usize::MAX)
    });
    html! {
        @if !status.problems.is_empty() {
            div #problems { @for problem in &status.problems { (parts::alert(Style::Bad, text::prose(problem))) } }
        }
        @if let Some(rollout) = &status.rollout { (rollout_card(history, rollout, now)) }
        @for service in services {
            (service::card(status, service, trends.get(&service.name).map(Vec::as_slice).unwrap_or_default(), now))
        }
        (events::latest(&status.stack, events))
        @if !status.warnings.is_empty() {
            div #warnings {
                @for warning in &status.warnings { (parts::alert(Style::Warning, text::prose(&warning.to_string()))) }
            }
        }
    }
}

fn rollout_card(history: &History, rollout: &RolloutStatus, now: Timestamp) -> Markup {
    let style = words::rollout_style(rollout);
    let is_kept = |number| history.revisions.iter().any(|kept| kept.revision == number);
    let from = rollout.from.filter(|&from| from != rollout.to && is_kept(from) && is_kept(rollout.to));
    html! {
        section #rollout .card aria-labelledby="rollout-title" {
            header {
                h2 #rollout-title { "Rollout " (rollout.id) }
                (parts::badge(style, rollout.state))
                span.facts {
                    span { (rollout.kind) }
                    span { "revision " (history::route(rollout)) }
                    span { (words::rollout_time(rollout, now)) }
                    @if from.is_some() {
                        span {
                            a href=(Place::History { stack: history.stack.clone(), from, to: Some(rollout.to) }) {
                                "what changed"
                            }
                        }
                    }
                }
                div.buttons.end { @for button in buttons::of_rollout(history, rollout) { (button) } }
            }
            p #summary data-announce { (text::prose(&rollout.summary)) }
            @if !rollout.failures.is_empty() {
                ul #failures .notes aria-label="Failures" {
                    (parts::first_few(rollout.failures.iter().map(|one| failure(&history.stack, one))))
                }
            }
        }
    }
}

fn failure(stack: &StackName, failure: &Failure) -> Markup {
    let (service, slot) = (Some(failure.slot.service.clone()), Some(failure.slot.number));
    let probe = failure.probe_output.as_deref().and_then(|output| output.lines().next());
    html! {
        span.bad { (parts::icon(Style::Bad)) (text::prose(&failure.to_string())) }
        " " a href=(Place::Logs { stack: stack.clone(), service, slot }) { "Log of " (failure.slot) }
        @if let Some(probe) = probe { p.faint { "its last probe said: " (text::plain(probe)) } }
    }
}
