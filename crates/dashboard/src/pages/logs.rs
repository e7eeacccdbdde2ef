//! What the instances and their hooks have written.

use maud::{Markup, html};
use model::api::Stream;
use model::words::{self, Style};
use model::{NodeName, ServiceName, StackName};

use super::{parts, text};
use crate::place::Place;
use crate::view::Line;

pub fn list(
    place: &Place,
    stack: &StackName,
    services: &[ServiceName],
    lines: &[Line],
    unreachable: &[NodeName],
) -> Markup {
    let (chosen, slot) = match place {
        Place::Logs { service, slot, .. } => (service.as_ref(), *slot),
        _ => (None, None),
    };
    let of = |service: Option<&ServiceName>| Place::Logs {
        stack: stack.clone(),
        service: service.cloned(),
        slot: None,
    };
    html! {
        section #logs .card {
            header {
                form method="get" action=(of(None)) data-auto {
                    label for="service" { "Service" }
                    select #service name="service" {
                        option value="" selected[chosen.is_none()] { "All services" }
                        @for service in services {
                            option value=(service) selected[chosen == Some(service)] { (service) }
                        }
                    }
                }
                @if let (Some(service), Some(slot)) = (chosen, slot) {
                    span { "Only " b { (service) "." (slot) } " · " a href=(of(chosen)) { "Show every slot" } }
                }
                @if !lines.is_empty() {
                    span.end.faint {
                        span.hint { "Scroll up to stop following · " } a href="#log-end" { "Follow" }
                    }
                }
            }
            @for node in unreachable {
                (parts::alert(Style::Warning, html! { "node " (node) " cannot be reached, so its lines are missing" }))
            }
            @if lines.is_empty() {
                (parts::empty("Nothing has been written yet", html! {
                    p { "Lines appear here as instances and hooks write to standard output or standard error." }
                }))
            } @else {
                div #log data-follow tabindex="0" role="region" aria-label="Log lines, oldest first" {
                    ol { @for line in lines { (row(line)) } }
                    div #log-end {}
                }
            }
        }
    }
}

fn row(Line { id, entry }: &Line) -> Markup {
    let is_stderr = entry.line.stream == Stream::Stderr;
    html! {
        li.stderr[is_stderr] id={ "l" (id) } {
            time { (words::time_of_day(entry.line.at)) } " "
            span.source title=[entry.node.as_ref().map(|node| format!("on node {node}"))] {
                (text::plain(&words::log_source(entry)))
            } " "
            span.text title=[is_stderr.then_some("standard error")] { (text::plain(&entry.line.text)) }
        }
    }
}
