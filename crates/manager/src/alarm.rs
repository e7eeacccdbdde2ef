//! When a stack is passed over with no news: once its time has come, and its nodes have vouched for that.

use std::time::Duration;

use model::{NodeId, Timestamp};
use tokio::time::Instant;

use crate::nodes::Nodes;

/// The nodes that have answered wait no longer for the rest.
const GATHER_WITHIN: Duration = Duration::from_millis(250);
/// Timers do not follow the wall clock when it is set, so none is trusted for longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Alarm {
    wake_at: Option<Timestamp>,
    ringing: Option<Ringing>,
    /// The time that it last rang for.
    rung: Option<Timestamp>,
}

struct Ringing {
    asked: Vec<NodeId>,
    /// The planner asks for a time again that all have vouched for. Passing at once would only spin.
    is_idle: bool,
    until: Instant,
}

impl Alarm {
    pub fn set(&mut self, wake_at: Option<Timestamp>) {
        if wake_at != std::mem::replace(&mut self.wake_at, wake_at) {
            self.ringing = None;
        }
    }

    pub fn next(&self, nodes: &Nodes) -> Option<Instant> {
        match &self.ringing {
            Some(ringing) => Some(ringing.until),
            None => self.wake_at.map(|at| instant(at, nodes)),
        }
    }

    /// Returns whether it is time for a pass. `concerned` are the nodes whose word that needs.
    pub fn ring(&mut self, nodes: &mut Nodes, concerned: impl FnOnce(&Nodes) -> Vec<NodeId>) -> bool {
        let Some(due) = self.wake_at.filter(|&at| self.ringing.is_some() || at <= nodes.now()) else {
            return false;
        };
        let ringing = self.ringing.get_or_insert_with(|| {
            let mut asked = concerned(nodes);
            asked.retain(|&id| nodes.ask(id, due));
            let is_idle = self.rung.replace(due) == Some(due) && asked.is_empty();
            Ringing { asked, is_idle, until: Instant::now() + GATHER_WITHIN }
        });
        let is_over = (!ringing.is_idle && nodes.have_answered(&mut ringing.asked, due))
            || ringing.until <= Instant::now();
        self.ringing.take_if(|_| is_over).is_some()
    }
}

/// When to look whether that time has come.
pub(crate) fn instant(at: Timestamp, nodes: &Nodes) -> Instant {
    Instant::now() + LONGEST_SLEEP.min(at.since(nodes.now()).into())
}
