//! Takes the nodes' reports in, and tells the stacks when a node has come or gone.

use model::node::Report;
use model::{NodeId, SlotKey};

use crate::control::Control;
use crate::link::Arrival;
use crate::roster;

impl Control {
    pub fn hear(&mut self, (link, report): Arrival) {
        if !self.nodes.is_current(link) {
            return;
        }
        self.is_stirred = true;
        match report {
            Some(report) => self.take_report(link.node, report),
            None => self.nodes.set_link(link.node, None),
        }
    }

    fn take_report(&mut self, id: NodeId, mut report: Report) {
        let admitted = self.nodes.admit(id, &mut report);
        // What a node says first on a link is all that it has.
        for SlotKey { stack, slot } in admitted.vanished.iter().chain(&report.forgotten) {
            if let Some(tracked) = self.stacks.get_mut(stack) {
                tracked.forget(id, slot);
            }
        }
        for slot in std::mem::take(&mut report.slots) {
            Self::tracked(&mut self.stacks, &slot.key.stack).hear(id, slot);
        }
        for trial in std::mem::take(&mut report.trials) {
            if let Some(tracked) = self.stacks.get_mut(&trial.id.stack) {
                tracked.needs_pass |= tracked.witnesses.hear(id, trial, &tracked.state, &mut tracked.heard);
            }
        }
        for (stack, error) in std::mem::take(&mut report.deleted_data) {
            if let Some(tracked) = self.stacks.get_mut(&stack) {
                tracked.data_deleted(id, error);
            }
        }
        let before = self.nodes.get(id).map(|member| &member.provisioned).into_iter().flatten();
        for stack in before.filter(|stack| !report.provisioned.contains(stack)) {
            // Only `down` waits for it. A stack that is merely unknown here is left as it is.
            if let Some(tracked) = self.stacks.get_mut(stack) {
                tracked.needs_pass |=
                    tracked.state.stack.removal.is_some() || tracked.leftovers.contains_key(&id);
            }
        }
        self.nodes.hear(id, report);
        if admitted.completes_link {
            self.greeted.insert(id);
            self.stacks.values_mut().for_each(|tracked| tracked.greet(id));
        }
    }

    /// Stores what has been concluded about the nodes, and only then lets the planner see it.
    pub fn follow_nodes(&mut self) {
        if !self.nodes.unsaved.is_empty() {
            let unsaved = self.nodes.unsaved.iter().filter_map(|&id| Some(self.nodes.get(id)?.entry()));
            // If this fails, so does whatever a pass would store, and the next turn tries again.
            if roster::save(&mut self.records.store, &unsaved.collect::<Vec<_>>(), self.nodes.last_id).is_ok()
            {
                self.nodes.unsaved.clear();
            }
        }
        let changed = std::mem::take(&mut self.nodes.changed);
        self.peers.follow(&changed, &self.nodes);
        if changed.is_empty() {
            return;
        }
        self.is_stirred = true;
        self.nodes.redraw(self.stacks.values().map(|tracked| &tracked.state));
        for tracked in self.stacks.values_mut() {
            changed.iter().for_each(|&id| tracked.follow_node(id, &self.nodes));
            tracked.heard.nodes = self.nodes.picture.nodes.clone();
            tracked.needs_pass |= tracked.is_known();
        }
    }
}
