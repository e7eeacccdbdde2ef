//! A stack's record of what happened, newest first.

use maud::{Markup, html};
use model::StackName;
use model::event::Event;
use model::words::{self, Style};

use super::{parts, text};
use crate::place::Place;

const ON_OVERVIEW: usize = 6;

pub fn list(stack: &StackName, events: &[Event]) -> Markup {
    html! {
        section #events .card {
            @if events.is_empty() {
                (parts::empty("No events yet", html! {
                    p { "Each step of the next " code { "rollwright up" } " is recorded here." }
                }))
            } @else {
                ol.events aria-label="Events, newest first" {
                    @for event in events.iter().rev() { (row(event, parts::date_and_time(event.at))) }
                }
            }
        }
        @if events.first().is_some_and(|oldest| oldest.sequence > 1) {
            p #earlier .aside {
                "These are the latest " (events.len()) ". "
                code { "rollwright -p " (stack) " events" } " prints all that are kept."
            }
        }
    }
}

pub fn latest(stack: &StackName, events: &[Event]) -> Markup {
    html! {
        @if !events.is_empty() {
            section #latest-events .card aria-labelledby="latest-events-title" {
                header {
                    h2 #latest-events-title { "Latest events" }
                    a.end href=(Place::Events(stack.clone())) { "All events" }
                }
                ol.events {
                    @for event in events.iter().rev().take(ON_OVERVIEW) { (row(event, parts::time_of_day(event.at))) }
                }
            }
        }
    }
}

fn row(event: &Event, time: Markup) -> Markup {
    let style = words::event_style(event);
    html! {
        li id={ "e" (event.sequence) } {
            (time)
            span.message.(parts::tone(style)) {
                @if style != Style::Plain { (parts::icon(style)) }
                (text::prose(&event.message))
            }
            @if let Some(rollout) = event.rollout { span.of { "rollout " (rollout) } }
        }
    }
}
