//! What a stack takes up on each node: reservations, and what only one instance there can hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use model::container::Networking;
use model::placement::Resources;
use model::port::{Listen, Transport};
use model::slot::Slot;
use model::spec::{Launch, ServiceSpec};
use model::{NodeId, RevisionNumber, ServiceName, SlotName};

use crate::StackState;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Load(pub(crate) BTreeMap<NodeId, NodeLoad>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeLoad {
    pub pins: u32,
    pub reserved: Resources,
    /// With how many hold each.
    pub claims: BTreeMap<Claim, u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Claim {
    Tcp(Listen),
    Udp(Listen),
    Name(String),
    /// On the network of this name.
    Address(String, IpAddr),
}

/// The manager keeps it for each stack, for [`crate::Heard::loads`]. It changes only with the stack's slots.
pub fn load(state: &StackState) -> Load {
    let mut load = Load::default();
    for (service, node, revision, slots) in state.slots.at_rest() {
        let spec = state.service(revision, service);
        spec.into_iter().for_each(|spec| load.0.entry(node).or_default().shift(spec, true, slots, true));
    }
    state.slots.astir().for_each(|slot| load.count(state, slot, true));
    if state.slots.is_checked() {
        let mut whole = Load::default();
        state.slots.values().for_each(|slot| whole.count(state, slot, true));
        assert_eq!(load, whole, "the slots at rest are miscounted");
    }
    load
}

/// The nodes on which something of the stack runs, is to run, or has yet to be confirmed gone.
pub fn nodes_of(state: &StackState) -> BTreeSet<NodeId> {
    state.placed().map(|(_, node)| node).collect()
}

/// Where the data of the stack's slots is. It outlasts a `down` without `--volumes`, as [`crate::Heard::homes`].
pub fn homes(state: &StackState) -> BTreeMap<SlotName, NodeId> {
    let stateful = state.slots.values().filter(|slot| slot.home != NodeId::NOWHERE);
    stateful.map(|slot| (slot.name.clone(), slot.home)).collect()
}

/// The pins that take up room: completed work does not, and a stopped slot keeps its place.
pub(crate) fn holdings(slot: &Slot) -> impl Iterator<Item = (NodeId, RevisionNumber)> {
    let holding = slot.pins().filter(|pin| !pin.completed && slot.completed_pin != Some(pin.id));
    holding.filter(|pin| pin.node != NodeId::NOWHERE).map(|pin| (pin.node, pin.revision))
}

/// How many of those a service has on each node.
pub(crate) fn holdings_by_node(state: &StackState, service: &ServiceName) -> BTreeMap<NodeId, u32> {
    let count = |resting: &mut dyn Iterator<Item = (NodeId, u32)>,
                 others: &mut dyn Iterator<Item = &Slot>| {
        let mut counts = BTreeMap::new();
        let held = others.flat_map(holdings).map(|(node, _)| (node, 1)).chain(resting);
        held.for_each(|(node, count)| *counts.entry(node).or_default() += count);
        counts
    };
    let mut resting = state.slots.at_rest_of(service).map(|(node, _, count)| (node, count));
    let counts = count(&mut resting, &mut state.slots.astir_of(service));
    if state.slots.is_checked() {
        let whole = count(&mut std::iter::empty(), &mut state.slots_of(service));
        assert_eq!(counts, whole, "the slots at rest are miscounted");
    }
    counts
}

impl Load {
    /// Adds a slot, or takes it away.
    pub(crate) fn count(&mut self, state: &StackState, slot: &Slot, adds: bool) {
        // An instance that is still stopping holds its ports.
        let stopping = slot.stays.iter().filter(|stay| !stay.has_ended);
        let stopping = stopping.filter_map(|stay| Some((stay.node, stay.revision?, false)));
        for (node, revision, is_pin) in holdings(slot).map(|(node, on)| (node, on, true)).chain(stopping) {
            let Some(spec) = state.service(revision, &slot.name.service) else { continue };
            self.0.entry(node).or_default().shift(spec, is_pin, 1, adds);
        }
    }
}

impl NodeLoad {
    /// Adds so many instances of a service, or takes them away.
    fn shift(&mut self, spec: &ServiceSpec, is_pin: bool, count: u32, adds: bool) {
        let shift = |sum: u64, each: u64| {
            let part = each.saturating_mul(count.into());
            if adds { sum.saturating_add(part) } else { sum.saturating_sub(part) }
        };
        let tally = |sum: u32| if adds { sum + count } else { sum.saturating_sub(count) };
        if is_pin {
            let wanted = spec.placement.reserved;
            self.pins = tally(self.pins);
            self.reserved.cpu_millis = shift(self.reserved.cpu_millis, wanted.cpu_millis);
            self.reserved.memory_bytes = shift(self.reserved.memory_bytes, wanted.memory_bytes);
        }
        for claim in claims(&spec.launch) {
            let holders = tally(self.claims.remove(&claim).unwrap_or(0));
            self.claims.extend((holders > 0).then_some((claim, holders)));
        }
    }
}

pub(crate) fn claims(launch: &Launch) -> Vec<Claim> {
    let ports = launch.ports.iter().filter(|port| !port.is_proxied()).filter_map(|port| {
        let listen = Listen { ip: port.host_ip, port: port.host_port()? };
        Some(if port.transport == Transport::Udp { Claim::Udp(listen) } else { Claim::Tcp(listen) })
    });
    let mut claims: Vec<_> = ports.collect();
    let Some(container) = launch.container() else { return claims };
    claims.extend(container.name.clone().map(Claim::Name));
    for on in container.attachments() {
        let addresses = on.ipv4_address.map(IpAddr::V4).into_iter().chain(on.ipv6_address.map(IpAddr::V6));
        claims.extend(addresses.map(|address| Claim::Address(on.network.name.clone(), address)));
    }
    if container.networking == Networking::Host {
        claims.extend(launch.tcp_targets().map(|port| Claim::Tcp(Listen { ip: None, port })));
    }
    claims
}

impl Claim {
    pub fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tcp(a), Self::Tcp(b)) | (Self::Udp(a), Self::Udp(b)) => a.overlaps(*b),
            _ => self == other,
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(listen) => write!(f, "port {}", listen.port),
            Self::Udp(listen) => write!(f, "UDP port {}", listen.port),
            Self::Name(name) => write!(f, "the container name {name}"),
            Self::Address(_, address) => write!(f, "the address {address}"),
        }
    }
}
