//! One slot: what it is doing, its hooks and its actions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ActionName, InstanceId, SlotNumber, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SlotStatus {
    pub slot: SlotNumber,
    pub activity: SlotActivity,
    /// What it works on, or why it waits: "waiting for the node's lock to run its install hook".
    pub reason: Option<String>,
    /// The key of the hook that it runs, or waits to run.
    pub hook: Option<String>,
    /// The last line of `update_status`.
    pub status: Option<String>,
    pub failed_hook: Option<FailedHookStatus>,
    /// It is no longer wanted, and is listed only until its instances and its `remove` hook have ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// It was stopped on request.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stopped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotActivity {
    Idle,
    Working,
    Waiting,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FailedHookStatus {
    /// Its key in the file.
    pub hook: String,
    /// Tells the steps of one hook apart: "pre_start step 2".
    pub name: String,
    /// Follows the name: "exited with code 3".
    pub reason: String,
    /// The last line of its output.
    pub line: Option<String>,
    /// How often in a row.
    pub failures: u32,
    /// `None` while a rollout decides what follows, and while the hook runs again.
    pub retry_at: Option<Timestamp>,
    /// The id of its log, and what `resolve` takes.
    pub run: InstanceId,
}

/// One line of the stream that follows a slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SlotDetail {
    #[serde(flatten)]
    pub status: SlotStatus,
    /// Each hook's latest ended run and the one under way, then the actions that are kept. Both oldest first.
    pub runs: Vec<RunStatus>,
}

/// A run of a hook, or an action that was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RunStatus {
    /// The id of its log. `None` for an action that has not started.
    pub run: Option<InstanceId>,
    /// "install hook", "action backup".
    pub name: String,
    /// Only an action has one.
    pub request: Option<String>,
    pub state: RunState,
    /// How it ended, to follow its name; or why it was refused.
    pub reason: Option<String>,
    /// One of the two is set when it ended by itself.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Passed,
    Failed,
    Cancelled,
    Interrupted,
    Refused,
}

impl RunState {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// For `resolved`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResolveRequest {
    /// The failure that is meant. Once another stands, or none, the request does nothing.
    pub run: InstanceId,
    /// Counts the hook as passed, and does not run it again.
    #[serde(default)]
    pub no_retry: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ActionRequest {
    /// Chosen by the client, so that a request sent twice acts once. It also names the action in a path.
    pub request: String,
    pub action: ActionName,
    /// Appended to its command.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// Refuse it if it would have to wait.
    #[serde(default)]
    pub at_once: bool,
}
