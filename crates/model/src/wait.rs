//! Why a rollout is not moving. Being blocked is data: every interface shows these same reasons.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{ServiceName, SlotName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Service {
        service: ServiceName,
    },
    /// Stop-first services take turns, since they may form a quorum.
    Turn {
        service: ServiceName,
    },
    Ready {
        slot: SlotName,
        until: Timestamp,
    },
    Completion {
        slot: SlotName,
        until: Timestamp,
    },
    Canary {
        until: Timestamp,
    },
    Monitor {
        until: Timestamp,
    },
    Delay {
        until: Timestamp,
    },
    Stop {
        slot: SlotName,
    },
    /// A service is removed only after the rest of the rollout has succeeded.
    Rest,
}

impl Wait {
    /// When the wait ends at the latest, if it has such a time.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Ready { until, .. }
            | Self::Completion { until, .. }
            | Self::Canary { until }
            | Self::Monitor { until }
            | Self::Delay { until } => Some(*until),
            Self::Service { .. } | Self::Turn { .. } | Self::Stop { .. } | Self::Rest => None,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { service } => write!(f, "waiting for {service}"),
            Self::Turn { service } => write!(f, "waiting for {service}, as stop-first services take turns"),
            Self::Ready { slot, .. } => write!(f, "waiting for {slot} to be ready"),
            Self::Completion { slot, .. } => write!(f, "waiting for {slot} to complete"),
            Self::Canary { .. } => f.write_str("watching the first batch"),
            Self::Monitor { .. } => f.write_str("watching the new instances"),
            Self::Delay { .. } => f.write_str("waiting out the delay"),
            Self::Stop { slot } => write!(f, "waiting for {slot} to drain and stop"),
            Self::Rest => f.write_str("waiting for the other services"),
        }
    }
}
