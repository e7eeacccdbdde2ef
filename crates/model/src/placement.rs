//! Which nodes a service may run on.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cluster::{NodeRecord, Role};

/// Not part of a launch: a change that a slot's node still meets replaces nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// One slot on each node that meets the constraints.
    pub is_global: bool,
    pub constraints: Vec<Constraint>,
    /// The keys to spread over, the weightiest first.
    pub spread: Vec<String>,
    pub max_per_node: Option<u32>,
    pub reserved: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constraint {
    pub key: String,
    pub equal: bool,
    pub value: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// In thousandths of a core.
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

impl Placement {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Constraint {
    /// As in Swarm, case plays no part, a missing label equals nothing, and no node meets an unknown key.
    pub fn is_met_by(&self, node: &NodeRecord) -> bool {
        let Some(value) = node.attribute(&self.key) else { return false };
        let is_alias = matches!(
            (&*self.key.to_ascii_lowercase(), &*value, &*self.value.to_ascii_lowercase()),
            ("node.platform.arch", "x86_64", "amd64")
                | ("node.platform.arch", "aarch64", "arm64")
                | ("node.role", "worker", "agent")
        );
        (is_alias || value.eq_ignore_ascii_case(&self.value)) == self.equal
    }
}

impl fmt::Display for Constraint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.key, if self.equal { "==" } else { "!=" }, self.value)
    }
}

impl NodeRecord {
    /// What a key of a constraint or a preference stands for here: empty for a missing label, `None` if unknown.
    pub fn attribute(&self, key: &str) -> Option<Cow<'_, str>> {
        fn label<'a>(labels: &'a BTreeMap<String, String>, name: &str) -> &'a str {
            labels.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or("", |(_, value)| value)
        }
        let key = key.to_ascii_lowercase();
        Some(Cow::Borrowed(match key.as_str() {
            "node.id" => return Some(self.id.to_string().into()),
            "node.name" => self.name.as_str(),
            "node.hostname" => &self.facts.hostname,
            "node.role" if self.role == Role::Manager => "manager",
            "node.role" => "worker",
            "node.platform.os" => "linux",
            "node.platform.arch" => &self.facts.architecture,
            key => match key.strip_prefix("node.labels.") {
                Some(name) => label(&self.labels, name),
                None => label(&self.facts.engine_labels, key.strip_prefix("engine.labels.")?),
            },
        }))
    }
}
