//! Entries and transactions.

use std::collections::BTreeSet;

use crate::StoreError;

/// etcd's default limit, which holds for the compares and for the operations.
pub const MAX_OPS: usize = 128;
/// etcd's default limit, counted here over keys and values.
pub const MAX_TXN_BYTES: usize = 3 << 19;

/// Counts a store's commits.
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

/// Operations that apply in order if every compare holds. A key may be put once.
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
        let mut put = BTreeSet::new();
        for op in &self.ops {
            if let Op::Put { key, .. } = op
                && !put.insert(key)
            {
                return Err(StoreError::PutTwice { key: key.clone() });
            }
        }
        Ok(())
    }
}
