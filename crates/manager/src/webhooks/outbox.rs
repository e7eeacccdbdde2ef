//! The webhooks, and the notices that they have yet to take, as the store has them.
//!
//! A notice is one key for all its webhooks, stored in the transaction of the step that it tells of. So it
//! is neither lost nor sent for something that did not happen, and it adds no commit to a rollout.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use model::names::WebhookName;
use model::webhook::{WebhookAttempt, WebhookEvent, WebhookSummary};
use model::{StackName, Timestamp};
use planner::{Change, StackState, Step};
use serde::{Deserialize, Serialize};
use store::{Op, Store};

use super::message::Message;
use super::receiver::Sealed;
use super::standing::Standing;
use crate::records::{RecordError, decode, unreadable};
use crate::roster;

const WEBHOOKS: &str = "webhooks/";
const NOTICES: &str = "notices/";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Settings {
    pub receiver: Sealed,
    pub shown: String,
    pub is_signed: bool,
    pub header_names: Vec<String>,
    pub stacks: BTreeSet<StackName>,
    pub events: BTreeSet<WebhookEvent>,
    /// The command that wrote them, so that one sent twice acts once.
    pub request: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Progress {
    pub delivered: u64,
    pub dropped: u64,
    pub failed_attempts: u64,
    /// Of the first pending notice.
    pub failures: u32,
    pub last_attempt: Option<WebhookAttempt>,
    pub retry_at: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Webhook {
    pub settings: Settings,
    pub progress: Progress,
    created_at: Timestamp,
    /// It is done with the notices before this one.
    next: u64,
    #[serde(skip)]
    queue: VecDeque<u64>,
}

#[derive(Serialize, Deserialize)]
struct Notice {
    to: Vec<WebhookName>,
    message: Message,
}

/// A key and its value, to be stored with the step of this index.
pub(crate) type Posted = (usize, String, Vec<u8>);

#[derive(Default)]
pub(crate) struct Outbox {
    pub(super) webhooks: BTreeMap<WebhookName, Webhook>,
    messages: BTreeMap<u64, Message>,
    /// Notices that no webhook waits for. They are deleted with the next write.
    spent: Vec<u64>,
    next: u64,
    /// Kept up only while there is a webhook.
    standings: BTreeMap<StackName, Standing>,
    /// A write has failed, and may or may not have been applied.
    is_stale: bool,
}

impl Outbox {
    pub fn load(&mut self, store: &mut dyn Store) -> Result<(), RecordError> {
        let mut read = Self::default();
        for entry in store.range(WEBHOOKS)? {
            let name = entry.key[WEBHOOKS.len()..].parse().map_err(|cause| unreadable(&entry, cause))?;
            let webhook: Webhook = decode(&entry, &entry.value)?;
            read.next = read.next.max(webhook.next);
            read.webhooks.insert(name, webhook);
        }
        for entry in store.range(NOTICES)? {
            let number = entry.key[NOTICES.len()..].parse().map_err(|cause| unreadable(&entry, cause))?;
            read.enqueue(number, decode(&entry, &entry.value)?);
        }
        *self = Self { standings: std::mem::take(&mut self.standings), ..read };
        Ok(())
    }

    pub(super) fn refresh(&mut self, store: &mut dyn Store) -> Result<(), RecordError> {
        if self.is_stale { self.load(store) } else { Ok(()) }
    }

    /// The transactions that were to hold what was posted have failed.
    pub fn doubt(&mut self) {
        self.is_stale |= !self.webhooks.is_empty();
    }

    /// Takes a stack as it is stored to be no news.
    pub fn observe(&mut self, state: &StackState) {
        match state.latest_rollout() {
            Some(rollout) => drop(self.standings.insert(state.stack.name.clone(), Standing::of(rollout))),
            None => self.forget(&state.stack.name),
        }
    }

    pub fn forget(&mut self, stack: &StackName) {
        self.standings.remove(stack);
    }

    /// Queues the news in these steps. The caller stores it, or else calls [`Self::doubt`].
    pub fn post(
        &mut self,
        store: &mut dyn Store,
        stack: &StackName,
        steps: &[Step],
    ) -> Result<Vec<Posted>, RecordError> {
        self.refresh(store)?;
        let mut posted = Vec::new();
        if self.webhooks.is_empty() {
            return Ok(posted);
        }
        let changes =
            steps.iter().enumerate().flat_map(|(index, step)| step.0.iter().map(move |c| (index, c)));
        let mut rollouts = changes.filter_map(|(index, change)| match change {
            Change::Rollout(rollout) => Some((index, rollout)),
            _ => None,
        });
        while let Some((index, rollout)) = rollouts.next() {
            let later = rollouts.clone().map(|(_, rollout)| rollout);
            let standing = self.standings.entry(stack.clone()).or_default();
            let Some(event) = standing.advance(rollout, later) else { continue };
            let listeners = self.webhooks.iter().filter(|(_, webhook)| webhook.settings.wants(stack, event));
            let to: Vec<_> = listeners.map(|(name, _)| name.clone()).collect();
            if !to.is_empty() {
                let notice =
                    Notice { to, message: Message::about(stack, rollout, event, time(&steps[index]))? };
                posted.push((index, notice_key(self.next), serde_json::to_vec(&notice)?));
                self.enqueue(self.next, notice);
            }
        }
        Ok(posted)
    }

    fn enqueue(&mut self, number: u64, Notice { to, message }: Notice) {
        for (name, webhook) in &mut self.webhooks {
            if webhook.next <= number && to.contains(name) {
                webhook.queue.push_back(number);
            }
        }
        self.messages.insert(number, message);
        self.next = self.next.max(number + 1);
        self.release(number);
    }

    fn release(&mut self, number: u64) {
        if self.webhooks.values().all(|webhook| webhook.queue.binary_search(&number).is_err()) {
            self.messages.remove(&number);
            self.spent.push(number);
        }
    }

    pub(super) fn first(&self, name: &WebhookName) -> Option<(&Settings, &Message)> {
        let webhook = self.webhooks.get(name)?;
        Some((&webhook.settings, self.messages.get(webhook.queue.front()?)?))
    }

    /// Takes the first notice off a queue, until [`Self::save`] in memory only.
    pub(super) fn pop(&mut self, name: &WebhookName) {
        let Some(webhook) = self.webhooks.get_mut(name) else { return };
        let Some(number) = webhook.queue.pop_front() else { return };
        (webhook.next, webhook.progress.failures, webhook.progress.retry_at) = (number + 1, 0, None);
        self.release(number);
    }

    /// A webhook that exists keeps its queue and its counts.
    pub(super) fn set(&mut self, name: &WebhookName, settings: Settings, now: Timestamp) {
        let webhook = match self.webhooks.remove(name) {
            Some(old) => Webhook {
                settings,
                progress: Progress { failures: 0, retry_at: None, ..old.progress },
                ..old
            },
            None => {
                let (progress, queue) = Default::default();
                Webhook { settings, progress, created_at: now, next: self.next, queue }
            }
        };
        self.webhooks.insert(name.clone(), webhook);
    }

    pub(super) fn remove(&mut self, name: &WebhookName) {
        let queue = self.webhooks.remove(name).map(|webhook| webhook.queue);
        queue.into_iter().flatten().for_each(|number| self.release(number));
    }

    /// Stores these webhooks as they are in memory, or their absence. That goes first, so that every prefix is valid.
    pub(super) fn save<'a>(
        &mut self,
        store: &mut dyn Store,
        names: impl IntoIterator<Item = &'a WebhookName>,
    ) -> Result<(), RecordError> {
        let mut ops = Vec::new();
        for name in names {
            self.is_stale = true;
            let key = format!("{WEBHOOKS}{name}");
            ops.push(match self.webhooks.get(name) {
                Some(webhook) => roster::put(key, webhook)?,
                None => Op::Delete { key },
            });
        }
        if !ops.is_empty() {
            ops.extend(self.spent.drain(..).map(|number| Op::Delete { key: notice_key(number) }));
            roster::write(store, ops)?;
            self.is_stale = false;
        }
        Ok(())
    }

    pub fn summaries(&self) -> Vec<WebhookSummary> {
        self.webhooks.iter().map(|(name, webhook)| webhook.summary(name)).collect()
    }
}

impl Settings {
    fn wants(&self, stack: &StackName, event: WebhookEvent) -> bool {
        (self.stacks.is_empty() || self.stacks.contains(stack))
            && (self.events.is_empty() || self.events.contains(&event))
    }
}

impl Webhook {
    pub fn pending(&self) -> usize {
        self.queue.len()
    }

    pub fn summary(&self, name: &WebhookName) -> WebhookSummary {
        let Self { settings, progress, .. } = self;
        WebhookSummary {
            name: name.clone(),
            receiver: settings.shown.clone(),
            stacks: settings.stacks.clone(),
            events: settings.events.clone(),
            signed: settings.is_signed,
            headers: settings.header_names.clone(),
            created_at: self.created_at,
            pending: self.pending() as u64,
            delivered: progress.delivered,
            dropped: progress.dropped,
            failed_attempts: progress.failed_attempts,
            last_attempt: progress.last_attempt.clone(),
            retry_at: progress.retry_at,
        }
    }
}

/// Padded, so that keys sort as their numbers do.
fn notice_key(number: u64) -> String {
    format!("{NOTICES}{number:012}")
}

/// By the cluster's clock, if the step says.
fn time(step: &Step) -> Timestamp {
    let stamped = step.0.iter().find_map(|change| match change {
        Change::Event(event) => Some(event.at),
        _ => None,
    });
    stamped.unwrap_or_else(Timestamp::now)
}
