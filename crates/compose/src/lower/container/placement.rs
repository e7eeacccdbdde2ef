//! `deploy.placement`, against the one machine that there is. It is a manager, and has no labels.

use std::env::consts::ARCH;

use super::engine::said;
use crate::lower::read::Reader;
use crate::tree::Node;

const REGARDLESS: &str = "this build runs everything on one machine; remove it if that is what you want";

pub fn check(reader: &mut Reader) {
    let service = reader.node;
    for item in service.items_at("deploy.placement.constraints") {
        match item.text().map(Constraint::parse) {
            Some(None) => {
                let hint = "write `KEY == value` or `KEY != value`, such as `node.role == manager`";
                reader.diagnostics.error(
                    item.place(),
                    format!("{} is not a constraint", item.quoted()),
                    hint,
                );
            }
            Some(Some(constraint)) if !constraint.is_met() => {
                let message = format!(
                    "this machine does not meet {}, but the service runs here regardless",
                    item.quoted()
                );
                reader.diagnostics.warn(item.place(), message, REGARDLESS);
            }
            _ => {}
        }
    }
    // Any spread over one machine is even.
    for item in service.items_at("deploy.placement.preferences") {
        let is_reported = item.is_invalid() || item.children().any(Node::is_invalid);
        if !is_reported && !item.text_at("spread").is_some_and(|key| is_key(key.trim())) {
            let hint = "write `spread: node.labels.NAME`";
            reader.diagnostics.error(item.place(), "this preference names nothing to spread over", hint);
        }
    }
    let replicas = service.at("deploy.replicas").or(service.get("scale")).and_then(Node::int);
    if let Some(most) =
        said(service, "deploy.placement.max_replicas_per_node").filter(|most| most.int() < replicas)
    {
        let message = "there are more replicas than this, but all run on this machine regardless";
        reader.diagnostics.warn(most.place(), message, REGARDLESS);
    }
}

/// In lower case, since Swarm compares without regard to case.
struct Constraint {
    key: String,
    equal: bool,
    value: String,
}

impl Constraint {
    fn parse(text: &str) -> Option<Self> {
        let split =
            |operator, equal| text.split_once(operator).map(|(key, value)| (key.trim(), equal, value.trim()));
        let (key, equal, value) = split("==", true).or_else(|| split("!=", false))?;
        let is_value = !value.is_empty() && !value.contains(['=', '!', '"', '\'']);
        (is_key(key) && is_value).then(|| Self {
            key: key.to_lowercase(),
            equal,
            value: value.to_lowercase(),
        })
    }

    fn is_met(&self) -> bool {
        let value = self.value.as_str();
        let matches = match self.key.as_str() {
            "node.role" => value == "manager",
            "node.platform.os" => value == "linux",
            "node.platform.arch" => {
                value == ARCH || matches!((ARCH, value), ("x86_64", "amd64") | ("aarch64", "arm64"))
            }
            "node.hostname" => std::fs::read_to_string("/proc/sys/kernel/hostname")
                .is_ok_and(|hostname| hostname.trim().eq_ignore_ascii_case(value)),
            "node.id" => false,
            key if key.starts_with("node.labels.") || key.starts_with("engine.labels.") => false,
            _ => return false,
        };
        matches == self.equal
    }
}

fn is_key(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}
