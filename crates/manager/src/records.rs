//! The layout of the manager's store: one key per stack, revision, rollout, slot, trial and event.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::api::ApiError;
use model::stack::Revision;
use model::{Digest, RevisionNumber, ServiceName, SlotName, StackName, Timestamp};
use planner::{Change, StackState, Step};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use store::{BlobError, Blobs, Compare, Entry, MAX_OPS, MAX_TXN_BYTES, Op, Store, StoreError, Txn, Version};

use crate::guarded::{Guarded, store_error};
use crate::homes::Homes;
use crate::webhooks::Outbox;

const STACKS: &str = "stacks/";

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Blob(#[from] BlobError),
    #[error("the store is damaged: {key} cannot be read: {cause}")]
    Unreadable { key: String, cause: String },
    #[error(
        "revision {number} of {stack} is in use and cannot be read: {cause}. Put that file back from a backup, \
         or move store/manager.db aside; workloads then keep running until `down`"
    )]
    RevisionLost { stack: StackName, number: RevisionNumber, cause: BlobError },
    #[error("cannot encode a record: {0}")]
    Encode(#[from] serde_json::Error),
}

impl From<RecordError> for ApiError {
    fn from(error: RecordError) -> Self {
        match error {
            RecordError::Store(error) => store_error(error),
            error => Self::internal(error),
        }
    }
}

/// A spec may be larger than a transaction, so it is a blob.
#[derive(Serialize, Deserialize)]
struct RevisionRecord {
    number: RevisionNumber,
    created_at: Timestamp,
    spec: Digest,
}

pub(crate) struct Records {
    pub store: Guarded,
    pub homes: Homes,
    pub outbox: Outbox,
    blobs: Blobs,
    /// Every write compares the version that was last read or written.
    versions: BTreeMap<String, Version>,
    /// The blob that each revision's key names.
    specs: BTreeMap<String, Digest>,
}

/// The last value for each key, or `None` to delete it.
type Writes = BTreeMap<String, Option<Vec<u8>>>;

impl Records {
    pub fn new(store: Box<dyn Store>, blobs: Blobs) -> Self {
        Self {
            store: Guarded::new(store),
            homes: Homes::default(),
            outbox: Outbox::default(),
            blobs,
            versions: BTreeMap::new(),
            specs: BTreeMap::new(),
        }
    }

    pub fn blobs(&self) -> &Blobs {
        &self.blobs
    }

    /// For the keys outside `stacks/`.
    pub fn store(&mut self) -> &mut dyn Store {
        &mut self.store
    }

    pub fn load_all(&mut self) -> Result<BTreeMap<StackName, StackState>, RecordError> {
        self.outbox.load(&mut self.store)?;
        let stacks = self.load_prefix(STACKS)?;
        stacks.values().for_each(|state| self.outbox.observe(state));
        Ok(stacks)
    }

    pub fn load(&mut self, stack: &StackName) -> Result<StackState, RecordError> {
        let mut found = self.load_prefix(&prefix(stack))?;
        let state = found.remove(stack).unwrap_or_else(|| StackState::new(stack.clone()));
        self.outbox.observe(&state);
        Ok(state)
    }

    fn load_prefix(&mut self, prefix: &str) -> Result<BTreeMap<StackName, StackState>, RecordError> {
        let entries = self.store.range(prefix)?;
        self.forget(prefix);
        // A manager that has just won the lead has none of the specs at hand.
        let revisions = entries.iter().filter(|entry| entry.key.split('/').nth(2) == Some("revisions"));
        let records = revisions.filter_map(|entry| decode::<RevisionRecord>(entry, &entry.value).ok());
        self.blobs.prefetch(records.map(|record| record.spec));
        let (mut stacks, mut lost) = (BTreeMap::new(), Vec::new());
        for entry in entries {
            let mut parts = entry.key.split('/').skip(1);
            let name: StackName =
                parts.next().unwrap_or_default().parse().map_err(|e| unreadable(&entry, e))?;
            let change = match parts.next() {
                Some("stack") => Change::Stack(decode(&entry, &entry.value)?),
                Some("rollouts") => Change::Rollout(decode(&entry, &entry.value)?),
                Some("slots") => Change::Slot(decode(&entry, &entry.value)?),
                Some("trials") => Change::Trial(decode(&entry, &entry.value)?),
                Some("events") => Change::Event(decode(&entry, &entry.value)?),
                Some("revisions") => {
                    let RevisionRecord { number, created_at, spec: digest } = decode(&entry, &entry.value)?;
                    self.specs.insert(entry.key.clone(), digest.clone());
                    match self.blobs.get(&digest) {
                        Ok(spec) => Change::Revision(Revision {
                            number,
                            created_at,
                            spec: Arc::new(decode(&entry, &spec)?),
                        }),
                        Err(cause @ (BlobError::Missing { .. } | BlobError::Damaged { .. })) => {
                            lost.push((name.clone(), number, cause));
                            Change::DropRevision(number)
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
                _ => return Err(unreadable(&entry, "this release knows no such key")),
            };
            stacks.entry(name.clone()).or_insert_with(|| StackState::new(name)).apply(change);
            self.versions.insert(entry.key, entry.version);
        }
        // Losing a piece of history is no reason to leave every stack unmanaged.
        for (stack, number, cause) in lost {
            let Some(state) = stacks.get_mut(&stack) else { continue };
            if planner::revisions_in_use(state).contains(&number) {
                return Err(RecordError::RevisionLost { stack, number, cause });
            }
            tracing::warn!("{stack} cannot go back to revision {number}: {cause}");
            state.stack.good.retain(|&good| good != number);
        }
        Ok(stacks)
    }

    /// Stores the steps in order, in as few transactions as hold them. An error may leave a prefix stored.
    pub fn save(&mut self, stack: &StackName, steps: &[Step]) -> Result<(), RecordError> {
        self.save_with_notices(stack, steps).inspect_err(|_| self.outbox.doubt())
    }

    fn save_with_notices(&mut self, stack: &StackName, steps: &[Step]) -> Result<(), RecordError> {
        let prefix = prefix(stack);
        let mut notices = self.outbox.post(&mut self.store, stack, steps)?.into_iter().peekable();
        let (mut batch, mut batch_bytes) = (Writes::new(), 0);
        for (index, step) in steps.iter().enumerate() {
            let mut writes: Writes =
                step.0.iter().map(|change| self.encode(&prefix, change)).collect::<Result<_, _>>()?;
            while let Some((_, key, notice)) = notices.next_if(|(step, ..)| *step == index) {
                writes.insert(key, Some(notice));
            }
            // Each key is sent twice, in its comparison and in its operation.
            let bytes: usize =
                writes.iter().map(|(key, value)| 2 * key.len() + value.as_ref().map_or(0, Vec::len)).sum();
            let new_keys = writes.keys().filter(|key| !batch.contains_key(*key)).count();
            if batch.len() + new_keys > MAX_OPS || batch_bytes + bytes > MAX_TXN_BYTES {
                self.commit(std::mem::take(&mut batch))?;
                batch_bytes = 0;
            }
            batch.extend(writes);
            batch_bytes += bytes;
        }
        self.commit(batch)
    }

    fn encode(&mut self, prefix: &str, change: &Change) -> Result<(String, Option<Vec<u8>>), RecordError> {
        // Padded, so that keys sort as their numbers do.
        let numbered = |kind: &str, number: u64| format!("{prefix}{kind}/{number:012}");
        let slot_key = |name: &SlotName| format!("{prefix}slots/{}/{:06}", name.service, name.number);
        let trial_key = |name: &ServiceName| format!("{prefix}trials/{name}");
        Ok(match change {
            Change::Stack(stack) => (format!("{prefix}stack"), Some(serde_json::to_vec(stack)?)),
            Change::Rollout(rollout) => {
                (numbered("rollouts", rollout.id.0), Some(serde_json::to_vec(rollout)?))
            }
            Change::Slot(slot) => (slot_key(&slot.name), Some(serde_json::to_vec(slot)?)),
            Change::Trial(record) | Change::Findings(record) => {
                (trial_key(&record.id.service), Some(serde_json::to_vec(record)?))
            }
            Change::Event(event) => (numbered("events", event.sequence), Some(serde_json::to_vec(event)?)),
            Change::Revision(Revision { number, created_at, spec }) => {
                let (key, spec) =
                    (numbered("revisions", number.0), self.blobs.put(&serde_json::to_vec(spec)?)?);
                self.specs.insert(key.clone(), spec.clone());
                (
                    key,
                    Some(serde_json::to_vec(&RevisionRecord {
                        number: *number,
                        created_at: *created_at,
                        spec,
                    })?),
                )
            }
            Change::DropRevision(number) => (numbered("revisions", number.0), None),
            Change::DropRollout(id) => (numbered("rollouts", id.0), None),
            Change::DropSlot(name) => (slot_key(name), None),
            Change::DropTrial(name) => (trial_key(name), None),
            Change::DropEvent(sequence) => (numbered("events", *sequence), None),
        })
    }

    fn commit(&mut self, writes: Writes) -> Result<(), RecordError> {
        if writes.is_empty() {
            return Ok(());
        }
        let mut txn = Txn::default();
        for (key, value) in writes {
            txn.compares.push(Compare { version: self.versions.get(&key).copied(), key: key.clone() });
            txn.ops.push(match value {
                Some(value) => Op::Put { key, value },
                None => Op::Delete { key },
            });
        }
        let version = self.store.commit(&txn)?;
        for op in txn.ops {
            match op {
                // A notice is written once, and the outbox deletes it.
                Op::Put { key, .. } if !key.starts_with(STACKS) => {}
                Op::Put { key, .. } => drop(self.versions.insert(key, version)),
                Op::Delete { key } => drop((self.versions.remove(&key), self.specs.remove(&key))),
                Op::DeletePrefix { .. } => {}
            }
        }
        Ok(())
    }

    pub fn delete(&mut self, stack: &StackName) -> Result<(), RecordError> {
        let prefix = prefix(stack);
        self.store
            .commit(&Txn { ops: vec![Op::DeletePrefix { prefix: prefix.clone() }], ..Txn::default() })?;
        self.forget(&prefix);
        self.outbox.forget(stack);
        Ok(())
    }

    fn forget(&mut self, prefix: &str) {
        self.versions.retain(|key, _| !key.starts_with(prefix));
        self.specs.retain(|key, _| !key.starts_with(prefix));
    }

    /// Deletes the blobs that no external and no revision of these stacks names, unless they were used lately.
    pub fn collect<'a>(
        &mut self,
        stacks: impl Iterator<Item = &'a StackState>,
        unused_for: Duration,
    ) -> Result<(), RecordError> {
        let keep = self.named_blobs(stacks)?;
        Ok(self.blobs.collect(&keep, unused_for)?)
    }

    /// What a collection keeps, and a backup holds.
    pub fn named_blobs<'a>(
        &mut self,
        stacks: impl Iterator<Item = &'a StackState>,
    ) -> Result<BTreeSet<Digest>, RecordError> {
        let services =
            stacks.flat_map(|state| state.revisions.values()).flat_map(|r| r.spec.services.values());
        let named = services.flat_map(|service| service.launch.blobs());
        let mut keep: BTreeSet<Digest> = named.chain(self.specs.values()).cloned().collect();
        keep.extend(crate::externals::blobs(self.store())?);
        keep.extend(crate::supply::images::blobs(self.store())?);
        Ok(keep)
    }
}

fn prefix(stack: &StackName) -> String {
    format!("{STACKS}{stack}/")
}

pub(crate) fn decode<T: DeserializeOwned>(entry: &Entry, bytes: &[u8]) -> Result<T, RecordError> {
    serde_json::from_slice(bytes).map_err(|error| unreadable(entry, error))
}

pub(crate) fn unreadable(entry: &Entry, cause: impl ToString) -> RecordError {
    RecordError::Unreadable { key: entry.key.clone(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    use model::api::UpRequest;
    use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec, StackSpec};
    use planner::{Command, Heard};
    use store::SqliteStore;

    use super::*;

    fn open(folder: &std::path::Path) -> Records {
        let store = SqliteStore::open(&folder.join("manager.db")).unwrap();
        Records::new(Box::new(store), Blobs::open(&folder.join("blobs")).unwrap())
    }

    /// A first deploy of one service, with the steps that lead to it.
    fn deploy(name: &str, replicas: u32) -> (StackState, Vec<Step>) {
        let process = ProcessSpec {
            files: Vec::new(),
            command: vec!["true".into()],
            bundle: None,
            working_dir: "/".into(),
        };
        let service = ServiceSpec { replicas, ..ServiceSpec::new(Launch::new(Driver::Process(process))) };
        let spec =
            StackSpec { services: [("web".parse().unwrap(), service)].into(), stop_first_parallelism: 1 };
        let request: UpRequest = serde_json::from_value(serde_json::json!({ "spec": spec })).unwrap();
        let (mut state, heard) = (StackState::new(name.parse().unwrap()), Heard::default());
        let proposal = planner::propose(&state, &heard, &Command::Up(request)).unwrap();
        let (_, mut steps) = planner::accept(&mut state, &heard, proposal, Timestamp(1));
        steps.extend(planner::pass(&mut state, &heard, Timestamp(2)).steps);
        (state, steps)
    }

    #[test]
    fn a_pass_larger_than_one_transaction_reads_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (state, steps) = deploy("shop", 300);
        assert_eq!(state.slots.len(), 300);
        open(folder.path()).save(&state.stack.name, &steps).unwrap();
        assert_eq!(open(folder.path()).load(&state.stack.name).unwrap(), state);
    }

    #[test]
    fn a_trial_reads_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (mut state, mut steps) = deploy("shop", 2);
        let heard = Heard::default();
        let mut spec = StackSpec::clone(&state.revisions[&RevisionNumber(1)].spec);
        spec.services.values_mut().for_each(|service| Arc::make_mut(&mut service.launch).stop_signal = 2);
        state.stack.origins = state.stack.targets.clone();
        let request = serde_json::from_value(serde_json::json!({ "spec": spec })).unwrap();
        let proposal = planner::propose(&state, &heard, &Command::Up(request)).unwrap();
        steps.extend(planner::accept(&mut state, &heard, proposal, Timestamp(3)).1);
        steps.extend(planner::pass(&mut state, &heard, Timestamp(4)).steps);
        assert_eq!(state.trials.len(), 1);
        open(folder.path()).save(&state.stack.name, &steps).unwrap();
        assert_eq!(open(folder.path()).load(&state.stack.name).unwrap(), state);
    }

    #[test]
    fn deleting_a_stack_spares_one_whose_name_it_begins_and_frees_no_shared_blob() {
        let folder = tempfile::tempdir().unwrap();
        let mut records = open(folder.path());
        let [shop, shop2] = ["shop", "shop2"].map(|name| {
            let (state, steps) = deploy(name, 1);
            records.save(&state.stack.name, &steps).unwrap();
            state
        });
        records.delete(&shop.stack.name).unwrap();
        records.collect([&shop2].into_iter(), Duration::ZERO).unwrap();
        assert_eq!(records.load_all().unwrap().into_values().collect::<Vec<_>>(), [shop2]);
    }

    #[test]
    fn a_write_over_a_version_that_was_not_read_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let (state, steps) = deploy("shop", 1);
        open(folder.path()).save(&state.stack.name, &steps).unwrap();
        let stale = open(folder.path()).save(&state.stack.name, &steps);
        assert!(matches!(stale, Err(RecordError::Store(StoreError::Conflict { .. }))), "{stale:?}");
    }
}
