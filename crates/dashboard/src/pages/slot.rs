//! One slot: what it is doing, and the instances that it has had.

use maud::{Markup, html};
use model::api::{InstanceStatus, StackStatus};
use model::words::{self, Style};
use model::{SlotName, Timestamp};

use super::{grid, parts, text};
use crate::place::Place;

/// As many digits of a container's id as `docker ps` shows.
const SHORT_ID: usize = 12;

pub fn detail(status: &StackStatus, name: &SlotName, now: Timestamp) -> Markup {
    let service = status.services.iter().find(|service| service.name == name.service);
    let slot = service.and_then(|service| service.slots.iter().find(|slot| slot.slot == name.number));
    let instances = service.iter().flat_map(|service| &service.instances);
    let instances: Vec<_> = instances.filter(|instance| instance.slot == name.number).rev().collect();
    let notes = service.into_iter().flat_map(|service| {
        service.notes.iter().filter(|note| grid::subject(note, service) == Some(name.number))
    });
    let stack = status.stack.clone();
    let logs =
        Place::Logs { stack: stack.clone(), service: Some(name.service.clone()), slot: Some(name.number) };
    let headings = ["Instance", "State", "Revision", "Node", "Runs as", "Started", "Restarts", "Note"];
    html! {
        section #slot .card aria-labelledby="slot-title" {
            header {
                h2 #slot-title { (name) }
                @if let Some(slot) = slot {
                    span.facts {
                        span { (text::prose(slot.reason.as_deref().unwrap_or("idle"))) }
                        @if let Some(said) = &slot.status { span { "status: " (text::plain(said)) } }
                        span { a href=(logs) { "logs" } }
                    }
                }
            }
            @for note in notes { (parts::alert(Style::Warning, text::prose(note))) }
            @if slot.is_some_and(|slot| slot.failed_hook.is_some()) {
                p.body {
                    code { "rollwright -p " (stack) " resolved " (name.service) " --slots " (name.number) }
                    " runs the failed hook again; with " code { "--no-retry" } " it is skipped."
                }
            }
            @if instances.is_empty() {
                (parts::empty(if slot.is_some() { "No instance has started yet" } else { "There is no such slot" }, html! {
                    p { a href=(Place::Stack(stack)) { "See the stack's slots" } }
                }))
            } @else {
                (parts::table("Instances", &headings, html! { @for instance in instances { (row(instance, now)) } }))
            }
        }
    }
}

fn row(instance: &InstanceStatus, now: Timestamp) -> Markup {
    let (style, state) = words::instance_state(instance);
    let container =
        instance.container_id.as_deref().map(|id| format!("container {}", id.get(..SHORT_ID).unwrap_or(id)));
    let runs_as = container.or(instance.pid.map(|pid| format!("process {pid}")));
    html! {
        tr id={ "instance-" (instance.node) "-" (instance.id.number) } {
            th scope="row" data-label="Instance" { (instance.id.number) }
            td data-label="State" { (parts::badge(style, state)) }
            td data-label="Revision" { (instance.revision) }
            td data-label="Node" { (instance.node) }
            td data-label="Runs as" { (text::plain(&words::or_dash(runs_as))) }
            td data-label="Started" { (words::or_dash(instance.started_at.map(|at| words::ago(at, now)))) }
            td data-label="Restarts" { (instance.restarts) }
            td.wrap data-label="Note" { @if let Some(note) = words::instance_note(instance) { span { (text::plain(&note)) } } }
        }
    }
}
