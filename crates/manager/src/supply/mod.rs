//! What nodes fetch from the leader: the bundles, configs, secrets and images of their own slots.

mod ahead;
mod image_archive;
pub(crate) mod images;
pub(crate) mod rights;

use std::fs::File;
use std::io;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::stream;
use model::api::{ApiError, ErrorKind};
use model::{Digest, NodeId, ServiceName, SlotKey, SlotName, SlotNumber, StackName};
use serde::Deserialize;
use store::BlobError;
use tokio::io::AsyncReadExt;

use crate::Manager;
use crate::api::{Failure, Params, Segments};

const CHUNK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Supply {
    pub grants: rights::Grants,
    gathering: images::Gathering,
}

/// Whoever serves it says which node asks, in an `Extension<NodeId>`.
pub fn supply_router(manager: Manager) -> Router {
    Router::new()
        .route("/v1/supply/{stack}/{service}/{slot}/blobs/{digest}", get(blob))
        .route("/v1/supply/{stack}/{service}/{slot}/images/{id}", get(image))
        .with_state(manager)
}

type Asked = (StackName, ServiceName, SlotNumber, Digest);

fn slot_and_item((stack, service, number, item): Asked) -> (SlotKey, Digest) {
    (SlotKey { stack, slot: SlotName { service, number } }, item)
}

/// A config or a secret goes unsealed, since no agent has the cluster's key.
async fn blob(
    State(manager): State<Manager>,
    Extension(node): Extension<NodeId>,
    Segments(asked): Segments<Asked>,
) -> Result<Body, Failure> {
    let (slot, digest) = slot_and_item(asked);
    let launches = manager.launches_for(node, &slot).await?;
    let (blobs, vault) = (manager.blobs.clone(), manager.vault.clone());
    if launches.iter().any(|launch| launch.bundle() == Some(&digest)) {
        Ok(streamed(blocking(move || blobs.verified_file(&digest)).await?.map_err(blob_error)?))
    } else if launches.iter().flat_map(|launch| launch.files()).any(|file| file.content == digest) {
        let sealed = blocking(move || blobs.get(&digest)).await?.map_err(blob_error)?;
        Ok(vault.unseal(&sealed).map_err(ApiError::internal)?.into())
    } else {
        Err(not_yours(&slot).into())
    }
}

#[derive(Deserialize)]
struct Machine {
    architecture: String,
}

async fn image(
    State(manager): State<Manager>,
    Extension(node): Extension<NodeId>,
    Segments(asked): Segments<Asked>,
    Params(Machine { architecture }): Params<Machine>,
) -> Result<Body, Failure> {
    let (slot, id) = slot_and_item(asked);
    let launches = manager.launches_for(node, &slot).await?;
    if !launches
        .iter()
        .flat_map(|launch| launch.images())
        .any(|image| images::id_of(image).as_ref() == Some(&id))
    {
        return Err(not_yours(&slot).into());
    }
    let stored = manager.secure_image(&id, Some(&slot.stack)).await?;
    stored.check_runs_on(&architecture)?;
    let blobs = manager.blobs.clone();
    match blocking(move || blobs.verified_file(&stored.blob)).await? {
        // The next try takes it from a node that has it.
        Err(error @ (BlobError::Missing { .. } | BlobError::Damaged { .. })) => {
            manager.record_image(&id, None).await?;
            Err(ApiError::new(ErrorKind::Unavailable, error).into())
        }
        file => Ok(streamed(file.map_err(blob_error)?)),
    }
}

fn not_yours(slot: &SlotKey) -> ApiError {
    ApiError::refused(format!("the leader refuses it, as it is no part of {} on this node", slot.slot))
}

fn streamed(file: File) -> Body {
    Body::from_stream(stream::try_unfold(tokio::fs::File::from_std(file), async |mut file| {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        let length = file.read_buf(&mut chunk).await?;
        Ok::<_, io::Error>((length > 0).then(|| (Bytes::from(chunk), file)))
    }))
}

/// A bucket that is away, or an upload that broke off, is worth another try.
fn blob_error(error: BlobError) -> ApiError {
    match error {
        BlobError::Bucket { .. } | BlobError::Input(_) => ApiError::new(ErrorKind::Unavailable, error),
        _ => ApiError::internal(error),
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| ApiError::new(ErrorKind::Unavailable, error))
}
