//! What a command would change.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CanaryPlan, Opaque};
use crate::adoption::ComposeProject;
use crate::policy::{FailureAction, Order};
use crate::rollout::RolloutKind;
use crate::{Millis, RevisionNumber, RolloutId, ServiceName, StackName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    pub stack: StackName,
    pub kind: RolloutKind,
    /// `None` for a first deploy.
    pub from: Option<RevisionNumber>,
    pub to: RevisionNumber,
    /// Whether anything would change, be it only a policy.
    pub changes: bool,
    /// An unfinished rollout with the same content.
    pub joins: Option<RolloutId>,
    /// An unfinished rollout that this one would end.
    pub supersedes: Option<RolloutId>,
    /// In the order in which they change.
    pub services: Vec<ServicePlan>,
    /// Orphans, and each promise that cannot hold, with why.
    pub warnings: Vec<String>,
    /// What is taken over from Docker Compose: `volumes` as in an ejection, and `containers`, each with `id`,
    /// `name`, `service`, `number`, `running` and `renamed_to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Opaque>")]
    pub adoption: Option<ComposeProject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServicePlan {
    pub name: ServiceName,
    pub action: Action,
    /// What differs: "bundle changed", "environment: PORT added". Never a variable's value.
    pub reasons: Vec<String>,
    pub replicas_before: u32,
    pub replicas: u32,
    pub slots_to_replace: u32,
    /// The services that change before it.
    pub after: Vec<ServiceName>,
    pub order: Order,
    /// Why that order: "it has a TCP port and keeps no data".
    pub order_reason: String,
    /// 0 is all at once.
    pub parallelism: u32,
    #[serde(rename = "delay_ms")]
    pub delay: Millis,
    #[serde(rename = "monitor_ms")]
    pub monitor: Millis,
    pub failure_action: FailureAction,
    /// Whether the first batch will stand alone for `monitor`.
    pub canary: bool,
    /// How an update is put on trial, be it this one or a later one.
    #[serde(default)]
    pub canary_plan: Option<CanaryPlan>,
    /// How readiness is told: "GET /health on port 8080".
    pub ready_by: String,
    /// The hooks that will run, in order: "pre_start step 1, once", "upgrade hook, in each slot".
    #[serde(default)]
    pub hooks: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "PlannedAction")]
pub enum Action {
    Create,
    Replace,
    /// The running instances go on with the new configs and secrets.
    Reload,
    Scale,
    /// Only failed slots are tried again.
    Retry,
    /// Only settings change, which replaces nothing.
    Configure,
    Remove,
    Restart,
    Start,
    Stop,
    Keep,
}

/// What sets two kept revisions apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub stack: StackName,
    pub from: RevisionNumber,
    pub to: RevisionNumber,
    /// Only those that differ, by name.
    pub services: Vec<ServiceDifference>,
    /// What differs outside the services.
    pub differences: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceDifference {
    pub name: ServiceName,
    pub change: Change,
    /// As a plan's reasons, so never a secret or a variable's value. Empty unless it is `changed`.
    pub differences: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ServiceChange")]
pub enum Change {
    Added,
    Removed,
    Changed,
}
