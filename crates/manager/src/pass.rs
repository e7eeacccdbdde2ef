//! One pass over a stack: the planner decides, the store keeps that, and only then are the nodes told.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::NodeId;
use model::node::ToAgent;
use planner::{Change, Step};
use tokio::time::Instant;

use crate::diary;
use crate::directory::Announcer;
use crate::nodes::Nodes;
use crate::provisions::Provider;
use crate::queries::Querier;
use crate::records::{RecordError, Records};
use crate::tracked::Tracked;

const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Means<'a> {
    pub records: &'a mut Records,
    pub nodes: &'a mut Nodes,
    pub querier: &'a Querier,
    pub announcer: &'a mut Announcer,
    pub provider: &'a mut Provider,
}

impl Tracked {
    pub fn pass(&mut self, means: &mut Means) {
        (self.needs_pass, self.retry_at) = (false, None);
        let problem = self.try_pass(means).err().map(|error| error.to_string());
        if let Some(problem) = &problem {
            if self.problem.as_ref() != Some(problem) {
                tracing::warn!("{}: {problem}", self.state.stack.name);
            }
            self.alarm.set(None);
            self.retry_at = Some(Instant::now() + RETRY);
        }
        self.problem = problem;
        self.errand.start(&self.state, means.nodes);
    }

    fn try_pass(&mut self, means: &mut Means) -> Result<(), RecordError> {
        self.refresh(means.records, means.nodes)?;
        self.follow_leftovers(means)?;
        self.gather(means.records, means.nodes);
        planner::catch_up(&mut self.state, &mut self.heard);
        let is_ahead = self.state.stack.removal.is_none() && self.heard.is_ahead_of(&self.state);
        if is_ahead || !self.take_ports(means.nodes) {
            self.alarm.set(None);
            return Ok(());
        }
        let cancellations = self.checks.collect(&mut self.heard);
        self.send_orders(cancellations, means.nodes);
        let pass = planner::pass(&mut self.state, &self.heard, means.nodes.now());
        self.waits = pass.waits;
        self.save(means, &pass.steps)?;

        let orders = self.checks.follow(pass.checks, &mut self.heard, means.querier);
        let looks_again = self.send_orders(orders, means.nodes).then(|| means.nodes.now());
        let for_checks = self.checks.wake_at().into_iter().chain(looks_again).min();
        self.wake_nodes = if for_checks.is_some() { BTreeSet::new() } else { pass.wake_nodes };
        self.alarm.set(pass.wake_at.into_iter().chain(for_checks).min());
        if self.state.unfinished_rollout().is_none() {
            self.witnesses.clear(&mut self.heard);
        }

        let forget = self.heard.to_forget(&self.state).map(|(node, report)| (node, report.key.clone()));
        by_node(forget).for_each(|(node, keys)| means.nodes.send(node, ToAgent::Forget(keys)));
        self.want_ports(means.nodes);
        self.errand.want(pass.handover.filter(|_| self.bindings.is_done()), &mut self.heard);
        if pass.removed {
            self.finish_removal(means)?;
        }
        Ok(())
    }

    /// Has the nodes hold the addresses in use, and those that are reserved.
    pub fn want_ports(&mut self, nodes: &Nodes) {
        let mut wanted = planner::listens(&self.state);
        wanted.extend(&self.reserved);
        self.bindings.want(wanted, nodes);
    }

    /// Returns whether a report was asked for too.
    fn send_orders(&self, messages: Vec<ToAgent>, nodes: &mut Nodes) -> bool {
        let mut wants_report = false;
        for message in messages {
            match &message {
                ToAgent::Order(key, _) => {
                    self.node_of(&key.slot).into_iter().for_each(|id| nodes.send(id, message.clone()))
                }
                _ => wants_report = true,
            }
        }
        wants_report
    }

    /// Stores steps that `state` already holds, and only then tells the nodes.
    pub fn save(&mut self, means: &mut Means, steps: &[Step]) -> Result<(), RecordError> {
        if let Err(error) = means.records.save(&self.state.stack.name, steps) {
            (self.is_unsaved, self.untold) = (true, None);
            // At once, so that nobody is shown what was never stored. The next pass tries again if this fails.
            let _ = self.refresh(means.records, means.nodes);
            return Err(error);
        }
        let changes = || steps.iter().flat_map(|step| &step.0);
        for change in changes() {
            if let Change::Event(event) = change {
                self.tally.event(&self.state, event);
                diary::event(&self.state, event);
            }
        }
        self.freed_blobs |= changes().any(|change| matches!(change, Change::DropRevision(_)));
        if changes().any(|change| matches!(change, Change::Slot(_) | Change::DropSlot(_))) {
            means.nodes.picture.weigh(&self.state);
        }
        self.tell(means, steps);
        Ok(())
    }

    /// Each node gets its own assignments: all of them on a new link, and then what the steps have changed.
    fn tell(&mut self, means: &mut Means, steps: &[Step]) {
        let nodes = &mut *means.nodes;
        let everyone = |nodes: &Nodes| nodes.all().map(|member| member.record.id).collect::<BTreeSet<_>>();
        let untold = self.untold.replace(BTreeSet::new()).unwrap_or_else(|| everyone(nodes));
        let is_open = |node: &NodeId| !self.leftovers.contains_key(node);

        if !steps.is_empty() || !untold.is_empty() {
            means.provider.tell(&self.state, &untold, self.leftovers.keys().copied().collect(), nodes);
        }
        means.announcer.pass(&self.state, &self.heard, nodes);

        let mut assignments = planner::assignments(&self.state, steps);
        assignments.retain(|(node, _)| !untold.contains(node));
        match Vec::from_iter(&untold)[..] {
            [] => {}
            [&node] => assignments
                .extend(planner::assignments_of(&self.state, node).into_iter().map(|each| (node, each))),
            _ => assignments.extend(
                planner::all_assignments(&self.state).into_iter().filter(|(node, _)| untold.contains(node)),
            ),
        }
        for (node, assignments) in by_node(assignments).filter(|(node, _)| is_open(node)) {
            nodes.send(node, ToAgent::Assign(assignments));
        }
    }
}

fn by_node<T>(
    items: impl IntoIterator<Item = (NodeId, T)>,
) -> std::collections::btree_map::IntoIter<NodeId, Vec<T>> {
    let mut groups: BTreeMap<NodeId, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|(node, item)| groups.entry(node).or_default().push(item));
    groups.into_iter()
}
