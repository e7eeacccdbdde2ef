//! Squares the records with what the supervisor says.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use model::instance::{Exit, InstanceState};
use model::{InstanceId, Timestamp};
use supervisor::{Notice, Process};

use super::node::{Event, Node};
use crate::RETRY;
use crate::resolver::{Observation, Stray};
use crate::task::Task;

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

impl Node {
    pub fn notice(&mut self, notice: Notice) {
        match notice {
            Notice::Connected { processes } => self.connected(processes),
            Notice::Disconnected => self.disconnected(),
            Notice::Exited { instance, exit, at } if instance.hook_number().is_some() => {
                self.hook_process_ended(&instance);
                self.drivers.hook_exited(instance, exit, at);
            }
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
                slot.underway.retain(|_, underway| !underway.needs_supervisor);
            }
        }
    }

    fn connected(&mut self, processes: Vec<Process>) {
        self.disconnected();
        let is_first = !std::mem::replace(&mut self.link.has_been_up, true);
        (self.link.is_up, self.link.patience_ends) = (true, None);
        self.link.restoring_listeners = Some(self.restore_listeners());
        self.keep_own_ports(is_first);
        self.drivers.containers.stacks.supervisor_connected();

        let (hooks, processes): (Vec<_>, Vec<_>) =
            processes.into_iter().partition(|process| process.instance.hook_number().is_some());
        self.hooks_listed(hooks);
        let present: BTreeSet<&InstanceId> = processes.iter().map(|process| &process.instance).collect();
        let mut lost = Vec::new();
        for record in self.slots.values().map(|slot| &slot.current) {
            // One that is starting gets its answer from that call.
            let running = record.live().filter(|instance| instance.started_at.is_some());
            let running = running.filter(|instance| !record.is_container(instance.number));
            lost.extend(
                running.map(|instance| record.id(instance.number)).filter(|id| !present.contains(id)),
            );
        }
        lost.iter().for_each(|id| self.observe(id, Observation::Lost));
        self.strays.forget_processes();
        processes.into_iter().for_each(|process| self.found(process));

        if is_first {
            self.strays.load_routes(&self.data_dir);
        }
        self.hear_of_containers();
        self.keep_stray_routes();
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
        self.skip_number(&id);
        if self.is_live(&id) {
            self.observe(&id, Observation::Started { pid: started.pid, at: started.at });
        } else if exit.is_none() {
            self.found_stray(&id, Stray { pid: started.pid, started_at: started.at, container_id: None });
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
            self.stray_ended(&id);
            self.forget_at_driver(id);
        }
    }

    /// Applies the exits that waited for `Started`, once it has come or will not come.
    pub fn apply_early_exits(&mut self) {
        for (id, (exit, at)) in std::mem::take(&mut self.link.early_exits) {
            self.exited(id, exit, at);
        }
    }

    pub fn is_live(&self, id: &InstanceId) -> bool {
        self.slots.get(&id.key).is_some_and(|slot| slot.current.is_live(id.number))
    }

    fn is_starting(&self, id: &InstanceId) -> bool {
        let instance = self.slots.get(&id.key).and_then(|slot| slot.current.instance(id.number));
        instance.is_some_and(|instance| instance.state == InstanceState::Starting)
    }

    fn restore_listeners(&self) -> Task {
        let (listeners, events) = (self.agent.listeners.clone(), self.events.clone());
        Task::spawn(async move {
            let mut backoff = RETRY;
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
