//! `deploy.placement` and reservations. A machine that is alone runs what it does not meet, with a warning.

use std::env::consts::ARCH;

use model::cluster::{NodeFacts, NodeRecord};
use model::placement::{Constraint, Placement, Resources};

use super::container::engine::said;
use super::read::Reader;
use crate::Project;
use crate::tree::Node;

const REGARDLESS: &str = "only a cluster obeys it; remove it if one machine is what you want";
const KEYS: &str = "use `node.labels.NAME`, `node.hostname`, `node.name`, `node.id`, `node.role`, `node.platform.arch`, \
                    `node.platform.os` or `engine.labels.NAME`";

pub fn lower(reader: &mut Reader, project: &Project, replicas: u32) -> Placement {
    let machine = machine(project);
    let max_per_node = reader.count("deploy.placement.max_replicas_per_node", 0).filter(|&most| most > 0);
    if let Some(most) = reader.node.at("deploy.placement.max_replicas_per_node")
        && !project.is_for_cluster
        && max_per_node.is_some_and(|most| most < replicas)
    {
        let message = "there are more replicas than this, but all run on this machine regardless";
        reader.diagnostics.warn(most.place(), message, REGARDLESS);
    }
    Placement {
        is_global: false,
        constraints: constraints(reader, project, &machine),
        spread: spread(reader, &machine),
        max_per_node,
        reserved: reserved(reader),
    }
}

/// The node that the daemon is while it is alone: a manager with no label.
fn machine(project: &Project) -> NodeRecord {
    let (hostname, architecture) = match &project.server {
        Some(server) => (server.hostname.clone(), server.architecture.clone()),
        None => (model::host::name(), ARCH.to_owned()),
    };
    let name = hostname.parse().unwrap_or_else(|_| "local".parse().expect("the name is valid"));
    NodeRecord::alone(name, NodeFacts { hostname, architecture, ..NodeFacts::default() })
}

fn constraints(reader: &mut Reader, project: &Project, machine: &NodeRecord) -> Vec<Constraint> {
    let service = reader.node;
    let constraint = |item: &Node| {
        let Some(constraint) = parse(item.text()?) else {
            let hint = "write `KEY == value` or `KEY != value`, such as `node.role == manager`";
            return reader.refuse(item, format!("{} is not a constraint", item.quoted()), hint);
        };
        if project.is_for_cluster && machine.attribute(&constraint.key).is_none() {
            return reader.refuse(
                item,
                format!("no node can meet {}, as its key is unknown", item.quoted()),
                KEYS,
            );
        }
        if !project.is_for_cluster && !constraint.is_met_by(machine) {
            let message =
                format!("this machine does not meet {}, but the service runs here regardless", item.quoted());
            reader.diagnostics.warn(item.place(), message, REGARDLESS);
        }
        Some(constraint)
    };
    service.items_at("deploy.placement.constraints").iter().filter_map(constraint).collect()
}

fn spread(reader: &mut Reader, machine: &NodeRecord) -> Vec<String> {
    let service = reader.node;
    let key = |item: &Node| {
        let is_reported = item.is_invalid() || item.children().any(Node::is_invalid);
        match item.text_at("spread").map(str::trim).filter(|key| is_key(key)) {
            Some(key) if machine.attribute(key).is_some() => return Some(key.to_owned()),
            Some(_) => reader.diagnostics.warn(
                item.place(),
                "this preference is ignored, as its key is unknown",
                KEYS,
            ),
            None if is_reported => {}
            None => {
                let hint = "write `spread: node.labels.NAME`";
                reader.diagnostics.error(item.place(), "this preference names nothing to spread over", hint);
            }
        }
        None
    };
    service.items_at("deploy.placement.preferences").iter().filter_map(key).collect()
}

fn reserved(reader: &mut Reader) -> Resources {
    let service = reader.node;
    let mut amount = |key: &str, read: fn(&Node) -> Option<f64>, hint| {
        let node = said(service, &format!("deploy.resources.reservations.{key}"))?;
        let amount = read(node)?;
        if !amount.is_finite() || amount < 0.0 {
            return reader.refuse(node, format!("a reservation cannot be {}", node.quoted()), hint);
        }
        Some(amount.round() as u64)
    };
    let cpus = amount("cpus", |node| Some(node.float()? * 1000.0), "write a number such as `0.5`");
    let memory = amount("memory", |node| Some(node.int()? as f64), "write a size such as `512m`");
    Resources { cpu_millis: cpus.unwrap_or(0), memory_bytes: memory.unwrap_or(0) }
}

fn parse(text: &str) -> Option<Constraint> {
    let split =
        |operator, equal| text.split_once(operator).map(|(key, value)| (key.trim(), equal, value.trim()));
    let (key, equal, value) = split("==", true).or_else(|| split("!=", false))?;
    let is_value = !value.is_empty() && !value.contains(['=', '!', '"', '\'']);
    (is_key(key) && is_value).then(|| Constraint { key: key.to_owned(), equal, value: value.to_owned() })
}

fn is_key(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}
