//! Where traffic goes: the proxy's table, and the instance to which each anchor sends its other ports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::{InstanceId, ServiceName, StackName};

use super::node::Node;
use crate::resolver::{self, Callee, SlotRecord};

pub type Forwards = BTreeMap<(StackName, ServiceName), Option<IpAddr>>;

impl Node {
    pub fn publish(&mut self) {
        let is_gone = |id: &InstanceId| self.crashed.contains(id) || self.containers.is_out_of_reach(id);
        let mut table = resolver::routes(self.slots.values().map(|slot| &slot.stored));
        let mut services: BTreeMap<_, Vec<&SlotRecord>> = BTreeMap::new();
        for (key, slot) in self.slots.iter().filter(|(_, slot)| slot.stored.has_containers()) {
            services.entry((key.stack.clone(), key.slot.service.clone())).or_default().push(&slot.stored);
        }
        for (service, listens) in &self.containers.provided.addresses {
            table.extend(resolver::named_routes(services.get(service).map_or(&[], Vec::as_slice), listens));
        }
        for route in &mut table {
            route.backends.retain(|backend| !is_gone(&backend.instance));
        }
        self.strays.add_routes(&mut table);
        self.publisher.set(table);

        let mut forwards = Forwards::new();
        for (service, slots) in services {
            let before = self.forwards.get(&service).copied();
            let callees = slots.into_iter().flat_map(resolver::callees);
            let address = choose(callees.filter(|callee| !is_gone(&callee.instance)), before.flatten());
            if before != Some(address) {
                self.drivers.containers.stacks.forward(&service.0, &service.1, address);
            }
            forwards.insert(service, address);
        }
        self.forwards = forwards;
    }
}

/// A ready instance if there is one. A move breaks UDP flows, so the present one stays while it can.
fn choose(callees: impl Iterator<Item = Callee>, present: Option<IpAddr>) -> Option<IpAddr> {
    let best = callees.max_by_key(|callee| (callee.ready, Some(callee.address) == present, callee.revision));
    best.map(|callee| callee.address)
}
