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
    #[error("{key:?} is put twice in one transaction")]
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
}
