//! All that is stored about one stack, and the changes to it.

use std::collections::{BTreeMap, BTreeSet};

use model::course::TrialRecord;
use model::event::Event;
use model::rollout::Rollout;
use model::slot::Slot;
use model::spec::{Launch, ServiceSpec};
use model::stack::{Revision, Stack};
use model::{Generation, NodeId, RevisionNumber, RolloutId, ServiceName, SlotName, StackName};

use crate::Slots;

#[derive(Clone, Debug, PartialEq)]
pub struct StackState {
    pub stack: Stack,
    pub revisions: BTreeMap<RevisionNumber, Revision>,
    pub rollouts: BTreeMap<RolloutId, Rollout>,
    pub slots: Slots,
    pub trials: BTreeMap<ServiceName, TrialRecord>,
    pub events: BTreeMap<u64, Event>,
}

/// A write to one key of the store.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Stack(Stack),
    Revision(Revision),
    Rollout(Rollout),
    Slot(Slot),
    Trial(TrialRecord),
    /// The same key, where nothing changes that the node is told.
    Findings(TrialRecord),
    Event(Event),
    DropRevision(RevisionNumber),
    DropRollout(RolloutId),
    DropSlot(SlotName),
    DropTrial(ServiceName),
    DropEvent(u64),
}

/// A few changes that must be stored together.
#[derive(Clone, Debug, PartialEq)]
pub struct Step(pub Vec<Change>);

impl StackState {
    /// A stack that has never been deployed.
    pub fn new(name: StackName) -> Self {
        let stack = Stack {
            name,
            generation: Generation(0),
            revision: RevisionNumber(0),
            targets: BTreeMap::new(),
            origins: BTreeMap::new(),
            settled: Generation(0),
            good: Vec::new(),
            pre_started: BTreeMap::new(),
            adoption: None,
            removal: None,
        };
        Self {
            stack,
            revisions: BTreeMap::new(),
            rollouts: BTreeMap::new(),
            slots: Slots::default(),
            trials: BTreeMap::new(),
            events: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, change: Change) {
        if matches!(change, Change::Revision(_) | Change::DropRevision(_)) {
            self.slots.stir_all();
        }
        match change {
            Change::Stack(stack) => self.stack = stack,
            Change::Revision(revision) => drop(self.revisions.insert(revision.number, revision)),
            Change::Rollout(rollout) => drop(self.rollouts.insert(rollout.id, rollout)),
            Change::Slot(slot) => self.slots.insert(slot.name.clone(), slot),
            Change::Trial(record) | Change::Findings(record) => {
                self.trials.insert(record.id.service.clone(), record);
            }
            Change::Event(event) => drop(self.events.insert(event.sequence, event)),
            Change::DropRevision(number) => drop(self.revisions.remove(&number)),
            Change::DropRollout(id) => drop(self.rollouts.remove(&id)),
            Change::DropSlot(name) => self.slots.remove(&name),
            Change::DropTrial(name) => drop(self.trials.remove(&name)),
            Change::DropEvent(sequence) => drop(self.events.remove(&sequence)),
        }
    }

    pub fn latest_rollout(&self) -> Option<&Rollout> {
        self.rollouts.values().next_back()
    }

    /// Only the latest rollout can be unfinished.
    pub fn unfinished_rollout(&self) -> Option<&Rollout> {
        self.latest_rollout().filter(|rollout| !rollout.state.is_final())
    }

    /// The unfinished rollout, unless it waits for a person.
    pub(crate) fn moving_rollout(&self) -> Option<&Rollout> {
        self.latest_rollout().filter(|rollout| rollout.state.is_moving())
    }

    pub fn last_good(&self) -> Option<RevisionNumber> {
        self.stack.good.last().copied()
    }

    pub fn service(&self, revision: RevisionNumber, name: &ServiceName) -> Option<&ServiceSpec> {
        self.revisions.get(&revision)?.spec.services.get(name)
    }

    /// The spec that a service is on or heading for; for one being removed, the spec it last had.
    pub fn current_service(&self, name: &ServiceName) -> Option<&ServiceSpec> {
        let known = self.stack.targets.get(name).or_else(|| self.stack.origins.get(name));
        let pinned = || self.occupied(name).find_map(|slot| slot.current).map(|pin| pin.revision);
        self.service(known.map(|target| target.revision).or_else(pinned)?, name)
    }

    /// A service that is stopping may be in no target and have no pin, but its revision is still kept.
    pub(crate) fn last_known_service(&self, name: &ServiceName) -> Option<&ServiceSpec> {
        let newest = || self.revisions.values().rev().find_map(|revision| revision.spec.services.get(name));
        self.current_service(name).or_else(newest)
    }

    /// A service's spec in its target, then on the way back.
    pub(crate) fn target_and_origin(&self, name: &ServiceName) -> impl Iterator<Item = &ServiceSpec> {
        let known = [&self.stack.targets, &self.stack.origins].map(|targets| targets.get(name));
        known.into_iter().flatten().filter_map(move |target| self.service(target.revision, name))
    }

    /// The services and the revisions that pins have.
    pub(crate) fn pinned(&self) -> BTreeSet<(&ServiceName, RevisionNumber)> {
        self.slots
            .samples()
            .flat_map(|slot| slot.pins().map(|pin| (&slot.name.service, pin.revision)))
            .collect()
    }

    /// Each service with the nodes of its slots, some of them more than once.
    pub(crate) fn placed(&self) -> impl Iterator<Item = (&ServiceName, NodeId)> {
        let astir = self.slots.astir().flat_map(|slot| slot.nodes().map(|node| (&slot.name.service, node)));
        self.slots.at_rest().map(|(service, node, ..)| (service, node)).chain(astir)
    }

    pub fn slots_of(&self, service: &ServiceName) -> impl Iterator<Item = &Slot> + use<'_> {
        self.slots.of(service)
    }

    pub fn occupied(&self, service: &ServiceName) -> impl Iterator<Item = &Slot> + use<'_> {
        self.slots_of(service).filter(|slot| slot.current.is_some())
    }

    /// Services that are wanted, or still have a pin.
    pub fn service_names(&self) -> BTreeSet<ServiceName> {
        let occupied = self.slots.samples().filter(|slot| slot.current.is_some());
        self.stack.targets.keys().chain(occupied.map(|slot| &slot.name.service)).cloned().collect()
    }

    /// Vacant slots count too: an instance may still be stopping in one.
    pub(crate) fn services_with_slots(&self) -> Vec<ServiceName> {
        let names: BTreeSet<_> = self.slots.samples().map(|slot| &slot.name.service).collect();
        names.into_iter().cloned().collect()
    }

    /// The revisions in which a service has this launch. Moving between them replaces nothing.
    pub(crate) fn revisions_with(&self, service: &ServiceName, launch: &Launch) -> BTreeSet<RevisionNumber> {
        let has_it =
            |number: &RevisionNumber| self.service(*number, service).is_some_and(|s| *s.launch == *launch);
        self.revisions.keys().copied().filter(has_it).collect()
    }
}
