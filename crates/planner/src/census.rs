//! Counts a service's slots for the metrics. Between passes it does not walk those that are at rest.

use std::collections::BTreeMap;

use model::slot::Slot;
use model::{RevisionNumber, ServiceName};

use crate::{Heard, StackState, replicas};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Census {
    pub wanted: u32,
    /// A slot with two ready instances counts once, for the newer pin.
    pub ready: BTreeMap<RevisionNumber, u32>,
    /// Wanted, and neither ready, completed nor stopped on request.
    pub missing: u32,
}

pub fn census(state: &StackState, heard: &Heard) -> BTreeMap<ServiceName, Census> {
    let mut revisions: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let targets = state.stack.targets.iter().map(|(service, target)| (service, target.revision));
    for (service, revision) in state.pinned().into_iter().chain(targets) {
        revisions.entry(service).or_default().push(revision);
    }
    let serving = |slot: &Slot| {
        let mut pins = slot.current.into_iter().chain(slot.previous);
        pins.find(|&pin| heard.is_ready(slot, pin)).map(|pin| pin.revision)
    };
    let of = |(service, mut revisions): (&ServiceName, Vec<RevisionNumber>)| {
        revisions.sort_unstable();
        revisions.dedup();
        let ready_on = |revision| heard.sum(state, service, |slot| (serving(slot) == Some(revision)).into());
        let wanted = replicas(state, heard, service);
        let census = Census {
            wanted,
            ready: revisions.into_iter().map(|revision| (revision, ready_on(revision))).collect(),
            missing: wanted.saturating_sub(heard.sum(state, service, |slot| heard.is_available(slot).into())),
        };
        (service.clone(), census)
    };
    revisions.into_iter().map(of).collect()
}
