//! What a service asks of a node, and why a node may fall short.

use std::fmt;

use model::cluster::{Availability, NodeRecord};
use model::container::Source;
use model::instance::InstanceState;
use model::placement::{Constraint, Placement};
use model::slot::Slot;
use model::spec::{Launch, ServiceSpec};
use model::{NodeId, RevisionNumber, ServiceName, SlotName};

use super::spread::Spread;
use super::{Refusal, Wish};
use crate::load::{Claim, NodeLoad, claims};
use crate::{Heard, Nodes, StackState};

pub(super) struct Demand {
    pub service: ServiceName,
    pub revision: RevisionNumber,
    pub placement: Placement,
    /// The services that have to run beside it, and their constraints.
    guests: Vec<ServiceName>,
    of_guests: Vec<Constraint>,
    most_per_node: Option<u32>,
    claims: Vec<Claim>,
    pub spread: Option<Spread>,
    pub refusal: Option<Refusal>,
}

/// Follows a node's name.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Misfit {
    Silent,
    Down,
    Removed,
    Drained,
    Paused,
    Unmet(String),
    Full(u32),
    Cpus(u64),
    Memory(u64),
    Taken(Claim),
}

/// The nodes that meet a service's constraints and are not drained.
pub fn candidates<'a>(nodes: &'a Nodes, spec: &'a ServiceSpec) -> impl Iterator<Item = NodeId> + 'a {
    nodes.0.keys().copied().filter(|&node| meets(nodes, node, spec) && !nodes.is_drained(node))
}

pub(crate) fn meets(nodes: &Nodes, node: NodeId, spec: &ServiceSpec) -> bool {
    let constraints = &spec.placement.constraints;
    nodes
        .record(node)
        .is_some_and(|record| nodes.is_alone() || constraints.iter().all(|c| c.is_met_by(record)))
}

pub(crate) fn is_stateful(state: &StackState, slot: &Slot, revision: RevisionNumber) -> bool {
    state.service(revision, &slot.name.service).is_some_and(|spec| spec.launch.is_stateful())
}

/// The node that a slot's data ties it to, were it to run this revision.
pub(crate) fn binding(
    state: &StackState,
    heard: &Heard,
    slot: &Slot,
    revision: RevisionNumber,
) -> Option<NodeId> {
    let home = Some(slot.home).filter(|&home| home != NodeId::NOWHERE);
    let runs_on =
        || slot.pins().find(|pin| pin.node != NodeId::NOWHERE && is_stateful(state, slot, pin.revision));
    let home =
        home.or_else(|| runs_on().map(|pin| pin.node)).or_else(|| heard.homes.get(&slot.name).copied())?;
    let mut revisions = slot.pins().map(|pin| pin.revision).chain([revision]);
    (!heard.nodes.gives_up_data(home) && revisions.any(|on| is_stateful(state, slot, on))).then_some(home)
}

/// The services whose namespaces it enters, or whose anonymous volumes it mounts.
pub(crate) fn hosts(launch: &Launch) -> impl Iterator<Item = &ServiceName> {
    launch.container().into_iter().flat_map(|container| {
        let owners = container.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Anonymous { owner, .. } => owner.as_ref(),
            _ => None,
        });
        container.joins.values().chain(owners)
    })
}

/// The slot that this one has to run beside.
pub(crate) fn host_of<'a>(state: &'a StackState, slot: &Slot, spec: &ServiceSpec) -> Option<&'a Slot> {
    let host = hosts(&spec.launch).next()?;
    match state.current_service(host)?.placement.is_global {
        true => state.slots.get(&SlotName { service: host.clone(), number: slot.name.number }),
        false => state.occupied(host).next(),
    }
    .filter(|host| host.current.is_some())
}

impl Demand {
    pub fn new(state: &StackState, service: &ServiceName, revision: RevisionNumber) -> Option<Self> {
        let spec = state.service(revision, service)?;
        let others = state.stack.targets.keys().filter_map(|name| Some((name, state.current_service(name)?)));
        let (mut group, mut of_guests) = (vec![service], Vec::new());
        while let Some((name, guest)) = others.clone().find(|(name, other)| {
            !group.contains(name) && hosts(&other.launch).any(|host| group.contains(&host))
        }) {
            group.push(name);
            of_guests
                .extend(guest.placement.constraints.iter().filter(|_| !spec.placement.is_global).cloned());
        }
        // An instance with the target's launch is not replaced, so no later move would mend a node that it crowds.
        let target = state.current_service(service).filter(|target| target.launch == spec.launch);
        let caps = [Some(spec), target].into_iter().filter_map(|spec| spec?.placement.max_per_node);
        Some(Self {
            service: service.clone(),
            revision,
            placement: spec.placement.clone(),
            guests: group.into_iter().skip(1).cloned().collect(),
            of_guests,
            most_per_node: spec.launch.exclusive_because().map(|_| 1).or(caps.min()),
            claims: claims(&spec.launch),
            spread: None,
            refusal: None,
        })
    }

    pub fn takes_no_room(&self) -> bool {
        self.most_per_node.is_none()
            && self.claims.is_empty()
            && self.placement.reserved == Default::default()
    }

    /// Whether it asks no more of a node than `old` did. The leg sees to the cap, which bears on only some slots.
    pub fn asks_no_more(&self, old: &ServiceSpec, node: &NodeRecord) -> bool {
        let (new, held) = (&self.placement, claims(&old.launch));
        let old = &old.placement;
        new.is_global == old.is_global
            && new.constraints.iter().all(|it| old.constraints.contains(it) || it.is_met_by(node))
            && new.reserved.cpu_millis <= old.reserved.cpu_millis
            && new.reserved.memory_bytes <= old.reserved.memory_bytes
            && self.claims.iter().all(|claim| held.contains(claim))
    }

    /// The one node that the slot can have, if there is such, with words that lead up to its name.
    pub fn required(
        &self,
        state: &StackState,
        heard: &Heard,
        wish: Wish,
    ) -> Result<Option<(NodeId, String)>, Refusal> {
        let slot = wish.slot;
        let mut ties = Vec::new();
        ties.extend(
            binding(state, heard, slot, wish.revision).map(|node| (node, "its data is on".to_owned())),
        );
        if self.placement.is_global {
            ties.push((NodeId(slot.name.number.0), "it is the slot of".to_owned()));
        }
        for guest in &self.guests {
            let name = SlotName { service: guest.clone(), number: slot.name.number };
            let Some(target) = state.stack.targets.get(guest) else { continue };
            let vacant = Slot::vacant(name.clone());
            let home = binding(state, heard, state.slots.get(&name).unwrap_or(&vacant), target.revision);
            ties.extend(home.map(|node| (node, format!("{name} has to run beside it and has its data on"))));
        }
        let spec = state.service(wish.revision, &self.service);
        if let Some(host) = spec.and_then(|spec| host_of(state, slot, spec)) {
            let runs = |pin| {
                heard.is_up(host, pin)
                    || heard.latest(host, pin).is_some_and(|i| i.state == InstanceState::Running)
            };
            match host.current {
                Some(pin) if pin.node == NodeId::NOWHERE && pin.completed => {}
                Some(pin)
                    if wish.own_node() == Some(pin.node) || (pin.node != NodeId::NOWHERE && runs(pin)) =>
                {
                    ties.push((pin.node, format!("it has to run beside {} on", host.name)));
                }
                _ => {
                    let why = format!("it has to run beside {}, which does not run", host.name);
                    return Err(Refusal { why, is_for_now: heard.nodes.is_silent(host.node) });
                }
            }
        }
        let tell = |(node, tie): &(NodeId, String)| format!("{tie} {}", heard.nodes.describe(*node));
        match ties.iter().find(|(node, _)| *node != ties[0].0) {
            Some(other) => {
                Err(Refusal { why: format!("{}, but {}", tell(&ties[0]), tell(other)), is_for_now: false })
            }
            None => Ok(ties.into_iter().next()),
        }
    }

    /// What bars a node however empty it is. A paused one keeps the slots that are its own.
    pub fn rules_out(&self, heard: &Heard, node: NodeId, is_own: bool) -> Option<Misfit> {
        let Some(record) = heard.nodes.record(node) else { return Some(Misfit::Removed) };
        let unmet = self.placement.constraints.iter().chain(&self.of_guests).find(|c| !c.is_met_by(record));
        match (unmet, record.availability) {
            (Some(constraint), _) => Some(Misfit::Unmet(constraint.to_string())),
            (None, Availability::Drain) => Some(Misfit::Drained),
            (None, Availability::Paused) if !is_own => Some(Misfit::Paused),
            _ => heard.nodes.is_down(node).then_some(Misfit::Down),
        }
    }

    /// What a node has too little of, with so many slots of the service and these loads on it.
    pub fn lacks<'a>(
        &self,
        node: &NodeRecord,
        slots: u32,
        loads: impl Iterator<Item = &'a NodeLoad> + Clone,
    ) -> Option<Misfit> {
        let is_taken =
            |claim: &&Claim| loads.clone().flat_map(|load| load.claims.keys()).any(|c| c.overlaps(claim));
        if let Some(claim) = self.claims.iter().find(is_taken) {
            return Some(Misfit::Taken(claim.clone()));
        }
        if let Some(most) = self.most_per_node.filter(|&most| slots >= most) {
            return Some(Misfit::Full(most));
        }
        let exceeds = |wanted: u64, total: u64, of: fn(&NodeLoad) -> u64| {
            wanted > 0 && loads.clone().map(of).fold(wanted, u64::saturating_add) > total
        };
        let (wanted, total) = (self.placement.reserved, node.facts.resources);
        if exceeds(wanted.cpu_millis, total.cpu_millis, |load| load.reserved.cpu_millis) {
            return Some(Misfit::Cpus(wanted.cpu_millis));
        }
        exceeds(wanted.memory_bytes, total.memory_bytes, |load| load.reserved.memory_bytes)
            .then_some(Misfit::Memory(wanted.memory_bytes))
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silent => f.write_str("is silent"),
            Self::Down => f.write_str("is down"),
            Self::Removed => f.write_str("is gone"),
            Self::Drained => f.write_str("is drained"),
            Self::Paused => f.write_str("is paused"),
            Self::Unmet(constraint) => write!(f, "does not meet {constraint}"),
            Self::Full(most) => write!(f, "already has the most replicas allowed per node, {most}"),
            Self::Cpus(millis) => write!(f, "has less than {} cpus unreserved", *millis as f64 / 1000.0),
            Self::Memory(bytes) => {
                write!(f, "has less than {} MiB of memory unreserved", bytes.div_ceil(1 << 20))
            }
            Self::Taken(claim) => write!(f, "has {claim} in use"),
        }
    }
}
