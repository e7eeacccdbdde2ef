//! What is stored about the nodes, under `nodes/`, and the cluster's settings.
//!
//! Only the leader writes these keys, and each write holds a whole value, so none compares a version.

use std::collections::BTreeMap;

use model::clock::Offset;
use model::cluster::{NodeRecord, Settings};
use model::stack::Removal;
use model::{NodeId, StackName};
use serde::{Deserialize, Serialize};
use store::{MAX_OPS, MAX_TXN_BYTES, Op, Store, Txn};

use crate::records::{RecordError, decode, unreadable};

pub(crate) const SETTINGS: &str = "settings";
const NODES: &str = "nodes/";
/// The highest id that was ever given.
const LAST_ID: &str = "nodes/last";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub record: NodeRecord,
    /// Of its clock, against the cluster's. A manager that takes the lead keeps the cluster's time by it.
    #[serde(default)]
    pub offset: Offset,
}

#[derive(Default)]
pub(crate) struct Roster {
    /// None in the store of a machine that is alone.
    pub entries: BTreeMap<NodeId, Entry>,
    pub last_id: Option<NodeId>,
    pub settings: Settings,
    /// Each `down` that a node has missed.
    pub missed: Vec<(NodeId, StackName, Removal)>,
}

impl Roster {
    pub fn load(store: &mut dyn Store) -> Result<Self, RecordError> {
        let mut roster = Self::default();
        for entry in store.range(NODES)? {
            match entry.key.split('/').collect::<Vec<_>>()[1..] {
                ["last"] => roster.last_id = Some(decode(&entry, &entry.value)?),
                [_, "record"] => {
                    let node: Entry = decode(&entry, &entry.value)?;
                    roster.entries.insert(node.record.id, node);
                }
                [id, "missed", stack] => roster.missed.push((
                    NodeId(id.parse().map_err(|error| unreadable(&entry, error))?),
                    stack.parse().map_err(|error| unreadable(&entry, error))?,
                    decode(&entry, &entry.value)?,
                )),
                _ => return Err(unreadable(&entry, "this release knows no such key")),
            }
        }
        if let Some(entry) = store.range(SETTINGS)?.iter().find(|entry| entry.key == SETTINGS) {
            roster.settings = decode(entry, &entry.value)?;
        }
        Ok(roster)
    }
}

fn prefix(id: NodeId) -> String {
    format!("{NODES}{:010}/", id.0)
}

fn missed_key(id: NodeId, stack: &StackName) -> String {
    format!("{}missed/{stack}", prefix(id))
}

pub(crate) fn put(key: String, value: &impl Serialize) -> Result<Op, RecordError> {
    Ok(Op::Put { key, value: serde_json::to_vec(value)? })
}

/// In as few transactions as hold them.
pub(crate) fn write(store: &mut dyn Store, ops: Vec<Op>) -> Result<(), RecordError> {
    let (mut txn, mut bytes) = (Txn::default(), 0);
    for op in ops {
        if txn.ops.len() == MAX_OPS || (bytes + op.bytes() > MAX_TXN_BYTES && !txn.ops.is_empty()) {
            store.commit(&std::mem::take(&mut txn))?;
            bytes = 0;
        }
        bytes += op.bytes();
        txn.ops.push(op);
    }
    if !txn.ops.is_empty() {
        store.commit(&txn)?;
    }
    Ok(())
}

pub(crate) fn save(store: &mut dyn Store, entries: &[Entry], last_id: NodeId) -> Result<(), RecordError> {
    let records = entries.iter().map(|entry| put(prefix(entry.record.id) + "record", entry));
    write(store, [put(LAST_ID.to_owned(), &last_id)].into_iter().chain(records).collect::<Result<_, _>>()?)
}

pub(crate) fn delete(store: &mut dyn Store, id: NodeId) -> Result<(), RecordError> {
    write(store, vec![Op::DeletePrefix { prefix: prefix(id) }])
}

pub(crate) fn save_settings(store: &mut dyn Store, settings: &Settings) -> Result<(), RecordError> {
    write(store, vec![put(SETTINGS.to_owned(), settings)?])
}

pub(crate) fn save_missed(
    store: &mut dyn Store,
    stack: &StackName,
    missed: &[(NodeId, Removal)],
) -> Result<(), RecordError> {
    let ops = missed.iter().map(|(id, removal)| put(missed_key(*id, stack), removal));
    write(store, ops.collect::<Result<_, _>>()?)
}

pub(crate) fn delete_missed(store: &mut dyn Store, stack: &StackName, id: NodeId) -> Result<(), RecordError> {
    write(store, vec![Op::Delete { key: missed_key(id, stack) }])
}
