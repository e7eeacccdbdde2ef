//! A stack's record of what happened.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{RolloutId, ServiceName, SlotNumber, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Counts from 1 within a stack.
    pub sequence: u64,
    pub at: Timestamp,
    pub kind: EventKind,
    pub rollout: Option<RolloutId>,
    pub service: Option<ServiceName>,
    pub slot: Option<SlotNumber>,
    /// A whole statement that names its subject: "web.1 is ready on revision 3".
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    RolloutStarted,
    RolloutRollingBack,
    RolloutPaused,
    RolloutResumed,
    RolloutEnded,
    /// A stated step of a canary begins.
    CanaryStep,
    CanaryPassed,
    /// The canary stayed healthy and goes on, with not enough evidence to call it harmless.
    CanaryUnproven,
    CanaryHeld,
    CanaryPromoted,
    CanaryFailed,
    SlotTakenUp,
    SlotReady,
    SlotFailed,
    SlotRemoved,
    /// It is given a node, or goes to another.
    SlotMoved,
    InstanceEnded,
    /// A run of a hook or an action passed, or was cancelled or interrupted.
    HookEnded,
    HookFailed,
    /// A step of an adoption.
    Handover,
    /// From a later release.
    #[serde(other)]
    Other,
}
