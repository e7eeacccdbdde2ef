//! Places slots, pins revisions, and steps and judges rollouts.
//!
//! Everything here is pure: no I/O, clock, entropy or hash order. A function that decides something
//! changes the [`StackState`] it is given and returns the same changes as [`Step`]s. Store those before
//! acting on them; if that fails, drop the state and read it from the store again. Any prefix of the
//! steps is a state that the next [`pass`] can go on from, so there is no other recovery path.

mod adoption;
mod assignment;
mod blocked;
mod breach;
mod census;
mod classify;
mod command;
mod confirm;
pub mod course;
mod dependencies;
mod difference;
mod directory;
mod drain;
mod ending;
mod explain;
mod explain_clients;
mod explain_hooks;
mod explain_names;
mod explain_traefik;
mod explain_warnings;
#[cfg(test)]
mod fixture;
mod goal;
mod heard;
mod hold;
mod hooks;
mod joined;
mod journal;
mod keep;
mod leg;
mod load;
mod merge;
mod nodes;
mod order;
mod place;
mod pre_start;
mod progress;
mod provision;
mod provisions;
mod queue;
mod recovery;
mod reload;
mod removal;
mod reports;
mod rest;
mod rollout;
mod run_state;
mod service;
mod slots;
mod spot;
mod state;
mod steer;
mod stranded;
mod surplus;
mod take_up;
mod tidy;
mod trial;
mod upkeep;
mod witnesses;
mod work;

use std::collections::{BTreeMap, BTreeSet};

use model::adoption::Handover;
use model::trial::CheckOrder;
use model::wait::Wait;
use model::{NodeId, ServiceName, Timestamp};

pub use assignment::{all_assignments, assignments, assignments_of, hold_until, listens, trials};
pub use census::{Census, census};
pub use command::{Command, Proposal, accept, plan_of_repeat, propose};
pub use confirm::confirm;
pub use difference::difference;
pub use directory::listings;
pub use drain::{Remaining, remaining};
pub use ending::summary;
pub use goal::rollback_to;
pub use heard::Heard;
pub use load::{Load, homes, load, nodes_of};
pub use nodes::{Liveness, NodeView, Nodes};
pub use place::candidates;
pub use progress::{progress, replicas};
pub use provision::{provision, way_back};
pub use provisions::Provisions;
pub use removal::remove;
pub use rest::catch_up;
pub use slots::{Slots, slots_visited};
pub use state::{Change, StackState, Step};
pub use tidy::revisions_in_use;
pub use trial::latencies;
pub use witnesses::Witnesses;

use journal::Journal;

/// What one pass over a stack decided.
#[derive(Debug, Default)]
pub struct Pass {
    pub steps: Vec<Step>,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    /// Every run of a check that is wanted now. Start those that are new, and drop those that are gone.
    pub checks: Vec<CheckOrder>,
    /// What the node is to do to the containers of an adoption. Its result goes into [`Heard::handover`].
    pub handover: Option<Handover>,
    /// Hear from the stack's nodes at this time, then pass again.
    pub wake_at: Option<Timestamp>,
    /// The only ones that have to be heard from then. If it is empty, all have to.
    pub wake_nodes: BTreeSet<NodeId>,
    /// `down` has finished: nothing of the stack is left on a node that can be asked.
    pub removed: bool,
}

/// Moves a stack as far as what has been heard allows.
///
/// `now` only stamps what is written. Whether a time has passed is judged by `heard.as_of`.
pub fn pass(state: &mut StackState, heard: &Heard, now: Timestamp) -> Pass {
    let mut journal = Journal::new(state, heard, now);
    let mut removed = false;
    if journal.state.stack.removal.is_some() {
        hooks::note_runs(&mut journal);
        removed = adoption::settle(&mut journal) && removal::step(&mut journal);
    } else if !heard.is_ahead_of(journal.state) {
        hooks::note_runs(&mut journal);
        pre_start::note_passed(&mut journal);
        tidy::note_ends(&mut journal);
        rollout::step(&mut journal);
        // Completed work may just have been put on another revision's number.
        tidy::note_ends(&mut journal);
        tidy::prune(&mut journal);
    }
    Pass { removed, ..journal.finish() }
}
