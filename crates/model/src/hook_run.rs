//! Runs of hooks and actions, as the agent records and reports them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hook::{Hook, HookName};
use crate::instance::{EndCause, Exit};
use crate::{ActionName, Generation, HookNumber, Millis, RevisionNumber, Timestamp};

/// One try at a hook. Its output is in the log of [`InstanceId::of_hook`](crate::InstanceId::of_hook).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookRun {
    pub number: HookNumber,
    pub hook: HookName,
    /// The pin whose launch defines it.
    pub pin: Generation,
    pub revision: RevisionNumber,
    pub started_at: Timestamp,
    pub end: Option<HookEnd>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookEnd {
    pub at: Timestamp,
    pub result: HookResult,
    /// The last line of its output that is not blank, cut to `limits::HOOK_LINE_BYTES`.
    pub line: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookResult {
    Passed,
    Failed(HookFault),
    /// What it ran for is no longer wanted, or a person said so.
    Cancelled,
    /// Cut off by a shutdown, a reboot or the end of its instance, which is not its fault.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookFault {
    Exited(Exit),
    TimedOut(Millis),
    CouldNotStart(String),
}

/// A failure that stands until the hook passes, is skipped, or its pin leaves the slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedHook {
    pub run: HookNumber,
    pub hook: HookName,
    pub pin: Generation,
    pub at: Timestamp,
    pub fault: HookFault,
    pub line: Option<String>,
    /// How often in a row.
    pub failures: u32,
    /// `None` while a rollout decides what follows, and while the hook runs again.
    pub retry_at: Option<Timestamp>,
}

/// What a person asks of a slot. One that comes twice acts once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotOrder {
    /// `resolved`. It does nothing unless that run is still the failure that stands.
    Resolve {
        run: HookNumber,
        retry: bool,
    },
    Act(ActionOrder),
    CancelAction {
        request: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionOrder {
    pub request: String,
    pub action: ActionName,
    /// Appended to its command.
    pub arguments: Vec<String>,
    /// Refuse it if it would have to wait. The caller is a hook, which may hold what it would wait for.
    pub at_once: bool,
    /// Makes it a canary's check, which the launch does not define. `action` is then only its name.
    #[serde(default)]
    pub definition: Option<Hook>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ActionReport {
    pub request: String,
    pub action: ActionName,
    pub state: ActionState,
    /// It was ordered with a `definition`.
    #[serde(default)]
    pub is_check: bool,
    /// Of a check that has ended: as `HookEnd::line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionState {
    Queued,
    Running(HookNumber),
    Ended(HookNumber, HookResult),
    /// It never ran, and this says why: "its install hook has failed".
    Refused(String),
}

/// Follows the hook's name: "exited with code 3".
impl fmt::Display for HookFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(exit) => EndCause::Exited(*exit).fmt(f),
            Self::TimedOut(limit) => write!(f, "timed out after {limit}"),
            Self::CouldNotStart(cause) => write!(f, "could not start: {cause}"),
        }
    }
}

impl fmt::Display for HookResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("passed"),
            Self::Failed(fault) => fault.fmt(f),
            Self::Cancelled => f.write_str("was cancelled"),
            Self::Interrupted => f.write_str("was interrupted"),
        }
    }
}

impl FailedHook {
    /// What becomes of an instance that it keeps from serving. It also words the failure of a slot.
    pub fn cause(&self) -> EndCause {
        EndCause::HookFailed { run: self.run, hook: self.hook.clone(), fault: self.fault.clone() }
    }
}
