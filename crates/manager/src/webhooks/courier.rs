//! Takes each webhook's first notice to its receiver, in a task of its own. The next one leaves only once
//! the outcome is stored, so a crash or a new leader repeats one notice at most, and the order holds.

use std::collections::BTreeMap;
use std::time::Duration;

use model::names::WebhookName;
use model::webhook::WebhookAttempt;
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
        let mut answers = Vec::new();
        for (name, errand) in &mut self.errands {
            if let Errand::Sending(request) = errand
                && let Ok(outcome) = request.answer.try_recv()
            {
                *errand = Errand::Answered(outcome);
            }
            if let Errand::Answered(outcome) = errand {
                answers.push((name.clone(), outcome.clone()));
            }
        }
        for (name, pause) in settle(outbox, store, &answers, now)? {
            self.errands.insert(name, Errand::Resting(Instant::now() + pause));
        }
        let trimmed = trim(outbox, store)?;
        for name in Vec::from_iter(outbox.webhooks.keys().cloned()) {
            let is_free = match self.errands.get(&name) {
                Some(Errand::Resting(until)) => *until <= Instant::now(),
                Some(_) => trimmed.contains_key(&name),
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

/// What has become of a notice after an attempt.
struct Fate {
    attempts: u32,
    is_given_up: bool,
    pause: Duration,
}

/// Stores what came of these attempts, and returns the pause before each webhook's next. They share a
/// commit, since the rollouts wait for the control loop meanwhile.
pub(super) fn settle(
    outbox: &mut Outbox,
    store: &mut dyn Store,
    answers: &[(WebhookName, Outcome)],
    now: Timestamp,
) -> Result<BTreeMap<WebhookName, Duration>, RecordError> {
    let mut pauses: BTreeMap<_, _> = answers.iter().map(|(name, _)| (name.clone(), Duration::ZERO)).collect();
    let noted = answers.iter().filter_map(|(name, outcome)| {
        note(outbox, name, outcome, now).map(|fate| (name, &outcome.attempt, fate))
    });
    let noted: Vec<_> = noted.collect();
    outbox.save(store, noted.iter().map(|(name, ..)| *name))?;
    for (name, WebhookAttempt { id, result, delivered, .. }, Fate { attempts, is_given_up, pause }) in noted {
        pauses.insert(name.clone(), pause);
        match (delivered, is_given_up, attempts) {
            (true, _, 2..) => tracing::info!("webhook {name} has taken {id}, at attempt {attempts}"),
            (false, true, _) => {
                tracing::warn!("webhook {name}: gave up {id} at attempt {attempts}: {result}")
            }
            (false, false, 1) => tracing::warn!("webhook {name}: {id} will be sent again: {result}"),
            _ => {}
        }
    }
    Ok(pauses)
}

/// In memory only. `None` if the notice has gone, as after a write that only seemed to fail.
fn note(
    outbox: &mut Outbox,
    name: &WebhookName,
    Outcome { attempt, retry_after }: &Outcome,
    now: Timestamp,
) -> Option<Fate> {
    let (_, message) = outbox.first(name).filter(|(_, message)| message.id == attempt.id)?;
    let age = now.since(message.at);
    let progress = &mut outbox.webhooks.get_mut(name)?.progress;
    progress.last_attempt = Some(attempt.clone());
    let attempts = progress.failures.saturating_add(1);
    let is_rejected = attempt.status.is_some_and(|status| REJECTIONS.contains(&status));
    let is_given_up = age >= PATIENCE || (is_rejected && attempts >= ATTEMPTS_IF_REJECTED);
    let mut pause = Duration::ZERO;
    if attempt.delivered {
        progress.delivered += 1;
    } else {
        pause = RETRY.after(if is_given_up { 1 } else { attempts }).max(LONGEST_PAUSE.min(*retry_after));
        progress.failed_attempts += 1;
        progress.dropped += u64::from(is_given_up);
        (progress.failures, progress.retry_at) = (attempts, Some(now + pause.into()));
    }
    if attempt.delivered || is_given_up {
        outbox.pop(name);
    }
    Some(Fate { attempts, is_given_up, pause })
}

/// Cuts the queues that are too long, and returns by how many notices.
pub(super) fn trim(
    outbox: &mut Outbox,
    store: &mut dyn Store,
) -> Result<BTreeMap<WebhookName, usize>, RecordError> {
    let mut excesses = BTreeMap::new();
    for (name, webhook) in outbox.webhooks.iter_mut().filter(|(_, webhook)| webhook.pending() > MOST_PENDING)
    {
        let excess = webhook.pending() - MOST_PENDING;
        webhook.progress.dropped += excess as u64;
        excesses.insert(name.clone(), excess);
    }
    for (name, &excess) in &excesses {
        (0..excess).for_each(|_| outbox.pop(name));
    }
    outbox.save(store, excesses.keys())?;
    for (name, excess) in &excesses {
        tracing::warn!("webhook {name} has {MOST_PENDING} deliveries pending: dropped the oldest {excess}");
    }
    Ok(excesses)
}
