//! The machines of a cluster, as the manager stores them and as they know each other.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::placement::Resources;
use crate::{Digest, Millis, NodeName, Timestamp};

/// Counts from 1 within a cluster, and is never given twice. A machine that is alone is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NodeId(pub u32);

impl NodeId {
    pub const FIRST: Self = Self(1);
    /// Where a pin is until a node fits it.
    pub const NOWHERE: Self = Self(0);

    pub fn is_first(&self) -> bool {
        *self == Self::FIRST
    }
}

impl Default for NodeId {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeRecord {
    pub id: NodeId,
    pub name: NodeName,
    pub role: Role,
    pub availability: Availability,
    pub labels: BTreeMap<String, String>,
    /// As the node last told them.
    pub facts: NodeFacts,
    /// `None` while the machine is alone.
    pub contact: Option<Contact>,
    /// When it had been silent for the cluster's timeout. Cleared once it is heard again.
    pub down_since: Option<Timestamp>,
    /// `node drain --move-stateful`: while it is drained, its stateful slots move too, without their data.
    #[serde(default)]
    pub moves_stateful: bool,
}

/// A manager is an agent too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "NodeRole")]
pub enum Role {
    Manager,
    Agent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Availability {
    #[default]
    Active,
    /// It keeps its slots, and gets no new one.
    Paused,
    /// Its stateless slots move away, and those of global services stop.
    Drain,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeFacts {
    pub hostname: String,
    /// As Rust names it, such as `x86_64`.
    pub architecture: String,
    pub resources: Resources,
    pub engine_labels: BTreeMap<String, String>,
    pub release: String,
}

/// How other machines reach a node, and know it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// The SHA-256 of the public key in its certificate. A certificate with another key is not this node's.
    pub key: Digest,
    /// A name or an address, with no port.
    pub host: String,
    /// Where a manager's daemon takes nodes and clients.
    pub control_port: u16,
    /// Where its proxy takes other nodes' proxies.
    pub traffic_port: u16,
}

/// What every node knows of every other. One that is not listed is locked out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub id: NodeId,
    pub name: NodeName,
    pub role: Role,
    pub contact: Contact,
}

/// What holds for the whole cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// How long a node may be silent before it counts as down.
    pub node_timeout: Millis,
}

impl Default for Settings {
    fn default() -> Self {
        Self { node_timeout: Millis::seconds(30) }
    }
}

impl NodeRecord {
    /// An active manager with no label.
    pub fn alone(name: NodeName, facts: NodeFacts) -> Self {
        Self {
            id: NodeId::FIRST,
            name,
            role: Role::Manager,
            availability: Availability::Active,
            labels: BTreeMap::new(),
            facts,
            contact: None,
            down_since: None,
            moves_stateful: false,
        }
    }

    pub fn peer(&self) -> Option<Peer> {
        Some(Peer { id: self.id, name: self.name.clone(), role: self.role, contact: self.contact.clone()? })
    }
}
