//! Removes containers that no instance needs, with their files and without their volumes.

use std::sync::Arc;
use std::time::Duration;

use docker::engine::escape;
use docker::{Engine, EngineError};
use model::{InstanceId, SlotKey, StackName};
use tokio::time::{sleep, sleep_until, timeout};

use super::{ContainerDriver, Reach, lock};
use crate::RETRY;

/// A removal slows the starts beside it, so it waits until there has been none for this long.
const LULL: Duration = Duration::from_millis(600);
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// For the engine to clear up after a main process that has ended.
const ENDED_WITHIN: Duration = Duration::from_secs(10);
const STACK_GONE_WITHIN: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// The instance's end is stored. The tail of its log is kept.
    Ended,
    /// No record has the instance.
    Forgotten,
    /// It was made ahead. If it has been started after all, it stays.
    Unused,
}

/// The engine makes unnamed volumes for those of a `pre_start` step's image, and they go with the run.
pub fn removal_path(id: &InstanceId, container: &str, force: bool) -> String {
    format!("/containers/{}?force={force}&v={}", escape(container), id.hook_number().is_some())
}

impl ContainerDriver {
    /// Removes what the instance has at the time of the call, when that holds up no start.
    pub fn remove_soon(
        self: &Arc<Self>,
        id: InstanceId,
        removal: Removal,
    ) -> impl Future<Output = ()> + use<> {
        let (driver, containers) = (self.clone(), self.ledger().ids(&id));
        let is_in_the_way = self.ledger().entries(&id).iter().any(|entry| {
            entry.container.has_fixed_name || (entry.container.is_running() && entry.died.is_none())
        });
        async move {
            if !is_in_the_way {
                let _ = timeout(LONGEST_DELAY, driver.lull()).await;
            }
            driver.remove(&id, &containers, removal).await;
        }
    }

    /// For an instance whose record goes. After it, nothing writes the instance's log.
    pub async fn clear(self: &Arc<Self>, id: &InstanceId) {
        let containers = self.ledger().ids(id);
        self.remove(id, &containers, Removal::Forgotten).await;
    }

    /// For a vacant slot. Its next instances count from 1 again, and must find no container.
    pub async fn clear_slot(self: &Arc<Self>, key: &SlotKey) {
        self.connected().await;
        let mut instances: Vec<_> = self.ledger().in_slot(key).cloned().collect();
        instances.extend(self.files.instances().into_iter().filter(|id| id.key == *key));
        for id in instances {
            self.clear(&id).await;
        }
    }

    /// For a stack without instances.
    pub async fn delete_volumes(&self, stack: &StackName) -> Result<(), String> {
        // If a container is left, the engine will say that it holds a volume.
        let gone = self.until(|ledger| ledger.instances().all(|id| id.key.stack != *stack));
        let _ = timeout(STACK_GONE_WITHIN, gone).await;
        self.stacks.delete_volumes(stack).await
    }

    pub(super) async fn lull(&self) {
        let mut starting = self.starting.subscribe();
        while let Ok(Some(ended)) =
            starting.wait_for(|now| now.under_way == 0).await.map(|now| now.last_ended)
        {
            if ended.elapsed() >= LULL {
                return;
            }
            sleep_until(ended + LULL).await;
        }
    }

    pub(super) async fn remove(self: &Arc<Self>, id: &InstanceId, containers: &[String], removal: Removal) {
        let mut backoff = RETRY;
        while let Err(error) = self.try_remove(id, containers, removal).await {
            let pause = backoff.after_failure();
            if backoff.failures().is_power_of_two() {
                tracing::warn!("cannot remove the container of {id} yet: {error}");
            }
            sleep(pause).await;
        }
    }

    async fn try_remove(
        self: &Arc<Self>,
        id: &InstanceId,
        containers: &[String],
        removal: Removal,
    ) -> Result<(), EngineError> {
        for container in containers {
            let is_there = |ledger: &super::Ledger| ledger.ids(id).contains(container);
            self.until(|ledger| ledger.reach == Reach::Up || !is_there(ledger)).await;
            let Some(connection) = self.connection().filter(|_| is_there(&self.ledger())) else { continue };
            let _room = self.removals.acquire().await;
            let _turn = self.work.take(id).await;
            match removal {
                Removal::Unused => self.remove_unstarted(&connection.engine, id).await?,
                _ => self.remove_container(&connection.engine, id, container, removal).await?,
            }
        }
        let _turn = self.work.take(id).await;
        if self.ledger().entries(id).is_empty() {
            self.files.remove(id);
            lock(&self.hung).remove(id);
        }
        Ok(())
    }

    async fn remove_container(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
        container: &str,
        removal: Removal,
    ) -> Result<(), EngineError> {
        let said = self.until(|ledger| ledger.started(id).is_none_or(|entry| entry.dying_since().is_none()));
        let _ = timeout(ENDED_WITHIN, said).await;
        let started = self.ledger().started(id).map(|entry| entry.container.clone());
        if let Some(started) = started.filter(|started| started.id == container && removal == Removal::Ended)
        {
            self.keep_log(engine, id, &started).await?;
        }
        engine.delete(&removal_path(id, container, true)).await?;
        self.refresh(engine, id, container).await.map(drop)
    }

    /// Call it with the instance's turn.
    pub(super) async fn remove_unstarted(
        self: &Arc<Self>,
        engine: &Engine,
        id: &InstanceId,
    ) -> Result<(), EngineError> {
        let mut containers = self.ledger().ids(id);
        containers.retain(|known| self.ledger().started(id).is_none_or(|entry| entry.container.id != *known));
        for container in containers {
            if self.refresh(engine, id, &container).await?.is_some_and(|found| !found.has_started()) {
                // Without force, since the engine may yet carry out a start that a killed daemon asked for.
                engine.delete(&removal_path(id, &container, false)).await?;
                self.refresh(engine, id, &container).await?;
            }
        }
        Ok(())
    }
}
