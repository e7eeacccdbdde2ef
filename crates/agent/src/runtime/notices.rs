//! Squares the records with what the supervisor says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ipc::DataDir;
use model::instance::{Exit, InstanceState};
use model::node::SlotReport;
use model::routes::{Route, Routes};
use model::{InstanceId, SlotKey, Timestamp};
use supervisor::{Notice, Process, Started};

use super::node::{Event, Node, Urgency};
use super::operations::Task;
use crate::backoff::Backoff;
use crate::resolver::{Observation, SlotRecord};

/// A supervisor that is replaced or upgraded is back well within this.
const PATIENCE: Duration = Duration::from_secs(10);

/// The connection to the supervisor.
pub struct Link {
    pub is_up: bool,
    /// Until then the records may be from another boot, so nothing is done on their word.
    pub has_been_up: bool,
    /// When being down becomes a problem.
    pub patience_ends: Option<Instant>,
    /// Exits that overtook the answer to `Start`.
    pub early_exits: BTreeMap<InstanceId, (Exit, Timestamp)>,
    restoring_listeners: Option<Task>,
}

impl Link {
    pub fn new() -> Self {
        Self {
            is_up: false,
            has_been_up: false,
            patience_ends: Some(Instant::now() + PATIENCE),
            early_exits: BTreeMap::new(),
            restoring_listeners: None,
        }
    }
}

/// Processes that the supervisor has and the records lack, as after the store was lost.
#[derive(Default)]
pub struct Strays {
    live: BTreeMap<SlotKey, BTreeMap<u64, Started>>,
    /// The highest number in use, for slots without a record.
    numbers: BTreeMap<SlotKey, u64>,
    /// Their part of the table that was published last.
    routes: Vec<Route>,
}

impl Strays {
    pub fn are_in(&self, key: &SlotKey) -> bool {
        self.live.contains_key(key)
    }

    pub fn slots(&self) -> impl ExactSizeIterator<Item = &SlotKey> {
        self.live.keys()
    }

    /// For a slot without a record. A manager that has lost its store too could not stop it otherwise.
    pub fn report(&self, key: &SlotKey) -> Option<SlotReport> {
        let mut record = self.numbers.contains_key(key).then(|| SlotRecord::new(key.clone()))?;
        for (&number, started) in self.live.get(key).into_iter().flatten() {
            record.adopt(number, started.pid, started.at);
        }
        Some(record.report())
    }

    /// Keeps a new record from reusing the number of a process that came before it.
    pub fn skip_numbers(&mut self, record: &mut SlotRecord) {
        record.skip_numbers(self.numbers.remove(record.key()).unwrap_or(0));
    }

    /// A person has asked for a change to the slot, so its strays can go. Returns whether it had any.
    pub fn hand_over(&mut self, record: &mut SlotRecord) -> bool {
        let Some(strays) = self.live.remove(record.key()) else { return false };
        strays.into_iter().for_each(|(number, started)| record.adopt(number, started.pid, started.at));
        true
    }

    pub fn add_routes(&self, table: &mut Vec<Route>) {
        for kept in &self.routes {
            match table.iter_mut().find(|route| route.listen == kept.listen) {
                Some(route) => route.backends.extend(kept.backends.iter().cloned()),
                None => table.push(kept.clone()),
            }
        }
    }

    /// Returns whether the routes may have changed.
    pub fn stop_routing(&mut self, leaves: impl Fn(&InstanceId) -> bool) -> bool {
        let had_any = !self.routes.is_empty();
        self.routes.retain_mut(|route| {
            route.backends.retain(|backend| !leaves(&backend.instance));
            !route.backends.is_empty()
        });
        had_any
    }

    fn keep_routes(&mut self, published: Vec<Route>) {
        let live = std::mem::take(&mut self.live);
        self.routes = published;
        self.stop_routing(|id| !live.get(&id.key).is_some_and(|strays| strays.contains_key(&id.number)));
        self.live = live;
    }

    fn remove(&mut self, id: &InstanceId) {
        if self
            .live
            .get_mut(&id.key)
            .is_some_and(|strays| strays.remove(&id.number).is_some() && strays.is_empty())
        {
            self.live.remove(&id.key);
        }
    }
}

fn published_routes(data_dir: &DataDir) -> Option<Vec<Route>> {
    let table: Routes = serde_json::from_slice(&std::fs::read(data_dir.routes()).ok()?).ok()?;
    (table.boot == ipc::boot_id().ok()?).then_some(table.routes)
}

impl Node {
    pub fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Connected { processes } => self.connected(processes),
            Notice::Disconnected => self.disconnected(),
            Notice::Exited { instance, exit, at } => self.exited(instance, exit, at),
            Notice::ProxyStarted => self.publisher.repeat(),
        }
    }

    /// The next connection says what became of the calls in flight, and they are made again after it.
    fn disconnected(&mut self) {
        if std::mem::take(&mut self.link.is_up) {
            self.link.patience_ends = Some(Instant::now() + PATIENCE);
            self.link.restoring_listeners = None;
            for slot in self.slots.values_mut() {
                slot.underway.retain(|_, underway| !underway.needs_supervisor());
            }
        }
    }

    fn connected(&mut self, processes: Vec<Process>) {
        self.disconnected();
        let is_first = !std::mem::replace(&mut self.link.has_been_up, true);
        (self.link.is_up, self.link.patience_ends) = (true, None);
        self.link.restoring_listeners = Some(self.restore_listeners());

        let present: BTreeSet<&InstanceId> = processes.iter().map(|process| &process.instance).collect();
        let mut lost = Vec::new();
        for record in self.slots.values().map(|slot| &slot.current) {
            // One that is starting or stopping gets its answer from that call.
            let running =
                record.live().filter(|i| matches!(i.state, InstanceState::Running | InstanceState::Draining));
            lost.extend(
                running.map(|instance| record.id(instance.number)).filter(|id| !present.contains(id)),
            );
        }
        lost.iter().for_each(|id| self.observe(id, Observation::Lost));
        self.strays.live.clear();
        processes.into_iter().for_each(|process| self.found(process));

        let published = if is_first { published_routes(&self.data_dir) } else { None };
        let kept = std::mem::take(&mut self.strays.routes);
        self.strays.keep_routes(published.unwrap_or(kept));
        self.unresolved.extend(self.slots.keys().cloned());
        self.routes_changed = true;
        // A proxy may have started unannounced meanwhile.
        self.publisher.repeat();
        if is_first {
            self.await_first_probes();
            self.chores.sweep_soon();
        }
    }

    fn found(&mut self, Process { instance: id, started, exit }: Process) {
        if self.slots.contains_key(&id.key) {
            self.edit(&id.key, Urgency::Decision, |record| record.skip_numbers(id.number));
        } else {
            let highest = self.strays.numbers.entry(id.key.clone()).or_default();
            *highest = id.number.max(*highest);
        }
        if self.is_live(&id) {
            self.observe(&id, Observation::Started { pid: started.pid, at: started.at });
        } else if exit.is_none() {
            self.strays.live.entry(id.key.clone()).or_default().insert(id.number, started);
            self.outbox.unreported.entry(id.key.clone()).or_default();
        }
        if let Some((exit, at)) = exit {
            self.exited(id, exit, at);
        }
    }

    fn exited(&mut self, id: InstanceId, exit: Exit, at: Timestamp) {
        let slot = self.slots.get(&id.key);
        if self.is_starting(&id) {
            self.link.early_exits.insert(id, (exit, at));
        } else if self.is_live(&id) {
            self.observe(&id, Observation::Exited { exit, at });
        } else if !slot.is_some_and(|slot| slot.stored.is_live(id.number)) {
            if self.strays.are_in(&id.key) {
                self.outbox.unreported.entry(id.key.clone()).or_default();
            }
            self.strays.remove(&id);
            self.routes_changed |= self.strays.stop_routing(|routed| *routed == id);
            self.unresolved.extend(slot.map(|_| id.key.clone()));
            self.forget_at_driver(id);
        }
    }

    /// Applies the exits that waited for `Started`, once it has come or will not come.
    pub fn apply_early_exits(&mut self) {
        for (id, (exit, at)) in std::mem::take(&mut self.link.early_exits) {
            self.exited(id, exit, at);
        }
    }

    fn is_live(&self, id: &InstanceId) -> bool {
        self.slots.get(&id.key).is_some_and(|slot| slot.current.is_live(id.number))
    }

    fn is_starting(&self, id: &InstanceId) -> bool {
        let instance = self.slots.get(&id.key).and_then(|slot| slot.current.instance(id.number));
        instance.is_some_and(|instance| instance.state == InstanceState::Starting)
    }

    fn restore_listeners(&self) -> Task {
        let (listeners, events) = (self.agent.listeners.clone(), self.events.clone());
        Task::spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                let result = listeners.restore().await;
                let is_done = result.is_ok();
                if events.send(Event::ListenersRestored(result)).await.is_err() || is_done {
                    return;
                }
                tokio::time::sleep(backoff.after_failure()).await;
            }
        })
    }
}
