//! The nodes as the control loop knows them: their records, their links, and what passes over those.

mod liveness;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use model::clock::Offset;
use model::cluster::{NodeRecord, Settings};
use model::node::{Report, ToAgent};
use model::{NodeId, NodeName, SlotKey, StackName, Timestamp};
use tokio::time::Instant;

use crate::link::{Link, LinkId};
use crate::node::Node;
use crate::picture::Picture;
use crate::roster::Entry;

/// A node whose link holds, and that owes a report for so long, counts as silent.
pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const ASK_AFTER_ASSIGNING: Duration = Duration::from_secs(1);
/// An order is sent again on the node's next link, unless it is older or the old link outlasted it by `ANSWER_WITHIN`.
const ORDERS_KEPT_FOR: Duration = Duration::from_secs(60);
const ORDERS_KEPT: usize = 256;

pub(crate) struct Member {
    pub record: NodeRecord,
    pub offset: Offset,
    pub link: Option<Link>,
    /// `None` while it is heard.
    pub silent_since: Option<Instant>,
    /// From its latest report that vouched.
    pub as_of: Timestamp,
    pub probing_since: Timestamp,
    pub problem: Option<String>,
    pub provisioned: BTreeSet<StackName>,
    /// The slots that it has reported, and not forgotten.
    reported: BTreeSet<SlotKey>,
    orders: VecDeque<(Instant, ToAgent)>,
    review_at: Option<Instant>,
}

impl Member {
    pub fn is_heard(&self) -> bool {
        self.silent_since.is_none()
    }

    pub fn is_down(&self) -> bool {
        !self.is_heard() && self.record.down_since.is_some()
    }

    pub fn entry(&self) -> Entry {
        Entry { record: self.record.clone(), offset: self.offset }
    }

    fn ready_link(&mut self) -> Option<&mut Link> {
        self.link.as_mut().filter(|link| link.is_whole)
    }
}

#[derive(Default)]
pub(crate) struct Admitted {
    /// With this report, every slot of the node is known.
    pub completes_link: bool,
    /// Those that it had on an earlier link, and has no longer.
    pub vanished: Vec<SlotKey>,
}

pub(crate) struct Nodes {
    /// The one that this manager runs on.
    pub own: NodeId,
    pub last_id: NodeId,
    pub settings: Settings,
    /// Of this machine's clock, against the cluster's.
    pub own_offset: Offset,
    pub picture: Picture,
    /// How many links there have been.
    pub links: u64,
    members: BTreeMap<NodeId, Member>,
    reviews: BTreeSet<(Instant, NodeId)>,
    /// Those whose record or state has changed since the stacks were last told.
    pub changed: BTreeSet<NodeId>,
    /// Those whose offset or `down_since` is not as the store has it.
    pub unsaved: BTreeSet<NodeId>,
}

impl Nodes {
    pub fn new(own: NodeId, entries: BTreeMap<NodeId, Entry>, last_id: NodeId, settings: Settings) -> Self {
        let own_offset = entries.get(&own).map_or(Offset::ZERO, |entry| entry.offset);
        let (picture, links, members, reviews, changed, unsaved) = Default::default();
        let mut nodes =
            Self { own, last_id, settings, own_offset, picture, links, members, reviews, changed, unsaved };
        entries.into_values().for_each(|entry| nodes.insert(entry));
        nodes.review_all();
        nodes
    }

    /// The cluster's time.
    pub fn now(&self) -> Timestamp {
        self.own_offset.reversed().apply(Timestamp::now())
    }

    pub fn get(&self, id: NodeId) -> Option<&Member> {
        self.members.get(&id)
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Member> {
        self.members.values()
    }

    pub fn heard(&self) -> impl Iterator<Item = NodeId> {
        self.all().filter(|member| member.is_heard()).map(|member| member.record.id)
    }

    pub fn is_heard(&self, id: NodeId) -> bool {
        self.get(id).is_some_and(Member::is_heard)
    }

    /// Such a node is never given up on: there is nothing to go on with.
    pub fn only(&self) -> Option<&Member> {
        self.all().next().filter(|_| self.members.len() == 1)
    }

    pub fn are_several(&self) -> bool {
        self.members.len() > 1
    }

    /// A node that has been removed goes by its number.
    pub fn name(&self, id: NodeId) -> String {
        self.get(id).map_or_else(|| format!("#{id}"), |member| member.record.name.to_string())
    }

    pub fn named(&self, name: &NodeName) -> Option<&Member> {
        self.all().find(|member| member.record.name == *name)
    }

    /// Of a node that is heard.
    pub fn link(&self, id: NodeId) -> Option<(LinkId, &Arc<dyn Node>)> {
        let link = self.get(id).filter(|member| member.is_heard())?.link.as_ref()?;
        Some((link.id, &link.node))
    }

    pub fn is_current(&self, id: LinkId) -> bool {
        self.get(id.node).and_then(|member| member.link.as_ref()).is_some_and(|link| link.id == id)
    }

    /// Adds a node, or replaces its record. It has been stored.
    pub fn insert(&mut self, Entry { record, offset }: Entry) {
        let id = record.id;
        self.changed.insert(id);
        if let Some(member) = self.members.get_mut(&id) {
            member.record = record;
            return;
        }
        let member = Member {
            record,
            offset,
            link: None,
            silent_since: Some(Instant::now()),
            as_of: Timestamp::default(),
            probing_since: Timestamp::default(),
            problem: None,
            provisioned: BTreeSet::new(),
            reported: BTreeSet::new(),
            orders: VecDeque::new(),
            review_at: None,
        };
        self.members.insert(id, member);
        match self.members.len() {
            2 => self.review_all(),
            _ => self.review(id),
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        self.members.remove(&id);
        self.unsaved.remove(&id);
        self.changed.insert(id);
    }

    /// Ends the node's link, if it has one, and gives it this one.
    pub fn set_link(&mut self, id: NodeId, link: Option<Link>) {
        let Some(member) = self.members.get_mut(&id) else { return };
        (member.link, member.problem) = (link, None);
        member.silent_since.get_or_insert_with(Instant::now);
        self.changed.insert(id);
        self.review(id);
    }

    /// Puts a report into the cluster's time, and takes out what the node has no say in.
    pub fn admit(&mut self, id: NodeId, report: &mut Report) -> Admitted {
        let (now, is_alone) = (self.now(), !self.are_several());
        let Some(member) = self.members.get_mut(&id) else { return Admitted::default() };
        let Some(link) = &mut member.link else { return Admitted::default() };
        let offset = member.offset.steadied(link.node.offset().plus(self.own_offset));
        if offset != std::mem::replace(&mut member.offset, offset) {
            self.unsaved.insert(id);
        }
        offset.shift_report(report, now);
        if link.is_whole && !is_alone {
            report.slots.retain(|slot| link.own.contains(&slot.key));
        } else {
            link.own.extend(report.slots.iter().map(|slot| slot.key.clone()));
        }
        for key in &report.forgotten {
            member.reported.remove(key);
            if link.released.remove(key) {
                link.own.remove(key);
            }
        }
        member.reported.extend(report.slots.iter().map(|slot| slot.key.clone()));
        let completes_link = !link.is_whole && report.as_of.is_some();
        let vanished =
            completes_link.then(|| member.reported.extract_if(.., |key| !link.own.contains(key)).collect());
        Admitted { completes_link, vanished: vanished.unwrap_or_default() }
    }

    /// Says nothing to a node that is not linked, or whose slots are not known yet: its link starts with all there is.
    pub fn send(&mut self, id: NodeId, mut message: ToAgent) {
        let are_several = self.are_several();
        let Some(member) = self.members.get_mut(&id) else { return };
        if matches!(message, ToAgent::Order(..)) {
            if member.orders.len() == ORDERS_KEPT {
                member.orders.pop_front();
            }
            member.orders.push_back((Instant::now(), message.clone()));
        }
        member.offset.shift_message(&mut message);
        let Some(link) = member.ready_link() else { return };
        if let ToAgent::Forget(keys) = &message {
            link.released.extend(keys.iter().cloned());
        }
        if let ToAgent::Assign(assignments) = &message {
            assignments.iter().for_each(|assignment| _ = link.released.remove(&assignment.key));
            link.own.extend(assignments.iter().map(|assignment| assignment.key.clone()));
            // Else an agent that is stuck would be found out only at the slot's deadline.
            if are_several && link.ask_again_at.is_none() {
                link.ask_again_at = Some(Instant::now() + ASK_AFTER_ASSIGNING);
            }
        }
        link.node.send(message);
        self.review(id);
    }

    /// For a new link, as the old one may have lost them. An order that comes twice acts once.
    pub fn repeat_orders(&mut self, id: NodeId) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.orders.retain(|(at, _)| at.elapsed() < ORDERS_KEPT_FOR);
        if let Some(link) = &member.link {
            member.orders.iter().for_each(|(_, order)| link.node.send(order.clone()));
        }
    }
}
