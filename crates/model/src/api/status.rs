//! A stack as it is now, and how it came to be.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CanaryStatus, Diagnosis, NodeState, SlotStatus};
use crate::event::Event;
use crate::instance::{Exit, InstanceState};
use crate::port::Transport;
use crate::rollout::{Failure, Phase, RolloutKind, RolloutState};
use crate::wait::Wait;
use crate::{InstanceId, NodeName, RevisionNumber, RolloutId, ServiceName, SlotNumber, StackName, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StackStatus {
    pub stack: StackName,
    /// The current revision.
    pub revision: Option<RevisionNumber>,
    /// The latest rollout.
    pub rollout: Option<RolloutStatus>,
    pub services: Vec<ServiceStatus>,
    /// What keeps the daemon from its work, such as a full disk.
    pub problems: Vec<String>,
    /// What a reboot, a restart or a rollback would not get past.
    #[serde(default)]
    pub warnings: Vec<Diagnosis>,
    /// Whether there is more than one node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_cluster: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutStatus {
    pub id: RolloutId,
    pub kind: RolloutKind,
    /// `None` for a first deploy.
    pub from: Option<RevisionNumber>,
    pub to: RevisionNumber,
    pub state: RolloutState,
    /// Why it failed, is paused or ended early.
    pub reason: Option<String>,
    /// What a command that waits for it exits with. `None` while that still has to wait.
    pub exit_code: Option<u8>,
    /// The services whose `promote` it is paused for.
    #[serde(default)]
    pub awaits: Vec<ServiceName>,
    /// The state and its cause as one statement: the last line of such a command.
    pub summary: String,
    pub started_at: Timestamp,
    /// When it ended, or was paused.
    pub stopped_at: Option<Timestamp>,
    /// The first few, in both directions.
    pub failures: Vec<Failure>,
    /// Those with something to change in the current direction. Only the latest rollout has any.
    pub services: Vec<ServiceProgress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceProgress {
    pub name: ServiceName,
    pub phase: Phase,
    /// `None` for a service that is being removed.
    pub revision: Option<RevisionNumber>,
    pub replicas: u32,
    /// Slots that are ready, or completed, on the target.
    pub ready: u32,
    /// Slots that have failed.
    pub failed: u32,
    /// Why it is not moving.
    pub waits: Vec<Wait>,
    /// Set once the service has been put on trial.
    #[serde(default)]
    pub canary: Option<CanaryStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceStatus {
    pub name: ServiceName,
    pub replicas: u32,
    /// Slots with a ready instance.
    pub ready: u32,
    /// Slots whose work is completed.
    pub completed: u32,
    /// Slots that were stopped on request.
    #[serde(default)]
    pub stopped: u32,
    pub ports: Vec<PortStatus>,
    /// Those that have not ended; with `all`, the rest too.
    pub instances: Vec<InstanceStatus>,
    /// Those that are wanted, and those that still have something to stop or a hook to run.
    #[serde(default)]
    pub slots: Vec<SlotStatus>,
    /// For each slot that has a failed hook, or no instance though it should:
    /// "web.2 exited with code 1 after 3 s and is not restarted".
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortStatus {
    /// `None` is every address.
    pub host_ip: Option<std::net::IpAddr>,
    /// The port on the host.
    pub published: u16,
    /// The service's own port.
    pub target: u16,
    pub protocol: Transport,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct InstanceStatus {
    pub id: InstanceId,
    pub slot: SlotNumber,
    pub revision: RevisionNumber,
    pub state: InstanceState,
    /// Whether it gets traffic now.
    pub ready: bool,
    pub node: NodeName,
    /// Unless its node is ready, the rest is what was last heard, and the instance does not count as ready.
    #[serde(default, skip_serializing_if = "NodeState::is_ready")]
    pub node_state: NodeState,
    pub pid: Option<u32>,
    pub container_id: Option<String>,
    /// How many instances before it have ended in its slot since that was last rolled.
    pub restarts: u32,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Why it ended.
    pub reason: Option<String>,
    /// Set when it exited by itself.
    pub exit_code: Option<i32>,
    /// The signal that killed it.
    pub signal: Option<i32>,
    /// What its latest failed probe said.
    pub probe_output: Option<String>,
}

impl Exit {
    pub fn code(self) -> Option<i32> {
        if let Self::Code(code) = self { Some(code) } else { None }
    }

    pub fn signal(self) -> Option<i32> {
        match self {
            Self::Signal(signal) => Some(signal),
            Self::OutOfMemory => Some(9),
            Self::Code(_) | Self::Unknown => None,
        }
    }
}

/// One line of the stream that follows a rollout. The stream ends after one with an exit code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub rollout: RolloutStatus,
    /// The rollout's events that this stream has not yet carried.
    pub events: Vec<Event>,
    /// What keeps the daemon from its work, such as a full disk.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StackSummary {
    pub stack: StackName,
    pub revision: Option<RevisionNumber>,
    /// Of the latest rollout.
    pub state: Option<RolloutState>,
    /// Of the latest rollout. It tells a pause that waits for a person, 5, from one by failure.
    #[serde(default)]
    pub exit_code: Option<u8>,
    /// The latest rollout's state and its cause as one statement.
    #[serde(default)]
    pub summary: Option<String>,
    pub services: u32,
    /// Of all its services together.
    pub replicas: u32,
    /// Slots that are ready or completed.
    pub ready: u32,
    /// What keeps the daemon from its work, such as a full disk.
    pub problems: Vec<String>,
}

/// Oldest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub stack: StackName,
    pub revisions: Vec<RevisionSummary>,
    pub rollouts: Vec<RolloutStatus>,
    /// Where a rollback that names no revision would go.
    #[serde(default)]
    pub rollback_to: Option<RevisionNumber>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionSummary {
    pub revision: RevisionNumber,
    pub created_at: Timestamp,
    pub current: bool,
    /// A rollout to it succeeded.
    pub good: bool,
    /// Services that differ from the kept revision before it.
    pub changed: Vec<ServiceName>,
}
