//! Uploads of images, for a cluster.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use model::Digest;
use model::api::{ApiError, Done, ErrorKind};

use crate::Manager;
use crate::api::{Answer, Routes, Segments, op};

pub(super) fn routes() -> Routes<Manager> {
    let securing = op("secureImage", "Make sure that the cluster has an image")
        .details("It takes the image from the leader's engine if it must, and answers 404 if it cannot.");
    let uploading = op("uploadImage", "Store an image for the cluster's nodes")
        .details("The body is what `docker save` writes for that id.");
    Routes::new("Uploads").post("/v1/images/{id}", secure, securing.for_command_line()).put(
        "/v1/images/{id}",
        upload,
        uploading.for_command_line(),
    )
}

async fn secure(State(manager): State<Manager>, Segments(id): Segments<Digest>) -> Answer<Done> {
    // Whatever is wrong, an upload either mends it or says what it is.
    let lacking = |error| ApiError { kind: ErrorKind::NotFound, ..error };
    manager.secure_image(&id, None).await.map_err(lacking)?;
    Ok(Json(Done {}))
}

async fn upload(State(manager): State<Manager>, Segments(id): Segments<Digest>, body: Body) -> Answer<Done> {
    manager.keep_image(&id, body).await?;
    Ok(Json(Done {}))
}
