//! Squares the records with the ledger of containers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use model::instance::Exit;
use model::node::Upcoming;
use model::{InstanceId, SlotKey, StackName, Timestamp};

use super::node::{Event, Node};
use crate::driver::Target;
use crate::driver::container::{Ending, Ledger, Life, Reach, Removal, boot_time};
use crate::resolver::{Observation, Stray};
use crate::task::Task;

/// How long the node's time stands still for news from the engine. All stacks wait meanwhile.
pub const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Containers {
    /// What the stacks keep on the engine.
    pub provided: docker::State,
    /// Those that have, had or are to have a container.
    pub slots: BTreeSet<SlotKey>,
    pub upcoming: BTreeMap<SlotKey, Upcoming>,
    /// Of the containers in the ledger.
    stacks: BTreeSet<StackName>,
    follower: Option<Task>,
    reach: Reach,
    listings: u64,
    /// Whether the engine has been listed since we began to follow it.
    is_listed: bool,
    /// When an engine that is away stops holding up the time, and becomes a problem.
    patience_ends: Option<Instant>,
    /// Those whose exits the engine owes us, and until when that holds up the time.
    dying: BTreeMap<InstanceId, Option<Instant>>,
    /// Started in another boot, so their addresses may be anyone's by now.
    outdated: BTreeSet<InstanceId>,
    ahead: BTreeMap<SlotKey, (Target, Task)>,
    removing: BTreeMap<InstanceId, (Removal, Vec<String>)>,
}

impl Containers {
    pub fn is_unlisted(&self) -> bool {
        self.follower.is_some() && !self.is_listed
    }

    pub fn is_out_of_reach(&self, id: &InstanceId) -> bool {
        self.dying.contains_key(id) || self.outdated.contains(id)
    }

    /// Until when something may have happened that we are about to hear of.
    pub fn awaited_until(&self) -> Option<Instant> {
        self.dying.values().copied().chain([self.patience_ends]).flatten().min()
    }

    pub fn expire_waits(&mut self, now: Instant) {
        for until in self.dying.values_mut().chain([&mut self.patience_ends]) {
            until.take_if(|at| *at <= now);
        }
    }

    pub fn problem(&self) -> Option<String> {
        let cause = match &self.reach {
            Reach::Down(cause) if self.patience_ends.is_none() => cause,
            Reach::Connecting if self.patience_ends.is_none() => "the Docker engine has yet to answer",
            _ => return self.provided.problem.clone(),
        };
        Some(format!("{cause}; until it is back, containers are left as they are"))
    }

    pub fn provisioned(&self) -> BTreeSet<StackName> {
        let unknown = (!self.is_listed).then_some(&self.slots).into_iter().flatten().map(|key| &key.stack);
        self.provided.provisioned.iter().chain(&self.stacks).chain(unknown).cloned().collect()
    }
}

/// What the ledger says of a live instance, in the order to tell it.
fn observations(ledger: &Ledger, id: &InstanceId, known_start: Option<Timestamp>) -> Vec<Observation> {
    let container = ledger.started(id).map(|entry| &entry.container);
    // One that someone has started again is another run, and no longer this instance.
    let found = container.and_then(|container| Some((container, container.run.as_ref()?)));
    let Some((container, run)) = found.filter(|(_, run)| known_start.is_none_or(|at| at == run.started_at))
    else {
        return Vec::from_iter(known_start.map(|_| Observation::Lost));
    };
    let (pid, address) = match run.life {
        Life::Running { pid, address, .. } => (pid, address),
        Life::Ended(_) => (0, None),
    };
    let mut seen = vec![
        Observation::Located { container_id: container.id.clone(), address },
        Observation::Started { pid, at: run.started_at },
    ];
    match run.life {
        Life::Running { is_paused, .. } => {
            seen.push(Observation::Paused(is_paused));
            seen.extend(
                container.joins.iter().any(|c| !ledger.is_running(c)).then_some(Observation::Orphaned),
            );
        }
        Life::Ended(Ending::Lost) => seen.push(Observation::Lost),
        Life::Ended(Ending::Exited { exit, at, out_of_memory }) => {
            let output = "its container ran out of memory".to_owned();
            // The kernel may have killed only a child of its main process, which then gave its own code.
            let is_untold = out_of_memory && exit != Exit::OutOfMemory;
            seen.extend(is_untold.then_some(Observation::ProbeFailed { output }));
            seen.push(Observation::Exited { exit, at });
        }
    }
    seen
}

impl Node {
    pub fn remember_containers(&mut self) {
        let booted = boot_time();
        for record in self.slots.values().map(|slot| &slot.current).filter(|record| record.has_containers()) {
            self.containers.slots.insert(record.key().clone());
            for instance in record.live() {
                let Some(container) = instance.container_id.clone() else { continue };
                self.drivers.containers.remember(record.id(instance.number), container);
                if instance.started_at.is_some_and(|at| at < booted) {
                    self.containers.outdated.insert(record.id(instance.number));
                }
            }
        }
    }

    /// Follows the engine for as long as a stack has anything to do with it, and no longer.
    pub fn follow_engine(&mut self) {
        let (driver, known) = (&self.drivers.containers, &mut self.containers);
        let provided = driver.stacks.state();
        if *provided.borrow() != known.provided {
            let before = std::mem::replace(&mut known.provided, provided.borrow().clone());
            self.routes_changed |= self.link.has_been_up && before.addresses != known.provided.addresses;
        }
        let is_needed =
            !(known.slots.is_empty() && known.stacks.is_empty() && known.provided.provisioned.is_empty());
        if is_needed && known.follower.is_none() {
            known.follower = Some(driver.follow());
            (known.reach, known.patience_ends) = (Reach::Connecting, Some(Instant::now() + PATIENCE));
        } else if !is_needed && known.follower.take().is_some() {
            driver.rest();
            (known.reach, known.patience_ends, known.is_listed) = (Reach::Idle, None, false);
        }
    }

    pub fn hear_of_containers(&mut self) {
        let driver = self.drivers.containers.clone();
        let (reach, listings) = {
            let ledger = driver.ledger();
            (ledger.reach.clone(), ledger.listings)
        };
        let known = &mut self.containers;
        if reach != known.reach {
            known.patience_ends = match (&known.reach, &reach) {
                (_, Reach::Up | Reach::Idle) => None,
                (Reach::Up, _) => Some(Instant::now() + PATIENCE),
                _ => known.patience_ends,
            };
            known.reach = reach;
        }
        if !self.link.has_been_up || known.reach != Reach::Up {
            return;
        }
        let mut news = BTreeSet::from_iter(driver.take_news());
        let is_relisted = std::mem::replace(&mut known.listings, listings) != listings || !known.is_listed;
        if is_relisted {
            news.extend(driver.with_files());
            for record in known.slots.iter().filter_map(|key| self.slots.get(key)).map(|slot| &slot.current) {
                let live = record.live().filter(|instance| record.is_container(instance.number));
                news.extend(live.map(|instance| record.id(instance.number)));
            }
            self.unresolved.extend(known.slots.iter().cloned());
            known.outdated.clear();
            (known.is_listed, self.routes_changed) = (true, true);
        }
        if !news.is_empty() {
            known.stacks = driver.ledger().instances().map(|id| id.key.stack.clone()).collect();
        }
        news.iter().for_each(|id| self.square(id));
        if is_relisted {
            self.keep_stray_routes();
        }
    }

    /// Whether the slot must wait to hear which containers it has.
    pub fn awaits_engine(&self, key: &SlotKey) -> bool {
        !self.containers.is_listed && self.containers.slots.contains(key)
    }

    fn square(&mut self, id: &InstanceId) {
        if id.hook_number().is_some() {
            return self.square_hook(id);
        }
        let driver = self.drivers.containers.clone();
        let record = self.slots.get(&id.key).map(|slot| &slot.current);
        let live = record.filter(|record| record.is_live(id.number) && record.is_container(id.number));
        let instance = live.and_then(|record| record.instance(id.number));
        let ledger = driver.ledger();
        let entry = ledger.started(id);
        let mut seen = instance.map(|i| observations(&ledger, id, i.started_at)).unwrap_or_default();
        let dying = entry.and_then(|entry| entry.dying_since()).filter(|_| instance.is_some());
        // Its exit code no longer matters, and the next instance needs nothing that the engine has yet to free.
        let is_over = entry.is_some_and(|entry| entry.is_stopping && entry.died.is_some())
            && live.and_then(|record| record.launch(id.number)).is_some_and(|launch| {
                launch.exclusive_because().is_none()
                    && !launch.is_stateful()
                    && launch
                        .container()
                        .is_some_and(|spec| spec.joins.is_empty() && !spec.settings.contains_key("pid"))
            });
        seen.extend(is_over.then_some(Observation::Exited { exit: Exit::Unknown, at: self.now }));
        let is_recorded = record.is_some_and(|record| record.instance(id.number).is_some());
        let stray = entry.filter(|entry| !is_recorded && entry.died.is_none()).and_then(|entry| {
            let run = entry.container.run.as_ref()?;
            let Life::Running { pid, .. } = run.life else { return None };
            Some(Stray { pid, started_at: run.started_at, container_id: Some(entry.container.id.clone()) })
        });
        let (has_started, is_stopping) = (entry.is_some(), entry.is_some_and(|entry| entry.is_stopping));
        drop(ledger);

        let was_dying = self.containers.dying.remove(id).is_some();
        if let Some(since) = dying.filter(|_| !is_stopping) {
            self.containers.dying.insert(id.clone(), Some(since.into_std() + PATIENCE));
        }
        self.routes_changed |= was_dying != self.containers.dying.contains_key(id);
        seen.into_iter().for_each(|observation| self.observe(id, observation));
        if has_started && !is_recorded && !self.chores.forgetting.contains(&id.key) {
            self.skip_number(id);
        }
        match stray {
            Some(stray) => self.found_stray(id, stray),
            None if self.strays.get(id).is_some_and(|stray| stray.container_id.is_some()) => {
                self.stray_ended(id)
            }
            None => {}
        }
        self.tidy_container(id);
    }

    /// Has the instance's container and files removed, if it no longer needs them.
    pub fn tidy_container(&mut self, id: &InstanceId) {
        let slot = self.slots.get(&id.key);
        let is_needed = slot
            .is_some_and(|slot| slot.current.is_live(id.number) || slot.stored.is_live(id.number))
            || self.containers.ahead.get(&id.key).is_some_and(|(target, _)| target.id == *id)
            || self.strays.get(id).is_some();
        if is_needed || !self.containers.is_listed {
            return;
        }
        let driver = &self.drivers.containers;
        let (containers, has_started) = {
            let ledger = driver.ledger();
            (ledger.ids(id), ledger.started(id).is_some())
        };
        let removal = match slot.and_then(|slot| slot.stored.instance(id.number)) {
            _ if !has_started => Removal::Unused,
            Some(_) if !self.chores.forgetting.contains(&id.key) => Removal::Ended,
            _ => Removal::Forgotten,
        };
        let order = (removal, containers);
        if self.containers.removing.insert(id.clone(), order.clone()) != Some(order) {
            let (removed, events, id) =
                (driver.remove_soon(id.clone(), removal), self.events.clone(), id.clone());
            tokio::spawn(async move {
                removed.await;
                let _ = events.send(Event::ContainerRemoved(id)).await;
            });
        }
    }

    pub fn container_removed(&mut self, id: &InstanceId) {
        self.containers.removing.remove(id);
        if !self.drivers.containers.ledger().entries(id).is_empty() {
            self.tidy_container(id);
        }
    }

    /// Has the container of the slot's next instance made, if it is known what that will run.
    pub fn create_ahead(&mut self, key: &SlotKey) {
        let record = self.slots.get(key).map(|slot| &slot.current);
        let wanted = record.filter(|_| self.containers.is_listed).and_then(|record| {
            let upcoming =
                self.containers.upcoming.get(key).filter(|next| !record.would_reload(&next.launch));
            let Upcoming { revision, launch } = record.held().or(upcoming.cloned())?;
            launch.container().filter(|spec| spec.name.is_none() && spec.joins.is_empty())?;
            let id = record.id(record.next_number());
            Some(Target { id, revision, launch, ports: BTreeMap::new(), address: None })
        });
        let present = self.containers.ahead.get(key).map(|(target, _)| target);
        let identity = |target: &Target| (target.id.number, target.revision, Arc::clone(&target.launch));
        if present.map(identity) == wanted.as_ref().map(identity) {
            return;
        }
        let before = self.containers.ahead.remove(key).map(|(target, _)| target.id);
        if let Some(target) = wanted {
            let (driver, next) = (self.drivers.containers.clone(), target.clone());
            let task = Task::spawn(async move { driver.create_ahead(&next).await });
            self.containers.ahead.insert(key.clone(), (target, task));
        }
        before.iter().for_each(|id| self.tidy_container(id));
    }
}
