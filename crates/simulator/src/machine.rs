//! What outlives the daemon: the supervisor with its processes, and the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use agent::resolver::Readiness;
use model::instance::{Exit, Instance};
use model::routes::Route;
use model::spec::{Completion, Launch};
use model::{Generation, InstanceId, Millis, SlotKey, SlotName, Timestamp};

use crate::checks::Told;
use crate::file::{command, config};
use crate::hook_driver::HookRuns;
use crate::proxy::Proxy;
use crate::{Behaviour, Config, Fate, Life, Process, Service};

#[derive(Default)]
pub(crate) struct Machine {
    /// By command.
    pub behaviours: BTreeMap<Vec<String>, Behaviour>,
    /// All that ever ran, oldest first.
    pub processes: Vec<Process>,
    /// Starts that made no process.
    pub refusals: Vec<(SlotName, Arc<Launch>, Timestamp)>,
    pub hooks: HookRuns,
    pub told: Told,
    pub routes: Vec<Route>,
    pub proxy: Proxy,
    pub supervisor_back_at: Timestamp,
    /// Those that the supervisor has not been told to forget, as indexes into `processes`.
    known: BTreeMap<InstanceId, usize>,
    forgotten: BTreeSet<InstanceId>,
}

impl Machine {
    /// A release behaves as the first file that names it says.
    pub fn learn(&mut self, service: &Service) {
        self.behaviours.entry(command(&service.spec.launch).to_vec()).or_insert(service.behaviour);
        for (command, script) in &service.scripts {
            self.hooks.scripts.entry(command.clone()).or_insert(*script);
        }
    }

    pub fn process(&self, id: &InstanceId) -> Option<&Process> {
        self.known.get(id).map(|&index| &self.processes[index])
    }

    pub fn alive(&self, now: Timestamp) -> impl Iterator<Item = &Process> {
        self.known.values().map(|&index| &self.processes[index]).filter(move |process| process.is_alive(now))
    }

    /// Returns whether a process was made.
    pub fn start(
        &mut self,
        id: InstanceId,
        instance: &Instance,
        launch: &Arc<Launch>,
        now: Timestamp,
    ) -> bool {
        assert!(!self.forgotten.contains(&id), "started twice: {id} has run before");
        let slot = &id.key.slot;
        let behaviour = self.behaviours[command(launch)];
        let fate = self.fate(slot, launch, behaviour);
        if fate == Fate::CannotStart {
            self.refusals.push((slot.clone(), launch.clone(), now));
            return false;
        }
        let started_up = (fate != Fate::NeverReady).then_some(now + behaviour.startup);
        let ready_at = if Readiness::of(launch, None) == Readiness::Running { Some(now) } else { started_up };
        let mut process = Process {
            life: Life {
                id: id.clone(),
                pin: instance.pin,
                launch: launch.clone(),
                started_at: now,
                exit: None,
            },
            pid: 1000 + self.processes.len() as u32,
            attempt: instance.attempt,
            behaviour,
            ready_at,
            proving_since: ready_at,
            written: config(launch).cloned(),
            loaded: config(launch).cloned(),
            unhealthy_at: None,
            well_again_at: None,
            is_routed: false,
            unrouted_at: None,
            signalled_at: None,
            is_unlucky: fate != Fate::Good,
        };
        match fate {
            Fate::Exits { code, after } => process.life.exit = Some((Exit::Code(code), now + after)),
            _ if launch.completion == Completion::Required => {
                process.life.exit = started_up.map(|at| (Exit::Code(0), at));
            }
            Fate::TurnsUnhealthy { after } => process.unhealthy_at = Some(now + after),
            Fate::Stumbles { after, until } => {
                (process.unhealthy_at, process.well_again_at) = (Some(now + after), Some(now + until));
            }
            Fate::Good | Fate::CannotStart | Fate::NeverReady => {}
        }
        self.known.insert(id, self.processes.len());
        self.processes.push(process);
        true
    }

    fn fate(&self, slot: &SlotName, launch: &Launch, behaviour: Behaviour) -> Fate {
        let is_chosen = behaviour.slots & (1 << (slot.number.0 % 32)) != 0;
        let ran = self.processes.iter().map(|process| (process.slot(), &process.launch));
        let tried = ran.chain(self.refusals.iter().map(|(slot, launch, _)| (slot, launch)));
        let earlier = tried.filter(|(other, tried)| *other == slot && command(tried) == command(launch));
        match Config::of(config(launch)) {
            Config::Rejected => Fate::Exits { code: 1, after: Millis(3) },
            Config::Harmful => Fate::NeverReady,
            Config::Good if is_chosen && earlier.count() < behaviour.times => behaviour.fate,
            Config::Good => Fate::Good,
        }
    }

    /// Follows an instance that a pin has taken over.
    pub fn follow_reload(&mut self, id: &InstanceId, instance: &Instance, launch: &Arc<Launch>) {
        let Some(process) = self.known.get(id).map(|&index| &mut self.processes[index]) else { return };
        if process.pin != instance.pin {
            assert!(process.launch.reloads_into(launch), "reload: {id} cannot go on under that launch");
            (process.life.pin, process.life.launch) = (instance.pin, launch.clone());
            process.attempt = instance.attempt;
        }
        process.proving_since = instance.proving_since();
    }

    pub fn rewrite(&mut self, id: &InstanceId) {
        if let Some(process) = self.known.get(id).map(|&index| &mut self.processes[index]) {
            process.written = config(&process.launch).cloned();
        }
    }

    /// Has a process read its config again.
    pub fn load_config(&mut self, id: &InstanceId, now: Timestamp) -> Config {
        let Some(process) = self.known.get(id).map(|&index| &mut self.processes[index]) else {
            return Config::Good;
        };
        let config = Config::of(process.written.as_ref());
        if config != Config::Rejected {
            process.loaded.clone_from(&process.written);
        }
        if config == Config::Harmful {
            process.unhealthy_at = Some(process.unhealthy_at.map_or(now, |at| at.min(now)));
            (process.well_again_at, process.is_unlucky) = (None, true);
        }
        config
    }

    pub fn stop(&mut self, id: &InstanceId, signal: i32, grace: Millis, now: Timestamp) {
        let process = &mut self.processes[self.known[id]];
        assert!(!process.is_routed, "stopping: {id} was signalled while it had a route");
        let at = *process.signalled_at.get_or_insert(now);
        if let Some(shutdown) = process.behaviour.shutdown {
            process.life.end_by(Exit::Signal(signal), at + shutdown);
        }
        process.life.end_by(Exit::Signal(9), at + grace);
    }

    /// Ends a slot's oldest live process from outside.
    pub fn kill(&mut self, slot: &SlotName, exit: Exit, now: Timestamp) {
        let mut processes = self.processes.iter_mut();
        if let Some(process) = processes.find(|process| process.slot() == slot && process.is_alive(now)) {
            process.life.end_by(exit, now);
            process.is_unlucky = true;
        }
    }

    pub fn reboot(&mut self, now: Timestamp) {
        for index in std::mem::take(&mut self.known).into_values() {
            let process = &mut self.processes[index];
            process.life.exit = Some((Exit::Unknown, process.ended_at().min(now)));
            (process.is_unlucky, process.is_routed) = (true, false);
        }
        self.hooks.reboot(now);
        self.routes.clear();
        self.proxy.restart(now);
    }

    pub fn forget(&mut self, id: InstanceId) {
        self.known.remove(&id);
        self.forgotten.insert(id);
    }

    /// The slot's instances count from 1 again, and after `down` so do pins.
    pub fn forget_slot(&mut self, key: &SlotKey) {
        self.forgotten.retain(|id| id.key != *key);
        self.processes
            .iter_mut()
            .filter(|process| process.id.key == *key)
            .for_each(|process| process.life.pin = Generation(0));
        self.hooks.forget_slot(key);
    }

    pub fn publish(&mut self, routes: Vec<Route>, now: Timestamp) {
        for (id, &index) in &self.known {
            let process = &mut self.processes[index];
            let is_routed = routes.iter().flat_map(|route| &route.backends).any(|to| to.instance == *id);
            if process.is_routed && !is_routed {
                process.unrouted_at = Some(now);
            }
            process.is_routed = is_routed;
        }
        self.routes = routes;
    }
}
