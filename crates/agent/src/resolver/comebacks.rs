//! Which slots of a node are coming back, and which wait for them. It is only a view of their records.

use std::collections::{BTreeMap, BTreeSet};

use model::activity::Hindrance;
use model::node::Need;
use model::{ServiceName, SlotKey, SlotName, SlotNumber};

use super::SlotRecord;

/// [`note`](Self::note) each record whenever it has changed, and resolve the slots that are
/// [`due`](Self::take_due).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Comebacks {
    unmet: BTreeMap<SlotKey, Need>,
    waiting: BTreeMap<SlotKey, ServiceName>,
    has_changed: bool,
}

impl Comebacks {
    pub fn of<'a>(records: impl IntoIterator<Item = &'a SlotRecord>) -> Self {
        let mut comebacks = Self::default();
        records.into_iter().for_each(|record| comebacks.note(record));
        comebacks
    }

    pub fn note(&mut self, record: &SlotRecord) {
        let (key, comeback) = (record.key(), &record.comeback);
        let before = match comeback.unmet {
            Some(unmet) => self.unmet.insert(key.clone(), unmet),
            None => self.unmet.remove(key),
        };
        self.has_changed |= before != comeback.unmet;
        match &comeback.hindrance {
            Some(Hindrance::Dependency { service }) => self.waiting.insert(key.clone(), service.clone()),
            _ => self.waiting.remove(key),
        };
    }

    /// For [`SlotRecord::resolve_behind`].
    pub fn awaited_by(&self, record: &SlotRecord) -> Option<ServiceName> {
        let stack = &record.key().stack;
        let is_unmet = |(service, need): &(&ServiceName, &Need)| {
            let key = |number| SlotKey {
                stack: stack.clone(),
                slot: SlotName { service: (*service).clone(), number: SlotNumber(number) },
            };
            self.unmet.range(key(0)..=key(u32::MAX)).any(|(_, unmet)| unmet <= need)
        };
        record.prerequisites.services.iter().find(is_unmet).map(|(service, _)| service.clone())
    }

    /// The slots that wait, if any comeback has moved since the last call.
    pub fn take_due(&mut self) -> BTreeSet<SlotKey> {
        let has_changed = std::mem::take(&mut self.has_changed);
        self.waiting.keys().filter(|_| has_changed).cloned().collect()
    }
}
