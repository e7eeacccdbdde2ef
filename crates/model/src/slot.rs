//! A slot as the manager stores it.

use serde::{Deserialize, Serialize};

use crate::instance::StopReason;
use crate::rollout::{Direction, Failure};
use crate::{Generation, RevisionNumber, RolloutId, SlotName, Timestamp};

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
}

/// A revision pinned to a slot. The agent keeps one instance of it running, as its restart policy allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pin {
    /// The generation that made it. A new pin means a new instance and fresh restart counters.
    pub id: Generation,
    /// May change to another revision with the same launch, which restarts nothing.
    pub revision: RevisionNumber,
    /// Stop-first: its first instance waits until every other instance of the slot has ended.
    pub exclusive: bool,
    /// Its work was completed earlier, so no instance is started.
    pub completed: bool,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MoveKind {
    /// Fills a vacant slot.
    Add,
    Replace,
    /// Replaces as part of the first batch.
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
        }
    }

    /// The current pin first.
    pub fn pins(&self) -> impl Iterator<Item = Pin> + use<> {
        self.current.into_iter().chain(self.previous)
    }
}
