//! Clearing up: logs, bundles, forgotten slots and deleted data. The slow parts run beside the loop.

use std::collections::BTreeSet;
use std::fs::File;
use std::time::{Duration, Instant};

use ipc::DataDir;
use model::{InstanceId, SlotKey, StackName};
use tokio::time::timeout;

use super::node::{Event, Node, Urgency};
use crate::driver::Trash;
use crate::resolver::SlotRecord;

/// Long enough that a rollback usually finds its bundle still unpacked.
const SWEEP_DELAY: Duration = Duration::from_secs(30);
/// Nothing else ends a wait for a leader that no instance shares.
pub const FETCH_AHEAD_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Chores {
    /// These take no orders until the manager has been told that they are forgotten.
    pub forgetting: BTreeSet<SlotKey>,
    pub sweep_at: Option<Instant>,
}

impl Chores {
    pub fn sweep_soon(&mut self) {
        self.sweep_at.get_or_insert_with(|| Instant::now() + SWEEP_DELAY);
    }
}

impl Node {
    /// Lets go of what the stored record no longer needs.
    pub fn tidy_after(&mut self, before: &SlotRecord) {
        let Some(after) = self.slots.get(before.key()).map(|slot| &slot.stored) else { return };
        self.tidy_hooks(before, after);
        let ended = before.live().map(|instance| instance.number).filter(|number| !after.is_live(*number));
        let (containers, processes): (Vec<_>, Vec<_>) =
            ended.partition(|number| before.is_container(*number));
        processes.into_iter().for_each(|number| self.forget_at_driver(before.id(number)));
        let pruned = before.instances().filter(|instance| after.instance(instance.number).is_none());
        let pruned: Vec<_> = pruned.map(|instance| before.id(instance.number)).collect();
        if !pruned.is_empty() {
            let (data_dir, driver) = (self.data_dir.clone(), self.drivers.containers.clone());
            tokio::spawn(async move {
                for id in &pruned {
                    driver.clear(id).await;
                }
                tokio::task::spawn_blocking(move || remove_logs(&data_dir, &pruned));
            });
        }
        if before.launches().keys().any(|pin| !after.launches().contains_key(pin)) {
            self.chores.sweep_soon();
        }
        containers.into_iter().for_each(|number| self.tidy_container(&before.id(number)));
    }

    pub fn forget_at_driver(&self, id: InstanceId) {
        let drivers = self.drivers.clone();
        tokio::spawn(async move { drivers.forget(&id).await });
    }

    /// Fetches for a pin that has to wait, while its predecessor stops.
    pub fn fetch_ahead(&self, record: &SlotRecord) {
        if record.live().next().is_none() {
            return;
        }
        for launch in record.launches().values().filter(|launch| !self.drivers.is_fetched(launch)) {
            let (drivers, key, launch) = (self.drivers.clone(), record.key().clone(), launch.clone());
            // A failure shows when the instance is prepared.
            tokio::spawn(async move { timeout(FETCH_AHEAD_FOR, drivers.fetch(&key, &launch)).await });
        }
    }

    pub fn sweep_if_due(&mut self) {
        if self.chores.sweep_at.take_if(|at| *at <= Instant::now()).is_some() {
            let trash = self.sweep();
            tokio::task::spawn_blocking(move || empty(trash));
        }
    }

    fn sweep(&mut self) -> Trash {
        let kept = || self.slots.iter().filter(|(key, _)| !self.chores.forgetting.contains(key));
        let records = || kept().flat_map(|(_, slot)| [&slot.current, &slot.stored]);
        let has_adopted = |record: &SlotRecord| record.live().any(|i| record.launch(i.number).is_none());
        // Any bundle may be the working folder of a process that we know nothing about.
        if self.strays.slots().len() > 0 || !self.stray_runs.is_empty() || records().any(has_adopted) {
            self.chores.sweep_soon();
            return Trash::default();
        }
        let upcoming = self.containers.upcoming.values().map(|next| &next.launch);
        let used: Vec<_> = records().flat_map(|record| record.launches().values()).collect();
        let trash = self.drivers.sweep(used.iter().copied());
        if self.drivers.collect_supplies(used.into_iter().chain(upcoming)) {
            self.chores.sweep_soon();
        }
        trash
    }

    pub fn forget(&mut self, mut keys: Vec<SlotKey>) {
        keys.retain(|key| {
            let is_vacant = self.is_vacant(key);
            if !is_vacant {
                tracing::warn!("{key} is not forgotten, since it is still in use");
            }
            is_vacant
        });
        // Each slot with containers goes by itself, since it waits for the engine.
        let (containers, processes): (Vec<_>, _) =
            keys.into_iter().partition(|key| self.containers.slots.contains(key));
        containers.into_iter().for_each(|key| self.clear(vec![key], true));
        self.clear(processes, false);
    }

    fn clear(&mut self, keys: Vec<SlotKey>, has_containers: bool) {
        if keys.is_empty() {
            return;
        }
        for key in &keys {
            self.containers.upcoming.remove(key);
            self.create_ahead(key);
        }
        self.chores.forgetting.extend(keys.iter().cloned());
        let records = keys.iter().filter_map(|key| self.slots.get(key)).map(|slot| &slot.current);
        let hook_runs: Vec<_> = records
            .clone()
            .flat_map(|record| record.hook_runs().into_iter().map(|n| record.hook_id(n)))
            .collect();
        let instances: Vec<_> =
            records.flat_map(|record| record.instances().map(|i| record.id(i.number))).collect();
        let trash = if has_containers { Trash::default() } else { self.sweep() };
        let (drivers, data_dir, events) = (self.drivers.clone(), self.data_dir.clone(), self.events.clone());
        // The records go last, so that after a crash the order can be repeated.
        tokio::spawn(async move {
            // The slots' next instances count from 1 again, and must be new to the supervisor.
            for id in &instances {
                drivers.forget(id).await;
            }
            for id in &hook_runs {
                drivers.clear_hook(id).await;
            }
            for key in keys.iter().filter(|_| has_containers) {
                drivers.containers.clear_slot(key).await;
            }
            let clear = move || {
                remove_logs(&data_dir, &instances);
                empty(trash);
            };
            if tokio::task::spawn_blocking(clear).await.is_ok() {
                let _ = events.send(Event::Cleared(keys)).await;
            }
        });
    }

    pub fn cleared(&mut self, keys: Vec<SlotKey>) {
        for key in keys {
            self.routes_changed |= self
                .slots
                .remove(&key)
                .is_some_and(|slot| !slot.stored.is_vacant() || slot.stored.trial().is_some());
            self.containers.slots.remove(&key);
            self.mark_unsaved(&key, Urgency::Decision);
        }
    }

    fn is_vacant(&self, key: &SlotKey) -> bool {
        !self.strays.are_in(key) && self.slots.get(key).is_none_or(|slot| slot.current.is_vacant())
    }

    pub fn delete_data(&mut self, stack: StackName) {
        let running = self.slots.iter().filter(|(_, slot)| slot.current.runs_anything());
        let mut in_use = running.map(|(key, _)| key).chain(self.strays.slots());
        if let Some(key) = in_use.find(|key| key.stack == stack) {
            let refusal = format!("{} still has an instance or a hook that runs", key.slot);
            return self.outbox.deleted_data(stack, Err(refusal));
        }
        let folder = self.data_dir.stack_data(&stack);
        let parent = folder.parent().unwrap_or(&folder).to_owned();
        // No stack's name has a dot. Once it is renamed, a new instance starts with an empty folder.
        let mut trash = Trash::left_in(&parent, &format!("{stack}."));
        if let Err(error) = trash.add(&folder) {
            return self
                .outbox
                .deleted_data(stack, Err(format!("cannot delete {}: {error}", folder.display())));
        }
        let (events, driver) = (self.events.clone(), self.drivers.containers.clone());
        tokio::spawn(async move {
            let folders = tokio::task::spawn_blocking(move || {
                let result = trash.empty();
                let _ = File::open(parent).and_then(|parent| parent.sync_all());
                result
            });
            let volumes = driver.delete_volumes(&stack).await;
            let result = folders.await.unwrap_or_else(|error| Err(error.to_string())).and(volumes);
            let _ = events.send(Event::DataDeleted(stack, result)).await;
        });
    }
}

fn remove_logs(data_dir: &DataDir, instances: &[InstanceId]) {
    for id in instances {
        if let Err(error) = supervisor::logs::remove(data_dir, id) {
            tracing::warn!("cannot remove the logs of {id}: {error}");
        }
    }
}

fn empty(trash: Trash) {
    if let Err(error) = trash.empty() {
        tracing::warn!("{error}");
    }
}
