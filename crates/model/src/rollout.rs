//! A stored attempt to move slots.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::slot_ranges::SlotRanges;
use crate::stack::Target;
use crate::{
    Generation, InstanceId, Millis, NodeId, RevisionNumber, RolloutId, ServiceName, SlotName, SlotNumber,
    Timestamp,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub id: RolloutId,
    pub kind: RolloutKind,
    /// `None` for a first deploy.
    pub from: Option<RevisionNumber>,
    pub to: RevisionNumber,
    pub state: RolloutState,
    /// Paused on request or for `promote`, and not by a failure.
    #[serde(default)]
    pub held: bool,
    /// The services whose `promote` it is paused for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub awaits: Vec<ServiceName>,
    /// The slots that a restart, start or stop is about. `None` is all.
    #[serde(default)]
    pub slots: Option<SlotRanges>,
    /// `--timeout`: it replaces `stop_grace` for the instances that this stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<Millis>,
    pub direction: Direction,
    /// The ids of the commands that started or joined it, so that one sent twice acts once.
    pub requests: Vec<String>,
    pub started_at: Timestamp,
    /// When it ended, or was paused.
    pub stopped_at: Option<Timestamp>,
    pub reason: Option<String>,
    /// What its trials had found by then, for the summary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdicts: Option<String>,
    /// The work in the current direction, in order.
    pub services: Vec<ServiceRollout>,
    /// Services that going back leaves on the new revision.
    pub kept: Vec<ServiceName>,
    /// The first few, in both directions. The counts come from the slots.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutKind {
    Update,
    Rollback,
    Restart,
    Start,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Running,
    Paused,
    RollingBack,
    Succeeded,
    RolledBack,
    Failed,
    Aborted,
    Superseded,
}

/// `Back` once a failure has turned the rollout around.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Forward,
    Back,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceRollout {
    pub name: ServiceName,
    /// `None` removes the service.
    pub target: Option<Target>,
    /// Services that must be rolled before this one begins.
    pub after: Vec<ServiceName>,
    /// Slots to change at the start: what the failure ratio divides by.
    pub to_change: u32,
    /// False when the rollout only tries its failed slots again.
    pub changed: bool,
    pub phase: Phase,
    pub began_at: Option<Timestamp>,
    /// Why its failures passed the threshold, where the rollout went on regardless.
    pub breach: Option<String>,
    /// It goes stop-first, as no node had room for an extra instance.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cramped: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// A stop-first canary's wait for a slot outside its step. It is void once another canary has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block {
    /// The slot that is down, and its pin.
    pub slot: SlotNumber,
    pub pin: Option<Generation>,
    /// No report can tell this, as a node forgets old instances.
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ServicePhase")]
pub enum Phase {
    Waiting,
    /// The first batch stands alone, or the canary goes through its steps.
    Canary,
    Rolling,
    /// Every slot has become ready or has failed. Monitor periods may still be running.
    Rolled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "SlotFailure")]
pub struct Failure {
    pub slot: SlotName,
    /// Whose log tells the story: an instance, or the run of a hook.
    pub instance: Option<InstanceId>,
    /// Where that log is.
    #[serde(default, skip_serializing_if = "NodeId::is_first")]
    pub node: NodeId,
    pub at: Timestamp,
    /// Follows the slot's name: "exited with code 3 after 12 ms".
    pub cause: String,
    pub probe_output: Option<String>,
}

impl RolloutKind {
    /// The other kinds change whether slots run, and leave each on its revision.
    pub fn changes_revision(self) -> bool {
        matches!(self, Self::Update | Self::Rollback)
    }
}

impl RolloutState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Paused | Self::RollingBack)
    }

    /// Neither ended nor waiting for a person.
    pub fn is_moving(self) -> bool {
        matches!(self, Self::Running | Self::RollingBack)
    }
}

impl Rollout {
    /// What a command that waits for this rollout exits with. `None` while it still has to wait.
    pub fn exit_code(&self) -> Option<u8> {
        match self.state {
            RolloutState::Running | RolloutState::RollingBack => None,
            RolloutState::Succeeded => Some(0),
            RolloutState::RolledBack => Some(3),
            RolloutState::Paused if self.held => Some(5),
            RolloutState::Paused | RolloutState::Failed => Some(4),
            RolloutState::Aborted | RolloutState::Superseded => Some(6),
        }
    }

    /// Whether a failure is acted on now: it is moving, or only waits for `promote`.
    pub fn is_judged(&self) -> bool {
        self.state.is_moving() || !self.awaits.is_empty()
    }

    pub fn service(&self, name: &ServiceName) -> Option<&ServiceRollout> {
        self.services.iter().find(|service| service.name == *name)
    }

    pub fn selects(&self, slot: SlotNumber) -> bool {
        self.slots.as_ref().is_none_or(|slots| slots.contains(slot))
    }

    /// Whether it is taking services back, on request or after a failure.
    pub fn goes_back(&self) -> bool {
        self.kind == RolloutKind::Rollback || self.direction == Direction::Back
    }
}

impl fmt::Display for RolloutKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Update => "update",
            Self::Rollback => "rollback",
            Self::Restart => "restart",
            Self::Start => "start",
            Self::Stop => "stop",
        })
    }
}

impl fmt::Display for RolloutState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::RollingBack => "rolling back",
            Self::Succeeded => "succeeded",
            Self::RolledBack => "rolled back",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
            Self::Superseded => "superseded",
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.slot, self.cause)
    }
}
