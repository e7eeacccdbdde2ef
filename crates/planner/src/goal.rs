//! Where `up`, `rollback` and `scale` each want the stack.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{ApiError, UpRequest};
use model::rollout::{Rollout, RolloutKind, RolloutState};
use model::slot_ranges::SlotRanges;
use model::spec::StackSpec;
use model::stack::{Revision, Target};
use model::{RevisionNumber, ServiceName};

use crate::merge::{check_replicas, merge, no_such_service};
use crate::{Heard, StackState};

const SEE_HISTORY: &str = "`rollwright history` lists the revisions that are kept";

/// Where a command wants the stack.
pub(crate) struct Goal {
    pub kind: RolloutKind,
    pub revision: RevisionNumber,
    pub spec: Arc<StackSpec>,
    pub targets: BTreeMap<ServiceName, Target>,
    /// Services whose failed slots are tried again even if nothing else changes in them.
    pub scope: BTreeSet<ServiceName>,
    pub slots: Option<SlotRanges>,
    pub warnings: Vec<String>,
}

/// The goal of staying as the stack is.
pub(crate) fn stay(state: &StackState, kind: RolloutKind) -> Result<Goal, ApiError> {
    let stack = &state.stack;
    let Some(revision) = state.revisions.get(&stack.revision) else {
        return Err(
            ApiError::refused(format!("{} has not been deployed", stack.name)).hint("run `rollwright up`")
        );
    };
    Ok(Goal {
        kind,
        revision: revision.number,
        spec: revision.spec.clone(),
        targets: stack.targets.clone(),
        scope: BTreeSet::new(),
        slots: None,
        warnings: Vec::new(),
    })
}

pub(crate) fn latest_change(state: &StackState) -> Option<&Rollout> {
    state.rollouts.values().rfind(|rollout| rollout.kind.changes_revision())
}

/// Whether the latest update or rollback has left the stack somewhere other than a good revision.
pub(crate) fn is_astray(state: &StackState) -> bool {
    let is_short = |state: RolloutState| {
        !state.is_final() || matches!(state, RolloutState::Failed | RolloutState::Aborted)
    };
    latest_change(state).is_some_and(|latest| is_short(latest.state) && latest.from != Some(latest.to))
}

pub(crate) fn up_goal(state: &StackState, heard: &Heard, request: &UpRequest) -> Result<Goal, ApiError> {
    let merged = merge(state, &heard.nodes, request)?;
    let newest = state.revisions.keys().next_back().copied();
    let mut known = [Some(state.stack.revision), state.last_good(), newest].into_iter().flatten();
    let same =
        known.find(|number| state.revisions.get(number).is_some_and(|known| *known.spec == merged.spec));
    let revision = same.unwrap_or(newest.unwrap_or_default().next());
    let target = |(name, spec): (&ServiceName, &model::spec::ServiceSpec)| {
        let scaled = state.stack.targets.get(name).filter(|_| !merged.selected.contains(name));
        (name.clone(), Target { revision, replicas: scaled.map_or(spec.replicas, |target| target.replicas) })
    };
    let goes_back = Some(revision) == state.last_good() && is_astray(state);
    Ok(Goal {
        kind: if goes_back { RolloutKind::Rollback } else { RolloutKind::Update },
        revision,
        targets: merged.spec.services.iter().map(target).collect(),
        spec: Arc::new(merged.spec),
        scope: merged.selected,
        slots: None,
        warnings: merged.warnings,
    })
}

/// Where a rollback that names no revision goes.
pub fn rollback_to(state: &StackState) -> Option<RevisionNumber> {
    let good = &state.stack.good;
    match state.unfinished_rollout().filter(|open| open.kind.changes_revision()) {
        // Two people who ask for a rollback at once want one, not one and its undoing.
        Some(open) if open.kind == RolloutKind::Rollback && open.state.is_moving() => Some(open.to),
        open if open.is_some() || is_astray(state) => state.last_good(),
        _ => good.len().checked_sub(2).map(|index| good[index]),
    }
}

pub(crate) fn kept(state: &StackState, number: RevisionNumber) -> Result<&Revision, ApiError> {
    let missing = || ApiError::refused(format!("{} has no revision {number}", state.stack.name));
    state.revisions.get(&number).ok_or_else(|| missing().hint(SEE_HISTORY))
}

pub(crate) fn rollback_goal(
    state: &StackState,
    heard: &Heard,
    asked: Option<RevisionNumber>,
) -> Result<Goal, ApiError> {
    let here = stay(state, RolloutKind::Rollback)?;
    let Some(number) = asked.or_else(|| rollback_to(state)) else {
        let message = format!("{} has no earlier good revision to go back to", state.stack.name);
        return Err(ApiError::refused(message).hint(SEE_HISTORY));
    };
    let revision = kept(state, number)?;
    let target = |(name, spec): (&ServiceName, &model::spec::ServiceSpec)| {
        let is_global = spec.placement.is_global
            || state.current_service(name).is_some_and(|now| now.placement.is_global);
        let current = here.targets.get(name).map(|target| target.replicas).filter(|_| !is_global);
        let replicas = current
            .filter(|&count| check_replicas(&heard.nodes, name, spec, count).is_ok())
            .unwrap_or(spec.replicas);
        (name.clone(), Target { revision: number, replicas })
    };
    Ok(Goal {
        revision: number,
        spec: revision.spec.clone(),
        targets: revision.spec.services.iter().map(target).collect(),
        scope: revision.spec.services.keys().cloned().collect(),
        ..here
    })
}

pub(crate) fn scale_goal(
    state: &StackState,
    heard: &Heard,
    counts: &BTreeMap<ServiceName, u32>,
) -> Result<Goal, ApiError> {
    let mut goal = stay(state, RolloutKind::Update)?;
    for (name, &replicas) in counts {
        let (Some(target), Some(spec)) = (goal.targets.get_mut(name), state.current_service(name)) else {
            return Err(no_such_service(name, state.stack.targets.keys()));
        };
        if spec.placement.is_global {
            let error = ApiError::refused(format!(
                "{name} is global, so it has one slot on each node that qualifies"
            ));
            return Err(error.hint("change its constraints, or remove `deploy.mode` from the file"));
        }
        check_replicas(&heard.nodes, name, spec, replicas)?;
        target.replicas = replicas;
        goal.scope.insert(name.clone());
    }
    // A rollout that only scales may be superseded by another. Any other would lose its failure counts.
    if let Some(open) = state
        .unfinished_rollout()
        .filter(|open| open.from != Some(open.to) || open.kind != RolloutKind::Update)
    {
        let message = format!("cannot scale while rollout {} is {}", open.id, open.state);
        let hint = if open.state.is_moving() {
            "wait for it with `rollwright wait`, or change `replicas` in the file and run `rollwright up`"
        } else if !open.awaits.is_empty() {
            "go on with `rollwright promote`, or end it with `rollwright rollback`"
        } else {
            "go on with `rollwright resume`, or end it with `rollwright rollback` or a mended file"
        };
        return Err(ApiError::refused(message).hint(hint));
    }
    // It would carry on with the update that failed, and its own failure would undo that update.
    let stack = &state.stack;
    let is_settled = |(name, target): (&ServiceName, &Target)| {
        stack.origins.get(name).is_some_and(|origin| origin.revision == target.revision)
    };
    if !stack.targets.iter().all(is_settled) {
        let error = ApiError::refused(format!(
            "cannot scale, as revision {} has not been rolled out in full",
            stack.revision
        ));
        return Err(error.hint(
            "change `replicas` in the file and run `rollwright up`, or run `rollwright rollback` first",
        ));
    }
    Ok(goal)
}
