//! What every node is told about who serves a stack.

use std::collections::{BTreeMap, BTreeSet};

use model::directory::{Counts, Listing, Listings, Offer, Terms};
use model::slot::{MoveState, Pin, Slot};
use model::spec::Completion;
use model::{NodeId, RevisionNumber, ServiceName};

use crate::assignment::{hold_until, trials};
use crate::{Heard, StackState};

type Presence = BTreeMap<NodeId, Counts>;

pub fn listings(state: &StackState, heard: &Heard) -> Listings {
    let (mut trials, mut listings) = (trials(state), Listings::new());
    for name in state.service_names() {
        let (slots, is_reviewed) = (&state.slots, heard.is_reviewed(state));
        let whole = || presence(heard, std::iter::empty(), state.slots_of(&name));
        let nodes = if is_reviewed {
            presence(heard, slots.at_rest_of(&name), slots.astir_of(&name))
        } else {
            whole()
        };
        let held = |slot| hold_until(state, slot);
        let hold_until = slots.latest_of(&name).filter_map(held).max();
        if slots.is_checked() {
            let all_held = state.slots_of(&name).filter_map(held).max();
            assert_eq!((&nodes, hold_until), (&whole(), all_held), "the slots at rest are listed wrongly");
        }
        let offers = offers(state, &name, &nodes);
        if offers.is_empty() {
            continue;
        }
        let listing =
            Listing { terms: Terms { offers, trial: trials.remove(&name) }.into(), hold_until, nodes };
        listings.insert(name, listing.into());
    }
    listings
}

/// Of what runs, what is wanted and the way back, as with [`crate::listens`].
fn offers(state: &StackState, name: &ServiceName, nodes: &Presence) -> BTreeMap<RevisionNumber, Offer> {
    let stack = &state.stack;
    let way_back = stack.origins.get(name).filter(|_| state.unfinished_rollout().is_some());
    let wanted = stack.targets.get(name).into_iter().chain(way_back).filter(|_| stack.removal.is_none());
    let running = nodes.values().flat_map(Counts::keys).copied();
    let revisions: BTreeSet<_> = wanted.map(|target| target.revision).chain(running).collect();
    let offer = |revision| {
        let launch = &state.service(revision, name)?.launch;
        let offer = Offer::of(launch);
        (launch.completion != Completion::Required && !offer.declared.is_empty()).then_some((revision, offer))
    };
    revisions.into_iter().filter_map(offer).collect()
}

/// Each slot at rest serves.
fn presence<'a>(
    heard: &Heard,
    resting: impl Iterator<Item = (NodeId, RevisionNumber, u32)>,
    others: impl Iterator<Item = &'a Slot>,
) -> Presence {
    // A node that the manager has given up on may still be in reach of the others, and is better than none.
    let (mut nodes, mut last_resort) = (Presence::new(), Presence::new());
    let add = |to: &mut Presence, node, revision, ready: u32| {
        *to.entry(node).or_default().entry(revision).or_default() += ready;
    };
    resting.for_each(|(node, revision, count)| add(&mut nodes, node, revision, count));
    for slot in others.filter(|slot| slot.current.is_some() && !slot.stopped) {
        for pin in slot.pins().filter(|pin| !pin.completed && heard.nodes.record(pin.node).is_some()) {
            let to = if heard.nodes.is_down(pin.node) { &mut last_resort } else { &mut nodes };
            add(to, pin.node, pin.revision, 0);
            if let Some(revision) = serves(heard, slot, pin) {
                add(to, pin.node, revision, 1);
            }
        }
        // A node that is not heard does not know that the slot has left it.
        let has_left = |node| slot.pins().all(|pin| pin.node != node);
        for stay in slot.stays.iter().filter(|stay| !stay.has_ended && has_left(stay.node)) {
            let is_unheard = heard.nodes.is_silent(stay.node) || heard.nodes.is_down(stay.node);
            if let Some(revision) = stay.revision.filter(|_| is_unheard) {
                add(&mut last_resort, stay.node, revision, 1);
            }
        }
    }
    if nodes.values().flat_map(Counts::values).all(|ready| *ready == 0) {
        for (node, counts) in last_resort {
            counts.into_iter().for_each(|(revision, ready)| add(&mut nodes, node, revision, ready));
        }
    }
    nodes
}

/// The revision under which the pin's node has an instance of it ready. It may have yet to hear of a new number.
fn serves(heard: &Heard, slot: &Slot, pin: Pin) -> Option<RevisionNumber> {
    let Some(report) = heard.report_on(pin.node, &slot.name) else {
        // A new leader takes it that a node still serves what it had proved. If not, its proxy says so.
        let is_unproved = slot.current == Some(pin)
            && (slot.is_withheld
                || slot.is_relocating()
                || slot
                    .last_move
                    .as_ref()
                    .is_some_and(|own| matches!(own.state, MoveState::Starting | MoveState::Failed(_))));
        return (!heard.nodes.is_heard(pin.node) && !is_unproved).then_some(pin.revision);
    };
    let is_taken_over = |other| pin.reloads && slot.pins().all(|pin| pin.id != other);
    let mut ready = report.instances.iter().filter(|instance| instance.ready);
    ready.find(|instance| instance.pin == pin.id || is_taken_over(instance.pin)).map(|found| found.revision)
}

#[cfg(test)]
mod tests;
