//! Answers that go on: one JSON value a line.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use model::api::{ErrorKind, Progress, SideStatus};
use model::event::Event;
use model::rollout::RolloutState;
use model::{RolloutId, StackName};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Duration, Instant, sleep_until};

use super::extract::{Failure, Params, Segments};
use crate::{Manager, views};

const NUMBERS_EVERY: Duration = Duration::from_millis(250);

pub(super) fn lines<T: Serialize + Send + 'static>(mut values: mpsc::Receiver<T>) -> Response {
    let chunks = stream::poll_fn(move |context| values.poll_recv(context)).ready_chunks(256).map(|values| {
        let mut chunk = Vec::new();
        for value in values {
            serde_json::to_writer(&mut chunk, &value)?;
            chunk.push(b'\n');
        }
        Ok::<_, serde_json::Error>(chunk)
    });
    ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(chunks)).into_response()
}

/// Waits for the next change. False once the client has left or the manager has stopped.
pub(super) async fn next_change<T>(manager: &mut Manager, client: &mpsc::Sender<T>) -> bool {
    tokio::select! {
        changed = manager.changes.changed() => changed.is_ok(),
        () = client.closed() => false,
    }
}

#[derive(Deserialize)]
pub(super) struct Cursor {
    #[serde(default)]
    after: u64,
    #[serde(default)]
    follow: bool,
}

pub(super) async fn progress(
    State(mut manager): State<Manager>,
    Segments((stack, id)): Segments<(StackName, RolloutId)>,
    Params(Cursor { mut after, .. }): Params<Cursor>,
) -> Result<Response, Failure> {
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
    Ok(lines(values))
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

pub(super) async fn events(
    State(mut manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(Cursor { mut after, follow }): Params<Cursor>,
) -> Result<Response, Failure> {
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
    Ok(lines(values))
}
