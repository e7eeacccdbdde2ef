//! Slot records in the store.
//!
//! `slot/KEY` holds a record without its launches. Those may be large and are shared by many slots,
//! so each is kept once, in parts under `launch/ID/`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use model::spec::Launch;
use model::{Generation, SlotKey};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use store::{Entry, MAX_OPS, MAX_TXN_BYTES, Op, Store, StoreError, Txn};

use super::AgentError;
use crate::resolver::SlotRecord;

const PART_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct SharedStore(Arc<Mutex<Box<dyn Store>>>);

impl SharedStore {
    pub fn new(store: Box<dyn Store>) -> Self {
        Self(Arc::new(Mutex::new(store)))
    }

    pub fn range(&self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.lock().range(prefix)
    }

    /// In as few transactions as the limits allow, so every prefix of `ops` must be safe.
    pub fn write(&self, ops: Vec<Op>) -> Result<(), StoreError> {
        let (mut txn, mut bytes) = (Txn::default(), 0);
        for op in ops {
            if txn.ops.len() == MAX_OPS || bytes + op.bytes() > MAX_TXN_BYTES {
                self.lock().commit(&std::mem::take(&mut txn))?;
                bytes = 0;
            }
            bytes += op.bytes();
            txn.ops.push(op);
        }
        self.lock().commit(&txn).map(drop)
    }

    fn lock(&self) -> MutexGuard<'_, Box<dyn Store>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T, AgentError> {
    serde_json::from_slice(bytes).map_err(|error| unreadable(key, &error))
}

pub fn unreadable(key: &str, cause: &dyn ToString) -> AgentError {
    AgentError::Unreadable { key: key.into(), cause: cause.to_string() }
}

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot encode the agent's state: {0}")]
    Encode(#[from] serde_json::Error),
}

type LaunchId = u64;

#[derive(Serialize, Deserialize)]
struct StoredSlot {
    record: SlotRecord,
    launches: BTreeMap<Generation, LaunchId>,
}

#[derive(Clone)]
struct StoredLaunch {
    launch: Arc<Launch>,
    uses: usize,
}

pub struct Records {
    store: SharedStore,
    launches: BTreeMap<LaunchId, StoredLaunch>,
    used_by: BTreeMap<SlotKey, Vec<LaunchId>>,
    /// Left by a save that was cut short.
    unused: Vec<LaunchId>,
    last_id: LaunchId,
}

impl Records {
    pub fn load(store: SharedStore) -> Result<(Self, Vec<SlotRecord>), AgentError> {
        let mut texts: BTreeMap<LaunchId, Vec<u8>> = BTreeMap::new();
        for part in store.range("launch/")? {
            let id = part.key.split('/').nth(1).unwrap_or_default().parse();
            texts.entry(id.map_err(|error| unreadable(&part.key, &error))?).or_default().extend(part.value);
        }
        let last_id = texts.keys().last().copied().unwrap_or(0);
        let (mut launches, mut used_by, mut slots) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for entry in store.range("slot/")? {
            let StoredSlot { mut record, launches: ids } = decode(&entry.key, &entry.value)?;
            for (&pin, id) in &ids {
                if let Some(text) = texts.remove(id) {
                    launches
                        .insert(*id, StoredLaunch { launch: decode(&launch_prefix(*id), &text)?, uses: 0 });
                }
                let stored =
                    launches.get_mut(id).ok_or_else(|| unreadable(&entry.key, &"its launch is missing"))?;
                stored.uses += 1;
                record.launches_mut().insert(pin, stored.launch.clone());
            }
            used_by.insert(record.key().clone(), ids.into_values().collect());
            slots.push(record);
        }
        Ok((Self { store, launches, used_by, unused: texts.into_keys().collect(), last_id }, slots))
    }

    /// `None` deletes a slot. After an error some may be saved: save them all again.
    pub fn save<'a>(
        &mut self,
        changes: impl Iterator<Item = (&'a SlotKey, Option<&'a SlotRecord>)>,
    ) -> Result<(), SaveError> {
        let (mut launches, mut ops, mut used_by) = (self.launches.clone(), Vec::new(), Vec::new());
        for (key, record) in changes {
            for id in self.used_by.get(key).into_iter().flatten() {
                launches.entry(*id).and_modify(|stored| stored.uses = stored.uses.saturating_sub(1));
            }
            let Some(mut record) = record.cloned() else {
                ops.push(Op::Delete { key: format!("slot/{key}") });
                used_by.push((key, None));
                continue;
            };
            let mut ids = BTreeMap::new();
            for (pin, launch) in std::mem::take(record.launches_mut()) {
                ids.insert(pin, self.use_launch(launch, &mut launches, &mut ops)?);
            }
            used_by.push((key, Some(ids.values().copied().collect())));
            let value = serde_json::to_vec(&StoredSlot { record, launches: ids })?;
            ops.push(Op::Put { key: format!("slot/{key}"), value });
        }
        // Even if this save fails, they may be gone, so no later one may count on them.
        let unused: Vec<_> =
            launches.extract_if(.., |_, stored| stored.uses == 0).map(|(id, _)| id).collect();
        self.launches.retain(|id, _| !unused.contains(id));
        let unused = unused.into_iter().chain(self.unused.drain(..));
        ops.extend(unused.map(|id| Op::DeletePrefix { prefix: launch_prefix(id) }));

        self.store.write(ops)?;
        self.launches = launches;
        for (key, ids) in used_by {
            match ids {
                Some(ids) => self.used_by.insert(key.clone(), ids),
                None => self.used_by.remove(key),
            };
        }
        Ok(())
    }

    fn use_launch(
        &mut self,
        launch: Arc<Launch>,
        launches: &mut BTreeMap<LaunchId, StoredLaunch>,
        ops: &mut Vec<Op>,
    ) -> Result<LaunchId, SaveError> {
        let same = |stored: &StoredLaunch| Arc::ptr_eq(&stored.launch, &launch) || stored.launch == launch;
        if let Some((id, stored)) = launches.iter_mut().find(|(_, stored)| same(stored)) {
            stored.uses += 1;
            return Ok(*id);
        }
        self.last_id += 1;
        for (number, part) in serde_json::to_vec(&launch)?.chunks(PART_BYTES).enumerate() {
            ops.push(Op::Put {
                key: format!("{}{number:04}", launch_prefix(self.last_id)),
                value: part.into(),
            });
        }
        launches.insert(self.last_id, StoredLaunch { launch, uses: 1 });
        Ok(self.last_id)
    }
}

fn launch_prefix(id: LaunchId) -> String {
    format!("launch/{id}/")
}

#[cfg(test)]
mod tests {
    use model::instance::StopReason;
    use model::node::{AssignedPin, Assignment};
    use model::slot::Pin;
    use model::spec::{Driver, ProcessSpec};
    use model::{InstanceId, RevisionNumber};
    use store::SqliteStore;

    use super::*;

    fn slot(number: u32, launch: &Arc<Launch>) -> SlotRecord {
        let key = format!("shop.web.{number:03}.1").parse::<InstanceId>().unwrap().key;
        let pin = Pin {
            id: Generation(1),
            revision: RevisionNumber(1),
            exclusive: false,
            completed: false,
            pre_start: Default::default(),
            reloads: false,
            node: model::NodeId::FIRST,
        };
        let mut record = SlotRecord::new(key.clone());
        let (pins, stop_reason) = (vec![AssignedPin { pin, launch: launch.clone() }], StopReason::Replaced);
        record
            .assign(Assignment {
                trial: None,
                key,
                generation: pin.id,
                pins,
                stop_reason,
                drain: None,
                stop_grace: None,
                hold_until: None,
                is_moving: false,
                is_removed: false,
                is_judged: false,
                upcoming: None,
                prerequisites: Default::default(),
            })
            .unwrap();
        record
    }

    #[test]
    fn many_slots_share_a_launch_larger_than_a_transaction_until_the_last_goes() {
        let folder = tempfile::tempdir().unwrap();
        let store = SharedStore::new(Box::new(SqliteStore::open(&folder.path().join("a.db")).unwrap()));
        let spec = ProcessSpec {
            files: Vec::new(),
            command: vec!["x".repeat(2 << 20)],
            bundle: None,
            working_dir: "/".into(),
        };
        let launch = Arc::new(Launch::new(Driver::Process(spec)));
        let slots: Vec<_> = (100..400).map(|number| slot(number, &launch)).collect();
        let (mut records, _) = Records::load(store.clone()).unwrap();
        records.save(slots.iter().map(|slot| (slot.key(), Some(slot)))).unwrap();
        assert_eq!(store.range("launch/").unwrap().len(), 3);

        records.save(slots[2..].iter().map(|slot| (slot.key(), None))).unwrap();
        let (mut records, loaded) = Records::load(store.clone()).unwrap();
        assert!(loaded == slots[..2]);
        records.save(loaded.iter().map(|slot| (slot.key(), None))).unwrap();
        assert_eq!(store.range("").unwrap(), []);
    }
}
