use std::path::PathBuf;

use crate::{FORMAT, MAX_OPS, MAX_TXN_BYTES};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("{key:?} was changed by another writer; read it again and retry")]
    Conflict { key: String },
    #[error(
        "a change of {ops} operations and {bytes} bytes is too large to store; \
         the limits are {MAX_OPS} operations and {MAX_TXN_BYTES} bytes"
    )]
    TooLarge { ops: usize, bytes: usize },
    #[error("{key:?} is put twice in one transaction, or below a prefix that it has deleted")]
    PutTwice { key: String },
    #[error(
        "cannot write {path}: the disk is full; nothing stored was lost, so free some space and try again"
    )]
    Full { path: PathBuf },
    #[error(
        "the store {path} is damaged: {cause}; it was left as it is, so replace it and the files \
         named after it from a backup, or move them away to start empty"
    )]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "the store {path} has the newer format version {found}, and this release reads version {FORMAT}; \
         run the release that wrote it, or a later one"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error("the store {path} is in use by another process; stop that process first")]
    InUse { path: PathBuf },
    #[error("cannot use the store {path}: {cause}")]
    Io { path: PathBuf, cause: String },
    #[error("this manager no longer leads")]
    Fenced,
    /// A commit may have been applied or not. The store's next call decides that for good before it goes on.
    #[error("etcd is not available: {cause}")]
    Unavailable { cause: String },
    /// A person must act: on the settings, the password, the quota or the format.
    #[error("{cause}")]
    Refused { cause: String },
}

impl StoreError {
    pub(crate) fn refused(cause: impl ToString) -> Self {
        Self::Refused { cause: cause.to_string() }
    }
}
