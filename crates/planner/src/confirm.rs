//! A person's word that a state which was restored takes over from what the nodes run.
//!
//! The slots are first rewritten to say what really runs. An ordinary rollback then brings them to the
//! stored revision, in its order and with its probes, and leaves alone those that match.

use std::sync::Arc;

use model::api::{ApiError, RollbackRequest};
use model::instance::{Instance, StopReason};
use model::node::SlotReport;
use model::slot::{Pin, PreStartDuty, Slot, Stay};
use model::spec::StackSpec;
use model::stack::Revision;
use model::{Generation, HookNumber, NodeId, RevisionNumber, RolloutId, SlotName, Timestamp};

use crate::journal::Journal;
use crate::{Change, Command, Heard, StackState, Step, accept, propose};

/// Makes a launch differ from every real one.
const STAND_IN: &str = "ROLLWRIGHT_LOST_REVISION";

/// Returns the rollout that does the rest, if one is needed. No step means that no node was ahead.
pub fn confirm(
    state: &mut StackState,
    heard: &Heard,
    now: Timestamp,
) -> Result<(Option<RolloutId>, Vec<Step>), ApiError> {
    let is_ahead = |(name, report): &(&SlotName, &SlotReport)| match state.slots.get(name) {
        Some(slot) => slot.generation < report.generation,
        None => !report.is_vacant(),
    };
    let ahead: Vec<_> = heard.slots.iter().filter(is_ahead).map(|(name, _)| name).collect();
    if ahead.is_empty() || state.stack.removal.is_some() {
        return Ok((None, Vec::new()));
    }
    let name = state.stack.name.clone();
    let Some(stored) = state.revisions.get(&state.stack.revision).cloned() else {
        return Err(ApiError::refused(format!("the store holds no revision of {name} that could take over"))
            .hint(format!("`rollwright -p {name} down` stops it, and keeps its data")));
    };
    let mut journal = Journal::new(state, heard, now);
    let newest = heard.slots.values().map(|report| report.generation).max().unwrap_or_default();
    journal.change_stack(|stack| stack.generation = stack.generation.max(newest));
    let stand_in = StandIn { number: lost_number(journal.state, heard), spec: &stored.spec };
    for name in ahead {
        take_over(&mut journal, name, &stand_in);
        journal.end_step();
    }
    let mut steps = journal.finish().steps;
    // A rollback would take its place, and so pass over a canary or a pause.
    if let Some(open) = state.unfinished_rollout() {
        return Ok((Some(open.id), steps));
    }
    let back = Command::Rollback(RollbackRequest { request: None, revision: Some(stored.number) });
    let Ok(proposal) = propose(state, heard, &back) else { return Ok((None, steps)) };
    let (rollout, more) = accept(state, heard, proposal, now);
    steps.extend(more);
    Ok((rollout, steps))
}

/// A revision for the pins whose own was made after the backup. Their nodes keep the launches that they have.
struct StandIn<'a> {
    number: RevisionNumber,
    spec: &'a StackSpec,
}

impl StandIn<'_> {
    fn revision(&self, journal: &mut Journal) -> RevisionNumber {
        if !journal.state.revisions.contains_key(&self.number) {
            let mut spec = self.spec.clone();
            for service in spec.services.values_mut() {
                Arc::make_mut(&mut service.launch)
                    .environment
                    .insert(STAND_IN.into(), self.number.to_string());
            }
            journal.put(Change::Revision(Revision {
                number: self.number,
                created_at: journal.now,
                spec: spec.into(),
            }));
        }
        self.number
    }
}

/// No later revision then takes a number that an instance already carries.
fn lost_number(state: &StackState, heard: &Heard) -> RevisionNumber {
    let unused = state.revisions.keys().next_back().map(|last| last.next());
    let running = heard.slots.values().flat_map(|report| &report.instances).map(|instance| instance.revision);
    running.chain(unused).max().unwrap_or_default()
}

fn take_over(journal: &mut Journal, name: &SlotName, stand_in: &StandIn) {
    let heard = journal.heard;
    let before = journal.state.slots.get(name).cloned().unwrap_or_else(|| Slot::vacant(name.clone()));
    let generation = journal.state.stack.generation.next();
    let current = match serving(heard, name).filter(|_| stand_in.spec.services.contains_key(&name.service)) {
        Some((node, instance)) => Some(match before.pins().find(|pin| pin.id == instance.pin) {
            Some(stored) => Pin { node, ..stored },
            None => {
                let is_known = instance.revision != stand_in.number
                    && journal.state.service(instance.revision, &name.service).is_some();
                Pin {
                    id: instance.pin,
                    revision: if is_known { instance.revision } else { stand_in.revision(journal) },
                    exclusive: false,
                    completed: false,
                    pre_start: PreStartDuty::None,
                    reloads: false,
                    node,
                }
            }
        }),
        None => before.current.map(|pin| Pin { id: generation, exclusive: true, reloads: false, ..pin }),
    };
    let first_heard = heard.reports(name).next().map(|(node, _)| node);
    let node = current.map(|pin| pin.node).or(first_heard).unwrap_or(before.node);
    let has_moved = node != before.node;
    let mut others: Vec<_> = before.nodes().chain(heard.reports(name).map(|(node, _)| node)).collect();
    others.sort();
    others.dedup();
    let stay = |node| Stay {
        node,
        arrived: Generation(0),
        ends_noted: 0,
        hooks_noted: HookNumber(0),
        revision: current.or(before.current).map(|pin| pin.revision),
        has_ended: false,
    };
    let slot = Slot {
        generation,
        current,
        previous: None,
        stop_reason: if current.is_some() { StopReason::Replaced } else { StopReason::Removed },
        last_move: before.last_move.clone().filter(|_| current == before.current),
        node,
        arrived: if has_moved { current.map_or(generation, |pin| pin.id) } else { before.arrived },
        ends_noted: if has_moved { 0 } else { before.ends_noted },
        hooks_noted: if has_moved { HookNumber(0) } else { before.hooks_noted },
        stays: others.into_iter().filter(|other| *other != node).map(stay).collect(),
        // The data that counts is where the slot ran last.
        home: if before.home != NodeId::NOWHERE && current.is_some() { node } else { before.home },
        is_withheld: false,
        relocation: None,
        ..before
    };
    journal.change_stack(|stack| stack.generation = generation);
    journal.put(Change::Slot(slot));
}

/// Of the instances of assigned pins, the one that is best kept.
fn serving<'a>(heard: &'a Heard, name: &SlotName) -> Option<(NodeId, &'a Instance)> {
    let latest = heard.reports(name).flat_map(|(node, report)| {
        report.pins.iter().filter_map(move |pin| Some((node, report.generation, report.latest(pin.id)?)))
    });
    let best = latest.max_by_key(|(_, generation, instance)| (*generation, instance.ready, instance.pin));
    best.map(|(node, _, instance)| (node, instance))
}
