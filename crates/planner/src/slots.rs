//! A stack's slots, indexed so that a pass need not look at those that are at rest.
//!
//! [`crate::rest`] says which those are. The index is never stored: a slot that is written or loaded is *astir*
//! until a review finds otherwise. Under debug assertions each short cut is held against the full walk.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Deref;

use model::rollout::Direction;
use model::slot::{MoveKind, MoveState, Slot};
use model::{NodeId, RevisionNumber, RolloutId, ServiceName, SlotName, SlotNumber, Timestamp};

use crate::rest::Review;

/// Beyond so many slots, the checks would make a debug build too slow to try a large stack with.
const CHECKED_UP_TO: usize = 1_000;

thread_local!(static VISITS: Cell<u64> = const { Cell::new(0) });

/// How many slots this thread has walked over, so that a test can count work. Only debug builds count.
pub fn slots_visited() -> u64 {
    VISITS.get()
}

fn visit<T>(slot: T) -> T {
    if cfg!(debug_assertions) {
        VISITS.set(VISITS.get() + 1);
    }
    slot
}

#[derive(Clone, Default)]
pub struct Slots {
    all: BTreeMap<SlotName, Slot>,
    /// It also names the slots that are only reported.
    astir: BTreeSet<SlotName>,
    resting: BTreeMap<ServiceName, Resting>,
    /// The rollout that was unfinished at the last review.
    open: Option<RolloutId>,
    pub(crate) review: Option<Review>,
}

/// Slots at rest with the same revision, and the same rollout and kind of last move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    revision: RevisionNumber,
    rollout: RolloutId,
    went_back: bool,
    is_canary: bool,
    is_replacement: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Resting {
    groups: BTreeMap<Group, BTreeSet<SlotNumber>>,
    counts: BTreeMap<(NodeId, RevisionNumber), u32>,
    /// These two hold only the slots that the open rollout has moved, as nothing asks for the times of others.
    by_ready_at: BTreeSet<(Timestamp, SlotNumber)>,
    by_since: BTreeSet<(Group, Timestamp, SlotNumber)>,
    resumed_at: BTreeMap<SlotNumber, Timestamp>,
    by_resumed_at: BTreeSet<(Timestamp, SlotNumber)>,
}

struct Filing {
    group: Group,
    node: NodeId,
    since: Timestamp,
    ready_at: Timestamp,
}

/// `None` unless the slot has a pin and its last move is complete.
fn filing(slot: &Slot) -> Option<Filing> {
    let (pin, own) = (slot.current?, slot.last_move.as_ref()?);
    let MoveState::Complete { ready_at } = own.state else { return None };
    let group = Group {
        revision: pin.revision,
        rollout: own.rollout,
        went_back: own.direction == Direction::Back,
        is_canary: own.kind == MoveKind::Canary,
        is_replacement: own.kind == MoveKind::Replace,
    };
    Some(Filing { group, node: pin.node, since: own.since, ready_at })
}

fn file(
    all: &mut BTreeMap<ServiceName, Resting>,
    slot: &Slot,
    open: Option<RolloutId>,
    resumed_at: Option<Timestamp>,
) {
    let Some(Filing { group, node, since, ready_at }) = filing(slot) else { return };
    let (resting, number) = (all.entry(slot.name.service.clone()).or_default(), slot.name.number);
    resting.groups.entry(group).or_default().insert(number);
    *resting.counts.entry((node, group.revision)).or_default() += 1;
    if open == Some(group.rollout) {
        resting.by_ready_at.insert((ready_at, number));
        resting.by_since.insert((group, since, number));
    }
    resting.resumed_at.extend(resumed_at.map(|at| (number, at)));
    resting.by_resumed_at.extend(resumed_at.map(|at| (at, number)));
}

impl Slots {
    pub fn insert(&mut self, mut name: SlotName, mut slot: Slot) {
        self.stir(&name);
        if let Some(known) = self.all.get_mut(&name) {
            *known = slot;
            return;
        }
        // Names that share their text compare faster, and each that is read from the store has its own.
        if let Some((sibling, _)) = self.all.range(names_of(&name.service)).next() {
            (name.service, slot.name.service) = (sibling.service.clone(), sibling.service.clone());
        }
        self.all.insert(name, slot);
    }

    pub fn remove(&mut self, name: &SlotName) {
        self.stir(name);
        self.all.remove(name);
    }

    /// It stands in for the map's, so that such a walk is counted.
    pub fn values(&self) -> impl Iterator<Item = &Slot> + Clone {
        self.all.values().map(visit)
    }

    pub(crate) fn stir(&mut self, name: &SlotName) {
        if !self.astir.insert(visit(name).clone()) {
            return;
        }
        let filed = self.all.get(name).and_then(filing).zip(self.resting.get_mut(&name.service));
        let Some((Filing { group, node, since, ready_at }, resting)) = filed else { return };
        if resting.groups.get_mut(&group).is_some_and(|all| all.remove(&name.number) && all.is_empty()) {
            resting.groups.remove(&group);
        }
        let others = resting.counts.remove(&(node, group.revision)).map(|count| count - 1);
        resting.counts.extend(others.filter(|&count| count > 0).map(|count| ((node, group.revision), count)));
        if self.open == Some(group.rollout) {
            resting.by_ready_at.remove(&(ready_at, name.number));
            resting.by_since.remove(&(group, since, name.number));
        }
        if let Some(at) = resting.resumed_at.remove(&name.number) {
            resting.by_resumed_at.remove(&(at, name.number));
        }
        if resting.groups.is_empty() {
            self.resting.remove(&name.service);
        }
    }

    pub(crate) fn stir_all(&mut self) {
        self.review = None;
        if !std::mem::take(&mut self.resting).is_empty() {
            self.astir.extend(self.all.keys().cloned());
        }
    }

    /// Call it before slots are put to rest. A rollout that has ended never opens again.
    pub(crate) fn follow(&mut self, open: Option<RolloutId>) {
        if std::mem::replace(&mut self.open, open) != open {
            for resting in self.resting.values_mut() {
                (resting.by_ready_at, resting.by_since) = Default::default();
            }
        }
    }

    /// For a slot that is at rest, or a name that is neither stored nor reported.
    pub(crate) fn put_to_rest(&mut self, name: &SlotName, resumed_at: Option<Timestamp>) {
        if self.astir.remove(name)
            && let Some(slot) = self.all.get(name)
        {
            file(&mut self.resting, slot, self.open, resumed_at);
        }
    }

    /// With no slot at rest there is no short cut to check.
    pub(crate) fn is_checked(&self) -> bool {
        cfg!(debug_assertions) && !self.resting.is_empty() && self.all.len() <= CHECKED_UP_TO
    }

    pub(crate) fn names_astir(&self) -> &BTreeSet<SlotName> {
        &self.astir
    }

    pub(crate) fn astir(&self) -> impl Iterator<Item = &Slot> {
        self.astir.iter().filter_map(|name| self.all.get(name)).map(visit)
    }

    pub(crate) fn astir_of(&self, service: &ServiceName) -> impl Iterator<Item = &Slot> + use<'_> {
        self.astir.range(names_of(service)).filter_map(|name| self.all.get(name)).map(visit)
    }

    pub(crate) fn of(&self, service: &ServiceName) -> impl Iterator<Item = &Slot> + use<'_> {
        self.all.range(names_of(service)).map(|(_, slot)| visit(slot))
    }

    fn numbered(&self, service: &ServiceName, number: SlotNumber) -> Option<&Slot> {
        self.all.get(&SlotName { service: service.clone(), number }).map(visit)
    }

    /// Each service, node and revision of the slots at rest, with how many there are.
    pub(crate) fn at_rest(&self) -> impl Iterator<Item = (&ServiceName, NodeId, RevisionNumber, u32)> {
        self.resting.iter().flat_map(|(service, resting)| {
            resting.counts.iter().map(move |(&(node, revision), &count)| (service, node, revision, count))
        })
    }

    /// The same for one service.
    pub(crate) fn at_rest_of(
        &self,
        service: &ServiceName,
    ) -> impl Iterator<Item = (NodeId, RevisionNumber, u32)> + use<'_> {
        let counts = self.resting.get(service).into_iter().flat_map(|resting| &resting.counts);
        counts.map(|(&(node, revision), &count)| (node, revision, count))
    }

    /// A service's slots that are astir, and one of each group at rest: in the open rollout, the last to move.
    pub(crate) fn latest_of(&self, service: &ServiceName) -> impl Iterator<Item = &Slot> {
        let lasts = self.resting.get(service).into_iter().flat_map(move |resting| {
            resting.groups.iter().filter_map(move |(&group, numbers)| {
                let end = (group, Timestamp(u64::MAX), SlotNumber(u32::MAX));
                let number = match self.open == Some(group.rollout) {
                    true => resting.by_since.range(..=end).next_back()?.2,
                    false => *numbers.first()?,
                };
                self.numbered(service, number)
            })
        });
        lasts.chain(self.astir_of(service))
    }

    /// Over a service's slots. `is_so` must be the same for all of a group at rest.
    pub(crate) fn any(&self, service: &ServiceName, is_so: impl Fn(&Slot) -> bool) -> bool {
        let found = self.latest_of(service).any(&is_so);
        if self.is_checked() {
            assert_eq!(found, self.of(service).any(is_so), "a group at rest is not alike");
        }
        found
    }

    /// The slots that are astir, and one for each service, revision and last rollout of the others.
    pub(crate) fn samples(&self) -> impl Iterator<Item = &Slot> {
        let firsts = self.resting.iter().flat_map(|(service, resting)| {
            resting.groups.values().filter_map(|numbers| self.numbered(service, *numbers.first()?))
        });
        firsts.chain(self.astir())
    }

    /// The latest `resumed_at` in the reports of the slots at rest.
    pub(crate) fn resumed_at(&self) -> Option<Timestamp> {
        self.resting.values().filter_map(|resting| Some(resting.by_resumed_at.last()?.0)).max()
    }

    /// In order. `is_due` must hold for no slot at rest.
    pub(crate) fn due(&self, is_due: impl Fn(&Slot) -> bool) -> Vec<&Slot> {
        let found: Vec<_> = self.astir().filter(|slot| is_due(slot)).collect();
        self.check(&found, self.all.values(), is_due);
        found
    }

    /// The same for one service.
    pub(crate) fn due_of(&self, service: &ServiceName, is_due: impl Fn(&Slot) -> bool) -> Vec<&Slot> {
        self.due_since(service, None, is_due)
    }

    /// The same, where it may also hold for those that the open rollout got ready at `since` or later.
    pub(crate) fn due_since(
        &self,
        service: &ServiceName,
        since: Option<Timestamp>,
        is_due: impl Fn(&Slot) -> bool,
    ) -> Vec<&Slot> {
        let resting = since.zip(self.resting.get(service)).into_iter();
        let recent = resting.flat_map(|(since, resting)| resting.by_ready_at.range((since, SlotNumber(0))..));
        let recent = recent.filter_map(|&(_, number)| self.numbered(service, number));
        let mut found: Vec<_> = self.astir_of(service).chain(recent).filter(|slot| is_due(slot)).collect();
        found.sort_by_key(|slot| slot.name.number);
        self.check(&found, self.of(service), is_due);
        found
    }

    fn check<'a>(
        &self,
        found: &[&Slot],
        all: impl Iterator<Item = &'a Slot>,
        is_due: impl Fn(&Slot) -> bool,
    ) {
        if self.is_checked() {
            let mut due = all.filter(|slot| is_due(slot));
            let missed = due.find(|&slot| !found.iter().any(|&one| std::ptr::eq(one, slot)));
            assert_eq!(missed, None, "a slot at rest was passed over");
        }
    }

    /// In order, those that are due: all that are astir, and the first `most` of each group at rest.
    /// A group is left out unless `may_be_due` holds for one of its slots, and so for all.
    pub(crate) fn first_due(
        &self,
        service: &ServiceName,
        most: usize,
        may_be_due: impl Fn(&Slot) -> bool,
        is_due: impl Fn(&Slot) -> bool,
    ) -> Vec<&Slot> {
        let mut found: Vec<_> = self.astir_of(service).filter(|slot| is_due(slot)).collect();
        for numbers in self.resting.get(service).into_iter().flat_map(|resting| resting.groups.values()) {
            let mut slots = numbers.iter().filter_map(|&number| self.numbered(service, number)).peekable();
            if slots.peek().is_some_and(|first| may_be_due(first)) {
                found.extend(slots.filter(|slot| is_due(slot)).take(most));
            } else if self.is_checked() {
                assert_eq!(slots.find(|slot| is_due(slot)), None, "a group at rest was passed over");
            }
        }
        found.sort_by_key(|slot| slot.name.number);
        found
    }

    /// Over a service's slots. `weight` must be the same for all of a group at rest.
    pub(crate) fn sum(&self, service: &ServiceName, weight: impl Fn(&Slot) -> usize) -> usize {
        let groups = self.resting.get(service).into_iter().flat_map(|resting| resting.groups.values());
        let resting =
            groups.filter_map(|all| Some(all.len() * weight(self.numbered(service, *all.first()?)?)));
        let sum = resting.chain(self.astir_of(service).map(&weight)).sum();
        if self.is_checked() {
            assert_eq!(sum, self.of(service).map(weight).sum::<usize>(), "a group at rest is not alike");
        }
        sum
    }

    /// Whether the index is what filing the same slots afresh gives.
    pub(crate) fn is_filed_rightly(&self, resumed_at: impl Fn(&SlotName) -> Option<Timestamp>) -> bool {
        let mut fresh = BTreeMap::new();
        for slot in self.all.values().filter(|slot| !self.astir.contains(&slot.name)) {
            file(&mut fresh, slot, self.open, resumed_at(&slot.name));
        }
        fresh == self.resting
    }
}

fn names_of(service: &ServiceName) -> std::ops::RangeInclusive<SlotName> {
    let name = |number| SlotName { service: service.clone(), number: SlotNumber(number) };
    name(0)..=name(u32::MAX)
}

impl Deref for Slots {
    type Target = BTreeMap<SlotName, Slot>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl PartialEq for Slots {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl fmt::Debug for Slots {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all.fmt(f)
    }
}
