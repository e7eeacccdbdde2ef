//! How a service is updated and restarted.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Millis;

/// `update_config` or `rollback_config`, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdatePolicy {
    /// 0 is all at once.
    pub parallelism: u32,
    pub delay: Millis,
    pub monitor: Millis,
    pub max_failure_ratio: f64,
    pub failure_action: FailureAction,
    /// `None` where the file is silent and the planner chooses.
    pub order: Option<Order>,
}

impl Default for UpdatePolicy {
    fn default() -> Self {
        Self {
            parallelism: 1,
            delay: Millis::ZERO,
            monitor: Millis::seconds(5),
            max_failure_ratio: 0.0,
            failure_action: FailureAction::Rollback,
            order: None,
        }
    }
}

/// A rollback is never itself rolled back: there, `rollback` acts as `pause`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureAction {
    Pause,
    Continue,
    Rollback,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "UpdateOrder")]
pub enum Order {
    StartFirst,
    StopFirst,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RestartPolicy {
    pub condition: RestartCondition,
    /// `None` backs off instead of waiting a fixed time.
    pub delay: Option<Millis>,
    /// Restarts allowed per slot and pin. 0 is no limit.
    pub max_attempts: u32,
    /// Only restarts this recent, looking back from the failure, count toward `max_attempts`.
    pub window: Option<Millis>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestartCondition {
    None,
    #[default]
    OnFailure,
    Any,
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::StartFirst => "start-first",
            Self::StopFirst => "stop-first",
        })
    }
}

impl fmt::Display for FailureAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pause => "pause",
            Self::Continue => "continue",
            Self::Rollback => "rollback",
        })
    }
}
