//! Rules for each stored change to a slot.

use model::instance::Exit;
use model::policy::FailureAction;
use model::rollout::{Direction, Phase, RolloutKind, RolloutState};
use model::slot::{Move, MoveKind, MoveState, Pin, Slot};
use model::spec::{Completion, Condition};

use super::{Checks, PinFacts, Scene, Terms};
use crate::Process;

impl Checks {
    pub(super) fn slot_changed(&mut self, old: &Slot, new: &Slot, scene: Scene) {
        let rollout = scene.state.unfinished_rollout();
        let terms = rollout.and_then(|rollout| Terms::of(scene.state, rollout, &new.name.service));
        self.note_pins(old, new, terms.as_ref(), scene);
        let Some(terms) = terms else {
            let is_wanted = scene.state.stack.targets.contains_key(&new.name.service);
            let is_stopped = old.current.is_some() && new.current.is_none();
            let may_stop = !is_wanted || scene.state.stack.removal.is_some();
            assert!(may_stop || !is_stopped, "availability: {} was stopped by no rollout", new.name);
            return;
        };
        if terms.has_failed(new) || new.stopped {
            self.excuse(&new.name);
        }
        // A rollout that gives up settles each overlap, and drops that slot's move as it does.
        if new.last_move.is_none() && old.previous.is_some() {
            return;
        }
        assert!(
            old.stopped == new.stopped || new.current.is_none() || !terms.rollout.kind.changes_revision(),
            "run state: an update changed that of {}",
            new.name
        );
        // Only a person can ask for a failed slot to be tried again.
        let is_forgiven = terms.rollout.state == RolloutState::Paused && !terms.rollout.held;
        assert!(
            !terms.has_failed(old) || terms.has_failed(new) || is_forgiven,
            "failure counts: {} lost its",
            new.name
        );
        self.availability(old, new, &terms, scene);
        self.spares_the_innocent(old, new, &terms, scene);
        self.first_batch(old, new, &terms, scene);
        self.slot_in_steps(old, new, &terms, scene);
        let is_start = |kind| matches!(kind, MoveKind::Add | MoveKind::Replace | MoveKind::Canary);
        if terms.own(old).is_none() && terms.own(new).is_some_and(|own| is_start(own.kind)) {
            may_take_up(new, &terms, scene);
        }
        let is_complete = |own: &&Move| is_start(own.kind) && matches!(own.state, MoveState::Complete { .. });
        if let (None, Some(own), Some(pin)) =
            (terms.own(old).filter(is_complete), terms.own(new).filter(is_complete), new.current)
        {
            let judged =
                scene.machine.processes.iter().rfind(|p| p.pin == pin.id && p.attempt == own.attempt);
            assert!(
                judged.is_some_and(|process| has_lasted(process, &terms, scene)),
                "monitor: {} passed without having lasted",
                new.name
            );
        }
    }

    fn note_pins(&mut self, old: &Slot, slot: &Slot, terms: Option<&Terms>, scene: Scene) {
        for pin in slot.pins() {
            let launch = scene.launch(&slot.name, pin);
            let facts = self.pins.entry(pin.id).or_insert_with(|| {
                let Some(terms) = terms else { panic!("pinning: {} got a pin from no rollout", slot.name) };
                let wanted = match old.current.filter(|_| !terms.rollout.kind.changes_revision()) {
                    Some(before) => scene.launch(&slot.name, before),
                    None => &terms.spec.launch,
                };
                assert!(launch == wanted, "pinning: {} got a pin that is off target", slot.name);
                let ran_before = slot.completed.iter().any(|&revision| {
                    scene.state.service(revision, &slot.name.service).is_some_and(|s| s.launch == *launch)
                });
                let is_taken_back =
                    terms.rollout.goes_back() && !terms.rollout.kept.contains(&slot.name.service);
                assert!(pin.completed || !(is_taken_back && ran_before), "jobs: {} runs again", slot.name);
                reloads_if_it_can(old, slot, pin, terms, scene);
                PinFacts {
                    goes_back: is_taken_back,
                    reloads: pin.reloads,
                    launch: launch.clone(),
                    rollout: terms.rollout.id,
                    is_stop_first: terms.is_stop_first,
                }
            });
            assert!(facts.launch == *launch, "pinning: {} was relabelled to another launch", slot.name);
        }
    }

    fn never_moved(&self, slot: &Slot, terms: &Terms) -> bool {
        terms.rollout.direction == Direction::Back
            && !terms.rollout.kept.contains(&slot.name.service)
            && slot.current.is_some()
            && slot.pins().all(|pin| self.settled_pins.contains(&pin.id))
    }

    fn availability(&self, old: &Slot, new: &Slot, terms: &Terms, scene: Scene) {
        if old.stopped || !scene.is_serving(old) || scene.is_up(new) || has_just_failed(old, new, terms) {
            return;
        }
        let name = &new.name;
        let allowed = if terms.is_stop_first { terms.parallelism } else { 0 };
        let is_excused = |slot: &Slot| {
            terms.has_failed(slot)
                || !terms.rollout.selects(slot.name.number)
                || self.never_moved(slot, terms)
        };
        let slots = || scene.state.occupied(&name.service);
        if new.current.is_none() {
            // A surplus slot need not wait for one that had been ready and has crashed since.
            let was_ready = |slot: &Slot| {
                terms
                    .own(slot)
                    .is_some_and(|own| own.state != MoveState::Starting || own.kind == MoveKind::Recover)
            };
            let left =
                slots().filter(|slot| scene.is_up(slot) || is_excused(slot) || was_ready(slot)).count();
            assert!(left >= terms.replicas.saturating_sub(allowed), "availability: {name} went too early");
        } else {
            let is_leaving = |slot: &Slot| terms.own(slot).is_some_and(|own| own.kind == MoveKind::Remove);
            let down =
                slots().filter(|slot| !scene.is_up(slot) && !is_excused(slot) && !is_leaving(slot)).count();
            assert!(down <= allowed, "availability: with {name}, {down} slots are down and {allowed} may be");
        }
    }

    fn spares_the_innocent(&self, old: &Slot, new: &Slot, terms: &Terms, scene: Scene) {
        let name = &new.name;
        if self.never_moved(old, terms) && terms.own(old).is_none_or(|own| own.kind != MoveKind::Remove) {
            let [was, is] = [old, new].map(|slot| slot.current.map(|pin| pin.id));
            assert!(was == is, "never moved: the rollback touched {name}");
        }
        let serves_target = |slot: &Slot| {
            slot.pins().filter(|&pin| scene.heard.failed_hook(slot, pin).is_none()).any(|pin| {
                scene.heard.is_ready(slot, pin)
                    && scene.heard.is_up(slot, pin)
                    && *scene.launch(name, pin) == terms.spec.launch
            })
        };
        let is_dropped = terms.rollout.kind.changes_revision()
            && serves_target(old)
            && new.current.is_some()
            && !serves_target(new);
        assert!(!is_dropped || has_just_failed(old, new, terms), "needless: {name} was ready on the target");
    }

    /// Until some process has shown that the release lasts, one batch at most runs it, beside its old instances.
    fn first_batch(&self, old: &Slot, new: &Slot, terms: &Terms, scene: Scene) {
        let service = &new.name.service;
        let applies = terms.rollout.kind == RolloutKind::Update
            && terms.spec.canary.is_some()
            && !terms.rollout.goes_back()
            && !self.is_steered(terms, scene)
            && self.settled_targets.contains_key(service);
        let is_replacement = |slot: &Slot| {
            let is_open = |own: &Move| matches!(own.kind, MoveKind::Replace | MoveKind::Canary);
            terms.own(slot).is_some_and(is_open) && !terms.has_failed(slot)
        };
        let is_old = |pin| *scene.launch(&new.name, pin) != terms.spec.launch;
        if !applies || terms.policy.monitor.0 == 0 || !is_replacement(new) || !old.pins().any(is_old) {
            return;
        }
        if scene.machine.processes.iter().any(|process| has_lasted(process, terms, scene)) {
            return;
        }
        let batch = scene.state.occupied(service).filter(|slot| is_replacement(slot)).count();
        assert!(batch <= terms.parallelism, "first batch: {} moved before the release had lasted", new.name);
        let lost_old = terms.own(old).is_some() && old.previous.is_some() && new.previous.is_none();
        assert!(!lost_old, "first batch: {} let its old instance go before the new had lasted", new.name);
    }
}

/// `pin` is new.
fn reloads_if_it_can(old: &Slot, new: &Slot, pin: Pin, terms: &Terms, scene: Scene) {
    let name = &new.name;
    let is_update = terms.rollout.kind.changes_revision();
    assert!(!pin.reloads || new.previous.is_none(), "reload: {name} has two pins");
    assert!(!pin.reloads || is_update || terms.own(old).is_some(), "reload: {name} was not restarted");
    let can = |was: Pin| {
        scene.heard.is_ready(old, was)
            && scene.heard.is_up(old, was)
            && scene.launch(name, was).reloads_into(&terms.spec.launch)
    };
    let is_plain =
        is_update && terms.own(old).is_none() && old.previous.is_none() && !old.stopped && !pin.completed;
    assert!(pin.reloads || !is_plain || !old.current.is_some_and(can), "reload: {name} is replaced instead");
}

/// Whether it runs the target, and has really completed or been ready for the monitor period.
fn has_lasted(process: &Process, terms: &Terms, scene: Scene) -> bool {
    let lasts_at = match (process.launch.completion, process.exit) {
        (Completion::Allowed | Completion::Required, Some((Exit::Code(0), at))) if at <= scene.now => {
            Some(at)
        }
        (Completion::Required, _) => None,
        _ => process.proving_since.map(|at| at + terms.policy.monitor),
    };
    lasts_at.is_some_and(|at| at <= scene.now.min(process.ended_at()))
        && (process.launch == terms.spec.launch || !terms.rollout.kind.changes_revision())
}

fn has_just_failed(old: &Slot, new: &Slot, terms: &Terms) -> bool {
    let failed_attempts = |slot| terms.own(slot).map_or(0, |own| own.failed_attempts);
    terms.has_failed(new) || failed_attempts(new) > failed_attempts(old)
}

fn may_take_up(slot: &Slot, terms: &Terms, scene: Scene) {
    let name = &slot.name;
    // It was started by hand, within a stop.
    if terms.rollout.kind == RolloutKind::Stop {
        return;
    }
    assert!(terms.rollout.state.is_moving(), "pause: {name} was taken up while paused");

    let is_replacing = |slot: &&Slot| {
        terms.own(slot).is_some_and(|own| {
            matches!(own.kind, MoveKind::Replace | MoveKind::Canary) && own.state == MoveState::Starting
        })
    };
    let at_once = scene.state.occupied(&name.service).filter(is_replacing).count();
    assert!(
        !is_replacing(&slot) || at_once <= terms.parallelism,
        "parallelism: {name} makes {at_once} at once"
    );

    // A resize answers for the slots that it adds, and not for those that were down before.
    let is_resize = terms.rollout.kind == RolloutKind::Update
        && terms.rollout.direction == Direction::Forward
        && scene.state.stack.origins.get(&name.service).is_some_and(|origin| {
            let before = scene.state.service(origin.revision, &name.service);
            origin.replicas as usize != terms.replicas
                && before.is_some_and(|spec| spec.launch == terms.spec.launch)
        });
    let counts = |slot: &&Slot| {
        terms.has_failed(slot) && (!is_resize || terms.own(slot).is_some_and(|own| own.kind == MoveKind::Add))
    };
    let failed = scene.state.occupied(&name.service).filter(counts).count() as u32;
    let is_past = match terms.spec.max_failed_slots {
        Some(count) => failed >= count,
        None => {
            f64::from(failed) / f64::from(terms.service.to_change.max(1)) > terms.policy.max_failure_ratio
        }
    };
    let goes_on = terms.policy.failure_action == FailureAction::Continue || !terms.service.changed;
    assert!(goes_on || !is_past, "failure counts: {name} was taken up after {failed} had failed");

    for other in terms.rollout.services.iter().filter(|_| !terms.rollout.goes_back()) {
        let is_new = !scene.state.stack.origins.contains_key(&other.name);
        let is_awaited = other.target.is_some()
            && terms
                .spec
                .depends_on
                .get(&other.name)
                .is_some_and(|&asks| asks != Condition::ServiceStarted || !is_new);
        assert!(!is_awaited || other.phase == Phase::Rolled, "order: {name} moved before {}", other.name);
    }
}
