//! A one-off: what `run` starts. It has a service's surroundings, and is no instance of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::UpRequest;
use crate::{NodeName, ServiceName, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OneOffRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    pub id: u64,
    pub service: ServiceName,
    /// What `up` would send, with the service changed as the one-off is to differ. No revision is made.
    pub up: UpRequest,
    #[serde(default)]
    pub options: OneOffOptions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct OneOffOptions {
    /// The default is `STACK-SERVICE-run-` and the id.
    pub name: Option<String>,
    /// The node starts it. Otherwise the client does, with its own stdin, stdout and stderr.
    pub detach: bool,
    /// A container goes when it ends, with its anonymous volumes.
    pub remove: bool,
    pub labels: BTreeMap<String, String>,
    /// For a process that is not detached: the client's soft `RLIMIT_LOCKS`, by which the node finds it.
    pub mark: Option<u64>,
    /// In a cluster: where it runs. The default is the leader's node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OneOff {
    pub name: String,
    pub service: ServiceName,
    pub created_at: Timestamp,
    pub running: bool,
    /// Of a process.
    pub pid: Option<u32>,
    pub container_id: Option<String>,
    /// Only in the answer to the request, and only if the client is to run it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<OneOffProcess>,
    /// Where the output of a detached process goes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OneOffProcess {
    pub command: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub working_dir: PathBuf,
}
