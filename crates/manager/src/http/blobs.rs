//! Uploads of bundles.

use std::io::{self, Read};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use model::Digest;
use model::api::{ApiError, Done};
use model::limits::{BUNDLE_BYTES, BUNDLE_FILES};
use store::{BlobError, BodyReader};

use crate::Manager;
use crate::api::{Answer, Exists, Failure, Routes, Segments, op};

/// The files' bytes, and room for the archive's own headers and padding.
const BLOB_BYTES: u64 = BUNDLE_BYTES + BUNDLE_FILES * 4096;

pub(super) fn routes() -> Routes<Manager> {
    let uploading = op("uploadBlob", "Store a bundle under its SHA-256")
        .details("The body is the bundle's tar archive. It answers once that is durable.");
    Routes::new("Uploads")
        .head(
            "/v1/blobs/{digest}",
            exists,
            op("findBlob", "Tell whether a bundle is stored").for_command_line(),
        )
        .put("/v1/blobs/{digest}", upload, uploading.for_command_line())
}

async fn exists(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
) -> Result<Exists, Failure> {
    // It may wait for a bucket.
    let found = tokio::task::spawn_blocking(move || manager.blobs.touch(&digest)).await;
    let found = found.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
    Ok(Exists(found))
}

async fn upload(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
    body: Body,
) -> Answer<Done> {
    let mut reader = BodyReader::new(body).take(BLOB_BYTES);
    let stored = tokio::task::spawn_blocking(move || {
        let stored = manager.blobs.put_from(&digest, &mut reader);
        // A client that is cut off while it sends never sees why.
        let _ = io::copy(&mut reader, &mut io::sink());
        stored
    });
    stored.await.map_err(ApiError::internal)?.map_err(|error| match error {
        BlobError::Mismatch { .. } => ApiError::refused(error),
        _ => ApiError::internal(error),
    })?;
    Ok(Json(Done {}))
}
