//! `/v1/webhooks`. No answer holds a whole URL, a signing secret or the value of a header.

use axum::Json;
use axum::extract::State;
use model::names::WebhookName;
use model::webhook::{WebhookAttempt, WebhookRequest, WebhookSummary};

use crate::Manager;
use crate::api::{Answer, Body, Routes, Segments, op};

pub(super) fn routes() -> Routes<Manager> {
    let testing = op("testWebhook", "Send a webhook a test message")
        .details("It passes the queue by, and is not tried again. The answer says what the receiver did.");
    Routes::new("Webhooks")
        .get("/v1/webhooks", list, op("listWebhooks", "List the webhooks"))
        .post("/v1/webhooks/{name}", add, op("addWebhook", "Add or replace a webhook"))
        .delete("/v1/webhooks/{name}", remove, op("removeWebhook", "Remove a webhook, with what is pending"))
        .post("/v1/webhooks/{name}/test", test, testing)
}

async fn list(State(manager): State<Manager>) -> Answer<Vec<WebhookSummary>> {
    Ok(Json(manager.webhooks().await?))
}

async fn add(
    State(manager): State<Manager>,
    Segments(name): Segments<WebhookName>,
    Body(request): Body<WebhookRequest>,
) -> Answer<WebhookSummary> {
    Ok(Json(manager.add_webhook(name, request).await?))
}

async fn remove(
    State(manager): State<Manager>,
    Segments(name): Segments<WebhookName>,
) -> Answer<WebhookSummary> {
    Ok(Json(manager.remove_webhook(name).await?))
}

async fn test(
    State(manager): State<Manager>,
    Segments(name): Segments<WebhookName>,
) -> Answer<WebhookAttempt> {
    Ok(Json(manager.test_webhook(name).await?))
}
