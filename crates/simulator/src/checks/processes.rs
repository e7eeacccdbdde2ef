//! Rules for what really runs on the machine.

use std::collections::{BTreeMap, BTreeSet};

use agent::resolver::SlotRecord;
use model::rollout::Rollout;
use model::spec::Completion;
use model::{SlotName, Timestamp};

use super::{Checks, Scene, Terms};
use crate::{HookProcess, Process};

/// How many slots of a service must serve, given every rollout since the stack last settled.
pub(super) struct Level {
    since: Timestamp,
    replicas: usize,
    may_be_down: usize,
    /// They were down already, or have failed in a rollout.
    excused: BTreeSet<SlotName>,
}

impl Checks {
    /// A process has just been started.
    pub fn start(&self, process: &Process, scene: Scene) {
        if self.is_blind {
            return;
        }
        let id = &process.id;
        let Some(facts) = self.pins.get(&process.pin) else { panic!("leak: {id} runs for no stored pin") };
        assert!(facts.launch == process.launch, "pinning: {id} does not run the revision of its pin");
        self.hooks_came_first(process, scene);

        let is_alone = (facts.is_stop_first && process.attempt == 1)
            || !self.may_overlap.contains(&process.slot().service);
        for other in scene.machine.alive(scene.now).filter(|other| other.id.key == id.key && other.id != *id)
        {
            assert!(other.pin != process.pin, "started twice: {id} and {} run for one pin", other.id);
            let had_traffic = other.is_routed || other.unrouted_at == Some(scene.now);
            let is_spurned = facts.reloads && process.attempt == 1 && had_traffic && !other.is_unlucky;
            assert!(!is_spurned, "reload: {id} started in place of {}", other.id);
            assert!(!is_alone, "stop-first: {id} started while {} ran", other.id);
        }
    }

    pub fn service_levels(&self, records: &BTreeMap<SlotName, SlotRecord>, scene: Scene) {
        for (service, level) in &self.levels {
            let needed = level.replicas.saturating_sub(level.may_be_down);
            let serving =
                records.iter().filter(|(name, record)| name.service == *service && record.is_serving());
            if serving.clone().count() >= needed {
                continue;
            }
            let Scene { machine, .. } = scene;
            let hit = machine.processes.iter().filter(|p| p.is_unlucky && p.ended_at() >= level.since);
            let refused =
                machine.refusals.iter().filter(|(.., at)| *at >= level.since).map(|(slot, ..)| slot);
            let has_failed =
                |run: &&HookProcess| run.ended_at() >= level.since && !run.has_passed(run.ended_at());
            let failed = machine.hooks.all.iter().filter(has_failed).map(|it| it.slot());
            let unlucky =
                hit.map(|it| it.slot()).chain(refused).chain(failed).filter(|slot| slot.service == *service);
            let counted: BTreeSet<_> =
                serving.map(|(name, _)| name).chain(unlucky).chain(&level.excused).collect();
            assert!(counted.len() >= needed, "availability: fewer than {needed} slots of {service} serve");
        }
    }

    pub(super) fn raise_levels(&mut self, scene: Scene) {
        self.levels.clear();
        for (name, target) in &scene.state.stack.targets {
            let spec = scene.state.service(target.revision, name);
            if spec.is_some_and(|spec| spec.launch.completion == Completion::Never) {
                let down = scene.state.occupied(name).filter(|slot| slot.stopped || !scene.is_serving(slot));
                let level = Level {
                    since: scene.heard.as_of,
                    replicas: target.replicas as usize,
                    may_be_down: 0,
                    excused: down.map(|slot| slot.name.clone()).collect(),
                };
                self.levels.insert(name.clone(), level);
            }
        }
    }

    pub(super) fn lower_levels(&mut self, rollout: &Rollout, scene: Scene) {
        for service in &rollout.services {
            let Some(terms) = Terms::of(scene.state, rollout, &service.name) else {
                self.levels.remove(&service.name);
                continue;
            };
            if !terms.is_stop_first {
                self.may_overlap.insert(service.name.clone());
            }
            if terms.spec.launch.completion != Completion::Never {
                self.levels.remove(&service.name);
            }
            if let Some(level) = self.levels.get_mut(&service.name) {
                level.replicas = level.replicas.min(terms.replicas);
                level.may_be_down =
                    level.may_be_down.max(if terms.is_stop_first { terms.parallelism } else { 0 });
            }
        }
    }

    pub(super) fn excuse(&mut self, slot: &SlotName) {
        if let Some(level) = self.levels.get_mut(&slot.service) {
            level.excused.insert(slot.clone());
        }
    }
}
