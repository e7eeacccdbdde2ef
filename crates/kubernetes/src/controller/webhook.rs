//! Answers the API server's admission reviews. It may amend a write, and never refuses one.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::apps::v1::StatefulSet;
use model::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Context;
use crate::{client, decide};

pub const PATH: &str = "/mutate-statefulsets";

/// A review holds the set twice, and the API server takes 3 MiB in a write.
const BODY_BYTES: usize = 7 << 20;
const BODIES_AT_ONCE: usize = 8;
const BODY_LIMIT: Duration = Duration::from_secs(10);

#[derive(Deserialize)]
struct Review {
    request: Admission,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Admission {
    uid: String,
    namespace: Option<String>,
    sub_resource: Option<String>,
    object: Option<StatefulSet>,
    old_object: Option<StatefulSet>,
    options: Option<WriteOptions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WriteOptions {
    field_manager: Option<String>,
}

pub fn router(context: Arc<Context>) -> Router {
    Router::new().route(PATH, post(review)).with_state((context, Arc::new(Semaphore::new(BODIES_AT_ONCE))))
}

async fn review(
    State((context, turns)): State<(Arc<Context>, Arc<Semaphore>)>,
    request: Request,
) -> Result<Json<Value>, (StatusCode, String)> {
    let read = async { (turns.acquire().await, axum::body::to_bytes(request.into_body(), BODY_BYTES).await) };
    let late = |_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time\n".to_owned());
    let (_turn, body) = tokio::time::timeout(BODY_LIMIT, read).await.map_err(late)?;
    let body = body.map_err(|_| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut off, or above {} MiB\n", BODY_BYTES >> 20))
    })?;
    let Review { request } = serde_json::from_slice(&body).map_err(|error| {
        (StatusCode::BAD_REQUEST, format!("this is no AdmissionReview of a StatefulSet: {error}\n"))
    })?;
    context.metrics.admissions.add();
    let mut response = json!({"uid": request.uid, "allowed": true});
    if let Some(operations) = amend(&request, context.namespace.as_deref()) {
        response["patchType"] = json!("JSONPatch");
        response["patch"] = json!(BASE64_STANDARD.encode(Value::Array(operations).to_string()));
    }
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

fn amend(request: &Admission, watched: Option<&str>) -> Option<Vec<Value>> {
    let manager = request.options.as_ref().and_then(|options| options.field_manager.as_deref());
    // Nobody would ever unpark a set outside the watched namespace.
    let is_foreign = watched.is_some() && watched != request.namespace.as_deref();
    let is_part = request.sub_resource.as_ref().is_some_and(|part| !part.is_empty());
    if manager == Some(client::FIELD_MANAGER) || is_foreign || is_part {
        return None;
    }
    let set = request.object.as_ref()?;
    let write = decide::admit(request.old_object.as_ref(), set, Timestamp::now())?;
    Some(client::operations(set, &write))
}
