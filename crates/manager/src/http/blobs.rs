//! Uploads of bundles.

use std::io::{self, Read};

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use model::Digest;
use model::api::ApiError;
use model::limits::{BUNDLE_BYTES, BUNDLE_FILES};
use store::{BlobError, BodyReader};

use super::extract::{Failure, Segments};
use crate::Manager;

/// The files' bytes, and room for the archive's own headers and padding.
const BLOB_BYTES: u64 = BUNDLE_BYTES + BUNDLE_FILES * 4096;

pub(super) async fn exists(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
) -> Result<StatusCode, Failure> {
    // It may wait for a bucket.
    let found = tokio::task::spawn_blocking(move || manager.blobs.touch(&digest)).await;
    let found = found.map_err(ApiError::internal)?.map_err(ApiError::internal)?;
    Ok(if found { StatusCode::OK } else { StatusCode::NOT_FOUND })
}

pub(super) async fn upload(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
    body: Body,
) -> Result<Json<serde_json::Value>, Failure> {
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
    Ok(Json(serde_json::json!({})))
}
