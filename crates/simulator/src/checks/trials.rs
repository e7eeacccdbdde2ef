//! Rules for a canary's steps. They take what a step allows from the file, and not from the planner.

use std::collections::{BTreeMap, BTreeSet};

use model::api::PromoteRequest;
use model::canary::{Amount, Canary, OnNoEvidence, Share};
use model::course::{CourseFailure, Standing, TrialRecord};
use model::policy::FailureAction;
use model::rollout::{Direction, Phase, Rollout, RolloutState, ServiceRollout};
use model::slot::{MoveKind, MoveState, Slot};
use model::trial::{CheckResult, Split, TrialId};
use model::{Generation, Millis, ServiceName, Timestamp};

use super::{Checks, Scene, Terms};

#[derive(Default)]
pub(crate) struct Trials {
    /// The command whose steps are being stored.
    pub promoting: Option<PromoteRequest>,
    promotions: BTreeSet<(Option<String>, ServiceName)>,
    promoted: BTreeSet<TrialId>,
    clocks: BTreeMap<ServiceName, Clock>,
    /// Pins that were there when `resume` revived a dropped trial. They may have had traffic since it was dropped.
    let_go: BTreeSet<Generation>,
}

/// How long a trial has been neither held, paused nor kept waiting by a dependency.
/// A service that is kept through a rollback starts anew then.
#[derive(Default)]
struct Clock {
    goes_back: bool,
    before: Millis,
    running_since: Option<Timestamp>,
}

impl Clock {
    fn read(&self, now: Timestamp) -> Millis {
        Millis(self.before.0 + self.running_since.map_or(0, |since| now.since(since).0))
    }
}

/// The service's trial in this rollout, while that goes forward.
fn open_trial<'a>(terms: &Terms<'a>, scene: Scene<'a>) -> Option<(&'a TrialRecord, &'a Canary)> {
    let record = scene.state.trials.get(&terms.service.name)?;
    let is_own = record.id.rollout == terms.rollout.id && terms.rollout.direction == Direction::Forward;
    Some(record).filter(|_| is_own && record.standing != Standing::Dropped).zip(terms.spec.canary.as_ref())
}

/// A new dependency may need its dependents to get healthy, so only one that is replaced is sure to be waited for.
fn awaits_another(rollout: &Rollout, name: &ServiceName, scene: Scene) -> bool {
    let is_open = |other: &&ServiceRollout| {
        other.phase != Phase::Rolled && scene.state.stack.origins.contains_key(&other.name)
    };
    let mut own = rollout
        .services
        .iter()
        .filter(|service| service.name == *name && matches!(service.phase, Phase::Canary | Phase::Rolling));
    own.any(|service| {
        rollout.services.iter().filter(is_open).any(|other| service.after.contains(&other.name))
    })
}

fn allowed_slots(canary: &Canary, step: u32, capacity: u32, terms: &Terms) -> usize {
    let count = |amount| match amount {
        Amount::Count(count) => count as usize,
        Amount::Share(share) => (share.fraction() * f64::from(capacity)).ceil() as usize,
    };
    let stated = canary.steps.iter().take(step as usize + 1).filter_map(|step| step.slots).map(count).max();
    if canary.steps.is_empty() { terms.parallelism } else { stated.unwrap_or(1) }
}

impl Checks {
    /// Whether anything but `monitor` decides how long its first slots stand alone.
    pub(super) fn is_steered(&self, terms: &Terms, scene: Scene) -> bool {
        let record = scene.state.trials.get(&terms.service.name).filter(|r| r.id.rollout == terms.rollout.id);
        record.zip(terms.spec.canary.as_ref()).is_some_and(|(record, canary)| {
            let is_waved_on =
                record.course.failure.is_some() && terms.policy.failure_action == FailureAction::Continue;
            !canary.steps.is_empty() || self.trials.promoted.contains(&record.id) || is_waved_on
        })
    }

    pub(super) fn slot_in_steps(&self, old: &Slot, new: &Slot, terms: &Terms, scene: Scene) {
        let Some((record, canary)) = open_trial(terms, scene) else { return };
        let Some(step) = record.course.step else { return };
        let name = &new.name;
        let is_new =
            |slot: &Slot| slot.current.is_some_and(|pin| *scene.launch(name, pin) == terms.spec.launch);
        assert!(
            old.current.is_some() == new.current.is_some(),
            "steps: {name} came or went before their end"
        );
        if terms.own(old).is_some() && !terms.is_stop_first {
            let is_kept = old.previous.is_none_or(|was| new.pins().any(|pin| pin.id == was.id));
            assert!(is_kept, "steps: {name} let its old instance go before their end");
        }
        if is_new(new)
            && !is_new(old)
            && !new.stopped
            && terms.own(new).is_some_and(|own| own.kind != MoveKind::Restore)
        {
            let slots = || scene.state.occupied(&name.service).filter(|slot| !terms.has_failed(slot));
            let members =
                slots().filter(|slot| terms.own(slot).is_some_and(|own| own.kind == MoveKind::Canary));
            let (count, allowed) = (members.count(), allowed_slots(canary, step, record.capacity, terms));
            assert!(count <= allowed, "steps: {name} makes {count} slots, and step {step} allows {allowed}");
        }
    }

    pub(super) fn trial_changed(&mut self, old: Option<&TrialRecord>, new: &TrialRecord, scene: Scene) {
        let name = &new.id.service;
        let Some(old) = old.filter(|old| old.id == new.id) else {
            assert!(old.is_none_or(|old| old.id.began_at < new.id.began_at), "trial: {name} reuses an id");
            self.trials.clocks.insert(name.clone(), Clock::default());
            return;
        };
        if old.standing == Standing::Dropped && new.standing == Standing::Closed {
            self.trials.let_go.extend(scene.state.occupied(name).flat_map(Slot::pins).map(|pin| pin.id));
        }
        assert!(old.split == new.split || old.edition < new.edition, "trial: {name} reuses an edition");
        assert!(
            old.course.failure.is_none() || old.course == new.course,
            "trial: {name} went on after failing"
        );
        let is_back =
            old.split == Some(Split::Withdrawn) && new.split.is_some_and(|split| split != Split::Withdrawn);
        assert!(!is_back, "trial: the withdrawn canary of {name} got its traffic back");
        if let (None, Some(CourseFailure::Late(deadline))) = (&old.course.failure, &new.course.failure) {
            self.is_late(name, *deadline, scene);
        }
        let (Some(step), true) = (old.course.step, old.course.step != new.course.step) else { return };
        // The end of a hold is stored before the rollout's, and the daemon may die between the two.
        let rollout = scene.state.unfinished_rollout().filter(|open| {
            open.state == RolloutState::Running || (open.awaits.contains(name) && old.course.hold.is_none())
        });
        let Some(terms) = rollout.and_then(|rollout| Terms::of(scene.state, rollout, name)) else {
            panic!("steps: {name} passed one in no running rollout")
        };
        let Some(canary) = &terms.spec.canary else { panic!("trial: {name} has no canary") };
        let request = self.trials.promoting.as_ref();
        let next = Some(step + 1).filter(|&next| (next as usize) < canary.steps.len());
        let next = next.filter(|_| !request.is_some_and(|request| request.all));
        assert_eq!(new.course.step, next, "steps: {name} skipped one");
        assert!(!matches!(verdict(new), judge::Verdict::Worse(_)), "steps: {name} passed one although worse");

        let members = scene.state.occupied(name).filter_map(|slot| {
            let own =
                terms.own(slot).filter(|own| own.kind == MoveKind::Canary && !terms.has_failed(slot))?;
            assert!(
                scene.heard.is_up(slot, slot.current?),
                "steps: {name} passed one with {} down",
                slot.name
            );
            if let MoveState::Monitoring { ready_at } = own.state { Some(ready_at) } else { None }
        });
        let ready_at = members.max();
        match (request, ready_at) {
            (Some(request), _) => {
                let is_first = self.trials.promotions.insert((request.request.clone(), name.clone()));
                assert!(is_first, "promote: one request passed two steps of {name}");
                self.trials.promoted.insert(new.id.clone());
            }
            (None, Some(ready_at)) => has_earned(old, new, ready_at, canary, &terms, scene),
            (None, None) => {}
        }
    }

    /// After each stored step.
    pub(super) fn keep_time(&mut self, scene: Scene) {
        let rollout = scene.state.latest_rollout();
        let goes_back = rollout.is_some_and(|rollout| rollout.direction == Direction::Back);
        for (name, clock) in &mut self.trials.clocks {
            let is_held = scene.state.trials.get(name).is_none_or(|record| record.course.hold.is_some());
            let runs = (goes_back || !is_held)
                && rollout
                    .is_some_and(|rollout| rollout.is_judged() && !awaits_another(rollout, name, scene));
            let before = if goes_back == clock.goes_back { clock.read(scene.now) } else { Millis::ZERO };
            *clock = Clock { goes_back, before, running_since: runs.then_some(scene.now) };
        }
    }

    fn is_late(&self, name: &ServiceName, deadline: Millis, scene: Scene) {
        let spent = self.trials.clocks.get(name).map_or(deadline, |clock| clock.read(scene.now));
        assert!(spent >= deadline, "deadline: {name} missed {deadline} after {spent} that count");
    }

    pub(super) fn trials_allow(&self, old: Option<&Rollout>, new: &Rollout, scene: Scene) {
        for record in scene.state.trials.values().filter(|record| record.id.rollout == new.id) {
            let name = &record.id.service;
            let missed = format!("{name} was not rolled within");
            let says = |rollout: &Rollout| {
                let breaches = rollout.services.iter().filter_map(|service| service.breach.as_ref());
                breaches.chain(&rollout.reason).any(|reason| reason.contains(&missed))
            };
            let deadline = scene.state.service(record.revision, name).and_then(|spec| spec.deadline);
            if let Some(deadline) = deadline.filter(|_| says(new) && !old.is_some_and(says)) {
                self.is_late(name, deadline, scene);
            }
            if new.state == RolloutState::Succeeded {
                let is_worse =
                    scene.machine.proxy.has_withdrawn(&record.id) || record.course.failure.is_some();
                assert!(!is_worse, "outcome: it succeeded although the canary of {name} had failed");
            }
            let is_awaited = new.awaits.contains(name);
            assert!(!is_awaited || record.course.hold.is_some(), "hold: {name} is awaited, and not held");
        }
    }

    /// No instance that a trial has started gets traffic that the trial does not steer.
    pub fn routes_carry_trials(&self, scene: Scene) {
        let open = scene.state.unfinished_rollout().filter(|_| !self.is_blind).map(|open| open.id);
        for record in scene.state.trials.values().filter(|r| Some(r.id.rollout) == open && r.split.is_some())
        {
            let is_its = |process: &&crate::Process| {
                process.slot().service == record.id.service
                    && !self.trials.let_go.contains(&process.pin)
                    && self.pins.get(&process.pin).is_some_and(|facts| facts.rollout == record.id.rollout)
            };
            let is_routed = scene.machine.alive(scene.now).filter(is_its).any(|process| process.is_routed);
            let is_steered = scene.machine.proxy.trial(&record.id.service).is_some();
            assert!(
                is_steered || !is_routed,
                "trial: the canary of {} is routed to without it",
                record.id.service
            );
        }
    }
}

fn verdict(record: &TrialRecord) -> judge::Verdict {
    let mut all = judge::Evidence::default();
    record.evidence.values().for_each(|evidence| all.merge(evidence));
    judge::verdict(&all, &judge::Settings::default())
}

/// A step that nobody promoted was observed for its time, and judged by what came after that.
fn has_earned(
    old: &TrialRecord,
    new: &TrialRecord,
    ready_at: Timestamp,
    canary: &Canary,
    terms: &Terms,
    scene: Scene,
) {
    let name = &new.id.service;
    let step = old.course.step.and_then(|step| canary.steps.get(step as usize)).copied().unwrap_or_default();
    assert!(!step.hold, "hold: {name} passed one with no promote");
    let end = ready_at.max(old.course.step_began_at) + step.observe.unwrap_or(terms.policy.monitor);
    assert!(scene.heard.as_of >= end, "steps: {name} passed one before its time");
    if !terms.spec.launch.ports.is_empty() {
        let report = scene.heard.trials.get(name);
        let is_fresh = report.is_some_and(|r| r.id == old.id && r.edition == old.edition && r.at >= end);
        assert!(is_fresh, "steps: {name} passed one on stale evidence");
        let is_compared =
            matches!(old.split, Some(Split::Share(share)) if share > Share::NONE && share < Share::ALL);
        let is_cleared = matches!(verdict(new), judge::Verdict::NoHarmSeen(_));
        let may_pass = is_cleared || !is_compared || canary.on_no_evidence == OnNoEvidence::Promote;
        assert!(may_pass, "steps: {name} passed one with not enough evidence");
    }
    for check in &canary.checks {
        let mut runs = scene.check_runs.iter().filter(|run| run.order.id.trial == new.id);
        let last = runs.rfind(|run| run.order.id.check == check.name);
        let has_passed = last.is_some_and(|run| {
            run.started_at >= end && run.ended_at <= scene.now && matches!(run.result, CheckResult::Passed(_))
        });
        assert!(has_passed, "checks: {name} passed a step with no last pass of {}", check.name);
    }
}
