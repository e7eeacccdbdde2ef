//! Rules for each stored change to a rollout: above all, that its outcome is true.

use model::event::{Event, EventKind};
use model::instance::Exit;
use model::rollout::{Direction, Phase, Rollout, RolloutKind, RolloutState, ServiceRollout};
use model::slot::{Move, MoveKind, MoveState, Slot};
use model::spec::Completion;

use super::{Checks, Scene, Terms};

impl Checks {
    pub(super) fn rollout_changed(&mut self, old: Option<&Rollout>, new: &Rollout, scene: Scene) {
        let id = new.id;
        if let Some(old) = old {
            assert!(!old.state.is_final(), "outcome: rollout {id} changed after it had ended");
            let is_forgiven = old.state == RolloutState::Paused && !old.held;
            assert!(
                is_forgiven || new.failures.starts_with(&old.failures),
                "failure counts: rollout {id} lost a failure"
            );
            let turned_forward = old.direction == Direction::Back && new.direction == Direction::Forward;
            assert!(!turned_forward, "outcome: rollout {id} rolled its rollback back");
        }
        if matches!(new.state, RolloutState::Succeeded | RolloutState::RolledBack) {
            self.hooks_are_done(new, scene);
        }
        match new.state {
            RolloutState::Running | RolloutState::RollingBack => {
                self.lower_levels(new, scene);
                self.takes_turns(new, scene);
            }
            RolloutState::Succeeded if !new.kind.changes_revision() => run_states_are_as_asked(new, scene),
            RolloutState::Paused if new.held => {}
            RolloutState::Succeeded => {
                self.is_on_target(new, scene);
                self.no_failure_went_uncounted(new, scene);
                self.settle(scene);
            }
            RolloutState::RolledBack => {
                assert!(
                    scene.state.stack.targets == self.settled_targets,
                    "outcome: {id} went back elsewhere"
                );
                self.is_on_target(new, scene);
                self.settle(scene);
            }
            RolloutState::Failed | RolloutState::Paused => {
                assert!(new.reason.is_some(), "outcome: rollout {id} does not say why it failed");
                // Going back with some services kept is a new way back, once it has got there.
                if !new.kept.is_empty() && scene.state.stack.origins == scene.state.stack.targets {
                    self.settle(scene);
                }
            }
            RolloutState::Aborted | RolloutState::Superseded => {}
        }
    }

    fn settle(&mut self, scene: Scene) {
        self.settled_targets = scene.state.stack.targets.clone();
        self.settled_pins = scene.state.slots.values().flat_map(Slot::pins).map(|pin| pin.id).collect();
        self.raise_levels(scene);
    }

    fn takes_turns(&self, rollout: &Rollout, scene: Scene) {
        // One that waits for a dependency again, with no move under way, keeps no slot down.
        let stands_by = |service: &ServiceRollout| {
            let mut others = rollout.services.iter();
            let is_starting = |own: &Move| {
                (own.rollout, own.direction, &own.state)
                    == (rollout.id, rollout.direction, &MoveState::Starting)
                    && own.kind != MoveKind::Remove
            };
            others.any(|other| other.phase != Phase::Rolled && service.after.contains(&other.name))
                && !scene
                    .state
                    .occupied(&service.name)
                    .any(|slot| slot.last_move.as_ref().is_some_and(is_starting))
        };
        let busy = rollout.services.iter().filter(|service| {
            matches!(service.phase, Phase::Canary | Phase::Rolling)
                && !stands_by(service)
                && self.settled_targets.contains_key(&service.name)
                && Terms::of(scene.state, rollout, &service.name).is_some_and(|terms| terms.is_stop_first)
        });
        let limit = scene.state.revisions[&rollout.to].spec.stop_first_parallelism as usize;
        assert!(limit == 0 || busy.count() <= limit, "turns: too many stop-first services are rolling");
    }

    fn is_on_target(&self, rollout: &Rollout, scene: Scene) {
        let Scene { state, heard, .. } = scene;
        let claim = planner::summary(rollout);
        for name in state.service_names() {
            let Some(target) = state.stack.targets.get(&name) else {
                panic!("outcome: {claim}, with {name} left")
            };
            let count = state.occupied(&name).count();
            assert!(count == target.replicas as usize, "outcome: {claim}, but {name} has {count} slots");
            let is_answered_for = rollout.services.iter().any(|service| service.name == name);
            for slot in state.occupied(&name) {
                let wanted = state.service(target.revision, &name).map(|spec| &spec.launch);
                let is_there = slot.pins().map(|pin| scene.launch(&slot.name, pin)).eq(wanted);
                assert!(is_there, "outcome: {claim}, but {} is elsewhere", slot.name);
                let has_moved = slot.pins().any(|pin| !self.settled_pins.contains(&pin.id));
                let must_be_up = is_answered_for && (has_moved || rollout.direction == Direction::Forward);
                assert!(!must_be_up || scene.is_up(slot), "outcome: {claim}, but {} is down", slot.name);
            }
        }
        for (name, report) in &heard.slots {
            let is_pinned =
                |id| state.slots.get(name).is_some_and(|slot| slot.pins().any(|pin| pin.id == id));
            let is_left =
                report.instances.iter().any(|instance| instance.end.is_none() && !is_pinned(instance.pin));
            assert!(!is_left, "outcome: {claim}, but an old instance of {name} still runs");
        }
    }

    /// Where the file tolerates nothing, no first instance can have died young, whoever was looking.
    fn no_failure_went_uncounted(&self, rollout: &Rollout, scene: Scene) {
        let was_resumed =
            |event: &Event| event.rollout == Some(rollout.id) && event.kind == EventKind::RolloutResumed;
        let since = scene
            .state
            .events
            .values()
            .rfind(|event| was_resumed(event))
            .map_or(rollout.started_at, |event| event.at);
        for process in scene.machine.processes.iter().filter(|process| process.attempt == 1) {
            let Some((Exit::Code(1..), at)) = process.exit else { continue };
            let is_own =
                |facts: &super::PinFacts| facts.rollout == rollout.id && facts.launch == process.launch;
            let is_new = process.started_at >= since && self.pins.get(&process.pin).is_some_and(is_own);
            let Some(terms) = Terms::of(scene.state, rollout, &process.slot().service).filter(|_| is_new)
            else {
                continue;
            };
            let Terms { spec, policy, .. } = terms;
            let is_strict =
                policy.max_failure_ratio == 0.0 && spec.max_attempts == 1 && spec.max_failed_slots.is_none();
            let died_young = spec.launch.completion == Completion::Required
                || process.proving_since.is_none_or(|ready_at| at < ready_at + policy.monitor);
            assert!(
                !(is_strict && died_young),
                "failure counts: it succeeded although {} died young",
                process.id
            );
        }
    }
}

fn run_states_are_as_asked(rollout: &Rollout, scene: Scene) {
    let slots = rollout.services.iter().flat_map(|service| scene.state.occupied(&service.name));
    for slot in slots.filter(|slot| rollout.selects(slot.name.number)) {
        let own = slot.last_move.as_ref().filter(|own| own.rollout == rollout.id);
        let instances = scene.heard.slots.get(&slot.name).into_iter().flat_map(|report| &report.instances);
        let runs = instances.into_iter().any(|instance| instance.end.is_none());
        let is_so = match rollout.kind {
            // Any other move is that of a slot started by hand.
            RolloutKind::Stop => !runs || own.is_some_and(|own| own.kind != MoveKind::Stop),
            RolloutKind::Restart => !slot.stopped && scene.is_up(slot) && own.is_some(),
            _ => !slot.stopped && scene.is_up(slot),
        };
        assert!(is_so, "outcome: {}, but not {}", planner::summary(rollout), slot.name);
    }
}
