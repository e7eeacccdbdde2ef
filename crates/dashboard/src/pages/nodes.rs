//! Every node, and whether it is heard.

use maud::{Markup, html};
use model::Timestamp;
use model::api::NodeStatus;
use model::words;

use super::{parts, text};

pub fn list(nodes: &[NodeStatus], now: Timestamp) -> Markup {
    let headings = ["Node", "State", "Role", "Availability", "Slots", "Host", "Release", "Labels"];
    html! {
        section #nodes .card {
            (parts::table("Nodes", &headings, html! { @for node in nodes { (row(node, now)) } }))
        }
        @if nodes.len() <= 1 && nodes.iter().all(|node| node.host.is_none()) {
            p #alone .aside { "This machine is alone. " code { "rollwright cluster init" } " lets others join it." }
        }
    }
}

fn row(node: &NodeStatus, now: Timestamp) -> Markup {
    let (style, availability) = words::availability(node.availability);
    html! {
        tr id={ "node-" (node.name) } {
            th scope="row" {
                (node.name)
                @if let Some(problem) = &node.problem { p.remark.bad { (text::prose(problem)) } }
            }
            td data-label="State" {
                span {
                    (parts::badge(words::node_style(node.state), node.state))
                    @if let Some(at) = node.down_since { " " span.faint { (words::ago(at, now)) } }
                }
            }
            td data-label="Role" { (words::role(node)) }
            td data-label="Availability" { span.(parts::tone(style)) { (availability) } }
            td data-label="Slots" { (node.slots) }
            td.wrap data-label="Host" { (text::plain(&words::or_dash(node.host.as_ref()))) }
            td data-label="Release" { (text::plain(&node.facts.release)) }
            td.wrap data-label="Labels" {
                @if !node.labels.is_empty() {
                    span.chips {
                        @for (key, value) in &node.labels { code { (text::plain(&format!("{key}={value}"))) } " " }
                    }
                }
            }
        }
    }
}
