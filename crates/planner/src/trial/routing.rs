//! What the proxies are told of a trial, and what becomes of its canary's traffic once it is over.

use std::sync::Arc;

use model::ServiceName;
use model::course::{Standing, TrialRecord};
use model::port::Listen;
use model::rollout::{Direction, Phase, Rollout, RolloutKind, RolloutState, ServiceRollout};
use model::trial::{Split, Trial};

use super::findings::keep_evidence;
use super::has_passed;
use super::members::has_baseline;
use crate::journal::Journal;
use crate::leg::Leg;
use crate::{Change, StackState};

/// For the assignments of a service.
pub(crate) fn assigned(state: &StackState, record: &TrialRecord) -> Option<Arc<Trial>> {
    let split = record.split.filter(|_| state.unfinished_rollout().is_some())?;
    let canary = state.service(record.revision, &record.id.service)?.canary.as_ref()?;
    Some(Arc::new(Trial {
        id: record.id.clone(),
        edition: record.edition,
        revisions: record.revisions.clone(),
        split,
        capacity: record.capacity,
        judge: canary.judge,
        preview: if has_preview(state, record) { canary.preview.clone() } else { Default::default() },
    }))
}

/// A later rollout may give the port another use.
fn has_preview(state: &StackState, record: &TrialRecord) -> bool {
    state.unfinished_rollout().is_some_and(|open| open.id == record.id.rollout)
}

/// They are held from the start of the rollout, so that no other program takes one before its trial begins.
pub(crate) fn preview_listens(state: &StackState) -> Vec<Listen> {
    let Some(rollout) = state.unfinished_rollout().filter(|open| open.kind == RolloutKind::Update) else {
        return Vec::new();
    };
    let listen = |service: &ServiceRollout| {
        let spec = state.service(service.target?.revision, &service.name)?;
        let port = spec.canary.as_ref()?.preview.port?;
        let is_used = super::of(state, rollout, &service.name).is_some()
            || (service.phase == Phase::Waiting && Leg::of(state, rollout, service)?.expects_trial(state));
        is_used.then_some(port.listen)
    };
    rollout.services.iter().filter_map(listen).collect()
}

pub(super) fn reroute(record: TrialRecord, split: Option<Split>) -> TrialRecord {
    if record.split == split {
        return record;
    }
    TrialRecord { split, edition: record.edition + 1, followed_at: None, ..record }
}

/// Ends the judging of a service's trial, in the open step.
pub(crate) fn close(journal: &mut Journal, name: &ServiceName, standing: Standing, split: Option<Split>) {
    let Some(mut record) = journal.state.trials.get(name).cloned() else { return };
    keep_evidence(journal.heard, &mut record);
    journal.put(Change::Trial(reroute(TrialRecord { standing, ..record }, split)));
}

/// Closes the trials that their rollout has left behind, and lets go of splits that have done their work.
pub(crate) fn close_left(journal: &mut Journal) {
    let state = &*journal.state;
    let change = |record: &TrialRecord| {
        let split = split_left(state, state.unfinished_rollout(), record)?;
        (record.standing == Standing::Open || split != record.split)
            .then(|| (record.id.service.clone(), split))
    };
    let routed = state.trials.values().filter(|record| record.split.is_some());
    for (name, split) in routed.filter_map(change).collect::<Vec<_>>() {
        close(journal, &name, Standing::Closed, split);
        journal.end_step();
    }
}

/// `None` while the trial goes on, or is about to begin again.
fn split_left(state: &StackState, open: Option<&Rollout>, record: &TrialRecord) -> Option<Option<Split>> {
    let name = &record.id.service;
    let Some(open) = open.filter(|open| open.kind.changes_revision()) else { return Some(None) };
    let is_needed = !has_passed(record) || has_baseline(state, record);
    let withdrawn = Some(Split::Withdrawn);
    if open.id == record.id.rollout && open.direction == Direction::Forward {
        return (open.state == RolloutState::Paused && !open.held && is_needed).then_some(withdrawn);
    }
    let launch = |revision| state.service(revision, name).map(|spec| &spec.launch);
    let target = state.stack.targets.get(name).and_then(|target| launch(target.revision));
    let is_kept_out = if target.is_some() && target == launch(record.revision) {
        // It stays as it is until the new rollout gets to it, and begins a trial of its own or does without.
        let waits =
            open.services.iter().any(|service| service.name == *name && service.phase == Phase::Waiting);
        waits && !open.goes_back() && !has_passed(record)
    } else {
        record.split == withdrawn || !has_passed(record) || (open.goes_back() && is_needed)
    };
    Some(withdrawn.filter(|_| is_kept_out))
}

/// The trials that no status shows any more, and that have left no slot in doubt.
pub(crate) fn forget(state: &StackState) -> Vec<Change> {
    let Some(latest) = state.latest_rollout().filter(|latest| latest.state.is_final()) else {
        return Vec::new();
    };
    let is_past = |record: &&TrialRecord| {
        let name = &record.id.service;
        record.id.rollout != latest.id && state.stack.origins.get(name) == state.stack.targets.get(name)
    };
    state.trials.values().filter(is_past).map(|record| Change::DropTrial(record.id.service.clone())).collect()
}
