//! What the resolver makes of a slot: there is work under way, a reason to wait, or nothing to do.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hook::HookName;
use crate::{ServiceName, SlotKey, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    #[default]
    Idle,
    Working(Work),
    Waiting(Hindrance),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    Hook(HookName),
    Starting,
    Reloading,
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hindrance {
    NodeLock {
        hook: HookName,
        /// `None` when the lock is free, and it is another slot's turn.
        holder: Option<SlotKey>,
    },
    /// The instance runs, and has yet to pass its probe.
    Readiness,
    Restart {
        at: Timestamp,
    },
    /// A hook has failed or was interrupted. With no time, a rollout decides what follows.
    Retry {
        hook: HookName,
        at: Option<Timestamp>,
    },
    /// That service is coming back, as after a reboot.
    Dependency {
        service: ServiceName,
    },
    /// The node has been down, and what became of the slot's containers is not known yet.
    Engine,
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hook(hook) => write!(f, "running its {hook}"),
            Self::Starting => f.write_str("starting an instance"),
            Self::Reloading => f.write_str("rewriting its configs and secrets"),
            Self::Stopping => f.write_str("stopping an instance"),
        }
    }
}

impl fmt::Display for Hindrance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeLock { hook, holder: Some(holder) } => {
                write!(f, "waiting for the node's lock, which {holder} holds, to run its {hook}")
            }
            Self::NodeLock { hook, holder: None } => {
                write!(f, "waiting for the node's lock to run its {hook}")
            }
            Self::Dependency { service } => write!(f, "waiting for {service} to come back"),
            Self::Engine => f.write_str("waiting for the Docker engine"),
            Self::Readiness => f.write_str("waiting for its instance to be ready"),
            Self::Restart { .. } => f.write_str("waiting to restart its instance"),
            Self::Retry { hook, at: Some(_) } => write!(f, "waiting to try its {hook} again"),
            Self::Retry { hook, at: None } => write!(f, "waiting for the rollout, as its {hook} failed"),
        }
    }
}
