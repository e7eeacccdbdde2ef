//! Rules for each stored step in a cluster. Each panics with its own name first.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::cluster::Availability;
use model::rollout::{Direction, Rollout, RolloutKind, RolloutState};
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::spec::{Completion, Launch, ServiceSpec};
use model::stack::Target;
use model::{Generation, Millis, NodeId, ServiceName, SlotName, Timestamp};
use planner::{Heard, StackState};

use super::host::Host;
use super::truth::{Level, may_be_down};
use crate::Process;
use crate::checks::Before;

/// How far the cluster's time may be off between two nodes, as each is measured only so well.
const CLOCK_ERROR: Millis = Millis(250);

#[derive(Default)]
pub(super) struct Rules {
    pub pins: BTreeMap<Generation, PinFacts>,
    pub levels: BTreeMap<ServiceName, Level>,
    /// The nodes that have been down since the cluster was last at rest, and so may run duplicates.
    pub given_up: BTreeSet<NodeId>,
    homes: BTreeMap<SlotName, NodeId>,
    settled_targets: BTreeMap<ServiceName, Target>,
}

pub(super) struct PinFacts {
    pub node: NodeId,
    pub launch: Arc<Launch>,
    pub is_stop_first: bool,
    stored_at: Timestamp,
}

#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub state: &'a StackState,
    pub hosts: &'a BTreeMap<NodeId, Host>,
    /// The true time.
    pub now: Timestamp,
}

impl<'a> Scene<'a> {
    pub fn spec(self, slot: &Slot, pin: Pin) -> &'a ServiceSpec {
        let spec = self.state.service(pin.revision, &slot.name.service);
        spec.unwrap_or_else(|| panic!("history: {} is pinned to a revision that is not kept", slot.name))
    }

    pub fn own_move(self, slot: &Slot) -> Option<&Move> {
        let rollout = self.state.unfinished_rollout()?;
        slot.last_move.as_ref().filter(|own| (own.rollout, own.direction) == (rollout.id, rollout.direction))
    }

    pub fn has_failed(self, slot: &Slot) -> bool {
        self.own_move(slot).is_some_and(|own| matches!(own.state, MoveState::Failed(_)))
    }

    /// Whether some process of the pin has really completed, or been ready for so long.
    fn has_lasted(self, pin: Pin, length: Millis) -> bool {
        let Some(host) = self.hosts.get(&pin.node) else { return false };
        let has_lasted = |process: &Process| {
            let end = process.ended_at().min(host.clock(self.now));
            let length = if process.launch.completion == Completion::Never { length } else { Millis::ZERO };
            process.proving_since.is_some_and(|at| at <= end && at + length <= end + CLOCK_ERROR)
        };
        host.machine.processes.iter().filter(|process| process.pin == pin.id).any(has_lasted)
    }
}

fn is_available(heard: &Heard, slot: &Slot) -> bool {
    slot.pins().any(|pin| heard.is_up(slot, pin) || heard.is_ready(slot, pin))
}

impl Rules {
    /// `scene` has the state after the step, and `heard` is what the leader could know.
    pub fn step(&mut self, before: &Before, heard: &Heard, scene: Scene) {
        for old in &before.slots {
            let new = &scene.state.slots[&old.name];
            new.pins().for_each(|pin| self.pinned(old, new, pin, heard, scene));
            self.judged(old, new, heard, scene);
            availability(old, new, heard, scene);
            if scene.has_failed(new) || new.stopped || old.pins().any(|pin| heard.nodes.is_lost(pin.node)) {
                self.excuse(&new.name);
            }
        }
        for (id, old) in &before.rollouts {
            self.rollout_changed(old.as_ref(), &scene.state.rollouts[id], heard, scene);
        }
        self.lower_levels(scene);
    }

    fn pinned(&mut self, old: &Slot, slot: &Slot, pin: Pin, heard: &Heard, scene: Scene) {
        let (name, node, spec) = (&slot.name, pin.node, scene.spec(slot, pin));
        if let Some(facts) = self.pins.get(&pin.id) {
            assert!(facts.launch == spec.launch, "pinning: {name} was relabelled to another launch");
            assert!(facts.node == node || pin.completed, "pinning: {name} took a pin to another node");
            return;
        }
        let (launch, is_stop_first) = (spec.launch.clone(), pin.exclusive);
        self.pins.insert(pin.id, PinFacts { node, launch, is_stop_first, stored_at: scene.now });
        if node == NodeId::NOWHERE || pin.completed {
            return;
        }
        if spec.launch.is_stateful()
            && let Some(home) = self.homes.insert(name.clone(), node).filter(|&home| home != node)
        {
            let is_asked = heard.nodes.record(home).is_none_or(|record| record.moves_stateful);
            assert!(is_asked, "data: {name} left node {home} unasked");
        }
        let there = |slot: &Slot| slot.pins().filter(|pin| pin.node == node).count();
        if there(old) == 0 {
            let Some(record) = heard.nodes.record(node) else { panic!("placement: {name} is on no node") };
            let is_open = record.availability == Availability::Active && heard.nodes.is_heard(node);
            assert!(is_open, "placement: {name} came to node {node}, which takes no slots");
            let is_met = spec.placement.constraints.iter().all(|constraint| constraint.is_met_by(record));
            assert!(is_met, "placement: {name} came to node {node} against its constraints");
            assert!(
                !spec.placement.is_global || name.number.0 == node.0,
                "placement: {name} is another node's"
            );
        }
        if there(slot) > there(old) {
            has_room(slot, pin, heard, scene);
        }
    }

    /// What a rollout concludes about a slot has to be true, whatever the clocks show.
    fn judged(&self, old: &Slot, new: &Slot, heard: &Heard, scene: Scene) {
        let (name, Some(rollout)) = (&new.name, scene.state.unfinished_rollout()) else { return };
        let is_forgiven = rollout.state == RolloutState::Paused && !rollout.held;
        let is_settled = new.last_move.is_none() && old.previous.is_some();
        // Only the failures of occupied slots are counted.
        let counts = |slot: &Slot| slot.current.is_some() && scene.has_failed(slot);
        let may_go = new.current.is_none() && (!rollout.state.is_moving() || heard.nodes.is_lost(old.node));
        assert!(
            !counts(old) || counts(new) || is_forgiven || is_settled || may_go,
            "failure counts: {name} lost its"
        );
        let (Some(was), Some(own), Some(pin)) = (scene.own_move(old), scene.own_move(new), old.current)
        else {
            return;
        };
        if was.kind == own.kind && !is_forgiven {
            assert!(own.failed_attempts >= was.failed_attempts, "failure counts: {name} lost an attempt");
        }
        let spec = scene.spec(old, pin);
        let is_start = matches!(own.kind, MoveKind::Add | MoveKind::Replace | MoveKind::Canary);
        match (&was.state, &own.state) {
            (MoveState::Complete { .. } | MoveState::Failed(_), _) => {}
            (_, MoveState::Complete { .. }) if is_start && !new.stopped && !heard.is_completed(old, pin) => {
                let monitor = spec.update.monitor.min(spec.rollback.monitor);
                assert!(scene.has_lasted(pin, monitor), "monitor: {name} passed without having lasted");
            }
            (_, MoveState::Failed(failure)) => {
                assert!(!heard.nodes.is_silent(pin.node), "silence: {name} was judged unheard: {failure}");
                let has_had = scene.now.since(self.pins[&pin.id].stored_at).0 + CLOCK_ERROR.0;
                assert!(!own.is_late || has_had >= spec.ready_deadline.0, "deadline: {name} missed it early");
            }
            _ => {}
        }
    }

    fn rollout_changed(&mut self, old: Option<&Rollout>, new: &Rollout, heard: &Heard, scene: Scene) {
        let id = new.id;
        if let Some(old) = old {
            assert!(!old.state.is_final(), "outcome: rollout {id} changed after it had ended");
            let is_kept = new.failures.starts_with(&old.failures) || old.state == RolloutState::Paused;
            assert!(is_kept, "failure counts: rollout {id} lost a failure");
        }
        match new.state {
            RolloutState::Succeeded | RolloutState::RolledBack if new.kind.changes_revision() => {
                let is_back = scene.state.stack.targets == self.settled_targets;
                assert!(is_back || new.state == RolloutState::Succeeded, "outcome: {id} went back elsewhere");
                is_on_target(new, heard, scene);
                self.settled_targets = scene.state.stack.targets.clone();
                self.raise_levels(scene);
            }
            RolloutState::Failed => assert!(new.reason.is_some(), "outcome: {id} does not say why it failed"),
            _ => {}
        }
    }
}

fn has_room(slot: &Slot, pin: Pin, heard: &Heard, scene: Scene) {
    let (name, node, placement) = (&slot.name, pin.node, &scene.spec(slot, pin).placement);
    let pins = scene.state.slots.values().flat_map(|slot| slot.pins().map(move |pin| (slot, pin)));
    // The same step may make a later pin, which goes by its own revision's placement.
    let pins = pins.filter(|(other, later)| other.name != *name || later.id <= pin.id);
    let pins: Vec<_> =
        pins.filter(|&(slot, pin)| pin.node == node && !heard.is_completed(slot, pin)).collect();
    let alike = pins.iter().filter(|(other, _)| other.name.service == name.service).count();
    let is_capped = placement.max_per_node.is_none_or(|most| alike <= most as usize);
    assert!(is_capped, "placement: {name} makes {alike} on node {node}");
    let cpus: u64 = pins.iter().map(|&(slot, pin)| scene.spec(slot, pin).placement.reserved.cpu_millis).sum();
    let has = heard.nodes.record(node).map_or(0, |record| record.facts.resources.cpu_millis);
    assert!(placement.reserved.cpu_millis == 0 || cpus <= has, "placement: {name} overbooks node {node}");
}

/// A slot that serves is taken down only while few enough are known or feared to be down.
fn availability(old: &Slot, new: &Slot, heard: &Heard, scene: Scene) {
    let Some(pin) = new.current else { return };
    let tries = |slot| scene.own_move(slot).map_or(0, |own| own.failed_attempts);
    let has_just_failed = scene.has_failed(new) || tries(new) > tries(old);
    let serves = !old.stopped && old.pins().any(|pin| heard.is_ready(old, pin));
    if !serves || is_available(heard, new) || has_just_failed {
        return;
    }
    let rollout = scene.state.unfinished_rollout();
    let is_global = scene.state.current_service(&new.name.service).is_some_and(|it| it.placement.is_global);
    let is_excused = |slot: &Slot| {
        let is_unmoved = slot.pins().all(|pin| pin.id <= scene.state.stack.settled);
        let is_left_alone = |rollout: &Rollout| {
            !rollout.selects(slot.name.number) || (rollout.direction == Direction::Back && is_unmoved)
        };
        scene.has_failed(slot)
            || scene.own_move(slot).is_some_and(|own| own.kind == MoveKind::Remove)
            || rollout.is_some_and(is_left_alone)
            || (is_global && heard.nodes.is_down(slot.node))
    };
    let slots = scene.state.occupied(&new.name.service);
    let down = slots.filter(|slot| !is_available(heard, slot) && !is_excused(slot)).count();
    // Lack of room for one slot makes the whole service go stop-first, and a restart meets several revisions.
    let mut services = rollout.into_iter().flat_map(|rollout| &rollout.services);
    let is_cramped = services.any(|service| service.name == new.name.service && service.is_cramped);
    let others = scene.state.occupied(&new.name.service).filter(|_| is_cramped);
    let specs = others.chain([old]).flat_map(|slot| slot.pins().map(move |pin| scene.spec(slot, pin)));
    let allowed = specs.chain([scene.spec(new, pin)]).map(may_be_down).max().unwrap_or(0);
    assert!(down <= allowed, "availability: with {}, {down} slots are down and {allowed} may be", new.name);
}

fn is_on_target(rollout: &Rollout, heard: &Heard, scene: Scene) {
    let (state, claim) = (scene.state, planner::summary(rollout));
    for name in state.service_names() {
        let target = state.stack.targets.get(&name);
        let Some((target, spec)) = target.and_then(|it| Some((it, state.service(it.revision, &name)?)))
        else {
            panic!("outcome: {claim}, with {name} left")
        };
        let count = state.occupied(&name).count();
        let is_global = spec.placement.is_global;
        assert!(
            is_global || count == target.replicas as usize,
            "outcome: {claim}, but {name} has {count} slots"
        );
        let is_answered_for = rollout.services.iter().any(|service| service.name == name);
        let must_be_up = is_answered_for && rollout.kind == RolloutKind::Update && !rollout.goes_back();
        for slot in state.occupied(&name) {
            let is_there = slot.pins().all(|pin| scene.spec(slot, pin).launch == spec.launch);
            assert!(is_there, "outcome: {claim}, but {} is elsewhere", slot.name);
            let runs_there =
                |other: &&Slot| other.node == slot.node && !other.stopped && other.completed_pin.is_none();
            let beside = state.occupied(&name).filter(runs_there).count();
            let is_capped = spec.placement.max_per_node.is_none_or(|most| beside <= most as usize);
            assert!(
                is_capped || !must_be_up,
                "outcome: {claim}, but node {} has {beside} of {name}",
                slot.node
            );
            let was_up =
                |pin| slot.stopped || heard.is_completed(slot, pin) || scene.has_lasted(pin, Millis::ZERO);
            let is_up = is_available(heard, slot) && slot.pins().any(was_up);
            let is_spared = is_global && heard.nodes.is_down(slot.node);
            assert!(!must_be_up || is_up || is_spared, "outcome: {claim}, but {} is down", slot.name);
        }
    }
    for (&id, host) in scene.hosts.iter().filter(|(id, _)| !heard.nodes.is_lost(**id)) {
        for process in host.alive(scene.now) {
            let is_pinned =
                state.slots.get(process.slot()).is_some_and(|it| it.pins().any(|pin| pin.id == process.pin));
            assert!(is_pinned, "outcome: {claim}, but the old {} runs on node {id}", process.id);
        }
    }
}
