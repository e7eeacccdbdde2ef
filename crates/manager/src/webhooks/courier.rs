//! Takes each webhook's first notice to its receiver, in a task of its own. The next one leaves only once
//! the outcome is stored, so a crash or a new leader repeats one notice at most, and the order holds.

use std::collections::BTreeMap;
use std::time::Duration;

use model::names::WebhookName;
use model::{Backoff, Millis, Timestamp};
use store::{Store, Vault};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::message::Message;
use super::outbox::Outbox;
use super::receiver::{Outcome, Sealed};
use crate::control::Inbox;
use crate::records::RecordError;

/// For one webhook. Past it the oldest notices go, as the latest say where things stand.
pub(super) const MOST_PENDING: usize = 1_000;
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const RETRY: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_PAUSE).spread();
/// A notice that fails at this age is given up.
pub(super) const PATIENCE: Millis = Millis::seconds(24 * 3600);
/// These statuses reject the notice itself, which must not hold up the later ones for a day.
const REJECTIONS: [u16; 4] = [400, 410, 413, 422];
const ATTEMPTS_IF_REJECTED: u32 = 3;
const STORE_RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Courier {
    vault: Vault,
    inbox: Inbox,
    errands: BTreeMap<WebhookName, Errand>,
    /// Set while the store cannot be used.
    resumes_at: Option<Instant>,
}

enum Errand {
    Sending(Request),
    /// It is kept until it is stored, or a full disk would have the notice sent again and again.
    Answered(Outcome),
    Resting(Instant),
}

/// Dropping it closes its connection.
struct Request {
    task: JoinHandle<()>,
    answer: oneshot::Receiver<Outcome>,
}

impl Drop for Request {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Courier {
    pub fn new(vault: Vault, inbox: Inbox) -> Self {
        Self { vault, inbox, errands: BTreeMap::new(), resumes_at: None }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let rests = self.errands.values().filter_map(|errand| match errand {
            Errand::Resting(until) => Some(*until),
            Errand::Sending(_) | Errand::Answered(_) => None,
        });
        self.resumes_at.or_else(|| rests.min())
    }

    /// Ends the request or the pause of a webhook that has changed or gone.
    pub(super) fn recall(&mut self, name: &WebhookName) {
        self.errands.remove(name);
    }

    /// Ends only a pause.
    pub(super) fn hurry(&mut self, name: &WebhookName) {
        if matches!(self.errands.get(name), Some(Errand::Resting(_))) {
            self.recall(name);
        }
    }

    /// Stores what has been answered, and sends what is due. It never waits for a receiver.
    pub fn tend(&mut self, outbox: &mut Outbox, store: &mut dyn Store, now: Timestamp) {
        if self.resumes_at.is_some_and(|at| Instant::now() < at) {
            return;
        }
        let was_stuck = self.resumes_at.take().is_some();
        if let Err(error) = self.try_tend(outbox, store, now) {
            if !was_stuck {
                tracing::warn!("the webhooks wait for the store: {error}");
            }
            self.resumes_at = Some(Instant::now() + STORE_RETRY);
        }
    }

    fn try_tend(
        &mut self,
        outbox: &mut Outbox,
        store: &mut dyn Store,
        now: Timestamp,
    ) -> Result<(), RecordError> {
        outbox.refresh(store)?;
        self.errands.retain(|name, _| outbox.webhooks.contains_key(name));
        for name in Vec::from_iter(outbox.webhooks.keys().cloned()) {
            if let Some(Errand::Sending(request)) = self.errands.get_mut(&name)
                && let Ok(outcome) = request.answer.try_recv()
            {
                self.errands.insert(name.clone(), Errand::Answered(outcome));
            }
            if let Some(Errand::Answered(outcome)) = self.errands.get(&name) {
                let pause = settle(outbox, store, &name, outcome, now)?;
                self.errands.insert(name.clone(), Errand::Resting(Instant::now() + pause));
            }
            let has_dropped = trim(outbox, store, &name)?;
            let is_free = match self.errands.get(&name) {
                Some(Errand::Resting(until)) => *until <= Instant::now(),
                Some(_) => has_dropped,
                None => true,
            };
            if is_free {
                self.recall(&name);
                if let Some((settings, message)) = outbox.first(&name) {
                    let errand = self.send(settings.receiver.clone(), message.clone());
                    self.errands.insert(name, errand);
                }
            }
        }
        Ok(())
    }

    fn send(&self, receiver: Sealed, message: Message) -> Errand {
        let (vault, inbox, (reply, answer)) = (self.vault.clone(), self.inbox.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            let _ = reply.send(receiver.send(&vault, &message).await);
            // For the turn that follows it.
            inbox.post(|_| ()).await;
        });
        Errand::Sending(Request { task, answer })
    }
}

/// Stores what came of an attempt. Returns the pause before the next.
pub(super) fn settle(
    outbox: &mut Outbox,
    store: &mut dyn Store,
    name: &WebhookName,
    Outcome { attempt, retry_after }: &Outcome,
    now: Timestamp,
) -> Result<Duration, RecordError> {
    // A write that seemed to fail may have stored it already.
    let first = outbox.first(name).filter(|(_, message)| message.id == attempt.id);
    let age = first.map(|(_, message)| now.since(message.at));
    let Some((age, webhook)) = age.zip(outbox.webhooks.get_mut(name)) else { return Ok(Duration::ZERO) };
    let (progress, id, result) = (&mut webhook.progress, &attempt.id, &attempt.result);
    progress.last_attempt = Some(attempt.clone());
    let failures = progress.failures.saturating_add(1);
    let is_rejected = attempt.status.is_some_and(|status| REJECTIONS.contains(&status));
    let is_hopeless = age >= PATIENCE || (is_rejected && failures >= ATTEMPTS_IF_REJECTED);
    let mut pause = Duration::ZERO;
    if attempt.delivered {
        progress.delivered += 1;
    } else {
        pause = RETRY.after(if is_hopeless { 1 } else { failures }).max(LONGEST_PAUSE.min(*retry_after));
        progress.failed_attempts += 1;
        progress.dropped += u64::from(is_hopeless);
        (progress.failures, progress.retry_at) = (failures, Some(now + pause.into()));
    }
    if attempt.delivered || is_hopeless {
        outbox.pop(name);
    }
    outbox.save(store, name)?;
    match (attempt.delivered, is_hopeless, failures) {
        (true, _, 2..) => tracing::info!("webhook {name} has taken {id}, at attempt {failures}"),
        (false, true, _) => tracing::warn!("webhook {name}: gave up {id} at attempt {failures}: {result}"),
        (false, false, 1) => tracing::warn!("webhook {name}: {id} will be sent again: {result}"),
        _ => {}
    }
    Ok(pause)
}

/// Returns whether the queue was too long.
pub(super) fn trim(
    outbox: &mut Outbox,
    store: &mut dyn Store,
    name: &WebhookName,
) -> Result<bool, RecordError> {
    let Some(webhook) = outbox.webhooks.get_mut(name) else { return Ok(false) };
    let excess = webhook.pending().saturating_sub(MOST_PENDING);
    if excess > 0 {
        webhook.progress.dropped += excess as u64;
        (0..excess).for_each(|_| outbox.pop(name));
        outbox.save(store, name)?;
        tracing::warn!("webhook {name} has {MOST_PENDING} deliveries pending: dropped the oldest {excess}");
    }
    Ok(excess > 0)
}
