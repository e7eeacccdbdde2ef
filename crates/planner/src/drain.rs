//! What keeps a node from being drained.

use model::slot::Slot;
use model::{NodeId, SlotName};

use crate::place::{Placer, binding};
use crate::upkeep::relocate::{self, Hold};
use crate::{Heard, StackState};

/// A slot that is still on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remaining {
    pub slot: SlotName,
    /// A whole statement that names the slot.
    pub why: String,
    /// Its data is there, so it leaves only on a person's word.
    pub is_stateful: bool,
    /// Waiting will not mend it: it needs that word, or no node fits it, or its replacement has failed.
    pub is_stuck: bool,
}

/// The stack's slots that keep the node from being empty. Completed work does not, nor what a down node has yet to stop.
pub fn remaining(state: &StackState, heard: &Heard, node: NodeId) -> Vec<Remaining> {
    let mut placer = Placer::default();
    let is_there = |slot: &&Slot| match slot.pins().find(|pin| pin.node == node) {
        Some(pin) => !heard.is_spent(slot, pin) || slot.previous.is_some(),
        None if is_on_its_way(heard, slot, node) => true,
        None => {
            slot.nodes().any(|other| other == node)
                && !heard.is_quiet_on(slot, node)
                && (slot.is_withheld || !heard.nodes.is_down(node))
        }
    };
    let remaining = |slot: &Slot| {
        let mut pins = slot.pins().filter(|pin| pin.node == node || slot.is_withheld);
        let is_stateful = pins.any(|pin| {
            let spec = state.service(pin.revision, &slot.name.service);
            spec.is_some_and(|spec| spec.launch.is_stateful() && !spec.placement.is_global)
        });
        let (why, is_stuck) = why(state, heard, &mut placer, slot, node);
        Remaining { slot: slot.name.clone(), why: format!("{} {why}", slot.name), is_stateful, is_stuck }
    };
    state.slots.values().filter(is_there).map(remaining).collect()
}

/// Stop-first, it has left the node and is not up yet. Draining the next node now would take a second replica down.
fn is_on_its_way(heard: &Heard, slot: &Slot, node: NodeId) -> bool {
    slot.is_relocating()
        && !slot.is_withheld
        && slot.previous.is_none()
        && slot.stays.last().is_some_and(|stay| stay.node == node)
        && heard.nodes.is_heard(slot.node)
}

fn why(state: &StackState, heard: &Heard, placer: &mut Placer, slot: &Slot, node: NodeId) -> (String, bool) {
    let (here, is_down) = (heard.nodes.describe(node), heard.nodes.is_down(node));
    let Some(pin) = slot.pins().find(|pin| pin.node == node) else {
        return match heard.nodes.is_heard(node) {
            _ if is_on_its_way(heard, slot, node) => {
                (format!("is starting on {}", heard.nodes.describe(slot.node)), false)
            }
            true => ("is stopping".to_owned(), false),
            false => (format!("waits for {here} to confirm that it has stopped"), is_down),
        };
    };
    if slot.is_relocating() {
        return (format!("is starting on {}", heard.nodes.describe(slot.node)), false);
    }
    let wish = relocate::wish(state, heard, slot, pin);
    let keeps_data = crate::place::is_stateful(state, slot, pin.revision);
    match relocate::hold(state, heard, slot) {
        Some(Hold::Data) if binding(state, heard, slot, pin.revision) == Some(node) => {
            return (
                format!("keeps data on {here}; `--move-stateful` starts it elsewhere without that data"),
                true,
            );
        }
        Some(Hold::Unheard) if is_down && keeps_data => {
            return (
                format!("may still run on {here}, which is down; only `node rm --force` moves it now"),
                true,
            );
        }
        Some(Hold::Unheard) if is_down => {}
        Some(Hold::Unheard) => return ("waits for a node that is silent".to_owned(), false),
        Some(Hold::Rollout(id)) => {
            let is_paused = state.moving_rollout().is_none();
            return (
                format!("waits for rollout {id}{}", if is_paused { ", which is paused" } else { "" }),
                is_paused,
            );
        }
        Some(Hold::Job) => return ("is a job, and is left to complete".to_owned(), false),
        Some(Hold::Data) | None => {}
    }
    if let Some(failure) = slot.relocation.as_ref().and_then(|relocation| relocation.failure.as_ref()) {
        let there = heard.nodes.describe(failure.node);
        return (format!("stays for now, as its replacement on {there} {}", failure.cause), true);
    }
    let spec = state.service(pin.revision, &slot.name.service);
    if let Some(host) = spec.and_then(|spec| crate::place::host_of(state, slot, spec)) {
        return (format!("follows {}", host.name), false);
    }
    if placer.find(state, heard, wish).is_none() {
        let refusal = placer.refusal(state, heard, wish);
        return (format!("fits on no other node: {}", refusal.why), !refusal.is_for_now);
    }
    ("waits its turn, as its service's parallelism and availability allow no further move".to_owned(), false)
}
