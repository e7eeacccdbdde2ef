//! The revisions that are kept, what differs between any two, and the rollouts between them.

use maud::{Markup, html};
use model::RevisionNumber;
use model::api::{ApiError, Change, Difference, History, RevisionSummary, RolloutStatus, ServiceDifference};
use model::words::{self, Style};

use super::{buttons, parts, text};
use crate::place::Place;

pub fn list(history: &History, difference: Option<&Result<Difference, ApiError>>) -> Markup {
    let earlier = std::iter::once(None).chain(history.revisions.iter().map(|kept| Some(kept.revision)));
    let revisions: Vec<_> = history.revisions.iter().zip(earlier).collect();
    html! {
        (comparison(history, difference))
        section #revisions .card aria-labelledby="revisions-title" {
            header { h2 #revisions-title { "Revisions" } }
            (parts::table("Revisions", &["Revision", "Created", "Standing", "Changed", "Actions"], html! {
                @for &(revision, earlier) in revisions.iter().rev() { (revision_row(history, revision, earlier)) }
            }))
        }
        section #rollouts .card aria-labelledby="rollouts-title" {
            header { h2 #rollouts-title { "Rollouts" } }
            (parts::table("Rollouts", &["Rollout", "Started", "Kind", "Revisions", "State", "Took", "Reason"], html! {
                @for rollout in history.rollouts.iter().rev() { (rollout_row(rollout)) }
            }))
        }
    }
}

fn comparison(history: &History, difference: Option<&Result<Difference, ApiError>>) -> Markup {
    let found = difference.and_then(|difference| difference.as_ref().ok());
    html! {
        section #difference .card aria-labelledby="comparison-title" {
            header {
                h2 #comparison-title { "Difference" }
                @if history.revisions.len() > 1 {
                    form.end method="get" data-auto
                        action=(Place::History { stack: history.stack.clone(), from: None, to: None }) {
                        (choice("from", "From", history, found.map(|found| found.from)))
                        (choice("to", "to", history, found.map(|found| found.to)))
                    }
                }
            }
            @match difference {
                Some(Ok(found)) if found.services.is_empty() && found.differences.is_empty() => {
                    p.body.faint { "Nothing differs between revisions " (found.from) " and " (found.to) "." }
                }
                Some(Ok(found)) => ul.differences {
                    @for service in &found.services { (differences(service)) }
                    @if !found.differences.is_empty() {
                        li { b { "The stack" } ul { @for one in &found.differences { li { (text::plain(one)) } } } }
                    }
                },
                Some(Err(error)) => (parts::alert(Style::Bad, text::prose(&error.message))),
                None => p.body.faint {
                    "There is nothing to compare yet. Change the file and run " code { "rollwright up" } "."
                },
            }
        }
    }
}

fn choice(name: &str, label: &str, history: &History, chosen: Option<RevisionNumber>) -> Markup {
    html! {
        label for=(name) { (label) }
        select id=(name) name=(name) {
            @for kept in history.revisions.iter().rev() {
                option value=(kept.revision) selected[chosen == Some(kept.revision)] { "revision " (kept.revision) }
            }
        }
    }
}

fn differences(service: &ServiceDifference) -> Markup {
    let (style, change) = match service.change {
        Change::Added => (Style::Good, "added"),
        Change::Removed => (Style::Bad, "removed"),
        Change::Changed => (Style::Plain, "changed"),
    };
    html! {
        li id={ "difference-" (service.name) } {
            div { b { (service.name) } " " span.badge.(parts::tone(style)) { (change) } }
            ul { @for difference in &service.differences { li { (text::plain(difference)) } } }
        }
    }
}

fn revision_row(history: &History, revision: &RevisionSummary, earlier: Option<RevisionNumber>) -> Markup {
    let (style, standing) = words::standing(revision);
    let number = revision.revision;
    html! {
        tr id={ "revision-" (number) } {
            th scope="row" data-label="Revision" { (number) }
            td data-label="Created" { (parts::date_and_time(revision.created_at)) }
            td data-label="Standing" {
                @if revision.current { (parts::badge(style, standing)) } @else { (standing) }
            }
            td.wrap data-label="Changed" { (words::list(&revision.changed)) }
            td.actions {
                @if let Some(earlier) = earlier {
                    a href=(Place::History { stack: history.stack.clone(), from: Some(earlier), to: Some(number) }) {
                        "Compare with " (earlier)
                    }
                }
                @if let Some(button) = buttons::back_to(history, revision) { (button) }
            }
        }
    }
}

fn rollout_row(rollout: &RolloutStatus) -> Markup {
    html! {
        tr id={ "rollout-" (rollout.id) } {
            th scope="row" data-label="Rollout" { (rollout.id) }
            td data-label="Started" { (parts::date_and_time(rollout.started_at)) }
            td data-label="Kind" { (rollout.kind) }
            td data-label="Revisions" { span { (route(rollout)) } }
            td data-label="State" { (parts::badge(words::rollout_style(rollout), rollout.state)) }
            td data-label="Took" { (words::or_dash(rollout.stopped_at.map(|at| at.since(rollout.started_at)))) }
            td.wrap data-label="Reason" { @if let Some(reason) = &rollout.reason { span { (text::prose(reason)) } } }
        }
    }
}

/// "2 → 3".
pub fn route(rollout: &RolloutStatus) -> Markup {
    html! {
        @if let Some(from) = rollout.from.filter(|&from| from != rollout.to) {
            (from) span aria-hidden="true" { " → " } span.unseen { " to " }
        }
        (rollout.to)
    }
}
