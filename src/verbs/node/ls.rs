//! `node ls`: every node, and whether it is heard.

use model::api::{NodeState, NodeStatus};
use model::cluster::{Availability, Role};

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
    let role = match node.role {
        _ if node.is_leader => "leader",
        Role::Manager => "manager",
        Role::Agent => "agent",
    };
    let state = match node.state {
        NodeState::Ready => Line::styled(Style::Good, node.state),
        NodeState::Silent => Line::styled(Style::Warning, node.state),
        NodeState::Down => Line::styled(Style::Bad, node.state),
    };
    let since = node.down_since.map(|at| format!(" ({})", words::ago(at))).unwrap_or_default();
    let availability = match node.availability {
        Availability::Active => "active".into(),
        Availability::Paused => Line::styled(Style::Warning, "paused"),
        Availability::Drain => Line::styled(Style::Warning, "drain"),
    };
    vec![
        node.name.as_str().into(),
        role.into(),
        state.and(Style::Faint, since),
        availability,
        node.slots.into(),
        words::or_dash(node.host.as_ref()).into(),
        node.facts.release.as_str().into(),
        labels(node).into(),
    ]
}

pub fn labels(node: &NodeStatus) -> String {
    words::list(node.labels.iter().map(|(key, value)| format!("{key}={value}")))
}
