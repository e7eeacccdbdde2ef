//! Tells other systems of rollouts. The `outbox` stores each `message` with the step that it is about, and
//! the `courier` takes it to its `receiver` afterwards.

mod courier;
mod message;
mod outbox;
mod receiver;
mod standing;
#[cfg(test)]
mod tests;

use model::api::{ApiError, ErrorKind};
use model::names::WebhookName;
use model::webhook::{WebhookAttempt, WebhookRequest, WebhookSummary};

pub(crate) use self::courier::Courier;
use self::message::Message;
pub(crate) use self::outbox::Outbox;
use self::outbox::{Settings, Webhook};
use self::receiver::Receiver;
use crate::Manager;
use crate::control::Control;

const MOST_WEBHOOKS: usize = 16;
const MOST_STACKS: usize = 1_000;

impl Manager {
    pub async fn webhooks(&self) -> Result<Vec<WebhookSummary>, ApiError> {
        self.edit(|control| Ok(control.outbox()?.summaries())).await
    }

    pub(crate) async fn add_webhook(
        &self,
        name: WebhookName,
        request: WebhookRequest,
    ) -> Result<WebhookSummary, ApiError> {
        let WebhookRequest { request, url, stacks, events, signing_secret, headers, replace } = request;
        if stacks.len() > MOST_STACKS {
            return Err(ApiError::refused(format!("a webhook may name {MOST_STACKS} stacks at most")));
        }
        let receiver = Receiver { url, signing_secret, headers };
        receiver.check()?;
        let settings = Settings {
            receiver: receiver.seal(&self.vault)?,
            shown: receiver.shown(),
            is_signed: receiver.signing_secret.is_some(),
            header_names: receiver.headers.into_keys().collect(),
            stacks,
            events,
            request,
        };
        self.edit(move |control| control.set_webhook(&name, settings, replace)).await
    }

    pub(crate) async fn remove_webhook(&self, name: WebhookName) -> Result<WebhookSummary, ApiError> {
        self.edit(move |control| {
            let summary = control.webhook(&name)?.summary(&name);
            control.records.outbox.remove(&name);
            control.save_webhook(&name).map(|()| summary)
        })
        .await
    }

    /// One request, past the queue and in no count.
    pub(crate) async fn test_webhook(&self, name: WebhookName) -> Result<WebhookAttempt, ApiError> {
        let (message, wanted) = (Message::test(&name).map_err(ApiError::internal)?, name.clone());
        let receiver =
            self.edit(move |control| Ok(control.webhook(&wanted)?.settings.receiver.clone())).await?;
        let attempt = receiver.send(&self.vault, &message).await.attempt;
        if attempt.delivered {
            let hurry = move |control: &mut Control| {
                control.courier.hurry(&name);
                Ok(())
            };
            // The answer stands even if this manager has closed meanwhile.
            let _ = self.edit(hurry).await;
        }
        Ok(attempt)
    }
}

impl Control {
    fn outbox(&mut self) -> Result<&Outbox, ApiError> {
        self.records.outbox.refresh(&mut self.records.store)?;
        Ok(&self.records.outbox)
    }

    fn webhook(&mut self, name: &WebhookName) -> Result<&Webhook, ApiError> {
        let missing = || ApiError::new(ErrorKind::NotFound, format!("there is no webhook {name}"));
        self.outbox()?.webhooks.get(name).ok_or_else(|| missing().hint("`rollwright webhook ls` lists them"))
    }

    fn set_webhook(
        &mut self,
        name: &WebhookName,
        settings: Settings,
        replace: bool,
    ) -> Result<WebhookSummary, ApiError> {
        let all = &self.outbox()?.webhooks;
        match all.get(name) {
            Some(known) if settings.request.is_some() && known.settings.request == settings.request => {
                return Ok(known.summary(name));
            }
            Some(_) if !replace => {
                return Err(ApiError::refused(format!("the webhook {name} exists already"))
                    .hint("`--replace` replaces all its settings, and keeps its pending deliveries"));
            }
            None if all.len() >= MOST_WEBHOOKS => {
                return Err(ApiError::refused(format!("there may be {MOST_WEBHOOKS} webhooks at most")));
            }
            _ => {}
        }
        self.stacks.values().for_each(|tracked| self.records.outbox.observe(&tracked.state));
        self.records.outbox.set(name, settings, self.nodes.now());
        self.save_webhook(name)?;
        Ok(self.webhook(name)?.summary(name))
    }

    fn save_webhook(&mut self, name: &WebhookName) -> Result<(), ApiError> {
        self.records.outbox.save(&mut self.records.store, [name])?;
        self.courier.recall(name);
        Ok(())
    }
}
