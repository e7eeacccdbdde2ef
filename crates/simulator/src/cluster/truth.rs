//! Rules for what really runs on the nodes, whatever a leader has heard.

use std::collections::{BTreeMap, BTreeSet};

use model::policy::Order;
use model::spec::{Completion, ServiceSpec};
use model::{Millis, NodeId, ServiceName, SlotName, Timestamp};

use super::host::Host;
use super::rules::{Rules, Scene};
use crate::Process;

/// How many slots of a service must serve, given all that was asked since the stack last settled.
pub(super) struct Level {
    since: Timestamp,
    replicas: usize,
    may_be_down: usize,
    /// They were down already, have failed, or were on a node that was lost.
    excused: BTreeSet<SlotName>,
}

/// How many slots an update or a drain may take down at once. Lack of room is a reason to go stop-first.
pub(super) fn may_be_down(spec: &ServiceSpec) -> usize {
    let placement = &spec.placement;
    let is_stop_first = spec.update.order == Some(Order::StopFirst)
        || (spec.update.order.is_none() && spec.launch.tcp_targets().next().is_none())
        || spec.launch.is_stateful()
        || spec.launch.exclusive_because().is_some()
        || placement.max_per_node.is_some()
        || placement.reserved != Default::default();
    let most = |parallelism| if parallelism == 0 { usize::MAX } else { parallelism as usize };
    if is_stop_first { most(spec.update.parallelism).max(most(spec.rollback.parallelism)) } else { 0 }
}

fn serving<'a>(service: &ServiceName, scene: Scene<'a>) -> BTreeSet<&'a SlotName> {
    scene.hosts.values().flat_map(|host| host.serving(service, scene.now)).collect()
}

impl Rules {
    /// A process has just been started.
    pub fn start(&self, node: NodeId, process: &Process, scene: Scene) {
        let (id, launch) = (&process.id, &process.launch);
        let Some(facts) = self.pins.get(&process.pin) else { panic!("leak: {id} runs for no stored pin") };
        assert!(facts.launch == *launch && facts.node == node, "pinning: {id} does not run as it was pinned");
        let host_ports = |process: &Process| {
            let ports = process.launch.ports.iter().filter(|port| !port.is_proxied());
            ports.filter_map(|port| port.host_port()).collect::<BTreeSet<_>>()
        };
        for (&there, host) in scene.hosts {
            for other in host.alive(scene.now).filter(|other| (there, &other.id) != (node, id)) {
                let is_free = there != node || host_ports(other).is_disjoint(&host_ports(process));
                assert!(is_free, "ports: {id} started on node {node} while {} held its port", other.id);
                if other.slot() != process.slot() {
                    continue;
                }
                assert!(other.pin != process.pin, "started twice: {id} and {} run for one pin", other.id);
                assert!(
                    there == node || !launch.is_stateful(),
                    "data: {id} runs on nodes {node} and {there}"
                );
                let is_duplicate = there != node && [node, there].iter().any(|it| self.given_up.contains(it));
                let is_alone = facts.is_stop_first && process.attempt == 1 && !is_duplicate;
                assert!(!is_alone, "stop-first: {id} started while {} ran on node {there}", other.id);
            }
        }
    }

    pub fn service_levels(&self, scene: Scene) {
        for (service, level) in &self.levels {
            let needed = level.replicas.saturating_sub(level.may_be_down);
            let mut counted = serving(service, scene);
            if counted.len() >= needed {
                continue;
            }
            for host in scene.hosts.values() {
                let (machine, since) = (&host.machine, host.clock(level.since));
                let hit = machine.processes.iter().filter(|it| it.is_unlucky && it.ended_at() >= since);
                let refused = machine.refusals.iter().filter(|(.., at)| *at >= since).map(|(slot, ..)| slot);
                counted
                    .extend(hit.map(|it| it.slot()).chain(refused).filter(|slot| slot.service == *service));
            }
            counted.extend(&level.excused);
            assert!(counted.len() >= needed, "availability: fewer than {needed} slots of {service} serve");
        }
    }

    pub fn raise_levels(&mut self, scene: Scene) {
        self.levels.clear();
        for name in scene.state.stack.targets.keys() {
            let serves = |slot: &model::slot::Slot| {
                let host = scene.hosts.get(&slot.node).filter(|_| !slot.stopped);
                host.is_some_and(|host| host.serving(name, scene.now).contains(&&slot.name))
            };
            let down = scene.state.occupied(name).filter(|slot| !serves(slot));
            let excused = down.map(|slot| slot.name.clone()).collect();
            let level = Level { since: scene.now, replicas: usize::MAX, may_be_down: 0, excused };
            self.levels.insert(name.clone(), level);
        }
        self.lower_levels(scene);
    }

    pub fn lower_levels(&mut self, scene: Scene) {
        let stack = &scene.state.stack;
        self.levels.retain(|name, level| {
            let Some(target) = stack.targets.get(name).filter(|_| stack.removal.is_none()) else {
                return false;
            };
            let Some(spec) = scene.state.service(target.revision, name) else { return false };
            level.replicas = level.replicas.min(target.replicas as usize);
            level.may_be_down = level.may_be_down.max(may_be_down(spec));
            !spec.placement.is_global && spec.launch.completion == Completion::Never
        });
    }

    pub fn excuse(&mut self, slot: &SlotName) {
        if let Some(level) = self.levels.get_mut(&slot.service) {
            level.excused.insert(slot.clone());
        }
    }
}

/// The worst that clients of one service have met.
pub struct Gauge {
    pub fewest_serving: usize,
    /// For how long some node knew of no node that had a ready instance, so that its proxy held requests.
    pub longest_hold: Millis,
    service: ServiceName,
    holding_since: BTreeMap<NodeId, Timestamp>,
}

impl Gauge {
    pub(super) fn new(service: ServiceName) -> Self {
        Self {
            fewest_serving: usize::MAX,
            longest_hold: Millis::ZERO,
            service,
            holding_since: BTreeMap::new(),
        }
    }

    pub(super) fn read(&mut self, scene: Scene) {
        self.fewest_serving = self.fewest_serving.min(serving(&self.service, scene).len());
        let serves = |host: &Host| !host.serving(&self.service, scene.now).is_empty();
        for (&id, host) in scene.hosts.iter().filter(|(_, host)| !host.is_removed) {
            let listing = host.agent.directory.get(&scene.state.stack.name, &self.service);
            let mut listed = listing.into_iter().flat_map(|listing| listing.nodes.keys());
            let since = self.holding_since.remove(&id).unwrap_or(scene.now);
            self.longest_hold = self.longest_hold.max(scene.now.since(since));
            if !serves(host) && !listed.any(|node| serves(&scene.hosts[node])) {
                self.holding_since.insert(id, since);
            }
        }
    }
}
