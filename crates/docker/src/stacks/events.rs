//! Follows the engine's events while any stack is provisioned.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http_body_util::BodyExt;
use model::StackName;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::Keepers;
use super::scope::filters;
use super::shared::{Shared, retries};
use crate::engine::{Method, Payload};
use crate::{Engine, EngineError, labels};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const LINE_BYTES: usize = 16 << 20;

pub async fn follow(shared: Arc<Shared>, keepers: Keepers) {
    let (mut state, mut connection) = (shared.state.subscribe(), shared.connection.subscribe());
    let mut failures = 0u32;
    while state.wait_for(|state| !state.provisioned.is_empty()).await.is_ok() {
        let engine = shared.engine();
        connection.mark_unchanged();
        let since = Instant::now();
        tokio::select! {
            _ = async { state.wait_for(|state| state.provisioned.is_empty()).await.is_ok() } => continue,
            _ = connection.changed() => continue,
            result = read(&engine, &shared.owner, &keepers) => {
                tracing::debug!("the engine's events have ended: {result:?}");
            }
        }
        failures = if since.elapsed() > LONGEST_PAUSE { 1 } else { failures.saturating_add(1) };
        if failures == 1 {
            // The engine may have taken the anchors with it, so `ready` has to wait for a new look.
            keepers.wake_all();
        }
        sleep(retries(LONGEST_PAUSE).after(failures)).await;
    }
}

async fn read(engine: &Engine, owner: &str, keepers: &Keepers) -> Result<(), EngineError> {
    let filter = filters(&json!({
        "type": ["container"],
        "event": ["die", "destroy", "pause"],
        "label": [format!("{}={owner}", labels::OWNER)],
    }));
    // The engine answers before it subscribes, and `since` covers the gap.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let path = format!("/events?since={}.{:09}&{filter}", now.as_secs(), now.subsec_nanos());
    let mut body = engine.open(Method::GET, &path, Payload::Empty).await?.into_body();
    keepers.wake_all();
    let mut unread = Vec::new();
    while let Some(frame) = body.frame().await {
        unread.extend(frame.map_err(|error| engine.unknown(error))?.into_data().unwrap_or_default());
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            let event = serde_json::from_slice(&unread[..end]).map_err(|error| engine.unknown(error))?;
            unread.drain(..=end);
            pass_on(&event, keepers);
        }
        if unread.len() > LINE_BYTES {
            return Err(engine.unknown("an event does not end"));
        }
    }
    Ok(())
}

fn pass_on(event: &Value, keepers: &Keepers) {
    let labels = &event["Actor"]["Attributes"];
    let stack = labels[labels::STACK].as_str().and_then(|name| name.parse::<StackName>().ok());
    let Some(keeper) = stack.and_then(|stack| keepers.get(&stack)) else { return };
    if labels[labels::ANCHOR].is_string() {
        keeper.wake();
    } else if event["Action"] == "destroy" {
        keeper.container_went();
    }
}
