//! The pages: pure functions from the API's types to markup.
//!
//! They carry no inline style or script, which the content security policy forbids. An element that can
//! come, go or move has an `id`, by which the browser keeps its node across updates.

mod buttons;
mod canary;
mod events;
mod frame;
mod grid;
mod history;
mod logs;
mod nodes;
mod parts;
mod plot;
mod scale;
mod service;
mod slot;
mod stack;
mod stacks;
#[cfg(test)]
mod tests;
mod text;

use maud::{Markup, html};
use model::api::ApiError;

pub use frame::shell;

use crate::place::Place;
use crate::view::{Context, Page, View};

pub fn page(cx: &Context, view: &View) -> Page {
    let content = match view {
        View::Stacks(stacks) => stacks::list(stacks),
        View::Nodes(nodes) => nodes::list(nodes, cx.now),
        View::Stack { status, history, events, trends } => {
            stack::overview(status, history, events, trends, cx.now)
        }
        View::Slot { status, slot } => slot::detail(status, slot, cx.now),
        View::History { history, difference } => history::list(history, difference.as_ref()),
        View::Logs { stack, services, lines, unreachable } => {
            logs::list(&cx.place, stack, services, lines, unreachable)
        }
        View::Events { stack, events } => events::list(stack, events),
        View::Failed(error) => return frame::bare(cx, "This page cannot be shown", &failure(error)),
    };
    frame::around(cx, &content)
}

fn failure(error: &ApiError) -> Markup {
    html! {
        section.card {
            (parts::empty(&error.message, html! {
                @if let Some(hint) = &error.hint { p { (text::prose(hint)) } }
                p { a href=(Place::Stacks) { "See all stacks" } }
            }))
        }
    }
}
