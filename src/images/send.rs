//! Gives a cluster the images that it lacks, from the engine that has built or pulled them.

use std::collections::BTreeMap;

use axum::body::Body;
use docker::Engine;
use hyper::Method;
use model::api::{ApiError, DaemonStatus, UpRequest};

use crate::client::{ClientError, retry};
use crate::engine;
use crate::error::Error;
use crate::output::Output;
use crate::target::Target;

/// A lone machine runs them where they are.
pub async fn to_cluster(
    request: &UpRequest,
    daemon: &DaemonStatus,
    target: &Target,
    out: &Output,
) -> Result<(), Error> {
    let Some(socket) = request.engine.as_deref().filter(|_| daemon.node.is_some()) else { return Ok(()) };
    let engine = Engine::new(engine::reach(socket));
    let images = request.spec.services.values().flat_map(|service| service.launch.images());
    let names: BTreeMap<_, _> =
        images.filter_map(|image| Some((image.id.as_deref()?, &image.name))).collect();
    for (id, name) in names {
        let path = format!("/v1/images/{}", id.trim_start_matches("sha256:"));
        let send = async || {
            match target.client.request(Method::POST, &path, Body::empty()).await {
                Err(error) if error.is_not_found() => out.note(format!("sending {name} to the cluster")),
                held => return held.map(drop),
            }
            let unsaved =
                |cause| ClientError::Api(ApiError::internal(format!("cannot save {name}: {cause}")));
            let archive = docker::images::save(&engine, id).await.map_err(unsaved)?;
            target.client.request(Method::PUT, &path, Body::new(archive)).await.map(drop)
        };
        retry(out, send).await?;
    }
    Ok(())
}
