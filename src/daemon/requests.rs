//! What the `cluster` and `node` verbs send and get.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::{Millis, NodeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is left out stays as it is on a member, and takes its default elsewhere.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Place {
    /// This node's name.
    pub name: Option<NodeName>,
    /// The host by which other nodes reach it.
    pub advertise: Option<String>,
    /// The address that its two ports are bound to.
    pub listen: Option<IpAddr>,
    /// The control port.
    pub port: Option<u16>,
    /// Where its proxy takes other nodes' proxies.
    pub traffic_port: Option<u16>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InitRequest {
    #[serde(flatten)]
    pub place: Place,
    /// How long a node may be silent before it counts as down.
    pub node_timeout: Option<Millis>,
    pub certificate_lifetime: Option<Millis>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct JoinRequest {
    /// A manager's `HOST:PORT`.
    pub address: String,
    pub token: String,
    #[serde(flatten)]
    pub place: Place,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "MembershipChange")]
pub struct Changed {
    /// The daemon starts again, in its new role.
    pub restarts: bool,
    /// Where others reach this node's control port, if it is a manager.
    pub address: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StoreKind {
    Sqlite,
    Etcd,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterStatus {
    /// `None` while no leader answers. Nothing is known of the nodes then.
    pub leader: Option<NodeName>,
    /// An agent knows it only from the leader.
    pub store: Option<StoreKind>,
    /// Each `HOST:PORT`. A machine that is alone has none.
    pub managers: Vec<String>,
    pub nodes: Option<u32>,
    /// The nodes that the leader does not hear.
    pub silent: Vec<NodeName>,
    pub node_timeout: Option<Millis>,
    pub problems: Vec<String>,
}
