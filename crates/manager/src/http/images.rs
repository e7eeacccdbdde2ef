//! Uploads of images, for a cluster.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use model::Digest;
use model::api::{ApiError, ErrorKind};
use serde_json::{Value, json};

use super::Answer;
use super::extract::Segments;
use crate::Manager;

/// Succeeds if the cluster has the image, or could take it from the leader's engine.
pub(super) async fn secure(State(manager): State<Manager>, Segments(id): Segments<Digest>) -> Answer<Value> {
    // Whatever is wrong, an upload either mends it or says what it is.
    let lacking = |error| ApiError { kind: ErrorKind::NotFound, ..error };
    manager.secure_image(&id, None).await.map_err(lacking)?;
    Ok(Json(json!({})))
}

pub(super) async fn upload(
    State(manager): State<Manager>,
    Segments(id): Segments<Digest>,
    body: Body,
) -> Answer<Value> {
    manager.keep_image(&id, body).await?;
    Ok(Json(json!({})))
}
