//! Durable state: transactions over keys, in etcd's shape, and blobs by content hash.

mod blobs;
mod error;
mod mark;
mod sqlite;
mod txn;
mod vault;

pub use blobs::{BlobError, Blobs};
pub use error::StoreError;
pub use sqlite::{FORMAT, SqliteStore};
pub use txn::{Compare, Entry, MAX_OPS, MAX_TXN_BYTES, Op, Txn, Version};
pub use vault::{Vault, VaultError};

/// Every call blocks.
pub trait Store: Send {
    /// The entries whose keys start with `prefix`, sorted by key.
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError>;

    /// Applies all of the operations or none. They are durable on return.
    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError>;
}
