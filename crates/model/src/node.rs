//! What passes between the manager and a node's agent.
//!
//! Messages arrive in order or not at all. After a break both sides send their whole state again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::activity::Activity;
use crate::cluster::Peer;
use crate::directory;
use crate::hook_run::{ActionReport, FailedHook, HookRun, SlotOrder};
use crate::instance::{Instance, StopReason};
use crate::slot::Pin;
use crate::spec::Launch;
use crate::trial::{Trial, TrialReport};
use crate::{Generation, Millis, RevisionNumber, ServiceName, SlotKey, StackName, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// Slots that are not named stay as they are: silence never stops anything.
    Assign(Vec<Assignment>),
    /// For a slot that the agent has a record of. What comes of it shows in the slot's reports.
    Order(SlotKey, SlotOrder),
    /// Drops the records and logs of slots. Refused for one with a pin or an instance left.
    Forget(Vec<SlotKey>),
    /// What a stack needs on the engine. It comes before the assignments that rely on it.
    Provide(Provision),
    /// Deletes a stack's data folders and volumes, but no external one. Refused while it has an instance left.
    DeleteData(StackName),
    /// Every node of the cluster, the receiver too. A machine that is alone never gets it.
    Peers(Arc<[Peer]>),
    /// What has changed in who serves what. A machine that is alone never gets it.
    Directory(Arc<directory::Update>),
    /// Asks for a report, even an empty one. It comes after all that was sent before has been done.
    Sync,
}

/// All that a stack keeps on the engine beside its instances. What is no longer named goes, except volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provision {
    pub stack: StackName,
    /// Each container service's launches: the wanted one first, then those that run or are the way back.
    pub services: BTreeMap<ServiceName, Vec<Arc<Launch>>>,
    /// The ids of the images of every kept revision.
    pub images: BTreeSet<String>,
    /// The ports that the stack's processes get an address for, with each service's first port first.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub called: BTreeMap<ServiceName, Vec<u16>>,
}

impl Provision {
    /// Everything goes.
    pub fn nothing(stack: StackName) -> Self {
        Self { stack, services: BTreeMap::new(), images: BTreeSet::new(), called: BTreeMap::new() }
    }
}

/// What a slot should run. Instances of a pin that is not listed are drained and stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub key: SlotKey,
    /// One below the generation that the agent holds is stale, and refused.
    pub generation: Generation,
    /// The current pin first; then, in a start-first move, the one that it replaces.
    pub pins: Vec<AssignedPin>,
    /// Recorded on the instances that this assignment stops.
    pub stop_reason: StopReason,
    pub drain: Option<Millis>,
    /// `--timeout`: it replaces `stop_grace` for the instances that this stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop_grace: Option<Millis>,
    /// A planned replacement: with no instance ready, the proxy holds requests until then.
    pub hold_until: Option<Timestamp>,
    /// The slot is no longer wanted, as against stopped. Its `remove` hook runs once its instances have ended.
    pub is_removed: bool,
    /// A rollout or `down` is at work on the slot. Only then may the agent stop what it has no record of,
    /// and only otherwise does it try a failed hook again unasked.
    pub is_moving: bool,
    /// A rollout is waiting for its instance, or monitoring it. No check of that may be put off.
    pub is_judged: bool,
    /// The slot is next in line. The agent may prepare an instance for it, but starts nothing.
    pub upcoming: Option<Upcoming>,
    /// How the service's traffic is split and judged.
    pub trial: Option<Arc<Trial>>,
    #[serde(default)]
    pub prerequisites: Arc<Prerequisites>,
}

/// The order in which a node brings slots back by itself, as after a reboot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prerequisites {
    /// All that the service depends on, directly or not. It starts nothing while one of them is coming back.
    pub services: BTreeMap<ServiceName, Need>,
    /// How long its own dependents wait for it.
    pub patience: Millis,
}

/// How far a dependency must have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    Started,
    /// For a job, completed.
    Ready,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Upcoming {
    pub revision: RevisionNumber,
    pub launch: Arc<Launch>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssignedPin {
    pub pin: Pin,
    pub launch: Arc<Launch>,
}

/// What has changed on a node and is durable there. The first report holds every slot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// All that happened on the node up to this time is in this report or an earlier one. `None`
    /// while the agent cannot vouch for that: no deadline or monitor period is judged past it.
    pub as_of: Option<Timestamp>,
    /// When the agent started. Exits from before then are known, but nobody was probing.
    pub probing_since: Timestamp,
    pub slots: Vec<SlotReport>,
    /// Those with news. They are not stored on the node: the proxies hold them.
    pub trials: Vec<TrialReport>,
    pub forgotten: Vec<SlotKey>,
    /// Answers `DeleteData`, with the error if it failed.
    pub deleted_data: Vec<(StackName, Option<String>)>,
    /// Stacks that still have a container, network or image tag of ours. Every report repeats it.
    pub provisioned: BTreeSet<StackName>,
    /// Why the agent cannot go on, such as a full disk. Every report repeats it while it lasts.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotReport {
    pub key: SlotKey,
    /// Of the assignment that the agent follows.
    pub generation: Generation,
    /// One for each assigned pin.
    pub pins: Vec<PinReport>,
    /// Oldest first: all that have not ended, and the last few that have. An assigned pin's
    /// latest instance is always among them.
    pub instances: Vec<Instance>,
    #[serde(default)]
    pub activity: Activity,
    #[serde(default)]
    pub hooks: HookReport,
    /// When it last began to come back from a reboot or a lost instance. No deadline counts from before that.
    #[serde(default)]
    pub resumed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HookReport {
    /// Oldest first: the one under way, the latest ended run of each hook, and the last failed reload or
    /// status of another pin. Actions are not among them.
    pub runs: Vec<HookRun>,
    pub failed: Option<FailedHook>,
    /// A hook that the assignment calls for is running or waits for a lock, or a replacement waits for an
    /// action. That has its own time limit, so no ready deadline passes meanwhile.
    pub is_busy: bool,
    /// When `is_busy` last ended. A ready deadline counts from there, if that is later.
    pub free_since: Option<Timestamp>,
    /// The last line of `update_status`.
    pub status: Option<String>,
    /// Oldest first: all that have not ended, and the last few that have.
    pub actions: Vec<ActionReport>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinReport {
    pub id: Generation,
    pub state: PinState,
    /// Every `pre_start` step that the pin asks for has passed, or was skipped by a person.
    #[serde(default)]
    pub is_pre_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PinState {
    /// Stop-first: another instance of the slot has yet to end.
    Held,
    /// It has an instance that has not ended.
    Active,
    Restarting {
        at: Timestamp,
    },
    Completed,
    /// Its restart policy allows no further instance.
    GaveUp,
    /// It gets no further instance until a hook that has failed is tried again.
    HookFailed,
}

impl SlotReport {
    pub fn pin_state(&self, pin: Generation) -> Option<PinState> {
        self.pins.iter().find(|report| report.id == pin).map(|report| report.state)
    }

    pub fn latest(&self, pin: Generation) -> Option<&Instance> {
        self.instances.iter().rev().find(|instance| instance.pin == pin)
    }

    /// Nothing is assigned, nothing runs and no hook is owed.
    pub fn is_vacant(&self) -> bool {
        self.pins.is_empty()
            && self.activity == Activity::Idle
            && self.instances.iter().all(|instance| instance.end.is_some())
    }
}
