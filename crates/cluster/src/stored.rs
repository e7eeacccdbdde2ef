//! The keys under `cluster/`, which are JSON.

use manager::{Manager, store_error};
use model::api::ApiError;
use serde::Serialize;
use serde::de::DeserializeOwned;
use store::{Op, Txn};

pub(crate) async fn read<T: DeserializeOwned>(manager: &Manager, prefix: String) -> Result<Vec<T>, ApiError> {
    let entries = manager.with_store(move |store| store.range(&prefix).map_err(store_error)).await?;
    let decode = |entry: &store::Entry| {
        serde_json::from_slice(&entry.value).map_err(|cause| {
            ApiError::internal(format!("the entry {:?} of the store cannot be read: {cause}", entry.key))
        })
    };
    entries.iter().map(decode).collect()
}

pub(crate) fn put(key: String, value: &impl Serialize) -> Result<Op, ApiError> {
    Ok(Op::Put { key, value: serde_json::to_vec(value).map_err(ApiError::internal)? })
}

/// With no operation, it only proves that this manager still leads.
pub(crate) async fn write(manager: &Manager, ops: Vec<Op>) -> Result<(), ApiError> {
    commit(manager, Txn { compares: Vec::new(), ops }).await
}

pub(crate) async fn commit(manager: &Manager, txn: Txn) -> Result<(), ApiError> {
    manager.with_store(move |store| store.commit(&txn).map(drop).map_err(store_error)).await
}
