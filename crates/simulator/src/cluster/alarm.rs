//! Waiting for nodes to vouch for a time, before a pass with no news or a command.

use model::{Millis, NodeId, Timestamp};

use super::roster::Roster;

const GATHER_WITHIN: Millis = Millis(250);

pub(super) struct Question {
    asked: Vec<NodeId>,
    due: Timestamp,
    /// In true time.
    pub until: Timestamp,
}

impl Question {
    pub fn ask(roster: &mut Roster, mut asked: Vec<NodeId>, due: Timestamp, patience: Millis) -> Self {
        asked.retain(|&id| roster.ask(id, due));
        Self { asked, due, until: roster.instant + patience }
    }

    pub fn is_over(&self, roster: &Roster) -> bool {
        roster.have_answered(&self.asked, self.due) || self.until <= roster.instant
    }
}

/// It follows the manager's `Alarm`.
#[derive(Default)]
pub(super) struct Alarm {
    wake_at: Option<Timestamp>,
    /// With whether the planner asks again for a time that all have vouched for.
    ringing: Option<(Question, bool)>,
    rung: Option<Timestamp>,
}

impl Alarm {
    pub fn set(&mut self, wake_at: Option<Timestamp>) {
        if wake_at != std::mem::replace(&mut self.wake_at, wake_at) {
            self.ringing = None;
        }
    }

    pub fn next(&self, roster: &Roster) -> Option<Timestamp> {
        let ringing = self.ringing.as_ref().map(|(question, _)| question.until);
        ringing.or(self.wake_at.map(|at| roster.true_time(at)))
    }

    /// Returns whether it is time for a pass.
    pub fn ring(&mut self, roster: &mut Roster, concerned: impl FnOnce(&Roster) -> Vec<NodeId>) -> bool {
        let Some(due) = self.wake_at.filter(|&at| at <= roster.now()) else { return false };
        self.ringing.get_or_insert_with(|| {
            let nodes = concerned(roster);
            let question = Question::ask(roster, nodes, due, GATHER_WITHIN);
            let is_idle = self.rung.replace(due) == Some(due) && question.asked.is_empty();
            (question, is_idle)
        });
        let is_over = |(question, is_idle): &mut (Question, bool)| match is_idle {
            true => question.until <= roster.instant,
            false => question.is_over(roster),
        };
        self.ringing.take_if(is_over).is_some()
    }
}
