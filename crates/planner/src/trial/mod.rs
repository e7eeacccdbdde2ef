//! Puts a service on trial: drives its [`crate::course`] with slots for members, and the proxies for a judge.

mod drive;
mod explain;
mod findings;
mod members;
mod promote;
mod routing;

use model::canary::Canary;
use model::course::{Standing, TrialRecord};
use model::instance::StopReason;
use model::policy::Order;
use model::port::AppProtocol;
use model::rollout::{Rollout, RolloutKind};
use model::slot::Slot;
use model::spec::{Completion, ServiceSpec};
use model::trial::{Split, TrialId};
use model::{Millis, RolloutId, ServiceName};

pub(crate) use drive::{drive, has_last_word};
pub(crate) use explain::{plan, plan_warnings};
pub use findings::latencies;
pub(crate) use findings::{hold_reason, status, verdicts};
pub(crate) use members::{Members, has_no_members};
pub(crate) use promote::{promote, promoted};
pub(crate) use routing::{assigned, close, close_left, forget, preview_listens};

use crate::course::{self, Goal, Shape};
use crate::journal::Journal;
use crate::leg::Leg;
use crate::{Change, Heard, StackState};

/// The settings of a service's canary, unless it is off.
fn canary_of(spec: &ServiceSpec) -> Option<&Canary> {
    let is_stated = |canary: &Canary| !canary.steps.is_empty() || !canary.checks.is_empty();
    spec.canary.as_ref().filter(|canary| spec.update.monitor > Millis::ZERO || is_stated(canary))
}

/// Whether a rollout puts the slots of a service on trial, if it changes any. The launch of the way back
/// has proved itself, and a job has nothing to show but its end.
pub(crate) fn applies(state: &StackState, rollout: &Rollout, name: &ServiceName, spec: &ServiceSpec) -> bool {
    let origin = || state.service(state.stack.origins.get(name)?.revision, name);
    rollout.kind == RolloutKind::Update
        && !rollout.goes_back()
        && canary_of(spec).is_some()
        && spec.launch.completion != Completion::Required
        && origin().is_some_and(|origin| origin.launch != spec.launch)
}

/// The service's trial in this rollout.
pub(crate) fn of<'a>(
    state: &'a StackState,
    rollout: &Rollout,
    name: &ServiceName,
) -> Option<&'a TrialRecord> {
    state.trials.get(name).filter(|record| record.id.rollout == rollout.id)
}

pub(crate) fn has_passed(record: &TrialRecord) -> bool {
    record.course.step.is_none() && record.course.failure.is_none()
}

/// Whether `abort` would pass off as deployed what has failed, or what the file wants taken through steps.
pub(crate) fn bars(state: &StackState, slot: &Slot) -> bool {
    let name = &slot.name.service;
    state.trials.get(name).is_some_and(|record| {
        let canary = state.service(record.revision, name).and_then(canary_of);
        let is_in_steps =
            record.course.step.is_some() && canary.is_some_and(|canary| !canary.steps.is_empty());
        record.split.is_some()
            && (record.course.failure.is_some() || is_in_steps)
            && slot.current.is_some_and(|pin| record.revisions.contains(&pin.revision))
    })
}

/// Whether any of the service's traffic goes through a proxy.
fn is_proxied(spec: &ServiceSpec) -> bool {
    spec.launch.ports.iter().any(|port| port.is_proxied()) || called_ports(&spec.launch).next().is_some()
}

/// Those that have no other way in than the proxy, when they are called by name or by address.
fn called_ports(launch: &model::spec::Launch) -> impl Iterator<Item = u16> {
    let exposed = launch.expose.iter().copied().filter(|_| launch.container().is_none());
    launch.named_ports().into_iter().chain(exposed)
}

/// Why no proxy sees requests to the service, if none does.
fn unseen_because(spec: &ServiceSpec) -> Option<&'static str> {
    let launch = &spec.launch;
    let is_plain = |target: u16| {
        launch.ports.iter().any(|port| port.target == target && port.app_protocol == Some(AppProtocol::Tcp))
    };
    let mut published = launch.ports.iter().filter(|port| port.is_proxied());
    if is_proxied(spec) {
        let is_all_plain = published.all(|port| port.app_protocol == Some(AppProtocol::Tcp))
            && called_ports(launch).all(is_plain);
        is_all_plain.then_some("its ports carry plain TCP")
    } else if launch.tcp_targets().next().is_some() {
        Some("none of its ports goes through the proxy")
    } else {
        Some("it has no TCP port")
    }
}

impl Leg {
    /// Its trial, once that has begun.
    pub fn trial<'a>(&self, state: &'a StackState) -> Option<&'a TrialRecord> {
        state.trials.get(&self.name).filter(|record| self.is_tried && record.id.rollout == self.rollout)
    }

    pub fn has_steps(&self) -> bool {
        self.is_tried && self.spec.canary.as_ref().is_some_and(|canary| !canary.steps.is_empty())
    }

    /// Whether slots that are on the target already have yet to go through the steps.
    pub fn inherits_doubt(&self, state: &StackState) -> bool {
        let is_alike = |record: &&TrialRecord| record.revisions.iter().any(|&r| self.has_same_launch(r));
        state.trials.get(&self.name).filter(|_| self.is_tried).filter(is_alike).is_some_and(|record| {
            let is_own = record.id.rollout == self.rollout;
            !has_passed(record) && (!is_own || (record.inherits && record.standing != Standing::Dropped))
        })
    }

    /// Whether the canary runs beside the old instances, and not in their place.
    fn overlaps(&self, state: &StackState) -> bool {
        self.order == Order::StartFirst && !self.only_reloads(state)
    }

    fn only_reloads(&self, state: &StackState) -> bool {
        let origin = state.stack.origins.get(&self.name).map(|origin| origin.revision);
        origin.is_some_and(|revision| !self.has_same_launch(revision) && self.may_reload_from(revision))
    }

    fn goals(&self, state: &StackState, canary: &Canary, capacity: u32) -> Vec<Goal> {
        let first_batch = u32::try_from(self.parallelism()).unwrap_or(u32::MAX);
        let (monitor, overlaps) = (self.policy.monitor, self.overlaps(state));
        course::goals(canary, Shape { members: capacity, first_batch, monitor, overlaps })
    }

    fn split(&self, state: &StackState, goal: Option<&Goal>) -> Split {
        goal.filter(|_| self.overlaps(state)).map_or(Split::Even, |goal| Split::Share(goal.traffic))
    }

    /// The slots that serve and stay.
    pub fn capacity(&self, state: &StackState, heard: &Heard) -> u32 {
        let serving = self.wanted(state).filter(|slot| !slot.stopped).count();
        let leaving = self.excess(state, heard).iter().filter(|slot| !slot.stopped).count();
        u32::try_from(serving - leaving).unwrap_or(u32::MAX)
    }

    /// How many slots its canary has at once, at the most.
    pub fn largest_canary(&self, state: &StackState, heard: &Heard) -> usize {
        match self.spec.canary.as_ref().filter(|_| self.is_tried) {
            Some(canary) => {
                let goals = self.goals(state, canary, self.capacity(state, heard));
                goals.iter().map(|goal| goal.members as usize).max().unwrap_or(0)
            }
            None if self.canary && self.kind == RolloutKind::Restart => self.parallelism(),
            None => 0,
        }
    }

    /// Whether it would have a slot to put on trial.
    pub fn has_candidate(&self, state: &StackState, heard: &Heard) -> bool {
        self.expects_trial(state) && self.capacity(state, heard) > 0
    }

    /// The same by what is stored alone, which does not tell which slots a scale-down takes.
    pub fn expects_trial(&self, state: &StackState) -> bool {
        let is_candidate = |slot: &Slot| {
            !slot.stopped && (self.doubts(slot) || slot.pins().any(|pin| !self.is_on_target(pin)))
        };
        self.is_tried && self.target.replicas > 0 && self.wanted(state).any(is_candidate)
    }
}

/// Begins the leg's trial if it is to have one, in the open step. Returns whether it has.
pub(crate) fn begin(journal: &mut Journal, leg: &Leg) -> bool {
    if !leg.has_candidate(journal.state, journal.heard) {
        return false;
    }
    take_back_leftovers(journal, leg);
    let capacity = leg.capacity(journal.state, journal.heard);
    open(journal, leg, Some(0), capacity, leg.inherits_doubt(journal.state));
    true
}

/// Has a trial begin again that was dropped because every slot that it could take had failed. Those slots are
/// about to be tried again, and must not give up their old instances for a release that has never lasted.
pub(crate) fn revive(journal: &mut Journal, rollout: RolloutId, name: &ServiceName) -> bool {
    let had_no_verdict = journal.state.trials.get(name).is_some_and(|record| {
        record.id.rollout == rollout
            && record.standing == Standing::Dropped
            && record.course.failure.is_none()
    });
    if had_no_verdict {
        close(journal, name, Standing::Closed, None);
    }
    had_no_verdict
}

/// The canary of another launch that never passed would count as the baseline, and get its traffic.
fn take_back_leftovers(journal: &mut Journal, leg: &Leg) {
    let Some(earlier) = journal.state.trials.get(&leg.name).filter(|record| !has_passed(record)) else {
        return;
    };
    let is_left = |slot: &&Slot| {
        slot.current.is_some_and(|pin| earlier.revisions.contains(&pin.revision) && !leg.is_on_target(pin))
            && slot.previous.is_some_and(|pin| journal.heard.is_ready(slot, pin))
    };
    for slot in journal.state.occupied(&leg.name).filter(is_left).cloned().collect::<Vec<_>>() {
        let (previous, own) = (slot.previous, leg.own_move(&slot).cloned());
        journal.repin(Slot { last_move: own, ..slot }, previous, None, StopReason::Withdrawn);
        journal.end_step();
    }
}

fn open(journal: &mut Journal, leg: &Leg, step: Option<u32>, capacity: u32, inherits: bool) {
    let state = &*journal.state;
    let (Some(canary), Some(origin)) = (&leg.spec.canary, state.stack.origins.get(&leg.name)) else { return };
    // The proxies tell trials apart by this, even if the clock was set back.
    let earliest = state.trials.get(&leg.name).map(|earlier| earlier.id.began_at + Millis(1));
    let began_at = journal.now.max(earliest.unwrap_or_default());
    let goals = leg.goals(state, canary, capacity);
    let goal = step.and_then(|step| goals.get(step as usize));
    let record = TrialRecord {
        id: TrialId {
            stack: state.stack.name.clone(),
            service: leg.name.clone(),
            rollout: leg.rollout,
            began_at,
        },
        revision: leg.target.revision,
        baseline: origin.revision,
        revisions: state.revisions_with(&leg.name, &leg.spec.launch),
        capacity,
        inherits,
        standing: Standing::Open,
        course: course::Course { step, ..course::begin(journal.now) },
        edition: 1,
        split: Some(leg.split(state, goal)),
        followed_at: None,
        evidence: Default::default(),
        evidence_at: began_at,
    };
    explain::announce_step(journal, leg, &record.course, &goals);
    journal.put(Change::Trial(record));
}
