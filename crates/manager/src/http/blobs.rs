//! Uploads of bundles.

use std::io::{self, Read};

use axum::Json;
use axum::body::{Body, BodyDataStream, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use futures_util::StreamExt;
use model::Digest;
use model::api::ApiError;
use model::limits::{BUNDLE_BYTES, BUNDLE_FILES};
use store::BlobError;
use tokio::runtime::Handle;

use super::extract::{Failure, Segments};
use crate::Manager;

/// The files' bytes, and room for the archive's own headers and padding.
const BLOB_BYTES: u64 = BUNDLE_BYTES + BUNDLE_FILES * 4096;

pub(super) async fn exists(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
) -> Result<StatusCode, Failure> {
    let found = manager.blobs.touch(&digest).map_err(ApiError::internal)?;
    Ok(if found { StatusCode::OK } else { StatusCode::NOT_FOUND })
}

pub(super) async fn upload(
    State(manager): State<Manager>,
    Segments(digest): Segments<Digest>,
    body: Body,
) -> Result<Json<serde_json::Value>, Failure> {
    let mut reader =
        BodyReader { chunks: body.into_data_stream(), chunk: Bytes::new(), runtime: Handle::current() }
            .take(BLOB_BYTES);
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

/// A request's body, for a thread that may block.
struct BodyReader {
    chunks: BodyDataStream,
    chunk: Bytes,
    runtime: Handle,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            match self.runtime.block_on(self.chunks.next()) {
                Some(chunk) => self.chunk = chunk.map_err(io::Error::other)?,
                None => return Ok(0),
            }
        }
        let part = self.chunk.split_to(self.chunk.len().min(buffer.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
