//! The daemon as a process.

use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::cluster::Role;
use crate::{NodeName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DaemonStatus {
    pub pid: u32,
    /// The supervisor, then each proxy.
    pub helper_pids: Vec<u32>,
    pub version: String,
    pub binary: PathBuf,
    pub data_dir: PathBuf,
    /// Changes with every start and upgrade.
    pub started_at: Timestamp,
    /// The socket of the Docker engine that it uses, once a stack has needed one.
    #[serde(default)]
    pub engine: Option<PathBuf>,
    /// How many it has.
    pub stacks: u32,
    /// What keeps the daemon from its work, such as a full disk.
    pub problems: Vec<String>,
    /// This daemon's own. `None` on a machine that is alone, like `role`.
    #[serde(default)]
    pub node: Option<NodeName>,
    #[serde(default)]
    pub role: Option<Role>,
    /// The address of the leader that it is linked to, which may be itself.
    #[serde(default)]
    pub leader: Option<String>,
    #[serde(default)]
    pub settings: DaemonSettings,
}

/// What `daemon set` keeps in the data folder. Each node has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DaemonSettings {
    /// Where `/metrics` is served to anyone who can connect, as `IP:PORT`.
    pub metrics: Option<SocketAddr>,
    /// Of the logs of the daemon, the supervisor and the proxy.
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// A setting that is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsChange {
    /// `IP:PORT`, where port 0 picks a free one and keeps it. `null` closes the listener.
    #[serde(deserialize_with = "given", skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Option<SocketAddr>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_format: Option<LogFormat>,
}

/// Tells `null` from a field that is left out.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UpgradeRequest {
    /// An absolute path.
    pub binary: PathBuf,
}
