//! Turns a command into a rollout: first a proposal, which changes nothing, then its acceptance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{ApiError, Plan, RollbackRequest, ScaleRequest, SlotsRequest, Steer, UpRequest};
use model::event::EventKind;
use model::rollout::{Direction, Phase, Rollout, RolloutKind, RolloutState};
use model::spec::StackSpec;
use model::stack::{Revision, Target};
use model::{RevisionNumber, RolloutId, ServiceName, Timestamp};

use crate::goal::{Goal, is_astray, latest_change, rollback_goal, scale_goal, stay, up_goal};
use crate::journal::Journal;
use crate::work::{Work, arrange};
use crate::{Change, Heard, StackState, Step, ending, explain, run_state, steer};

/// Commands that join one rollout are remembered up to this many; joining again is harmless.
const KEPT_REQUESTS: usize = 16;

#[derive(Clone, Debug)]
pub enum Command {
    Up(UpRequest),
    Rollback(RollbackRequest),
    Scale(ScaleRequest),
    /// A restart, a start or a stop.
    Slots(RolloutKind, SlotsRequest),
    Steer(Steer),
}

/// What a command would do.
pub struct Proposal {
    pub plan: Plan,
    /// The content of the revision to go to.
    pub spec: Arc<StackSpec>,
    rollout: Rollout,
    targets: BTreeMap<ServiceName, Target>,
    effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Nothing,
    /// The same request has been accepted before.
    Repeats(RolloutId),
    Joins(RolloutId),
    /// A `start` that becomes part of a rolling stop.
    StartsWithin(RolloutId),
    Steers(RolloutId, Steer),
    Starts,
}

impl Proposal {
    /// Whether accepting it would start a rollout, which then needs its ports and blobs.
    pub fn starts_rollout(&self) -> bool {
        self.effect == Effect::Starts
    }
}

pub fn propose(state: &StackState, heard: &Heard, command: &Command) -> Result<Proposal, ApiError> {
    let name = &state.stack.name;
    if state.stack.removal.is_some() {
        return Err(ApiError::refused(format!("{name} is being taken down"))
            .hint("try again once `down` has finished"));
    }
    if heard.is_ahead_of(state) {
        let message =
            format!("{name} runs from a store that has since been lost or replaced by an older copy");
        let hint = format!(
            "put that store back, or stop the stack with `rollwright -p {name} down`, which keeps its data"
        );
        return Err(ApiError::refused(message).hint(hint));
    }
    let request = match command {
        Command::Up(up) => &up.request,
        Command::Rollback(rollback) => &rollback.request,
        Command::Scale(scale) => &scale.request,
        Command::Slots(_, slots) => &slots.request,
        Command::Steer(_) => &None,
    };
    let earlier =
        state.rollouts.values().find(|r| request.as_ref().is_some_and(|id| r.requests.contains(id)));
    let goal = match (earlier, command) {
        (Some(earlier), _) => stay(state, earlier.kind)?,
        (None, Command::Up(up)) => up_goal(state, up)?,
        (None, Command::Rollback(rollback)) => rollback_goal(state, rollback.revision)?,
        (None, Command::Scale(scale)) => scale_goal(state, &scale.replicas)?,
        (None, Command::Slots(kind, slots)) => {
            let here = stay(state, *kind)?;
            Goal {
                scope: run_state::services(state, *kind, slots)?.into_iter().collect(),
                slots: slots.slots.clone(),
                ..here
            }
        }
        (None, Command::Steer(steer)) => stay(state, steer::subject(state, *steer)?.kind)?,
    };
    let mut proposal = proposal(state, heard, goal, request.iter().cloned().collect());
    let (subject, effect) = match (earlier, command, state.unfinished_rollout()) {
        (Some(earlier), ..) => (earlier, Effect::Repeats(earlier.id)),
        (None, Command::Steer(steer), _) => {
            let subject = steer::subject(state, *steer)?;
            proposal.plan.services.clear();
            (subject, Effect::Steers(subject.id, *steer))
        }
        (None, Command::Slots(..), Some(open)) => (open, overlap(open, &proposal.rollout)?),
        (None, Command::Up(up), _) => {
            proposal.rollout.held = up.paused;
            return Ok(proposal);
        }
        _ => return Ok(proposal),
    };
    let joins = Some(subject.id).filter(|_| !subject.state.is_final());
    let plan = Plan { from: subject.from, to: subject.to, joins, supersedes: None, ..proposal.plan };
    Ok(Proposal { plan, effect, ..proposal })
}

/// A restart, start or stop supersedes nothing, since it has no goal of its own for the slots that it leaves.
fn overlap(open: &Rollout, wanted: &Rollout) -> Result<Effect, ApiError> {
    let names = |rollout: &Rollout| {
        rollout.services.iter().map(|service| service.name.clone()).collect::<BTreeSet<_>>()
    };
    match (open.kind, wanted.kind) {
        (a, b) if a == b && open.slots == wanted.slots && names(open) == names(wanted) => {
            Ok(Effect::Joins(open.id))
        }
        (RolloutKind::Stop, RolloutKind::Start) if names(wanted).is_subset(&names(open)) => {
            Ok(Effect::StartsWithin(open.id))
        }
        _ => Err(run_state::overlap_error(wanted.kind, open)),
    }
}

fn proposal(state: &StackState, heard: &Heard, goal: Goal, requests: Vec<String>) -> Proposal {
    let stack = &state.stack;
    let mut rollout = Rollout {
        id: state.latest_rollout().map_or(RolloutId(1), |latest| latest.id.next()),
        kind: goal.kind,
        from: comes_from(state, &goal),
        to: goal.revision,
        state: RolloutState::Running,
        held: false,
        slots: goal.slots.clone(),
        direction: Direction::Forward,
        requests,
        started_at: Timestamp::default(),
        stopped_at: None,
        reason: None,
        services: Vec::new(),
        kept: Vec::new(),
        failures: Vec::new(),
    };
    let (mut specs, mut all_work) = (BTreeMap::new(), BTreeMap::new());
    for (name, &target) in &goal.targets {
        let Some(spec) = state.service(target.revision, name).or(goal.spec.services.get(name)) else {
            continue;
        };
        specs.insert(name.clone(), spec);
        let work = Work::new(state, heard, &rollout, name, target, spec);
        if goal.scope.contains(name) || (goal.kind.changes_revision() && work.changes(state)) {
            all_work.insert(name.clone(), work);
        }
    }
    rollout.services = arrange(state, heard, &rollout, &specs, &all_work);

    let is_there = stack.revision == goal.revision && stack.targets == goal.targets;
    let has_work = rollout.services.iter().any(|service| service.phase != Phase::Rolled);
    let effect = match state.unfinished_rollout() {
        // One that a failure has paused is not joined: asking again tries its failed slots again.
        Some(open)
            if (open.state == RolloutState::Running
                || (open.held && open.direction == Direction::Forward))
                && is_there
                && covers(open, &rollout) =>
        {
            Effect::Joins(open.id)
        }
        Some(open)
            if open.state == RolloutState::RollingBack
                && open.to == goal.revision
                && open.from != Some(open.to) =>
        {
            Effect::Joins(open.id)
        }
        None if !has_work && !goal.kind.changes_revision() => Effect::Nothing,
        None if is_there && !has_work && stack.origins == stack.targets => Effect::Nothing,
        _ => Effect::Starts,
    };
    let unfinished = state.unfinished_rollout().map(|open| open.id);
    let plan = Plan {
        stack: stack.name.clone(),
        kind: rollout.kind,
        from: rollout.from,
        to: rollout.to,
        changes: has_work || !is_there,
        joins: unfinished.filter(|_| effect != Effect::Starts),
        supersedes: unfinished.filter(|_| effect == Effect::Starts),
        services: explain::services(state, &rollout, &all_work),
        warnings: explain::warnings(state, &all_work, goal.warnings),
    };
    Proposal { plan, spec: goal.spec, rollout, targets: goal.targets, effect }
}

fn comes_from(state: &StackState, goal: &Goal) -> Option<RevisionNumber> {
    match goal.kind {
        RolloutKind::Update => state.last_good(),
        RolloutKind::Restart | RolloutKind::Start | RolloutKind::Stop => Some(goal.revision),
        RolloutKind::Rollback if state.stack.revision != goal.revision => Some(state.stack.revision),
        // The stack is already on its way there, so it still comes from where that way began.
        RolloutKind::Rollback => latest_change(state).map(|latest| {
            latest.from.filter(|_| latest.to == goal.revision && is_astray(state)).unwrap_or(latest.to)
        }),
    }
}

/// Whether `open` answers for every service that `wanted` would have work in.
fn covers(open: &Rollout, wanted: &Rollout) -> bool {
    let names: BTreeSet<_> = open.services.iter().map(|service| &service.name).collect();
    wanted.services.iter().all(|service| service.phase == Phase::Rolled || names.contains(&service.name))
}

/// Stores a proposal that was made for this same state. Returns the rollout to wait for, if any.
pub fn accept(
    state: &mut StackState,
    heard: &Heard,
    proposal: Proposal,
    now: Timestamp,
) -> (Option<RolloutId>, Vec<Step>) {
    let Proposal { rollout, spec, targets, effect, .. } = proposal;
    let mut journal = Journal::new(state, heard, now);
    let id = match effect {
        Effect::Nothing => None,
        Effect::Repeats(id) => Some(id),
        Effect::Steers(id, steer) => {
            steer::steer(&mut journal, steer);
            Some(id)
        }
        Effect::Joins(id) | Effect::StartsWithin(id) => {
            if let Some(stop) =
                journal.state.rollouts.get(&id).filter(|_| effect == Effect::StartsWithin(id)).cloned()
            {
                run_state::start_within(&mut journal, &stop, &rollout);
            }
            if let Some(open) =
                journal.state.rollouts.get(&id).filter(|open| open.requests.len() < KEPT_REQUESTS)
            {
                let requests = [&open.requests[..], &rollout.requests[..]].concat();
                journal.put(Change::Rollout(Rollout { requests, ..open.clone() }));
            }
            Some(id)
        }
        Effect::Starts => {
            if let Some(open) = journal.state.unfinished_rollout().cloned() {
                let took_over = format!("rollout {} took over, toward revision {}", rollout.id, rollout.to);
                let reason =
                    open.reason.as_ref().map_or(took_over.clone(), |why| format!("{why}; then {took_over}"));
                ending::end(&mut journal, open, RolloutState::Superseded, Some(reason));
            }
            if !journal.state.revisions.contains_key(&rollout.to) {
                journal.put(Change::Revision(Revision { number: rollout.to, created_at: now, spec }));
            }
            journal.change_stack(|stack| (stack.revision, stack.targets) = (rollout.to, targets));
            let (id, message, held) = (rollout.id, ending::summary(&rollout), rollout.held);
            journal.put(Change::Rollout(Rollout { started_at: now, ..rollout }));
            journal.stack_event(EventKind::RolloutStarted, message);
            if held {
                steer::steer(&mut journal, Steer::Pause);
            }
            Some(id)
        }
    };
    (id, journal.finish().steps)
}
