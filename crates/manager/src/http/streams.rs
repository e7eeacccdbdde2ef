//! The streams of a rollout's progress and of a stack's events.

use axum::extract::State;
use model::api::{ErrorKind, Progress, SideStatus};
use model::event::Event;
use model::rollout::RolloutState;
use model::{RolloutId, StackName};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::{Duration, Instant, sleep_until};

use crate::api::{Failure, Lines, Params, Routes, Segments, op};
use crate::{Manager, views};

const NUMBERS_EVERY: Duration = Duration::from_millis(250);

pub(super) fn routes() -> Routes<Manager> {
    let following = op("followRollout", "Follow a rollout to its outcome").details(
        "It ends after the line whose `rollout.exit_code` is set. If it breaks off before, ask again with `after`. \
         Lines in which only a canary's numbers change are at least 250 ms apart.",
    );
    Routes::new("Rollouts").get("/v1/stacks/{stack}/rollouts/{id}/progress", progress, following).get(
        "/v1/stacks/{stack}/events",
        events,
        op("readEvents", "Read a stack's events, oldest first"),
    )
}

/// Waits for the next change. False once the client has left or the manager has stopped.
pub(super) async fn next_change<T>(manager: &mut Manager, client: &mpsc::Sender<T>) -> bool {
    tokio::select! {
        changed = manager.changes.changed() => changed.is_ok(),
        () = client.closed() => false,
    }
}

#[derive(Deserialize, JsonSchema)]
struct ProgressParams {
    /// Leaves out the events up to this `sequence`.
    #[serde(default)]
    after: u64,
}

async fn progress(
    State(mut manager): State<Manager>,
    Segments((stack, id)): Segments<(StackName, RolloutId)>,
    Params(ProgressParams { mut after }): Params<ProgressParams>,
) -> Result<Lines<Progress>, Failure> {
    let look = move |manager: Manager, after| {
        let stack = stack.clone();
        async move { manager.look(move |control| views::progress(control, &stack, id, after)).await }
    };
    let mut next = look(manager.clone(), after).await?;
    let (client, values) = mpsc::channel(1);
    tokio::spawn(async move {
        loop {
            after = next.events.last().map_or(after, |event| event.sequence);
            let sent = Progress { events: Vec::new(), ..next.clone() };
            if client.send(next).await.is_err() || sent.rollout.exit_code.is_some() {
                return;
            }
            // While only numbers change, a line waits for this time.
            let (numbers_at, mut has_numbers) = (Instant::now() + NUMBERS_EVERY, false);
            next = loop {
                tokio::select! {
                    goes_on = next_change(&mut manager, &client) => if !goes_on { return },
                    () = sleep_until(numbers_at), if has_numbers => {}
                }
                match look(manager.clone(), after).await {
                    Ok(progress) if progress == sent => has_numbers = false,
                    Ok(progress) if Instant::now() < numbers_at && is_only_counted_on(&sent, &progress) => {
                        has_numbers = true;
                    }
                    Ok(progress) => break progress,
                    Err(error) if error.kind == ErrorKind::NotFound => break taken_down(sent),
                    Err(_) => return,
                }
            };
        }
    });
    Ok(Lines(values))
}

/// Whether the two differ in nothing but what the requests to canaries add up to.
fn is_only_counted_on(before: &Progress, now: &Progress) -> bool {
    let mut now = now.clone();
    for (before, now) in before.rollout.services.iter().zip(&mut now.rollout.services) {
        if let (Some(before), Some(now)) = (&before.canary, &mut now.canary) {
            now.baseline = SideStatus { ready: now.baseline.ready, ..before.baseline.clone() };
            now.canary = SideStatus { ready: now.canary.ready, ..before.canary.clone() };
            now.slow_after_ms = before.slow_after_ms;
            now.reason.clone_from(&before.reason);
        }
    }
    now == *before
}

/// `down` aborts the rollout, and may be done before its follower has looked again.
fn taken_down(mut last: Progress) -> Progress {
    let (rollout, reason) = (&mut last.rollout, "the stack was taken down");
    (rollout.state, rollout.exit_code) = (RolloutState::Aborted, Some(6));
    rollout.summary = format!("rollout {} was aborted: {reason}", rollout.id);
    rollout.reason = Some(reason.to_owned());
    last
}

#[derive(Deserialize, JsonSchema)]
struct EventParams {
    /// Leaves out the events up to this `sequence`.
    #[serde(default)]
    after: u64,
    /// Goes on with new events.
    #[serde(default)]
    follow: bool,
}

async fn events(
    State(mut manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(EventParams { mut after, follow }): Params<EventParams>,
) -> Result<Lines<Event>, Failure> {
    let look = move |manager: Manager, after| {
        let stack = stack.clone();
        async move {
            manager.look(move |c| Ok(views::events(views::find(c, &stack)?, after).cloned().collect())).await
        }
    };
    let mut batch: Vec<Event> = look(manager.clone(), after).await?;
    let (client, values) = mpsc::channel(256);
    tokio::spawn(async move {
        loop {
            for event in batch {
                after = event.sequence;
                client.send(event).await.ok()?;
            }
            if !follow || !next_change(&mut manager, &client).await {
                return Some(());
            }
            batch = look(manager.clone(), after).await.ok()?;
        }
    });
    Ok(Lines(values))
}
