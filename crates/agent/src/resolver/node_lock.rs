//! The lock that hooks with `lock: node` share. It is only a view: the slots' records hold its state.

use std::collections::{BTreeMap, BTreeSet};

use model::activity::{Activity, Hindrance};
use model::hook::Lock;
use model::node::SlotReport;
use model::{SlotKey, Timestamp};

use super::SlotRecord;

/// First come, first served. [`note`](Self::note) each record whenever it has changed, and resolve the
/// slot that is [`next`](Self::next).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeLock {
    /// One, unless a crash fell between storing that one took it and that the other had let go.
    holders: BTreeSet<SlotKey>,
    queue: BTreeSet<(Timestamp, SlotKey)>,
    waiting_since: BTreeMap<SlotKey, Timestamp>,
}

impl NodeLock {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a SlotRecord>) -> Self {
        let mut lock = Self::default();
        for record in records {
            lock.note(record);
        }
        lock
    }

    /// Returns whether the lock has changed hands.
    pub fn note(&mut self, record: &SlotRecord) -> bool {
        let key = record.key();
        if let Some(since) = self.waiting_since.remove(key) {
            self.queue.remove(&(since, key.clone()));
        }
        if let Some(since) = record.wants_node_lock_since() {
            self.waiting_since.insert(key.clone(), since);
            self.queue.insert((since, key.clone()));
        }
        if record.holds_node_lock() { self.holders.insert(key.clone()) } else { self.holders.remove(key) }
    }

    /// For [`Context::may_take_node_lock`](super::Context::may_take_node_lock).
    pub fn may_take(&self, key: &SlotKey) -> bool {
        self.holders.is_empty() && self.queue.first().is_none_or(|(_, first)| first == key)
    }

    /// The slot that waits, and whose turn has come.
    pub fn next(&self) -> Option<&SlotKey> {
        self.queue.first().filter(|_| self.holders.is_empty()).map(|(_, key)| key)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &SlotKey> {
        self.waiting_since.keys()
    }

    /// Names the holder in the report of a slot that waits. No record does, or each handover would
    /// have to store them all.
    pub fn explain(&self, mut report: SlotReport) -> SlotReport {
        if let Activity::Waiting(Hindrance::NodeLock { holder, .. }) = &mut report.activity {
            *holder = self.holders.first().cloned();
        }
        report
    }
}

impl SlotRecord {
    pub fn holds_node_lock(&self) -> bool {
        self.hooks.active.as_ref().is_some_and(|active| active.lock == Lock::Node)
    }

    pub fn wants_node_lock_since(&self) -> Option<Timestamp> {
        self.hooks.locked_out.as_ref().map(|(_, since)| *since)
    }
}
