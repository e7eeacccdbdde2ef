//! `node ls`: every node, and whether it is heard.

use model::api::NodeStatus;
use model::words::{availability, node_style, role};

use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

pub async fn run(target: &Target, out: &Output) -> Result<Exit, Error> {
    let nodes: Vec<NodeStatus> = crate::verbs::look("/v1/nodes", target, out).await?;
    if out.is_json() {
        out.document(&nodes);
        return Ok(Exit::SUCCESS);
    }
    let heading = ["NAME", "ROLE", "STATE", "AVAILABILITY", "SLOTS", "HOST", "RELEASE", "LABELS"];
    out.say_all(table(&heading, nodes.iter().map(row)));
    for node in &nodes {
        node.problem.iter().for_each(|problem| out.warn(&format!("{}: {problem}", node.name)));
    }
    Ok(Exit::SUCCESS)
}

fn row(node: &NodeStatus) -> Vec<Line> {
    let since = node.down_since.map(|at| format!(" ({})", words::ago(at))).unwrap_or_default();
    let (style, availability) = availability(node.availability);
    vec![
        node.name.as_str().into(),
        role(node).into(),
        Line::styled(node_style(node.state), node.state).and(Style::Faint, since),
        Line::styled(style, availability),
        node.slots.into(),
        words::or_dash(node.host.as_ref()).into(),
        node.facts.release.as_str().into(),
        labels(node).into(),
    ]
}

pub fn labels(node: &NodeStatus) -> String {
    words::list(node.labels.iter().map(|(key, value)| format!("{key}={value}")))
}
