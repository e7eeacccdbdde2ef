//! The commands that change a stack, and their answers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::adoption::ComposeContainer;
use crate::slot_ranges::SlotRanges;
use crate::spec::StackSpec;
use crate::{Digest, Millis, RevisionNumber, RolloutId, ServiceName};

/// For `up` and `plan`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UpRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    /// The resolved stack. Only the command line makes one.
    #[schemars(with = "Opaque")]
    pub spec: StackSpec,
    /// The services to take from `spec`; the others stay as they are. Empty is all.
    #[serde(default)]
    pub services: Vec<ServiceName>,
    #[serde(default)]
    pub no_deps: bool,
    #[serde(default)]
    pub force_recreate: bool,
    #[serde(default)]
    pub remove_orphans: bool,
    /// Stores the rollout, and holds it until `resume`.
    #[serde(default)]
    pub paused: bool,
    /// `--timeout`: it replaces `stop_grace` for the instances that this stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<Millis>,
    /// In the file, under a profile that is not active. They are no orphans.
    #[serde(default)]
    pub inactive: Vec<ServiceName>,
    /// The bytes of configs and secrets in base64, by the digests that `spec` names.
    #[serde(default)]
    pub files: BTreeMap<Digest, String>,
    /// The socket of the engine that has the images.
    #[serde(default)]
    pub engine: Option<PathBuf>,
    /// Takes the project over from Docker Compose, if that has it.
    #[serde(default)]
    pub adopt: bool,
    /// What there is to adopt. The daemon looks for itself.
    #[serde(skip)]
    pub composed: Vec<ComposeContainer>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RollbackRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    /// The default is where `rollwright rollback` goes with no revision.
    #[serde(default)]
    pub revision: Option<RevisionNumber>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScaleRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    pub replicas: BTreeMap<ServiceName, u32>,
}

/// For `restart`, `start` and `stop`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SlotsRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    /// Empty is all.
    #[serde(default)]
    pub services: Vec<ServiceName>,
    /// The default is all.
    #[serde(default)]
    pub slots: Option<SlotRanges>,
    /// `--timeout`: it replaces `stop_grace` for the instances that this stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<Millis>,
}

/// What a person can do to the rollout that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    Pause,
    Resume,
    Abort,
}

/// The answer to every command that starts or steers a rollout. What it says is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Accepted {
    /// `None` when there is nothing to do and the stack is ready.
    pub rollout: Option<RolloutId>,
    pub plan: Plan,
}

/// The answer to `down`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Removed {
    /// Whether there was a stack.
    pub removed: bool,
    /// The `pre_stop` and `remove` hooks that failed on the way. The stack's events and logs have gone with it.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// An answer with nothing to tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

/// In the API's description, an object whose fields are no part of the interface.
pub type Opaque = serde_json::Map<String, serde_json::Value>;
