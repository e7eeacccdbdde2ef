//! The bodies of the HTTP API, which are also what `--format json` prints. docs/api.md has the routes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::instance::{Exit, InstanceState};
use crate::policy::{FailureAction, Order};
use crate::port::Transport;
use crate::rollout::{Failure, Phase, RolloutKind, RolloutState};
use crate::slot_ranges::SlotRanges;
use crate::spec::StackSpec;
use crate::wait::Wait;
use crate::{
    Digest, InstanceId, Millis, NodeName, RevisionNumber, RolloutId, ServiceName, SlotNumber, StackName,
    Timestamp,
};

/// The body of every answer that is not 2xx.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
    /// What in the file is at fault, so that a client can point at the line.
    pub subject: Option<Subject>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// Bad input or an impossible plan. Nothing changed.
    Refused,
    NotFound,
    /// The daemon is starting or stopping. The same request may be sent again.
    Unavailable,
    #[serde(other)]
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub service: ServiceName,
    /// An index into the launch's `ports`.
    pub port: Option<usize>,
}

impl ApiError {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), hint: None, subject: None }
    }

    pub fn refused(message: impl ToString) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(ErrorKind::Internal, message)
    }

    #[must_use]
    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    #[must_use]
    pub fn about(self, service: &ServiceName, port: Option<usize>) -> Self {
        Self { subject: Some(Subject { service: service.clone(), port }), ..self }
    }
}

/// For `up` and `plan`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpRequest {
    /// Chosen by the client, so that a request sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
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
    /// In the file, under a profile that is not active. They are no orphans.
    #[serde(default)]
    pub inactive: Vec<ServiceName>,
    /// The bytes of configs and secrets in base64, by the digests that `spec` names.
    #[serde(default)]
    pub files: BTreeMap<Digest, String>,
    /// The socket of the engine that has the images.
    #[serde(default)]
    pub engine: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollbackRequest {
    #[serde(default)]
    pub request: Option<String>,
    #[serde(default)]
    pub revision: Option<RevisionNumber>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScaleRequest {
    #[serde(default)]
    pub request: Option<String>,
    pub replicas: BTreeMap<ServiceName, u32>,
}

/// For `restart`, `start` and `stop`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotsRequest {
    #[serde(default)]
    pub request: Option<String>,
    /// Empty is all.
    #[serde(default)]
    pub services: Vec<ServiceName>,
    #[serde(default)]
    pub slots: Option<SlotRanges>,
}

/// What a person can do to the rollout that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steer {
    Pause,
    Resume,
    Abort,
}

/// The answer to every command that starts or steers a rollout. What it says is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    /// `None` when there is nothing to do and the stack is ready.
    pub rollout: Option<RolloutId>,
    pub plan: Plan,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub stack: StackName,
    pub kind: RolloutKind,
    pub from: Option<RevisionNumber>,
    pub to: RevisionNumber,
    /// Whether anything would change, be it only a policy.
    pub changes: bool,
    /// An unfinished rollout with the same content.
    pub joins: Option<RolloutId>,
    pub supersedes: Option<RolloutId>,
    /// In the order in which they change.
    pub services: Vec<ServicePlan>,
    /// Orphans, and each promise that cannot hold, with why.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServicePlan {
    pub name: ServiceName,
    pub action: Action,
    /// What differs: "bundle changed", "environment: PORT added". Never a variable's value.
    pub reasons: Vec<String>,
    pub replicas_before: u32,
    pub replicas: u32,
    pub slots_to_replace: u32,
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
    /// How readiness is told: "GET /health on port 8080".
    pub ready_by: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Replace,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackStatus {
    pub stack: StackName,
    pub revision: Option<RevisionNumber>,
    /// The latest rollout.
    pub rollout: Option<RolloutStatus>,
    pub services: Vec<ServiceStatus>,
    /// What keeps the daemon from its work, such as a full disk.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutStatus {
    pub id: RolloutId,
    pub kind: RolloutKind,
    pub from: Option<RevisionNumber>,
    pub to: RevisionNumber,
    pub state: RolloutState,
    pub reason: Option<String>,
    /// What a command that waits for it exits with. `None` while that still has to wait.
    pub exit_code: Option<u8>,
    /// The state and its cause as one statement: the last line of such a command.
    pub summary: String,
    pub started_at: Timestamp,
    /// When it ended, or was paused.
    pub stopped_at: Option<Timestamp>,
    pub failures: Vec<Failure>,
    /// Those with something to change in the current direction. Only the latest rollout has any.
    pub services: Vec<ServiceProgress>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceProgress {
    pub name: ServiceName,
    pub phase: Phase,
    /// `None` for a service that is being removed.
    pub revision: Option<RevisionNumber>,
    pub replicas: u32,
    /// Slots that are ready, or completed, on the target.
    pub ready: u32,
    pub failed: u32,
    pub waits: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// For each slot that has no instance and should: "web.2 exited with code 1 after 3 s and is not restarted".
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PortStatus {
    pub host_ip: Option<std::net::IpAddr>,
    pub published: u16,
    pub target: u16,
    pub protocol: Transport,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InstanceStatus {
    pub id: InstanceId,
    pub slot: SlotNumber,
    pub revision: RevisionNumber,
    pub state: InstanceState,
    pub ready: bool,
    pub node: NodeName,
    pub pid: Option<u32>,
    pub container_id: Option<String>,
    /// Earlier instances of its pin.
    pub restarts: u32,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Why it ended.
    pub reason: Option<String>,
    /// Set when it exited by itself.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub probe_output: Option<String>,
}

impl Exit {
    pub fn code(self) -> Option<i32> {
        if let Self::Code(code) = self { Some(code) } else { None }
    }

    pub fn signal(self) -> Option<i32> {
        if let Self::Signal(signal) = self { Some(signal) } else { None }
    }
}

/// One line of the stream that follows a rollout. The stream ends after one with an exit code.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub rollout: RolloutStatus,
    /// The rollout's events that this stream has not yet carried.
    pub events: Vec<Event>,
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackSummary {
    pub stack: StackName,
    pub revision: Option<RevisionNumber>,
    /// Of the latest rollout.
    pub state: Option<RolloutState>,
    pub services: u32,
    pub replicas: u32,
    /// Slots that are ready or completed.
    pub ready: u32,
    pub problems: Vec<String>,
}

/// Oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    pub stack: StackName,
    pub revisions: Vec<RevisionSummary>,
    pub rollouts: Vec<RolloutStatus>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionSummary {
    pub revision: RevisionNumber,
    pub created_at: Timestamp,
    pub current: bool,
    /// A rollout to it succeeded.
    pub good: bool,
    /// Services that differ from the kept revision before it.
    pub changed: Vec<ServiceName>,
}

/// Which log lines to send.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LogQuery {
    /// Empty is all.
    pub services: Vec<ServiceName>,
    pub instance: Option<InstanceId>,
    /// Only the last so many lines of each instance.
    pub tail: Option<usize>,
    pub follow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Timestamp,
    pub instance: InstanceId,
    pub stream: Stream,
    /// Without its line ending. Bytes that are not UTF-8 are replaced.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpgradeRequest {
    /// An absolute path.
    pub binary: PathBuf,
}
