//! A stack and its revisions as the manager stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::adoption::Adoption;
use crate::spec::StackSpec;
use crate::{Generation, Millis, RevisionNumber, ServiceName, StackName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stack {
    pub name: StackName,
    pub generation: Generation,
    /// The revision that the stack is on, or on its way to.
    pub revision: RevisionNumber,
    /// What each service should run now.
    pub targets: BTreeMap<ServiceName, Target>,
    /// The way back: `targets` as they were when a rollout last succeeded or was rolled back.
    pub origins: BTreeMap<ServiceName, Target>,
    /// The generation at that time. A slot with a later pin has moved since.
    pub settled: Generation,
    /// Revisions that succeeded, oldest first. A rollback drops those after the one it reaches.
    pub good: Vec<RevisionNumber>,
    /// The revisions whose service-wide `pre_start` steps have passed, in the order in which they did.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pre_started: BTreeMap<ServiceName, Vec<RevisionNumber>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Adoption>,
    /// Set by `down` and `eject`.
    pub removal: Option<Removal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub revision: RevisionNumber,
    pub replicas: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    /// Whether the data goes too.
    pub volumes: bool,
    /// Docker Compose goes on with the data.
    #[serde(default)]
    pub ejects: bool,
    /// `--timeout`: it replaces `stop_grace` for the instances that this stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub number: RevisionNumber,
    pub created_at: Timestamp,
    pub spec: Arc<StackSpec>,
}
