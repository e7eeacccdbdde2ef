//! Where traffic goes: the proxy's table, and the instance to which each anchor sends its other ports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use model::routes::{Backend, Mesh};
use model::{InstanceId, ServiceName, StackName};

use super::node::Node;
use super::publisher::Table;
use crate::resolver::{self, Callee, Outlook};

pub type Forwards = BTreeMap<(StackName, ServiceName), Option<IpAddr>>;

impl Node {
    pub fn publish(&mut self) {
        let is_gone = |id: &InstanceId| self.crashed.contains(id) || self.containers.is_out_of_reach(id);
        let is_there = |backend: &Backend| !is_gone(&backend.instance);
        let (cluster, anchored) = (&self.cluster, &self.containers.provided.addresses);
        let outlook =
            Outlook::new(cluster.own(), &cluster.directory, self.slots.values().map(|slot| &slot.stored));
        let mut routes = outlook.published();
        for ((stack, service), listens) in anchored {
            routes.extend(outlook.named((stack, service), listens));
        }
        for (stack, service, listens) in self.addresses.listens() {
            routes.extend(outlook.addressed((stack, service), &listens));
        }
        routes.iter_mut().for_each(|route| route.backends.retain(is_there));
        self.strays.add_routes(&mut routes);
        let mesh = cluster.seat.map(|seat| {
            let mut entrances = outlook.entrances();
            for entrance in &mut entrances {
                entrance.backends.retain(is_there);
                entrance.rising.retain(is_there);
            }
            Mesh { listen: seat.traffic, peers: cluster.peers.clone(), entrances }
        });
        self.publisher.set(Table { routes, mesh, trials: outlook.trials() });

        let containers = self.slots.iter().filter(|(_, slot)| slot.stored.has_containers());
        let mut services: BTreeSet<_> = containers.map(|(key, _)| (&key.stack, &key.slot.service)).collect();
        if cluster.seat.is_some() {
            services.extend(anchored.keys().map(|(stack, service)| (stack, service)));
        }
        let mut forwards = Forwards::new();
        for (stack, service) in services {
            let key = (stack.clone(), service.clone());
            let before = self.forwards.get(&key).copied();
            let callees = outlook.slots_of((stack, service)).iter().flat_map(|slot| resolver::callees(slot));
            let is_elsewhere = outlook.is_served_elsewhere((stack, service));
            let callees =
                callees.filter(|callee| !is_gone(&callee.instance) && (callee.ready || !is_elsewhere));
            let address = choose(callees, before.flatten()).or(is_elsewhere.then_some(docker::ELSEWHERE));
            if before != Some(address) {
                self.drivers.containers.stacks.forward(stack, service, address);
            }
            forwards.insert(key, address);
        }
        self.forwards = forwards;
    }
}

/// A ready instance if there is one. A move breaks UDP flows, so the present one stays while it can.
fn choose(callees: impl Iterator<Item = Callee>, present: Option<IpAddr>) -> Option<IpAddr> {
    let best = callees.max_by_key(|callee| (callee.ready, Some(callee.address) == present, callee.revision));
    best.map(|callee| callee.address)
}
