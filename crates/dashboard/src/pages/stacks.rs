//! Every stack of the daemon.

use maud::{Markup, html};
use model::api::StackSummary;
use model::rollout::RolloutState;
use model::words::{self, Style};

use super::{parts, text};
use crate::place::Place;

pub fn list(stacks: &[StackSummary]) -> Markup {
    let headings = ["Stack", "Latest rollout", "Ready", "Revision", "Services"];
    html! {
        section #stacks .card {
            @if stacks.is_empty() {
                (parts::empty("No stacks yet", html! {
                    p { "Run " code { "rollwright up" } " in a folder with a Compose file, and watch it arrive here." }
                }))
            } @else {
                (parts::table("Stacks", &headings, html! { @for stack in stacks { (row(stack)) } }))
            }
        }
    }
}

fn row(summary: &StackSummary) -> Markup {
    // A summary does not tell a hold from a failure. Either waits for a person.
    let style =
        |state| if state == RolloutState::Paused { Style::Warning } else { words::state_style(state) };
    html! {
        tr id={ "stack-" (summary.stack) } {
            th scope="row" {
                a href=(Place::Stack(summary.stack.clone())) { (summary.stack) }
                @for problem in &summary.problems { p.remark.bad { (text::prose(problem)) } }
            }
            td data-label="Latest rollout" {
                @if let Some(state) = summary.state { (parts::badge(style(state), state)) } @else { "-" }
            }
            td data-label="Ready" { (parts::fraction(summary.ready, summary.replicas)) }
            td data-label="Revision" { (words::or_dash(summary.revision)) }
            td data-label="Services" { (summary.services) }
        }
    }
}
