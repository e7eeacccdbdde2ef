//! Answers that go on: one JSON value a line.

use axum::body::Body;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use model::api::{ApiError, ErrorKind, LogQuery, Progress};
use model::event::Event;
use model::rollout::RolloutState;
use model::{InstanceId, RolloutId, ServiceName, StackName};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::extract::{Failure, Params, Segments};
use crate::{Manager, views};

fn lines<T: Serialize + Send + 'static>(mut values: mpsc::Receiver<T>) -> Response {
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
async fn next_change<T>(manager: &mut Manager, client: &mpsc::Sender<T>) -> bool {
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
            next = loop {
                if !next_change(&mut manager, &client).await {
                    return;
                }
                match look(manager.clone(), after).await {
                    Ok(progress) if progress == sent => {}
                    Ok(progress) => break progress,
                    Err(error) if error.kind == ErrorKind::NotFound => break taken_down(sent),
                    Err(_) => return,
                }
            };
        }
    });
    Ok(lines(values))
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

#[derive(Deserialize)]
pub(super) struct LogParams {
    #[serde(default)]
    services: String,
    instance: Option<InstanceId>,
    tail: Option<usize>,
    #[serde(default)]
    follow: bool,
}

pub(super) async fn logs(
    State(mut manager): State<Manager>,
    Segments(stack): Segments<StackName>,
    Params(LogParams { services, instance, tail, follow }): Params<LogParams>,
) -> Result<Response, Failure> {
    let services = services.split(',').filter(|name| !name.is_empty()).map(str::parse);
    let services: Vec<ServiceName> = services.collect::<Result<_, _>>().map_err(ApiError::refused)?;
    let name = stack.clone();
    let known = manager.look(move |control| views::find(control, &name).map(views::known_services)).await?;
    if let Some(unknown) = services.iter().find(|service| !known.contains(service)) {
        let known: Vec<_> = known.iter().map(ServiceName::as_str).collect();
        let error = ApiError::new(ErrorKind::NotFound, format!("{stack} has no service {unknown}"));
        return Err(error.hint(format!("the services are: {}", known.join(", "))).into());
    }
    let mut read = manager.node.logs(stack.clone(), LogQuery { services, instance, tail, follow });
    let (client, values) = mpsc::channel(256);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                // An instance's last words go out before the stream ends with its stack.
                biased;
                line = read.recv() => client.send(line?).await.ok()?,
                changed = next_change(&mut manager, &client), if follow => {
                    let stack = stack.clone();
                    changed.then_some(())?;
                    manager.look(move |control| views::find(control, &stack).map(drop)).await.ok()?;
                }
                () = client.closed() => return Some(()),
            }
        }
    });
    Ok(lines(values))
}
