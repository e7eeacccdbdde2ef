//! Every stack of the daemon.

use maud::{Markup, html};
use model::api::StackSummary;
use model::rollout::RolloutState;
use model::words;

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
    let style = |state| words::state_style(state, summary.exit_code);
    // A stack that waits for a person says why.
    let is_stuck = matches!(summary.state, Some(RolloutState::Paused | RolloutState::Failed));
    html! {
        tr id={ "stack-" (summary.stack) } {
            th scope="row" {
                a href=(Place::Stack(summary.stack.clone())) { (summary.stack) }
                @if let Some(why) = summary.summary.as_deref().filter(|_| is_stuck) { p.remark.faint { (text::prose(why)) } }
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
