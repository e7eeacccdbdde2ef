//! `/v1/secrets` and `/v1/configs`. No answer holds their bytes.

use axum::Json;
use axum::extract::State;
use model::external::{CreateRequest, External, ExternalSummary, Kind};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::Manager;
use crate::api::{Answer, Body, Params, Routes, Segments, op};

#[derive(Deserialize, JsonSchema)]
struct RemoveParams {
    /// Also if it is in use. Revisions keep their own copy.
    #[serde(default)]
    force: bool,
}

pub(super) fn routes() -> Routes<Manager> {
    let list = |kind| {
        async move |State(manager): State<Manager>| -> Answer<Vec<ExternalSummary>> {
            Ok(Json(manager.list_externals(kind).await?))
        }
    };
    let create = |kind| {
        async move |State(manager): State<Manager>,
                    Segments(name),
                    Body(request): Body<CreateRequest>|
                    -> Answer<ExternalSummary> {
            Ok(Json(manager.create_external(External { kind, name }, request).await?))
        }
    };
    let remove = |kind| {
        async move |State(manager): State<Manager>,
                    Segments(name),
                    Params(RemoveParams { force })|
                    -> Answer<ExternalSummary> {
            Ok(Json(manager.remove_external(External { kind, name }, force).await?))
        }
    };
    Routes::new("Secrets and configs")
        .get("/v1/secrets", list(Kind::Secret), op("listSecrets", "List the external secrets"))
        .post("/v1/secrets/{name}", create(Kind::Secret), op("createSecret", "Store or replace a secret"))
        .delete("/v1/secrets/{name}", remove(Kind::Secret), op("removeSecret", "Remove a secret"))
        .get("/v1/configs", list(Kind::Config), op("listConfigs", "List the external configs"))
        .post("/v1/configs/{name}", create(Kind::Config), op("createConfig", "Store or replace a config"))
        .delete("/v1/configs/{name}", remove(Kind::Config), op("removeConfig", "Remove a config"))
}
