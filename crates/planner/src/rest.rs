//! Which slots are at rest: they serve, and nothing is to be done about them until a leg takes them up.
//!
//! That depends only on the slot, its reports, its revision and the nodes, and never on the time or another slot.

use std::collections::BTreeSet;
use std::sync::Arc;

use model::activity::Activity;
use model::node::SlotReport;
use model::slot::{MoveKind, MoveState, Slot};
use model::{NodeId, ServiceName, SlotName};

use crate::place::{hosts, meets};
use crate::pre_start::has_duty;
use crate::upkeep::global;
use crate::{Heard, Nodes, StackState, hooks, tidy};

/// What the slots at rest were last held against.
#[derive(Clone)]
pub(crate) struct Review {
    nodes: Arc<Nodes>,
    number: u64,
}

/// Call it before a pass, which then costs time only in the slots that are astir. Without it, each looks at all.
///
/// From then on `heard.slots` may change only through [`Heard::hear`] and [`Heard::forget`].
pub fn catch_up(state: &mut StackState, heard: &mut Heard) {
    look_over(state, heard);
    (heard.news, heard.reviews) = (Some(BTreeSet::new()), heard.reviews + 1);
    state.slots.review = Some(Review { nodes: heard.nodes.clone(), number: heard.reviews });
}

/// Afterwards the slots at rest are so by all that has been heard.
pub(crate) fn review(state: &mut StackState, heard: &Heard) {
    if !heard.is_reviewed(state) {
        look_over(state, heard);
    }
}

fn look_over(state: &mut StackState, heard: &Heard) {
    state.slots.follow(state.unfinished_rollout().map(|rollout| rollout.id));
    match heard.news_for(state) {
        Some(news) => news.iter().for_each(|name| state.slots.stir(name)),
        None => {
            state.slots.stir_all();
            heard.slots.keys().for_each(|name| state.slots.stir(name));
        }
    }
    let rests = |state: &StackState, name: &SlotName| match state.slots.get(name) {
        Some(slot) => is_at_rest(state, heard, slot),
        None => !heard.slots.contains_key(name),
    };
    let resumed_at = |name: &SlotName| heard.slots.get(name)?.resumed_at;
    let astir = state.slots.names_astir().iter();
    for name in astir.filter(|name| rests(state, name)).cloned().collect::<Vec<_>>() {
        state.slots.put_to_rest(&name, resumed_at(&name));
    }
    if state.slots.is_checked() {
        let mut names = state.slots.keys().chain(heard.slots.keys());
        let missed = names.find(|name| !state.slots.names_astir().contains(name) && !rests(state, name));
        assert_eq!(missed, None, "a slot has changed and is still at rest");
        assert!(state.slots.is_filed_rightly(resumed_at), "the index of the slots at rest is wrong");
    }
}

/// It may err toward no, which only costs time.
fn is_at_rest(state: &StackState, heard: &Heard, slot: &Slot) -> bool {
    let (Some(pin), Some(own)) = (slot.current, &slot.last_move) else { return false };
    let Some(spec) = state.service(pin.revision, &slot.name.service) else { return false };
    let nodes = &*heard.nodes;
    let is_settled = matches!(own.state, MoveState::Complete { .. })
        && own.kind != MoveKind::Remove
        && slot.previous.is_none()
        && slot.relocation.is_none()
        && !(slot.stopped || slot.is_withheld || slot.is_excused || has_duty(slot))
        && slot.stays.iter().all(|stay| stay.has_ended && !nodes.is_removed(stay.node));
    let may_stay = || {
        slot.node == pin.node
            && !nodes.is_drained(pin.node)
            && meets(nodes, pin.node, spec)
            && hosts(&spec.launch).next().is_none()
            && (!spec.placement.is_global || pin.node == global::node_of(slot))
    };
    let serves = || {
        let Some(report) = heard.slots.get(&slot.name) else { return false };
        let ready = report.instances.iter().filter(|instance| instance.ready);
        report.generation == slot.generation
            && ready.map(|instance| (instance.pin, instance.revision)).eq([(pin.id, pin.revision)])
            && !heard.is_completed(slot, pin)
            && heard.is_up(slot, pin)
            && heard.is_quiet_on(slot, pin.node)
            && !heard.is_busy(slot)
            && heard.failed_hook(slot, pin).is_none()
    };
    let is_no_news = |(node, report): (NodeId, &SlotReport)| {
        slot.noted_on(node).is_some_and(|(arrived, ends, runs)| {
            (node == pin.node || report.is_vacant())
                && report.activity == Activity::Idle
                && tidy::ends_after(report, arrived, ends).next().is_none()
                && hooks::ended_runs(report, arrived, runs).is_empty()
        })
    };
    is_settled && may_stay() && serves() && heard.reports(&slot.name).all(is_no_news)
}

impl Heard {
    /// The slots whose reports have changed since they were last reviewed, if that is known.
    fn news_for(&self, state: &StackState) -> Option<&BTreeSet<SlotName>> {
        let review = state.slots.review.as_ref()?;
        self.news
            .as_ref()
            .filter(|_| review.number == self.reviews && Arc::ptr_eq(&review.nodes, &self.nodes))
    }

    pub(crate) fn is_reviewed(&self, state: &StackState) -> bool {
        self.news_for(state).is_some_and(BTreeSet::is_empty)
    }

    /// At least the reported slots that are not at rest. Unlike the walks of a pass, it needs no review.
    pub(crate) fn astir<'a>(&'a self, state: &'a StackState) -> impl Iterator<Item = &'a SlotName> {
        let some = self.is_reviewed(state).then(|| state.slots.names_astir().iter());
        let all = some.is_none().then(|| self.slots.keys());
        some.into_iter().flatten().chain(all.into_iter().flatten())
    }

    /// [`crate::Slots::sum`], for a weight that rests on the reports. It needs no review either.
    pub(crate) fn sum(
        &self,
        state: &StackState,
        service: &ServiceName,
        weight: impl Fn(&Slot) -> usize,
    ) -> u32 {
        let sum = match self.is_reviewed(state) {
            true => state.slots.sum(service, weight),
            false => state.slots_of(service).map(weight).sum(),
        };
        u32::try_from(sum).unwrap_or(u32::MAX)
    }
}
