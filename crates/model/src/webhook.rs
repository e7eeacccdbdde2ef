//! Who is told of rollouts. A webhook belongs to the manager, and to no stack or revision.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::names::WebhookName;
use crate::{StackName, Timestamp};

/// What has happened to a rollout. A delivery's `event` is `rollout.` and this word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum WebhookEvent {
    Started,
    /// A failure has stopped it, and it waits for a person.
    Paused,
    /// It was paused on request, or waits for `promote`.
    Held,
    Resumed,
    RollingBack,
    Succeeded,
    RolledBack,
    Failed,
    Aborted,
    Superseded,
}

// It has no `Debug`, so that it cannot be logged.
/// A webhook to add. Its URL, signing secret and header values are never shown again.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    /// An id of the caller's choice, so that a request that is sent twice acts once.
    #[serde(default)]
    pub request: Option<String>,
    /// An `http://` or `https://` URL.
    pub url: String,
    /// Empty for every stack.
    #[serde(default)]
    pub stacks: BTreeSet<StackName>,
    /// Empty for every event.
    #[serde(default)]
    pub events: BTreeSet<WebhookEvent>,
    /// `whsec_`, and then 24 to 64 bytes in base64.
    #[serde(default)]
    pub signing_secret: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Changes the webhook of this name if there is one, and keeps its pending deliveries.
    #[serde(default)]
    pub replace: bool,
}

/// All that is ever told of a webhook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WebhookSummary {
    pub name: WebhookName,
    /// The start of its URL: `https://hooks.slack.com/...`.
    pub receiver: String,
    /// Empty for every stack.
    pub stacks: BTreeSet<StackName>,
    /// Empty for every event.
    pub events: BTreeSet<WebhookEvent>,
    pub signed: bool,
    /// Their names.
    pub headers: Vec<String>,
    pub created_at: Timestamp,
    /// Deliveries that the receiver has yet to take.
    pub pending: u64,
    pub delivered: u64,
    /// Deliveries that were given up, or that the queue had no room for.
    pub dropped: u64,
    pub failed_attempts: u64,
    pub last_attempt: Option<WebhookAttempt>,
    /// When the first pending delivery is tried again, if it has failed.
    pub retry_at: Option<Timestamp>,
}

/// One request to a receiver, and what came of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WebhookAttempt {
    /// The delivery's id, as in its `webhook-id` header.
    pub id: String,
    pub at: Timestamp,
    pub delivered: bool,
    /// The HTTP status, if there was an answer.
    pub status: Option<u16>,
    /// For people: "200 OK", "no answer within 15 s".
    pub result: String,
}

impl WebhookEvent {
    pub const ALL: [Self; 10] = [
        Self::Started,
        Self::Paused,
        Self::Held,
        Self::Resumed,
        Self::RollingBack,
        Self::Succeeded,
        Self::RolledBack,
        Self::Failed,
        Self::Aborted,
        Self::Superseded,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Paused => "paused",
            Self::Held => "held",
            Self::Resumed => "resumed",
            Self::RollingBack => "rolling_back",
            Self::Succeeded => "succeeded",
            Self::RolledBack => "rolled_back",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
            Self::Superseded => "superseded",
        }
    }

    /// Whether it is the last of its rollout.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::Succeeded | Self::RolledBack | Self::Failed | Self::Aborted | Self::Superseded)
    }
}

impl fmt::Display for WebhookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
