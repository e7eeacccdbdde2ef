//! `down`: on the nodes that are heard now, and on the others when they return.

use std::collections::{BTreeMap, BTreeSet};

use model::NodeId;
use model::api::{ApiError, Removed};
use model::node::ToAgent;
use model::stack::Removal;
use planner::StackState;

use crate::farewells::Farewells;
use crate::leftovers::Leftovers;
use crate::nodes::Nodes;
use crate::orders::Reply;
use crate::pass::Means;
use crate::records::RecordError;
use crate::tracked::Tracked;
use crate::{handover, roster};

/// Further nodes that could not be reached are only counted.
const NAMED: usize = 20;

#[derive(Default)]
pub(crate) struct Parting {
    /// Those who wait for `down`, each with whether there was a stack when they asked.
    waiters: Vec<(bool, Reply<Removed>)>,
    pub farewells: Farewells,
    /// The nodes that have been asked to delete the data, with their answers.
    data: BTreeMap<NodeId, Option<Result<(), String>>>,
}

impl Parting {
    pub fn ask_again(&mut self, node: NodeId) {
        if self.data.get(&node) == Some(&None) {
            self.data.remove(&node);
        }
    }
}

impl Tracked {
    pub fn take_down(&mut self, means: &mut Means, removal: Removal, wait: bool, reply: Reply<Removed>) {
        let (existed, name) = (self.exists(), self.state.stack.name.clone());
        self.needs_pass = true;
        // All take part, also with no slot. One that is stuck must fall silent, or it would be waited for without end.
        if means.nodes.are_several() {
            let now = means.nodes.now();
            Vec::from_iter(means.nodes.heard()).into_iter().for_each(|id| _ = means.nodes.ask(id, now));
        }
        // First, since the removal drops the slots that know it.
        let homes = (!removal.volumes).then(|| planner::homes(&self.state));
        let stored = means.records.homes.keep(&mut means.records.store, &name, homes).and_then(|()| {
            let steps = planner::remove(&mut self.state, &self.heard, removal, means.nodes.now());
            self.save(means, &steps)
        });
        match stored {
            Ok(()) if !wait => drop(reply.send(Ok(Removed { removed: existed, warnings: Vec::new() }))),
            Ok(()) => {
                self.parting.waiters.retain(|(_, waiter)| !waiter.is_closed());
                self.parting.waiters.push((existed, reply));
            }
            Err(error) => drop(reply.send(Err(error.into()))),
        }
    }

    pub fn data_deleted(&mut self, node: NodeId, error: Option<String>) {
        self.needs_pass |= self.is_known();
        if let Some(leftovers) = self.leftovers.get_mut(&node) {
            error
                .iter()
                .for_each(|error| tracing::warn!("some data of {} is left: {error}", self.state.stack.name));
            leftovers.data_deleted();
        } else if let Some(answer) = self.parting.data.get_mut(&node) {
            *answer = Some(error.map_or(Ok(()), Err));
        }
    }

    /// Gives up on the nodes that are down, and goes on with those that have returned.
    pub fn follow_leftovers(&mut self, means: &mut Means) -> Result<(), RecordError> {
        if let Some(removal) = self.state.stack.removal.filter(|_| means.nodes.are_several()) {
            let down = means.nodes.all().filter(|member| member.is_down()).map(|member| member.record.id);
            let mut ids: BTreeSet<_> = down.collect();
            ids.extend(self.silent_with_only_records(means.nodes));
            self.leave_for_later(Vec::from_iter(ids), removal, means)?;
        }
        let name = self.state.stack.name.clone();
        for id in self.leftovers.keys().copied().collect::<Vec<_>>() {
            let is_clear = self.leftovers.get_mut(&id).is_some_and(|left| left.step(&name, id, means.nodes));
            if is_clear && self.bindings.is_done_on(id) {
                roster::delete_missed(&mut means.records.store, &name, id)?;
                self.leftovers.remove(&id);
                self.greet(id);
            }
        }
        Ok(())
    }

    /// As after a drain. Nothing of the stack can run there, so they are not waited for.
    fn silent_with_only_records(&self, nodes: &Nodes) -> BTreeSet<NodeId> {
        if nodes.all().all(|member| member.is_heard() || member.is_down()) {
            return BTreeSet::new();
        }
        let reports = || self.heard.slots.keys().flat_map(|name| self.heard.reports(name));
        let mut idle: BTreeSet<_> = reports().map(|(id, _)| id).filter(|&id| !nodes.is_heard(id)).collect();
        let in_use = self.state.slots.values().flat_map(|slot| {
            let leaving = slot.stays.iter().filter(|stay| !stay.has_ended).map(|stay| stay.node);
            slot.pins().map(|pin| pin.node).chain(leaving)
        });
        let running = reports().filter(|(_, report)| !report.is_vacant()).map(|(id, _)| id);
        in_use.chain(running).for_each(|id| _ = idle.remove(&id));
        idle
    }

    fn leave_for_later(
        &mut self,
        ids: Vec<NodeId>,
        removal: Removal,
        means: &mut Means,
    ) -> Result<(), RecordError> {
        let is_news =
            |id: &NodeId| self.leftovers.get(id).is_none_or(|left| removal.volumes && !left.removal.volumes);
        let missed: Vec<_> = ids.into_iter().filter(is_news).map(|id| (id, removal)).collect();
        roster::save_missed(&mut means.records.store, &self.state.stack.name, &missed)?;
        for (id, removal) in missed {
            let left = self.leftovers.entry(id).or_insert_with(|| Leftovers::new(removal));
            left.removal = removal;
            let reports = self.heard.slots.keys().filter_map(|name| self.heard.report_on(id, name));
            left.slots.extend(reports.map(|report| (report.key.slot.clone(), report.clone())));
            self.heard.forget_node(id);
        }
        Ok(())
    }

    /// Once no slot is left on a node that is heard.
    pub fn finish_removal(&mut self, means: &mut Means) -> Result<(), RecordError> {
        let (Some(removal), name) = (self.state.stack.removal, self.state.stack.name.clone()) else {
            return Ok(());
        };
        let nodes = &mut *means.nodes;
        let is_there = |id: &NodeId| nodes.is_heard(*id) && !self.leftovers.contains_key(id);
        let (there, mut missed): (Vec<_>, Vec<_>) =
            nodes.all().map(|member| member.record.id).partition(is_there);
        let holds_on = |id: &NodeId| nodes.get(*id).is_some_and(|member| member.provisioned.contains(&name));
        let are_ports_free =
            if nodes.are_several() { self.bindings.is_settled() } else { self.bindings.is_done() };
        if !are_ports_free || there.iter().any(holds_on) {
            return Ok(());
        }
        for &id in there.iter().filter(|_| removal.volumes) {
            self.parting.data.entry(id).or_insert_with(|| {
                nodes.send(id, ToAgent::DeleteData(name.clone()));
                None
            });
        }
        if there.iter().any(|id| self.parting.data.get(id) == Some(&None)) {
            return Ok(());
        }
        missed.extend(self.bindings.failed().map(|(id, _)| id).filter(|id| there.contains(id)));
        self.leave_for_later(missed.clone(), removal, means)?;
        means.records.delete(&name)?;

        let mut warnings = [self.parting.farewells.warnings(), handover::farewell(&self.state)].concat();
        let what = if removal.volumes { "is stopped, and its data deleted," } else { "is stopped" };
        warnings.extend(missed.iter().take(NAMED).map(|&id| {
            format!(
                "node {} could not be reached; what it has of {name} {what} when it returns",
                means.nodes.name(id)
            )
        }));
        warnings.extend(
            (missed.len() > NAMED)
                .then(|| format!("{} more nodes could not be reached", missed.len() - NAMED)),
        );
        let error = self.parting.data.iter().find_map(|(&id, answer)| {
            let error = means.nodes.about(id, answer.as_ref()?.as_ref().err()?);
            Some(ApiError::internal(format!("{name} is down, but some of its data is left: {error}")))
        });
        for (removed, waiter) in self.parting.waiters.drain(..) {
            let _ =
                waiter.send(error.clone().map_or(Ok(Removed { removed, warnings: warnings.clone() }), Err));
        }
        let old = std::mem::replace(self, Self::new(StackState::new(name)));
        (self.orders, self.leftovers, self.bindings) = (old.orders, old.leftovers, old.bindings);
        (self.freed_blobs, self.needs_pass) = (true, !self.leftovers.is_empty());
        Ok(())
    }
}
