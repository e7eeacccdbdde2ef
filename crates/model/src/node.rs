//! What passes between the manager and a node's agent.
//!
//! Messages arrive in order or not at all. After a break both sides send their whole state again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::instance::{Instance, StopReason};
use crate::slot::Pin;
use crate::spec::Launch;
use crate::{Generation, Millis, RevisionNumber, ServiceName, SlotKey, StackName, Timestamp};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    /// Slots that are not named stay as they are: silence never stops anything.
    Assign(Vec<Assignment>),
    /// Drops the records and logs of slots. Refused for one with a pin or an instance left.
    Forget(Vec<SlotKey>),
    /// What a stack needs on the engine. It comes before the assignments that rely on it.
    Provide(Provision),
    /// Deletes a stack's data folders and volumes, but no external one. Refused while it has an instance left.
    DeleteData(StackName),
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
    /// A planned replacement: with no instance ready, the proxy holds requests until then.
    pub hold_until: Option<Timestamp>,
    /// A rollout or `down` is at work on the slot. Only then may the agent stop what it has no record of.
    pub is_moving: bool,
    /// A rollout is waiting for its instance, or monitoring it. No check of that may be put off.
    pub is_judged: bool,
    /// The slot is next in line. The agent may prepare an instance for it, but starts nothing.
    pub upcoming: Option<Upcoming>,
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinReport {
    pub id: Generation,
    pub state: PinState,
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
}

impl SlotReport {
    pub fn pin_state(&self, pin: Generation) -> Option<PinState> {
        self.pins.iter().find(|report| report.id == pin).map(|report| report.state)
    }

    pub fn latest(&self, pin: Generation) -> Option<&Instance> {
        self.instances.iter().rev().find(|instance| instance.pin == pin)
    }

    /// Nothing is assigned and nothing runs.
    pub fn is_vacant(&self) -> bool {
        self.pins.is_empty() && self.instances.iter().all(|instance| instance.end.is_some())
    }
}
