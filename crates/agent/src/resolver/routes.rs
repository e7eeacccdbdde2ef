//! The routing table that slots call for.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use model::instance::InstanceState;
use model::port::Listen;
use model::routes::{Backend, Route};
use model::spec::Launch;
use model::{Generation, InstanceId, RevisionNumber};

use super::SlotRecord;

/// Sorted by address, with the backends in the order of `slots`.
pub fn routes<'a>(slots: impl IntoIterator<Item = &'a SlotRecord>) -> Vec<Route> {
    let mut table: BTreeMap<Listen, (Generation, Route)> = BTreeMap::new();
    for slot in slots {
        for (&pin, launch) in &slot.launches {
            for port in &launch.ports {
                let Some(listen) = port.listen() else { continue };
                let (newest, route) = table.entry(listen).or_insert_with(|| {
                    (
                        pin,
                        Route { listen, protocol: port.app_protocol, hold_until: None, backends: Vec::new() },
                    )
                });
                if pin > *newest {
                    (*newest, route.protocol) = (pin, port.app_protocol);
                }
                route.hold_until = route.hold_until.max(slot.hold_until);
                let ready = slot.instances().filter(|instance| instance.pin == pin && instance.ready);
                route.backends.extend(ready.filter_map(|instance| {
                    let address = instance.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
                    Some(Backend {
                        instance: slot.id(instance.number),
                        revision: instance.revision,
                        address: (address, *instance.ports.get(&port.target)?).into(),
                    })
                }));
            }
        }
    }
    table.into_values().map(|(_, route)| route).collect()
}

/// An instance that calls to its service's name may reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callee {
    pub instance: InstanceId,
    pub revision: RevisionNumber,
    pub address: IpAddr,
    /// If not, it is running and has yet to become ready.
    pub ready: bool,
    ports: Vec<u16>,
}

/// Whether an anchor holds the service's name.
pub(super) fn is_named(launch: &Launch) -> bool {
    launch.container().is_some_and(|container| container.anchored().next().is_some())
}

pub fn callees(slot: &SlotRecord) -> impl Iterator<Item = Callee> {
    slot.runs.iter().filter_map(|run| {
        let instance = &run.instance;
        let is_rising =
            instance.state == InstanceState::Running && instance.ready_at.is_none() && !run.is_paused;
        slot.launches
            .get(&instance.pin)
            .filter(|launch| is_named(launch) && (instance.ready || is_rising))?;
        Some(Callee {
            instance: slot.id(instance.number),
            revision: instance.revision,
            address: instance.address?,
            ready: instance.ready,
            ports: instance.ports.keys().copied().collect(),
        })
    })
}

/// The routes of calls to one service's name, given its slots and the listener of each port.
pub fn named_routes(slots: &[&SlotRecord], listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
    let hold_until = slots.iter().filter_map(|slot| slot.hold_until).max();
    let mut callees: Vec<_> = slots.iter().flat_map(|slot| callees(slot)).collect();
    // Peers often need each other to become ready. But a planned replacement is worth waiting for.
    if hold_until.is_some() || callees.iter().any(|callee| callee.ready) {
        callees.retain(|callee| callee.ready);
    }
    let newest = slots.iter().flat_map(|slot| &slot.launches).max_by_key(|(pin, _)| **pin);
    let route = |(&port, &listen): (&u16, &Listen)| {
        let mut declared = newest.iter().flat_map(|(_, launch)| &launch.ports).filter(|p| p.target == port);
        // A port that only another revision declares may be served all the same.
        let is_declared = callees.iter().any(|callee| callee.ports.contains(&port));
        let serving = callees.iter().filter(|callee| !is_declared || callee.ports.contains(&port));
        let backend = |callee: &Callee| Backend {
            instance: callee.instance.clone(),
            revision: callee.revision,
            address: (callee.address, port).into(),
        };
        let protocol = declared.find_map(|port| port.app_protocol);
        Route { listen, protocol, hold_until, backends: serving.map(backend).collect() }
    };
    listens.iter().map(route).collect()
}

impl SlotRecord {
    /// Whether calls to the service's name go the same way by both records.
    pub fn is_called_like(&self, other: &Self) -> bool {
        !(self.has_containers() || other.has_containers())
            || (self.hold_until == other.hold_until && callees(self).eq(callees(other)))
    }
}
