//! Stops a container: its signal once, the grace, and then the kill.

use std::sync::Arc;
use std::time::Duration;

use docker::engine::escape;
use docker::{Engine, EngineError};
use model::{InstanceId, Millis, Timestamp};
use tokio::time::{sleep, timeout};

use super::{ContainerDriver, Ledger};
use crate::RETRY;

const KILL: i32 = 9;
/// A container that is still there after this is killed again.
const KILLED_WITHIN: Duration = Duration::from_secs(10);

impl ContainerDriver {
    /// Tries until it has ended, which the ledger then says. `false` means that it never started.
    pub async fn stop(self: &Arc<Self>, id: &InstanceId, signal: i32, grace: Millis) -> bool {
        let (mut backoff, mut kill_at) = (RETRY, self.files.kill_at(id));
        loop {
            let engine = self.connected().await.engine;
            match self.try_stop(&engine, id, signal, grace, &mut kill_at).await {
                Ok(has_started) => return has_started,
                Err(error) => tracing::warn!("cannot stop {id} yet: {error}"),
            }
            self.doubt();
            sleep(backoff.after_failure()).await;
        }
    }

    async fn try_stop(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
        signal: i32,
        grace: Millis,
        kill_at: &mut Option<Timestamp>,
    ) -> Result<bool, EngineError> {
        // A start that is under way ends first.
        let turn = self.work.take(id).await;
        self.remove_unstarted(engine, id).await?;
        drop(turn);
        let Some(container) = self.ledger().started(id).map(|entry| entry.container.id.clone()) else {
            return Ok(false);
        };
        self.ledger.send_modify(|ledger| ledger.update(id, &container, |entry| entry.is_stopping = true));
        let has_ended =
            |ledger: &Ledger| !ledger.started(id).is_some_and(|entry| entry.container.is_running());
        if kill_at.is_none() {
            self.signal(engine, id, &container, signal).await?;
            let at = *kill_at.insert(Timestamp::now() + grace);
            if !has_ended(&self.ledger())
                && let Err(error) = self.files.set_kill_at(id, at)
            {
                tracing::warn!("cannot record when to kill {id}: {error}");
            }
        }
        let mut pause = kill_at.unwrap_or_default().since(Timestamp::now()).min(grace).into();
        while timeout(pause, self.until(has_ended)).await.is_err() {
            self.signal(engine, id, &container, KILL).await?;
            pause = KILLED_WITHIN;
        }
        Ok(true)
    }

    async fn signal(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
        container: &str,
        signal: i32,
    ) -> Result<(), EngineError> {
        let path = format!("/containers/{}/kill?signal={signal}", escape(container));
        let Err(error) = engine.act(&path).await else { return Ok(()) };
        let is_running = self.refresh(engine, id, container).await?.is_some_and(|found| found.is_running());
        // A signal that the engine refuses must not keep the kill from coming.
        let may_go_on = !is_running || (signal != KILL && !error.is_unknown());
        if may_go_on { Ok(()) } else { Err(error) }
    }
}
