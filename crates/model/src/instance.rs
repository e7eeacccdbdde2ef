//! One run of a process or a container in a slot, as the agent records and reports it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hook::HookName;
use crate::hook_run::HookFault;
use crate::{Generation, HookNumber, Millis, NodeId, RevisionNumber, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Instance {
    /// Counts from 1 within the slot, on each node anew.
    pub number: u64,
    /// The manager fills it in as it hears of the instance.
    #[serde(default, skip_serializing_if = "NodeId::is_first")]
    pub node: NodeId,
    /// The id of the pin that it runs for. A pin that reloads it takes it over, as its first attempt.
    pub pin: Generation,
    /// Counts from 1 within the pin.
    pub attempt: u32,
    /// How many of its pin's earlier attempts a failed hook has ended. What follows those is no restart.
    #[serde(default)]
    pub failed_hooks: u32,
    /// Follows its pin's revision for as long as it lives.
    pub revision: RevisionNumber,
    pub state: InstanceState,
    /// Whether it gets traffic now. Only a running instance is ready, and a job never is.
    pub ready: bool,
    pub pid: Option<u32>,
    #[serde(default)]
    pub container_id: Option<String>,
    /// Where the node reaches it. `None` is the loopback address.
    #[serde(default)]
    pub address: Option<IpAddr>,
    /// The port at that address for each target.
    pub ports: BTreeMap<u16, u16>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    /// When it first became ready.
    pub ready_at: Option<Timestamp>,
    /// When it first turned unhealthy, by its healthcheck or its `ready` check.
    pub unhealthy_at: Option<Timestamp>,
    /// What its latest failed probe said.
    pub probe_output: Option<String>,
    /// Set once a pin has taken it over.
    #[serde(default)]
    pub reload: Option<Reload>,
    /// Set exactly when `state` is `Ended`.
    pub end: Option<End>,
}

/// How far an instance is on its way to the launch of the pin that took it over. It serves all the while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reload {
    Files,
    Hook,
    /// It has to pass its probe again.
    Probe,
    Done {
        at: Timestamp,
    },
}

/// Only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    Preparing,
    Starting,
    Running,
    Draining,
    Stopping,
    Ended,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// Counts a slot's ends from 1 in the order they were recorded, so each makes one event.
    pub sequence: u64,
    /// When it happened, which may be long before anyone heard.
    pub at: Timestamp,
    pub cause: EndCause,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    /// It exited 0, and its launch allows that.
    Completed,
    /// It ended by itself without completing.
    Exited(Exit),
    CouldNotStart(String),
    /// It was stopped because its healthcheck failed.
    Unhealthy,
    /// A hook that had to pass before it could serve did not.
    HookFailed {
        run: HookNumber,
        hook: HookName,
        fault: HookFault,
    },
    /// It was stopped because its pin left the slot.
    Stopped(StopReason),
    /// It is gone without a trace, as after a reboot.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
    /// The kernel killed it for that. Only the engine can tell; for a process it is signal 9.
    OutOfMemory,
    /// It outlived the supervisor that was its parent, and the kernel did not tell.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    Replaced,
    RolledBack,
    /// It failed in a rollout while the instance that it was to replace still ran.
    Withdrawn,
    /// It was not ready, or had not completed, in time.
    DeadlineMissed,
    Restarted,
    /// By `stop`.
    OnRequest,
    ScaledDown,
    Removed,
    Drained,
    /// Its node no longer met the service's placement.
    Misplaced,
    /// Its slot went on without it while its node was down.
    NodeDown,
}

impl Instance {
    /// One that is yet to be prepared.
    pub fn new(number: u64, pin: Generation, attempt: u32, revision: RevisionNumber, now: Timestamp) -> Self {
        Self {
            number,
            node: NodeId::FIRST,
            pin,
            attempt,
            failed_hooks: 0,
            revision,
            state: InstanceState::Preparing,
            ready: false,
            pid: None,
            container_id: None,
            address: None,
            ports: BTreeMap::new(),
            created_at: now,
            started_at: None,
            ready_at: None,
            unhealthy_at: None,
            probe_output: None,
            reload: None,
            end: None,
        }
    }

    /// Neither ended nor on its way there.
    pub fn is_alive(&self) -> bool {
        self.state <= InstanceState::Running
    }

    /// When it first became ready under its pin's launch. The monitor period counts from there.
    pub fn proving_since(&self) -> Option<Timestamp> {
        match self.reload {
            None => self.ready_at,
            Some(Reload::Done { at }) => Some(at),
            Some(Reload::Files | Reload::Hook | Reload::Probe) => None,
        }
    }

    pub fn is_completed(&self) -> bool {
        self.end.as_ref().is_some_and(|end| end.cause == EndCause::Completed)
    }

    /// How it ended, to follow its slot's name: "exited with code 3 after 12 ms".
    pub fn ending(&self) -> Option<String> {
        let end = self.end.as_ref()?;
        let lifetime: Option<Millis> = self.started_at.map(|started| end.at.since(started));
        Some(match (&end.cause, lifetime) {
            (EndCause::Completed | EndCause::Exited(_), Some(lifetime)) => {
                format!("{} after {}", end.cause, lifetime.max(Millis(1)))
            }
            (cause, _) => cause.to_string(),
        })
    }
}

impl fmt::Display for InstanceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Preparing => "preparing",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Draining => "draining",
            Self::Stopping => "stopping",
            Self::Ended => "ended",
        })
    }
}

impl fmt::Display for EndCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Completed => f.write_str("completed"),
            Self::Exited(Exit::Code(code)) => write!(f, "exited with code {code}"),
            Self::Exited(Exit::Signal(signal)) => write!(f, "was killed by signal {signal}"),
            Self::Exited(Exit::OutOfMemory) => f.write_str("ran out of memory"),
            Self::Exited(Exit::Unknown) => f.write_str("exited with an unknown code"),
            Self::CouldNotStart(cause) => write!(f, "could not start: {cause}"),
            Self::Unhealthy => f.write_str("turned unhealthy"),
            Self::HookFailed { hook, fault, .. } => write!(f, "failed its {hook}, which {fault}"),
            Self::Stopped(StopReason::Replaced) => f.write_str("was replaced by an update"),
            Self::Stopped(StopReason::DeadlineMissed) => f.write_str("missed its deadline"),
            Self::Stopped(StopReason::RolledBack) => f.write_str("was rolled back"),
            Self::Stopped(StopReason::Withdrawn) => f.write_str("was withdrawn"),
            Self::Stopped(StopReason::Restarted) => f.write_str("was restarted"),
            Self::Stopped(StopReason::OnRequest) => f.write_str("was stopped on request"),
            Self::Stopped(StopReason::ScaledDown) => f.write_str("was scaled down"),
            Self::Stopped(StopReason::Removed) => f.write_str("was removed"),
            Self::Stopped(StopReason::Drained) => f.write_str("was stopped as its node was drained"),
            Self::Stopped(StopReason::Misplaced) => {
                f.write_str("was stopped as its node no longer qualified")
            }
            Self::Stopped(StopReason::NodeDown) => f.write_str("was given up while its node was down"),
            Self::Lost => f.write_str("was lost, as in a reboot or with its container"),
        }
    }
}
