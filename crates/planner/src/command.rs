//! Turns a command into a rollout: first a proposal, which changes nothing, then its acceptance.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{
    ApiError, Plan, PromoteRequest, RollbackRequest, ScaleRequest, SlotsRequest, Steer, UpRequest,
};
use model::event::EventKind;
use model::rollout::{Direction, Phase, Rollout, RolloutKind, RolloutState};
use model::spec::StackSpec;
use model::stack::{Revision, Target};
use model::{RevisionNumber, RolloutId, ServiceName, Timestamp};

use crate::goal::{Goal, is_astray, latest_change, rollback_goal, scale_goal, stay, up_goal};
use crate::journal::Journal;
use crate::work::{Work, arrange};
use crate::{
    Change, Heard, StackState, Step, adoption, ending, explain, explain_warnings, place, run_state, steer,
    trial,
};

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
    Promote(PromoteRequest),
}

impl Command {
    fn request(&self) -> Option<&String> {
        match self {
            Self::Up(up) => up.request.as_ref(),
            Self::Rollback(rollback) => rollback.request.as_ref(),
            Self::Scale(scale) => scale.request.as_ref(),
            Self::Slots(_, slots) => slots.request.as_ref(),
            Self::Promote(promote) => promote.request.as_ref(),
            Self::Steer(_) => None,
        }
    }

    /// The rollout that this very request began or joined, if it has been accepted before.
    pub fn accepted_as<'a>(&self, state: &'a StackState) -> Option<&'a Rollout> {
        let request = self.request()?;
        state.rollouts.values().find(|rollout| rollout.requests.contains(request))
    }
}

/// What a command would do.
pub struct Proposal {
    pub plan: Plan,
    /// The content of the revision to go to.
    pub spec: Arc<StackSpec>,
    /// The services that its rollout would put on trial, and hold the preview ports of.
    pub tried: BTreeSet<ServiceName>,
    rollout: Rollout,
    targets: BTreeMap<ServiceName, Target>,
    effect: Effect,
    /// The services whose step is passed, and whether the other steps are too.
    promotion: Option<(Vec<ServiceName>, bool)>,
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
    Promotes(RolloutId),
    Starts,
}

impl Proposal {
    /// Whether accepting it would start a rollout, which then needs its ports and blobs.
    pub fn starts_rollout(&self) -> bool {
        self.effect == Effect::Starts
    }
}

/// The plan for a request that has been accepted before. It says only where that rollout goes, and so
/// depends on nothing that may have gone wrong since.
pub fn plan_of_repeat(state: &StackState, earlier: &Rollout) -> Plan {
    let joins = Some(earlier.id).filter(|_| !earlier.state.is_final());
    Plan {
        stack: state.stack.name.clone(),
        kind: earlier.kind,
        from: earlier.from,
        to: earlier.to,
        changes: joins.is_some(),
        joins,
        supersedes: None,
        adoption: None,
        services: Vec::new(),
        warnings: Vec::new(),
    }
}

pub fn propose(state: &StackState, heard: &Heard, command: &Command) -> Result<Proposal, ApiError> {
    if let Some(earlier) = command.accepted_as(state) {
        let Goal { spec, targets, .. } = stay(state, earlier.kind)?;
        let (plan, effect) = (plan_of_repeat(state, earlier), Effect::Repeats(earlier.id));
        let (rollout, tried) = (earlier.clone(), BTreeSet::new());
        return Ok(Proposal { plan, spec, tried, rollout, targets, effect, promotion: None });
    }
    let name = &state.stack.name;
    if state.stack.removal.is_some() {
        return Err(ApiError::refused(format!("{name} is being taken down"))
            .hint("try again once `down` has finished"));
    }
    if heard.is_ahead_of(state) {
        let message =
            format!("{name} runs from a store that has since been lost or replaced by an older copy");
        let hint = format!(
            "let this store take over with `rollwright cluster confirm {name}`, put the other back, \
             or stop the stack with `rollwright -p {name} down`, which keeps its data"
        );
        return Err(ApiError::refused(message).hint(hint));
    }
    adoption::admit(state, command)?;
    let mut promotion = None;
    let goal = match command {
        Command::Up(up) => up_goal(state, heard, up)?,
        Command::Rollback(rollback) => rollback_goal(state, heard, rollback.revision)?,
        Command::Scale(scale) => scale_goal(state, heard, &scale.replicas)?,
        Command::Slots(kind, slots) => {
            let here = stay(state, *kind)?;
            Goal {
                scope: run_state::services(state, *kind, slots)?.into_iter().collect(),
                slots: slots.slots.clone(),
                ..here
            }
        }
        Command::Promote(promote) => {
            promotion = Some((trial::promoted(state, heard, promote)?, promote.all));
            stay(state, RolloutKind::Update)?
        }
        Command::Steer(steer) => stay(state, steer::subject(state, *steer)?.kind)?,
    };
    let (mut proposal, refusal) =
        proposal(state, heard, goal, command.request().cloned().into_iter().collect());
    // Only a rollout that would begin is refused for lack of room: one that is under way has found it.
    let is_new = !matches!(command, Command::Steer(_) | Command::Promote(_));
    if let Some(refusal) = refusal.filter(|_| is_new && proposal.starts_rollout()) {
        return Err(refusal);
    }
    proposal.rollout.stop_grace = match command {
        Command::Up(up) => up.stop_grace,
        Command::Slots(_, slots) => slots.stop_grace,
        _ => None,
    };
    let (subject, effect) = match (command, state.unfinished_rollout()) {
        (Command::Steer(steer), _) => {
            let subject = steer::subject(state, *steer)?;
            proposal.plan.services.clear();
            (subject, Effect::Steers(subject.id, *steer))
        }
        (Command::Promote(_), Some(open)) => {
            proposal.plan.services.clear();
            (open, Effect::Promotes(open.id))
        }
        (Command::Slots(..), Some(open)) => (open, overlap(state, open, &proposal.rollout)?),
        // Its exit 0 would be taken to mean that the stack runs.
        (Command::Up(_), Some(open))
            if open.kind == RolloutKind::Stop && proposal.effect == Effect::Joins(open.id) =>
        {
            return Err(run_state::overlap_error(RolloutKind::Update, open));
        }
        (Command::Up(up), _) => {
            proposal.rollout.held = up.paused;
            adoption::plan(state, up, &mut proposal)?;
            if proposal.plan.adoption.is_some() && heard.nodes.0.len() > 1 {
                let message = "a Docker Compose project cannot be adopted in a cluster of several nodes";
                return Err(
                    ApiError::refused(message).hint("adopt it on its own machine, before others join")
                );
            }
            return Ok(proposal);
        }
        _ => return Ok(proposal),
    };
    let joins = Some(subject.id).filter(|_| !subject.state.is_final());
    let plan = Plan { from: subject.from, to: subject.to, joins, supersedes: None, ..proposal.plan };
    Ok(Proposal { plan, effect, promotion, ..proposal })
}

/// A restart, start or stop supersedes nothing, since it has no goal of its own for the slots that it leaves.
fn overlap(state: &StackState, open: &Rollout, wanted: &Rollout) -> Result<Effect, ApiError> {
    let names = |rollout: &Rollout| {
        rollout.services.iter().map(|service| service.name.clone()).collect::<BTreeSet<_>>()
    };
    match (open.kind, wanted.kind) {
        (a, b) if a == b && open.slots == wanted.slots && names(open) == names(wanted) => {
            Ok(Effect::Joins(open.id))
        }
        (RolloutKind::Stop, RolloutKind::Start)
            if names(wanted).is_subset(&names(open)) && !run_state::owes_pre_start(state, wanted) =>
        {
            Ok(Effect::StartsWithin(open.id))
        }
        _ => Err(run_state::overlap_error(wanted.kind, open)),
    }
}

/// With why the nodes have no room for it, if they have none.
fn proposal(
    state: &StackState,
    heard: &Heard,
    goal: Goal,
    requests: Vec<String>,
) -> (Proposal, Option<ApiError>) {
    let stack = &state.stack;
    let mut rollout = Rollout {
        id: state.latest_rollout().map_or(RolloutId(1), |latest| latest.id.next()),
        kind: goal.kind,
        from: comes_from(state, &goal),
        to: goal.revision,
        state: RolloutState::Running,
        held: false,
        awaits: Vec::new(),
        slots: goal.slots.clone(),
        stop_grace: None,
        direction: Direction::Forward,
        requests,
        started_at: Timestamp::default(),
        stopped_at: None,
        reason: None,
        verdicts: None,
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
    let foreseen = place::foresee(state, heard, &goal, &mut all_work);
    let notes = [foreseen.as_deref().unwrap_or_default(), &goal.warnings].concat();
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
        adoption: None,
        services: explain::services(state, heard, &rollout, &all_work),
        warnings: explain_warnings::warnings(state, heard, &all_work, notes),
    };
    let tried = all_work.into_iter().filter(|(_, work)| work.leg.expects_trial(state));
    let tried = tried.map(|(name, _)| name).collect();
    (
        Proposal { plan, spec: goal.spec, tried, rollout, targets: goal.targets, effect, promotion: None },
        foreseen.err(),
    )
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
    let Proposal { plan, rollout, spec, targets, effect, promotion, .. } = proposal;
    let mut journal = Journal::new(state, heard, now);
    let id = match effect {
        Effect::Nothing => None,
        Effect::Repeats(id) => Some(id),
        Effect::Steers(id, steer) => {
            steer::steer(&mut journal, steer);
            Some(id)
        }
        Effect::Promotes(id) => {
            let (services, all) = promotion.unwrap_or_default();
            trial::promote(&mut journal, &services, all, rollout.requests);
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
                let stop_grace = rollout.stop_grace.or(open.stop_grace);
                journal.put(Change::Rollout(Rollout { requests, stop_grace, ..open.clone() }));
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
            if let Some(project) = plan.adoption {
                adoption::begin(&mut journal, project);
            }
            if held {
                steer::steer(&mut journal, Steer::Pause);
            }
            Some(id)
        }
    };
    (id, journal.finish().steps)
}
