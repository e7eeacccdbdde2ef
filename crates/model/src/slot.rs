//! A slot as the manager stores it.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::instance::StopReason;
use crate::rollout::{Direction, Failure};
use crate::{Generation, HookNumber, NodeId, RevisionNumber, RolloutId, SlotName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub name: SlotName,
    /// The stack's generation when the pins last changed.
    pub generation: Generation,
    /// `None` for a vacant slot, which is kept for its history and its logs.
    pub current: Option<Pin>,
    /// The pin that a start-first move keeps serving until `current` has proved itself.
    pub previous: Option<Pin>,
    /// The wanted run state, which is apart from the revision: a stopped slot keeps its pin, and rollouts move it.
    #[serde(default)]
    pub stopped: bool,
    /// Why the pin that left last did so.
    pub stop_reason: StopReason,
    /// The last rollout's work on this slot.
    pub last_move: Option<Move>,
    /// Revisions whose work completed here. A rollback does not run it again.
    pub completed: Vec<RevisionNumber>,
    /// The `End::sequence` of the last end that became an event.
    pub ends_noted: u64,
    /// The last run of a hook or an action that did.
    #[serde(default)]
    pub hooks_noted: HookNumber,
    /// The node of its current pin, which the two counts above are of. In a cluster a vacant slot is nowhere.
    #[serde(default, skip_serializing_if = "NodeId::is_first")]
    pub node: NodeId,
    /// The generation in which it came there. What that node still tells of earlier pins is no news.
    #[serde(default)]
    pub arrived: Generation,
    /// The other nodes that have a record of it, oldest first: that of `previous`, and those that it has left.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stays: Vec<Stay>,
    /// Where its data is, also while it is vacant. Nowhere, if it has never been stateful.
    #[serde(default, skip_serializing_if = "NodeId::is_first")]
    pub home: NodeId,
    /// Stop-first across nodes: its node is not told of `current` until the others have confirmed their exits.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_withheld: bool,
    /// Of a global service: it ran on a machine that was alone and did not meet its constraints, and may stay.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_excused: bool,
    /// The pin whose work completed last, for when its node cannot be asked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub completed_pin: Option<Generation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relocation: Option<Relocation>,
}

/// A slot's time on a node. Each node counts ends and hooks for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stay {
    pub node: NodeId,
    pub arrived: Generation,
    pub ends_noted: u64,
    pub hooks_noted: HookNumber,
    /// Of the last pin there, whose instance may still hold ports and data.
    pub revision: Option<RevisionNumber>,
    /// The node has confirmed that nothing of the slot runs there.
    pub has_ended: bool,
}

/// A move to another node that is no rollout's work, as in a drain. The slot keeps its revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relocation {
    /// When the latest try began, or failed.
    pub since: Timestamp,
    pub reason: StopReason,
    pub failed_tries: u32,
    /// Set between a failed try and the next, while the old instance serves on.
    pub failure: Option<Failure>,
}

/// A revision pinned to a slot. The agent keeps one instance of it running, as its restart policy allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The generation that made it. A new pin means fresh restart counters and, unless it reloads, a new instance.
    pub id: Generation,
    /// May change to another revision with the same launch, which restarts nothing.
    pub revision: RevisionNumber,
    /// Stop-first: its first instance waits until every other instance of the slot has ended.
    pub exclusive: bool,
    /// Its work was completed earlier, so no instance is started.
    pub completed: bool,
    #[serde(default)]
    pub pre_start: PreStartDuty,
    /// It takes over the slot's running instance, if that one's launch reloads into its own.
    #[serde(default)]
    pub reloads: bool,
    /// Where it runs. A slot moves to another node by a new pin.
    #[serde(default, skip_serializing_if = "NodeId::is_first")]
    pub node: NodeId,
}

/// The `pre_start` steps that come before a pin's first instance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PreStartDuty {
    /// Those with `per_replica`, unless they have passed in this slot for the same launch.
    #[default]
    PerReplica,
    /// Also those of the whole service. One slot gets this duty, and the others wait for it.
    /// Once the steps have passed, the pin goes on as `PerReplica`.
    Service,
    /// A rollback runs none.
    None,
}

/// One rollout's work on one slot, in one direction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub rollout: RolloutId,
    pub direction: Direction,
    pub kind: MoveKind,
    /// The ready deadline counts from here.
    pub since: Timestamp,
    /// The attempt of the current pin that is being judged.
    pub attempt: u32,
    /// Attempts that have failed, toward `max_attempts`.
    pub failed_attempts: u32,
    pub state: MoveState,
    /// It has failed by missing its deadline.
    #[serde(default)]
    pub is_late: bool,
    /// It has failed before the service's `pre_start` had passed, so no other slot can start.
    #[serde(default)]
    pub fails_service: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveKind {
    /// Fills a vacant slot.
    Add,
    Replace,
    /// Replaces as part of the first batch, or of a canary's step.
    Canary,
    /// Keeps an instance that had already proved itself, so it needs no monitor period.
    Restore,
    /// Waits for a slot that was complete and went down again. A slot gets one of these.
    Recover,
    /// The slot is beyond the replica count, and goes once the others are in place.
    Remove,
    /// Complete once its instances have ended.
    Stop,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveState {
    Starting,
    /// Ready, and inside its monitor period.
    Monitoring {
        ready_at: Timestamp,
    },
    Complete {
        ready_at: Timestamp,
    },
    Failed(Failure),
}

impl Pin {
    pub fn new(id: Generation, revision: RevisionNumber, node: NodeId) -> Self {
        Self {
            id,
            revision,
            exclusive: false,
            completed: false,
            pre_start: PreStartDuty::default(),
            reloads: false,
            node,
        }
    }

    /// It has work to do, and no node to do it on.
    pub fn is_unplaced(self) -> bool {
        self.node == NodeId::NOWHERE && !self.completed
    }
}

impl Slot {
    pub fn vacant(name: SlotName) -> Self {
        Self {
            name,
            generation: Generation(0),
            current: None,
            previous: None,
            stopped: false,
            stop_reason: StopReason::Replaced,
            last_move: None,
            completed: Vec::new(),
            ends_noted: 0,
            hooks_noted: HookNumber(0),
            node: NodeId::NOWHERE,
            arrived: Generation(0),
            stays: Vec::new(),
            home: NodeId::NOWHERE,
            is_withheld: false,
            is_excused: false,
            completed_pin: None,
            relocation: None,
        }
    }

    /// The current pin first.
    pub fn pins(&self) -> impl Iterator<Item = Pin> + use<> {
        self.current.into_iter().chain(self.previous)
    }

    /// The nodes on which something of it runs, is to run, or has yet to be confirmed gone. Its own comes first.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let others = self.stays.iter().filter(|stay| !stay.has_ended).map(|stay| stay.node);
        [self.node].into_iter().filter(|&node| node != NodeId::NOWHERE).chain(others)
    }

    /// Whether the node is to keep its record of the slot, and its logs.
    pub fn is_known_on(&self, node: NodeId) -> bool {
        self.node == node || self.stays.iter().any(|stay| stay.node == node)
    }

    /// When it came to a node, and the last end and the last run there that became events.
    pub fn noted_on(&self, node: NodeId) -> Option<(Generation, u64, HookNumber)> {
        let stay = || self.stays.iter().find(|stay| stay.node == node);
        let own = (node == self.node).then_some((self.arrived, self.ends_noted, self.hooks_noted));
        own.or_else(|| stay().map(|stay| (stay.arrived, stay.ends_noted, stay.hooks_noted)))
    }

    pub fn note_on(&mut self, node: NodeId, ends: u64, hooks: HookNumber) {
        match self.stays.iter_mut().find(|stay| stay.node == node) {
            Some(stay) => (stay.ends_noted, stay.hooks_noted) = (ends, hooks),
            None => (self.ends_noted, self.hooks_noted) = (ends, hooks),
        }
    }

    pub fn is_relocating(&self) -> bool {
        self.relocation.as_ref().is_some_and(|relocation| relocation.failure.is_none())
    }
}
