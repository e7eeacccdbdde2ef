//! What has to be so once the faults have stopped.

use model::slot::Slot;
use model::spec::Completion;

use super::Cluster;
use super::rules::Scene;
use crate::{Process, Request};

impl Cluster {
    /// A leader hears every node, and nothing is on its way between them.
    pub(super) fn is_whole(&self) -> bool {
        let is_in_touch = |id| {
            let host = &self.hosts[id];
            let is_supervised = host.machine.supervisor_back_at <= host.clock(self.now);
            let is_prompt =
                host.link.to_agent.stalled_until.max(host.link.to_manager.stalled_until) <= self.now;
            self.roster.is_heard(*id) && host.is_linked && host.link.is_idle() && is_supervised && is_prompt
        };
        self.leader.as_ref().is_some_and(|leader| leader.is_settled())
            && self.roster.entries.keys().all(is_in_touch)
    }

    /// Waits until no slot is between nodes and no duplicate is left, then checks what every node was told.
    pub fn come_to_rest(&mut self) {
        self.dies_at_step = None;
        self.run_until("every process belongs to a stored pin, and no slot moves", |cluster| {
            let slots = &cluster.stored.slots;
            let is_pinned = |process: &Process| {
                slots.get(process.slot()).is_some_and(|slot| slot.pins().any(|pin| pin.id == process.pin))
            };
            let is_in_place = |slot: &Slot| {
                !slot.is_withheld
                    && !slot.is_relocating()
                    && slot.nodes().all(|node| slot.pins().any(|pin| pin.node == node))
            };
            cluster.is_whole()
                && slots.values().all(is_in_place)
                && cluster.hosts.values().all(|host| host.alive(cluster.now).all(is_pinned))
        });
        self.rules.given_up.clear();
        let is_stored = self.leader.as_ref().is_some_and(|leader| leader.state == self.stored);
        assert!(is_stored, "steps: the planner changed something that it did not write down");
        self.check_directories();
    }

    fn check_directories(&self) {
        let members = || self.hosts.iter().filter(|(_, host)| !host.is_removed);
        for service in self.stored.service_names() {
            let spec = self.stored.current_service(&service);
            if spec.is_none_or(|spec| {
                spec.launch.ports.is_empty() || spec.launch.completion != Completion::Never
            }) {
                continue;
            }
            for ((id, host), (there, far)) in members().flat_map(|near| members().map(move |far| (near, far)))
            {
                let listing = host.agent.directory.get(&self.stored.stack.name, &service);
                let counts = listing.and_then(|listing| listing.nodes.get(there));
                let listed: u32 = counts.into_iter().flat_map(|counts| counts.values()).sum();
                let records = far.agent.records.iter().filter(|(slot, _)| slot.service == service);
                let ready = records.flat_map(|(_, record)| record.live()).filter(|it| it.ready).count();
                assert!(
                    listed as usize == ready,
                    "directory: node {id} has {listed} of {service} on {there}, not {ready}"
                );
            }
        }
    }

    /// For a stack whose releases are all good: each slot comes to run once, on a node that may have it.
    pub fn converge(&mut self) {
        self.run_until("every slot serves", |cluster| {
            let serves = |slot: &Slot| {
                let host = cluster.hosts.get(&slot.node);
                let is_done =
                    slot.current.is_none_or(|pin| pin.completed || slot.completed_pin == Some(pin.id));
                let serves =
                    host.is_some_and(|it| it.serving(&slot.name.service, cluster.now).contains(&&slot.name));
                is_done || slot.stopped || (serves && slot.previous.is_none())
            };
            cluster.is_whole() && cluster.stored.slots.values().all(serves)
        });
        self.come_to_rest();
        for name in self.stored.stack.targets.keys() {
            let Some(spec) = self.stored.current_service(name).filter(|spec| spec.placement.is_global) else {
                continue;
            };
            for (id, entry) in &self.roster.entries {
                let is_due = entry.record.availability == Default::default()
                    && spec
                        .placement
                        .constraints
                        .iter()
                        .all(|constraint| constraint.is_met_by(&entry.record));
                let has_it = self.stored.occupied(name).any(|slot| slot.name.number.0 == id.0);
                assert!(has_it || !is_due, "global: node {id} has no slot of {name}");
            }
        }
        self.rules.raise_levels(Scene { state: &self.stored, hosts: &self.hosts, now: self.now });
    }

    /// With every node heard, as a node that misses it is the manager's work and not the planner's.
    pub fn down(&mut self) {
        self.come_to_rest();
        self.requests.push_back(Request::Down);
        self.run_until("the stack is removed", |it| it.requests.is_empty() && it.stored.revisions.is_empty());
        for (id, host) in self.hosts.iter().filter(|(_, host)| !host.is_removed) {
            let is_empty = host.agent.records.is_empty() && host.alive(self.now).next().is_none();
            assert!(is_empty, "leak: node {id} has something left after `down`");
        }
    }
}
