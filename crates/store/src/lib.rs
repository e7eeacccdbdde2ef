//! Durable state: transactions over keys, in etcd's shape, and blobs by content hash.

pub mod archive;
mod blobs;
mod body_reader;
mod durable;
mod election;
mod error;
mod etcd;
#[cfg(test)]
mod format_1;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
mod mark;
mod net;
mod s3;
mod settings;
mod sqlite;
mod txn;
mod vault;

pub use blobs::{BlobError, Blobs};
pub use body_reader::BodyReader;
pub use durable::write_durably;
pub use election::{Candidate, Election, Tenure, Term};
pub use error::StoreError;
pub use etcd::Import;
pub use settings::{EtcdSettings, Hidden, S3Settings, SharedSettings};
pub use sqlite::{FORMAT, SqliteStore};
pub use txn::{Compare, Entry, MAX_OPS, MAX_TXN_BYTES, Op, Txn, Version};
pub use vault::{Vault, VaultError};

/// Every call blocks.
pub trait Store: Send {
    /// The entries whose keys start with `prefix`, sorted by key.
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError>;

    /// Applies all of the operations or none. They are durable on return.
    /// One with no operation writes nothing, and still fails for a leader that has been replaced.
    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError>;

    /// Puts them in as few transactions as hold them. An error may leave some stored.
    fn put_all(&mut self, entries: Vec<(String, Vec<u8>)>) -> Result<(), StoreError> {
        let (mut txn, mut bytes) = (Txn::default(), 0);
        for op in entries.into_iter().map(|(key, value)| Op::Put { key, value }) {
            if txn.ops.len() == MAX_OPS || bytes + op.bytes() > MAX_TXN_BYTES {
                self.commit(&std::mem::take(&mut txn))?;
                bytes = 0;
            }
            bytes += op.bytes();
            txn.ops.push(op);
        }
        self.commit(&txn).map(drop)
    }
}
