//! The routing table that slots call for.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use model::canary::PreviewPort;
use model::clients::ProxyProtocol;
use model::instance::{Instance, InstanceState};
use model::port::Listen;
use model::routes::{Backend, Route};
use model::spec::Launch;
use model::traffic::ServiceKey;
use model::trial::{Trial, TrialId};
use model::{Generation, InstanceId, RevisionNumber, ServiceName, StackName, Timestamp};

use super::{NO_PIN, SlotRecord};

/// The latest trial of each service that has one.
pub fn trials<'a>(
    slots: impl IntoIterator<Item = &'a SlotRecord>,
) -> BTreeMap<(&'a StackName, &'a ServiceName), &'a Arc<Trial>> {
    let mut trials = BTreeMap::new();
    for trial in slots.into_iter().filter_map(SlotRecord::trial) {
        let latest = trials.entry((&trial.id.stack, &trial.id.service)).or_insert(trial);
        if trial.is_later_than(latest) {
            *latest = trial;
        }
    }
    trials
}

/// Of published ports and previews. Sorted by address, with the backends in the order of `slots`.
pub fn routes<'a>(slots: impl IntoIterator<Item = &'a SlotRecord>) -> Vec<Route> {
    let slots = Vec::from_iter(slots);
    let trials = trials(slots.iter().copied());
    let mut table: BTreeMap<Listen, (Generation, Route)> = BTreeMap::new();
    for slot in &slots {
        let trial = trials.get(&(&slot.key.stack, &slot.key.slot.service)).copied();
        for (&pin, launch) in slot.launches_in_use() {
            for port in &launch.ports {
                let Some(listen) = port.listen() else { continue };
                let trust = || launch.clients.trust(port.target);
                let service = || Some(ServiceKey::new(&slot.key.stack, &slot.key.slot.service));
                let new = || Route::new(listen, port.app_protocol);
                let first = || (pin, Route { trust: trust(), service: service(), ..new() });
                let (newest, route) = table.entry(listen).or_insert_with(first);
                if pin > *newest {
                    (*newest, route.protocol, route.trust) = (pin, port.app_protocol, trust());
                    route.service = service();
                }
                route.trial = route.trial.take().or_else(|| trial.cloned());
                route.hold_until = route.hold_until.max(slot.hold_until);
                route.backends.extend(slot.backends(pin, port.target));
            }
        }
    }
    for preview in trials.values().filter_map(|trial| preview_route(trial, &slots)) {
        table.entry(preview.listen).or_insert((NO_PIN, preview));
    }
    table.into_values().map(|(_, route)| route).collect()
}

fn preview_route(trial: &Arc<Trial>, slots: &[&SlotRecord]) -> Option<Route> {
    let PreviewPort { listen, target } = trial.preview.port?;
    let mut route = Route { trial: Some(trial.clone()), is_preview: true, ..Route::new(listen, None) };
    let TrialId { stack, service, .. } = &trial.id;
    route.service = Some(ServiceKey::new(stack, service));
    for slot in slots.iter().filter(|slot| (&slot.key.stack, &slot.key.slot.service) == (stack, service)) {
        route.hold_until = route.hold_until.max(slot.hold_until);
        for pin in
            slot.pins.iter().map(|record| record.pin).filter(|pin| trial.revisions.contains(&pin.revision))
        {
            route.protocol = route.protocol.or_else(|| slot.launches.get(&pin.id)?.protocol_of(target));
            route.trust.proxies =
                slot.launches.get(&pin.id).and_then(|launch| launch.clients.trusted_proxies.clone());
            route.backends.extend(slot.backends(pin.id, target));
        }
    }
    Some(route)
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
    proxy_protocol: BTreeMap<u16, ProxyProtocol>,
}

impl Callee {
    pub(super) fn backend(&self, port: u16) -> Backend {
        Backend {
            instance: self.instance.clone(),
            revision: self.revision,
            address: (self.address, port).into(),
            proxy_protocol: self.proxy_protocol.get(&port).copied(),
        }
    }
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
        let launch = slot
            .launches
            .get(&instance.pin)
            .filter(|launch| is_named(launch) && (instance.ready || is_rising))?;
        Some(Callee {
            instance: slot.id(instance.number),
            revision: instance.revision,
            address: instance.address?,
            ready: instance.ready,
            ports: instance.ports.keys().copied().collect(),
            proxy_protocol: launch.clients.send.clone(),
        })
    })
}

/// The routes of calls to one service's name, given its slots and the listener of each port.
pub fn named_routes(slots: &[&SlotRecord], listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
    let callees: Vec<_> = slots.iter().flat_map(|slot| callees(slot)).collect();
    // Peers often need each other to become ready. But a planned replacement is worth waiting for.
    if slots.iter().any(|slot| slot.hold_until.is_some()) || callees.iter().any(|callee| callee.ready) {
        return ready_named_routes(slots, listens);
    }
    routes_to(&callees, slots, listens)
}

pub(super) fn ready_named_routes(slots: &[&SlotRecord], listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
    let ready = slots.iter().flat_map(|slot| callees(slot)).filter(|callee| callee.ready);
    routes_to(&Vec::from_iter(ready), slots, listens)
}

fn routes_to(callees: &[Callee], slots: &[&SlotRecord], listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
    called_routes(slots, listens, |port| {
        // A port that only another revision declares may be served all the same.
        let is_declared = callees.iter().any(|callee| callee.ports.contains(&port));
        let serving = callees.iter().filter(|callee| !is_declared || callee.ports.contains(&port));
        serving.map(|callee| callee.backend(port)).collect()
    })
}

/// The same for the addresses that processes call, which lead to processes and containers alike.
pub(super) fn addressed_routes(slots: &[&SlotRecord], listens: &BTreeMap<u16, Listen>) -> Vec<Route> {
    called_routes(slots, listens, |port| slots.iter().flat_map(|slot| slot.ready_backends(port)).collect())
}

fn called_routes(
    slots: &[&SlotRecord],
    listens: &BTreeMap<u16, Listen>,
    backends: impl Fn(u16) -> Vec<Backend>,
) -> Vec<Route> {
    let hold_until = slots.iter().filter_map(|slot| slot.hold_until).max();
    let newest = slots.iter().flat_map(|slot| slot.launches_in_use()).max_by_key(|(pin, _)| **pin);
    let trial = trials(slots.iter().copied()).into_values().next();
    let route = |(&port, &listen): (&u16, &Listen)| {
        let protocol = newest.and_then(|(_, launch)| launch.protocol_of(port));
        Route { hold_until, backends: backends(port), trial: trial.cloned(), ..Route::new(listen, protocol) }
    };
    listens.iter().map(route).collect()
}

impl SlotRecord {
    /// Without those that are kept only for a hook.
    pub(super) fn launches_in_use(&self) -> impl Iterator<Item = (&Generation, &Arc<Launch>)> {
        self.launches.iter().filter(|(pin, _)| self.is_in_use(**pin))
    }

    /// The pin's ready instances that serve the port.
    fn backends(&self, pin: Generation, target: u16) -> impl Iterator<Item = Backend> {
        let ready = self.instances().filter(move |instance| instance.pin == pin && instance.ready);
        ready.filter_map(move |instance| {
            let address = instance.address.unwrap_or(Ipv4Addr::LOCALHOST.into());
            Some(Backend {
                instance: self.id(instance.number),
                revision: instance.revision,
                address: (address, *instance.ports.get(&target)?).into(),
                proxy_protocol: self
                    .launches
                    .get(&pin)
                    .and_then(|launch| launch.clients.send.get(&target).copied()),
            })
        })
    }

    /// Of all its pins.
    pub(super) fn ready_backends(&self, target: u16) -> impl Iterator<Item = Backend> {
        self.launches.keys().flat_map(move |pin| self.backends(*pin, target))
    }

    /// What an entrance or an address takes from the record.
    fn called(&self) -> impl Iterator<Item = impl PartialEq> {
        let is_called = |instance: &&Instance| instance.ready && !instance.ports.is_empty();
        let ready = self.instances().filter(is_called);
        ready.map(|instance| (instance.number, instance.pin, instance.revision, instance.address))
    }

    fn hold_for_calls(&self) -> Option<Timestamp> {
        let has_port = |launch: &Arc<Launch>| launch.declared_ports().next().is_some();
        self.hold_until.filter(|_| self.launches.values().any(has_port))
    }

    /// Whether all traffic goes the same way by both records.
    pub fn is_routed_like(&self, other: &Self) -> bool {
        let is_called_alike = !(self.has_containers() || other.has_containers())
            || (self.hold_until == other.hold_until && callees(self).eq(callees(other)));
        is_called_alike
            && self.called().eq(other.called())
            && self.hold_for_calls() == other.hold_for_calls()
            && self.trial == other.trial
            && routes([self]) == routes([other])
    }
}
