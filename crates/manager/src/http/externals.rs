//! `/v1/secrets` and `/v1/configs`. No answer holds their bytes.

use axum::extract::State;
use axum::routing::{get, post};
use axum::{Json, Router};
use model::external::{CreateRequest, External, ExternalSummary, Kind};
use serde::Deserialize;

use super::Answer;
use super::extract::{Body, Params, Segments};
use crate::Manager;

#[derive(Deserialize)]
struct RemoveParams {
    #[serde(default)]
    force: bool,
}

pub(super) fn routes(kind: Kind) -> Router<Manager> {
    let list = async move |State(manager): State<Manager>| -> Answer<Vec<ExternalSummary>> {
        Ok(Json(manager.list_externals(kind).await?))
    };
    let create = async move |State(manager): State<Manager>,
                             Segments(name),
                             Body(request): Body<CreateRequest>|
                -> Answer<ExternalSummary> {
        Ok(Json(manager.create_external(External { kind, name }, request).await?))
    };
    let remove = async move |State(manager): State<Manager>,
                             Segments(name),
                             Params(RemoveParams { force }): Params<RemoveParams>|
                -> Answer<ExternalSummary> {
        Ok(Json(manager.remove_external(External { kind, name }, force).await?))
    };
    let all = format!("/v1/{}", kind.plural());
    Router::new().route(&all, get(list)).route(&format!("{all}/{{name}}"), post(create).delete(remove))
}
