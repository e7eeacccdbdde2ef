//! Entries and transactions.

use std::collections::BTreeSet;

use crate::StoreError;

/// For the compares and for the operations: etcd's default limit, less two for the fence.
pub const MAX_OPS: usize = 126;
/// Over keys and values: etcd's default limit, less room for the fence, the prefixes and the encoding.
pub const MAX_TXN_BYTES: usize = (3 << 19) - (48 << 10);

/// Grows with each of a store's commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    /// The store's version at the key's last write.
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Put { key: String, value: Vec<u8> },
    Delete { key: String },
    DeletePrefix { prefix: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compare {
    pub key: String,
    /// `None`: the key must be absent.
    pub version: Option<Version>,
}

/// Operations that apply in order if every compare holds. A key may be put once, and not below
/// a prefix that was deleted before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Txn {
    pub compares: Vec<Compare>,
    pub ops: Vec<Op>,
}

impl Op {
    /// What it counts toward `MAX_TXN_BYTES`.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Put { key, value } => key.len() + value.len(),
            Self::Delete { key } | Self::DeletePrefix { prefix: key } => key.len(),
        }
    }

    pub(crate) fn touches(&self, other: &str) -> bool {
        match self {
            Self::Put { key, .. } | Self::Delete { key } => key == other,
            Self::DeletePrefix { prefix } => other.starts_with(prefix),
        }
    }
}

impl Txn {
    pub fn bytes(&self) -> usize {
        let compared: usize = self.compares.iter().map(|compare| compare.key.len()).sum();
        compared + self.ops.iter().map(Op::bytes).sum::<usize>()
    }

    /// Whether a store takes it, whatever that store holds.
    pub fn check(&self) -> Result<(), StoreError> {
        let (ops, bytes) = (self.ops.len().max(self.compares.len()), self.bytes());
        if ops > MAX_OPS || bytes > MAX_TXN_BYTES {
            return Err(StoreError::TooLarge { ops, bytes });
        }
        let (mut put, mut cleared) = (BTreeSet::new(), Vec::<&Op>::new());
        for op in &self.ops {
            match op {
                Op::Put { key, .. } if !put.insert(key) || cleared.iter().any(|op| op.touches(key)) => {
                    return Err(StoreError::PutTwice { key: key.clone() });
                }
                Op::DeletePrefix { .. } => cleared.push(op),
                Op::Put { .. } | Op::Delete { .. } => {}
            }
        }
        Ok(())
    }
}
