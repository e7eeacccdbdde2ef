//! The nodes as a leader knows them: their links, their clocks, and which are heard. It follows the manager's `Nodes`.

use std::collections::{BTreeMap, BTreeSet};

use model::clock::Offset;
use model::cluster::NodeRecord;
use model::node::{Report, ToAgent};
use model::{Millis, NodeId, SlotName, Timestamp};
use planner::Liveness;

pub(super) const ANSWER_WITHIN: Millis = Millis::seconds(3);
pub const NODE_TIMEOUT: Millis = Millis::seconds(30);
const ASK_AFTER_ASSIGNING: Millis = Millis::seconds(1);
const ASK_AGAIN_WITHIN: Millis = Millis(250);

/// What the store has of a node.
pub(super) struct Entry {
    pub record: NodeRecord,
    /// Against the cluster's clock. `None` until it has been heard.
    pub offset: Option<Offset>,
}

/// `as_of`, `probing_since` and `due` are in the cluster's time, and the timers in true time.
#[derive(Default)]
pub(super) struct Member {
    link: Option<Link>,
    silent_since: Option<Timestamp>,
    pub as_of: Timestamp,
    pub probing_since: Timestamp,
}

#[derive(Default)]
struct Link {
    /// Against the leader's own clock.
    measured: Offset,
    came_with: BTreeSet<SlotName>,
    is_whole: bool,
    owes_since: Option<Timestamp>,
    due: Option<Timestamp>,
    ask_again_at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Roster {
    /// They are stored, and all else goes with the leader.
    pub entries: BTreeMap<NodeId, Entry>,
    pub members: BTreeMap<NodeId, Member>,
    pub outbox: Vec<(NodeId, ToAgent)>,
    pub has_changed: bool,
    pub instant: Timestamp,
    own_skew: Offset,
    own_offset: Offset,
}

impl Roster {
    pub fn take_over(&mut self, own: NodeId, skew: Offset) {
        (self.own_skew, self.own_offset) = (skew, self.entries[&own].offset.unwrap_or_default());
        self.members.clear();
        self.outbox.clear();
        self.entries.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.unlink(id));
    }

    /// The cluster's time.
    pub fn now(&self) -> Timestamp {
        self.own_offset.reversed().apply(self.own_skew.apply(self.instant))
    }

    pub fn true_time(&self, time: Timestamp) -> Timestamp {
        self.own_skew.reversed().apply(self.own_offset.apply(time))
    }

    pub fn is_heard(&self, id: NodeId) -> bool {
        self.members.get(&id).is_some_and(|member| member.silent_since.is_none())
    }

    pub fn liveness(&self, id: NodeId) -> Liveness {
        match self.entries[&id].record.down_since {
            _ if self.is_heard(id) => Liveness::Heard,
            Some(_) => Liveness::Down,
            None => Liveness::Silent,
        }
    }

    pub fn picture(&self) -> planner::Nodes {
        self.entries.iter().map(|(&id, entry)| (entry.record.clone(), self.liveness(id))).collect()
    }

    pub fn unlink(&mut self, id: NodeId) {
        let member = self.members.entry(id).or_default();
        member.link = None;
        member.silent_since.get_or_insert(self.instant);
        self.has_changed = true;
    }

    /// `skew` is the node's, as well as it can be measured.
    pub fn link(&mut self, id: NodeId, skew: Offset) {
        self.unlink(id);
        let measured = skew.plus(self.own_skew.reversed());
        self.members.entry(id).or_default().link = Some(Link { measured, ..Link::default() });
    }

    /// Puts a report into the cluster's time. If it completes a new link, returns all the slots that the node has.
    pub fn hear(&mut self, id: NodeId, report: &mut Report) -> Option<BTreeSet<SlotName>> {
        let (now, instant) = (self.now(), self.instant);
        let (entry, member) = (self.entries.get_mut(&id)?, self.members.get_mut(&id)?);
        let link = member.link.as_mut()?;
        let offset = entry.offset.unwrap_or_default().steadied(link.measured.plus(self.own_offset));
        entry.offset.insert(offset).shift_report(report, now);
        if !link.is_whole {
            link.came_with.extend(report.slots.iter().map(|slot| slot.key.slot.clone()));
        }
        let Some(as_of) = report.as_of else {
            link.owes_since.get_or_insert(instant);
            return None;
        };
        (member.as_of, member.probing_since, link.owes_since) = (as_of, report.probing_since, None);
        link.due.take_if(|due| *due <= as_of || now < *due);
        link.ask_again_at = link.due.map(|due| instant + ASK_AGAIN_WITHIN.min(due.since(as_of)));
        self.has_changed |= member.silent_since.take().is_some();
        entry.record.down_since = None;
        (!std::mem::replace(&mut link.is_whole, true)).then(|| std::mem::take(&mut link.came_with))
    }

    pub fn send(&mut self, id: NodeId, mut message: ToAgent) {
        let link = self.members.get_mut(&id).and_then(|member| member.link.as_mut());
        let Some(link) = link.filter(|link| link.is_whole) else { return };
        self.entries[&id].offset.unwrap_or_default().shift_message(&mut message);
        if matches!(message, ToAgent::Assign(_)) {
            link.ask_again_at.get_or_insert(self.instant + ASK_AFTER_ASSIGNING);
        }
        self.outbox.push((id, message));
    }

    /// Has the node report all that happened up to `due`. Returns whether there is an answer to wait for.
    pub fn ask(&mut self, id: NodeId, due: Timestamp) -> bool {
        let member = self.members.get_mut(&id).filter(|it| it.silent_since.is_none() && it.as_of < due);
        let Some(link) = member.and_then(|member| member.link.as_mut()) else { return false };
        if link.due < Some(due) {
            link.due = Some(due);
            link.owes_since.get_or_insert(self.instant);
            self.outbox.push((id, ToAgent::Sync));
        }
        true
    }

    pub fn have_answered(&self, asked: &[NodeId], due: Timestamp) -> bool {
        let is_awaited = |member: &Member| {
            member.silent_since.is_none()
                && member.as_of < due
                && member.link.as_ref().is_some_and(|link| link.due.is_some())
        };
        !asked.iter().filter_map(|id| self.members.get(id)).any(is_awaited)
    }

    /// Returns the nodes that have just gone down.
    pub fn review(&mut self) -> Vec<NodeId> {
        let (now, instant, mut down) = (self.now(), self.instant, Vec::new());
        for ((&id, member), entry) in self.members.iter_mut().zip(self.entries.values_mut()) {
            if let Some(link) = &mut member.link {
                if link.ask_again_at.take_if(|at| *at <= instant).is_some() {
                    link.owes_since.get_or_insert(instant);
                    self.outbox.push((id, ToAgent::Sync));
                }
                let is_stuck = link.owes_since.is_some_and(|since| since + ANSWER_WITHIN <= instant);
                if is_stuck && member.silent_since.is_none() {
                    (member.silent_since, self.has_changed) = (Some(instant), true);
                }
            }
            let is_over = member.silent_since.is_some_and(|since| since + NODE_TIMEOUT <= instant);
            if is_over && entry.record.down_since.is_none() {
                (entry.record.down_since, self.has_changed) = (Some(now), true);
                down.push(id);
            }
        }
        down
    }

    pub fn next_review(&self) -> Option<Timestamp> {
        let times = |(member, entry): (&Member, &Entry)| {
            let link = member.link.as_ref();
            let worsens_at = match member.silent_since {
                None => link.and_then(|link| link.owes_since).map(|since| since + ANSWER_WITHIN),
                Some(since) => entry.record.down_since.is_none().then_some(since + NODE_TIMEOUT),
            };
            [worsens_at, link.and_then(|link| link.ask_again_at)]
        };
        self.members.values().zip(self.entries.values()).flat_map(times).flatten().min()
    }
}
