//! The daemon as a process.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cluster::Role;
use crate::{NodeName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub stacks: u32,
    pub problems: Vec<String>,
    /// This daemon's own. `None` on a machine that is alone, like `role`.
    #[serde(default)]
    pub node: Option<NodeName>,
    #[serde(default)]
    pub role: Option<Role>,
    /// The address of the leader that it is linked to, which may be itself.
    #[serde(default)]
    pub leader: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeRequest {
    /// An absolute path.
    pub binary: PathBuf,
}
