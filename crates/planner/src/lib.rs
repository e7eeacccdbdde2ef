//! Places slots, pins revisions, and steps and judges rollouts.
//!
//! Everything here is pure: no I/O, clock, entropy or hash order. A function that decides something
//! changes the [`StackState`] it is given and returns the same changes as [`Step`]s. Store those before
//! acting on them; if that fails, drop the state and read it from the store again. Any prefix of the
//! steps is a state that the next [`pass`] can go on from, so there is no other recovery path.

mod assignment;
mod classify;
mod command;
mod dependencies;
mod ending;
mod explain;
mod goal;
mod heard;
mod journal;
mod keep;
mod leg;
mod merge;
mod provision;
mod removal;
mod rollout;
mod run_state;
mod service;
mod state;
mod steer;
mod take_up;
mod tidy;
mod work;

use std::collections::BTreeMap;

use model::wait::Wait;
use model::{ServiceName, Timestamp};

pub use assignment::{all_assignments, assignments, listens};
pub use command::{Command, Proposal, accept, propose};
pub use ending::summary;
pub use heard::Heard;
pub use leg::progress;
pub use provision::{provision, way_back};
pub use removal::remove;
pub use state::{Change, StackState, Step};
pub use tidy::revisions_in_use;

use journal::Journal;

/// What one pass over a stack decided.
#[derive(Debug, Default)]
pub struct Pass {
    pub steps: Vec<Step>,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    /// Hear from the node at this time, then pass again.
    pub wake_at: Option<Timestamp>,
    /// `down` has finished: nothing of the stack is left on the node.
    pub removed: bool,
}

/// Moves a stack as far as what has been heard allows.
///
/// `now` only stamps what is written. Whether a time has passed is judged by `heard.as_of`.
pub fn pass(state: &mut StackState, heard: &Heard, now: Timestamp) -> Pass {
    let mut journal = Journal::new(state, heard, now);
    let mut removed = false;
    if journal.state.stack.removal.is_some() {
        removed = removal::step(&mut journal);
    } else if !heard.is_ahead_of(journal.state) {
        tidy::note_ends(&mut journal);
        rollout::step(&mut journal);
        // Completed work may just have been put on another revision's number.
        tidy::note_ends(&mut journal);
        tidy::prune(&mut journal);
    }
    Pass { removed, ..journal.finish() }
}
