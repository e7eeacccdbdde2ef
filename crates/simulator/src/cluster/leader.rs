//! The leader's control loop for one stack, as the manager runs it, over a store that may be cut after any step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::Accepted;
use model::directory::{Directory, Update};
use model::node::{Report, ToAgent};
use model::wait::Wait;
use model::{Millis, NodeId, ServiceName, Timestamp};
use planner::{Change, Heard, Liveness, StackState, Step, Witnesses};

use super::Cluster;
use super::alarm::{Alarm, Question};
use super::roster::{ANSWER_WITHIN, Roster};
use super::rules::{Rules, Scene};
use crate::Request;
use crate::checks::Checks;
use crate::manager::Crashed;

const LINK_WITHIN: Millis = Millis(1500);

/// What a leader holds only in memory.
pub(super) struct Leader {
    /// It runs ahead of the store until its steps are in.
    pub state: StackState,
    pub heard: Heard,
    pub waits: BTreeMap<ServiceName, Vec<Wait>>,
    witnesses: Witnesses,
    directory: Directory,
    alarm: Alarm,
    wake_nodes: BTreeSet<NodeId>,
    /// For the first of the waiting requests.
    question: Option<Question>,
    /// Those that are on a new link.
    untold: BTreeSet<NodeId>,
    settles_by: Option<Timestamp>,
    needs_pass: bool,
}

impl Leader {
    pub fn new(state: StackState, now: Timestamp) -> Self {
        Self {
            state,
            heard: Heard::default(),
            waits: BTreeMap::new(),
            witnesses: Witnesses::default(),
            directory: Directory::default(),
            alarm: Alarm::default(),
            wake_nodes: BTreeSet::new(),
            question: None,
            untold: BTreeSet::new(),
            settles_by: Some(now + LINK_WITHIN),
            needs_pass: true,
        }
    }

    pub fn is_settled(&self) -> bool {
        self.settles_by.is_none()
    }

    pub fn wake_at(&self, roster: &Roster) -> Option<Timestamp> {
        let question = self.question.as_ref().map(|question| question.until);
        let own = [self.settles_by, self.alarm.next(roster), question, roster.next_review()];
        own.into_iter().flatten().min()
    }

    pub fn hear(&mut self, roster: &mut Roster, id: NodeId, mut report: Report) {
        if let Some(all) = roster.hear(id, &mut report) {
            let vanished: Vec<_> =
                self.heard.slots.keys().filter(|slot| !all.contains(slot)).cloned().collect();
            vanished.iter().for_each(|slot| self.heard.forget(id, slot));
            self.untold.insert(id);
        }
        self.needs_pass |= !report.forgotten.is_empty() || !report.slots.is_empty();
        report.forgotten.iter().for_each(|key| self.heard.forget(id, &key.slot));
        for slot in report.slots {
            if let Some(slot) = self.heard.admit(&self.state, id, slot) {
                self.heard.hear(id, slot);
            }
        }
        for trial in report.trials {
            self.needs_pass |= self.witnesses.hear(id, trial, &self.state, &mut self.heard);
        }
    }

    fn concerned(state: &StackState, roster: &Roster) -> Vec<NodeId> {
        match planner::trials(state).is_empty() {
            true => planner::nodes_of(state).into_iter().collect(),
            false => roster.entries.keys().copied().collect(),
        }
    }

    fn gather(&mut self, roster: &Roster) {
        let own = planner::nodes_of(&self.state).into_iter().filter(|&id| roster.is_heard(id));
        let members: Vec<_> = own.map(|id| (id, &roster.members[&id])).collect();
        let heard = &mut self.heard;
        heard.node_as_of = members.iter().map(|(id, member)| (*id, member.as_of)).collect();
        heard.as_of = heard.node_as_of.values().copied().min().unwrap_or_else(|| roster.now());
        heard.probing_since = members.iter().map(|(_, it)| it.probing_since).max().unwrap_or_default();
        self.witnesses.sum_up(heard);
    }

    /// The directory goes first: a node should know of a successor before it lets go.
    fn tell(&mut self, roster: &mut Roster, steps: &[Step]) {
        let (untold, at) = (std::mem::take(&mut self.untold), roster.now());
        let changes =
            self.directory.replace(&self.state.stack.name, planner::listings(&self.state, &self.heard));
        let update = Arc::new(Update { at, keeps_only: None, changes });
        let changed = planner::assignments(&self.state, steps);
        for id in roster.entries.keys().copied().collect::<Vec<_>>() {
            let assignments = if untold.contains(&id) {
                roster.send(id, ToAgent::Directory(self.directory.whole(BTreeSet::new(), at).into()));
                planner::assignments_of(&self.state, id)
            } else {
                if !update.changes.is_empty() {
                    roster.send(id, ToAgent::Directory(update.clone()));
                }
                changed.iter().filter(|(node, _)| *node == id).map(|(_, each)| each.clone()).collect()
            };
            if !assignments.is_empty() {
                roster.send(id, ToAgent::Assign(assignments));
            }
        }
    }
}

impl Cluster {
    /// One turn of the loop, with the reports that have come already heard.
    pub(super) fn lead(&mut self, leader: &mut Leader) -> Result<(), Crashed> {
        for id in self.roster.review() {
            self.trace(format_args!("node {id} is down"));
            self.rules.given_up.insert(id);
        }
        let roster = &mut self.roster;
        let all_are_known = || roster.entries.keys().all(|&id| roster.liveness(id) != Liveness::Silent);
        leader.settles_by.take_if(|limit| *limit <= self.now || all_are_known());
        if std::mem::take(&mut roster.has_changed) {
            let nodes = std::mem::replace(&mut leader.heard.nodes, roster.picture().into());
            let removed = nodes.0.keys().filter(|id| !roster.entries.contains_key(id));
            removed.for_each(|&id| leader.heard.forget_node(id));
            leader.needs_pass = true;
        }
        if !leader.is_settled() {
            return Ok(());
        }
        leader.needs_pass |= leader.alarm.ring(roster, |roster| match leader.wake_nodes.is_empty() {
            true => Leader::concerned(&leader.state, roster),
            false => leader.wake_nodes.iter().copied().collect(),
        });
        if std::mem::take(&mut leader.needs_pass) {
            self.pass(leader)?;
        }
        while let Some(request) = self.requests.front().cloned() {
            let roster = &mut self.roster;
            if !roster.entries.keys().any(|&id| roster.is_heard(id)) {
                leader.question = None;
                break;
            }
            let question = leader.question.get_or_insert_with(|| {
                let (nodes, now) = (Leader::concerned(&leader.state, roster), roster.now());
                Question::ask(roster, nodes, now, ANSWER_WITHIN)
            });
            if !question.is_over(roster) {
                break;
            }
            leader.question = None;
            self.carry_out(leader, request)?;
            self.requests.pop_front();
            self.pass(leader)?;
        }
        Ok(())
    }

    fn carry_out(&mut self, leader: &mut Leader, request: Request) -> Result<(), Crashed> {
        leader.gather(&self.roster);
        let (state, heard, now) = (&mut leader.state, &leader.heard, self.roster.now());
        let Request::Command(command) = request else {
            let steps = planner::remove(state, heard, Default::default(), now);
            return self.save(leader, &steps);
        };
        self.answer = Some(match planner::propose(state, heard, &command) {
            Ok(proposal) => {
                let plan = proposal.plan.clone();
                let (rollout, steps) = planner::accept(state, heard, proposal, now);
                self.save(leader, &steps)?;
                Ok(Accepted { rollout, plan })
            }
            Err(error) => {
                self.trace(format_args!("refused: {error}"));
                Err(error)
            }
        });
        Ok(())
    }

    fn pass(&mut self, leader: &mut Leader) -> Result<(), Crashed> {
        leader.gather(&self.roster);
        planner::catch_up(&mut leader.state, &mut leader.heard);
        let is_ahead = leader.state.stack.removal.is_none() && leader.heard.is_ahead_of(&leader.state);
        assert!(!is_ahead, "store: a node follows an assignment that was never stored");
        let now = self.roster.now();
        let pass = planner::pass(&mut leader.state, &leader.heard, now);
        self.save(leader, &pass.steps)?;
        if !pass.steps.is_empty() {
            let again = planner::pass(&mut leader.state, &leader.heard, now);
            assert_eq!(again.steps, [], "idle pass: a pass with nothing new wrote something");
        }
        (leader.waits, leader.wake_nodes) = (pass.waits, pass.wake_nodes);
        leader.alarm.set(pass.wake_at);
        if leader.state.unfinished_rollout().is_none() {
            leader.witnesses.clear(&mut leader.heard);
        }
        for (node, report) in leader.heard.to_forget(&leader.state) {
            self.roster.send(node, ToAgent::Forget(vec![report.key.clone()]));
        }
        if pass.removed {
            self.trace(format_args!("the stack is removed"));
            self.stored = StackState::new(self.stored.stack.name.clone());
            (leader.state, self.rules) = (self.stored.clone(), Rules::default());
        }
        Ok(())
    }

    fn save(&mut self, leader: &mut Leader, steps: &[Step]) -> Result<(), Crashed> {
        for step in steps {
            let before = Checks::before(&self.stored, step);
            for change in &step.0 {
                if let Change::Event(event) = change {
                    self.trace(format_args!("{}", event.message));
                }
                self.stored.apply(change.clone());
            }
            self.rules.step(
                &before,
                &leader.heard,
                Scene { state: &self.stored, hosts: &self.hosts, now: self.now },
            );
            self.steps_stored += 1;
            if self.dies_at_step.take_if(|at| *at <= self.steps_stored).is_some() {
                return Err(Crashed);
            }
        }
        leader.tell(&mut self.roster, steps);
        Ok(())
    }
}
