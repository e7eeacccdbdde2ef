//! Tells every node who serves what: all of it on a new link, and then the changes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::directory::{Directory, Listings, Update};
use model::node::ToAgent;
use model::{NodeId, StackName};
use planner::{Heard, StackState};
use tokio::time::Instant;

use crate::nodes::Nodes;

/// What a round of changes costs, and so how far apart rounds are while they keep coming.
const PER_NODE: Duration = Duration::from_millis(2);
const PER_SLOT: Duration = Duration::from_micros(20);
/// Well within the 10 s for which a proxy holds a request that no listed node admits.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// So many rounds go out at once after a lull, so that a small rollout never waits.
const BURST: u32 = 16;

#[derive(Default)]
pub(crate) struct Announcer {
    /// As the nodes were told.
    directory: Directory,
    /// The store was lost or restored, so what the nodes have of these is nearer the truth.
    unknown: BTreeSet<StackName>,
    touched: BTreeSet<StackName>,
    /// Whether a node has been greeted.
    has_begun: bool,
    pace: Pace,
}

#[derive(Default)]
struct Pace {
    paid_until: Option<Instant>,
    next: Option<Instant>,
}

/// A stack's state and reports, unless it is gone.
pub(crate) trait Stacks<'a>: Fn(&StackName) -> Option<(&'a StackState, &'a Heard)> {}
impl<'a, F: Fn(&StackName) -> Option<(&'a StackState, &'a Heard)>> Stacks<'a> for F {}

impl Announcer {
    /// The stack's listings may have changed, or it is gone.
    pub fn touch(&mut self, stack: &StackName, nodes: &Nodes) {
        if !is_alone(nodes) {
            self.touched.insert(stack.clone());
        }
    }

    /// Call it before a pass's assignments go out: a node should know of a successor before it lets go.
    pub fn pass(&mut self, state: &StackState, heard: &Heard, nodes: &mut Nodes) {
        self.touch(&state.stack.name, nodes);
        // With others waiting, they all go together.
        if self.touched.len() == 1 {
            self.flush(|_| Some((state, heard)), nodes);
        }
    }

    pub fn next(&self) -> Option<Instant> {
        (!self.touched.is_empty()).then(|| self.pace.next.unwrap_or_else(Instant::now))
    }

    pub fn flush<'a>(&mut self, stacks: impl Stacks<'a>, nodes: &mut Nodes) {
        if !self.touched.is_empty() && self.pace.allows(Instant::now()) {
            self.round(stacks, nodes);
        }
    }

    /// Call it before `greet` for each stack with new reports. They may show that its listings are outdated.
    pub fn doubt(&mut self, state: &StackState, heard: &Heard) {
        if self.has_begun && is_behind(state, heard) {
            self.directory.stacks.remove(&state.stack.name);
            self.unknown.insert(state.stack.name.clone());
        }
    }

    /// For a new link. `all` names every stack.
    pub fn greet<'a>(
        &mut self,
        id: NodeId,
        all: impl Iterator<Item = &'a StackName>,
        stacks: impl Stacks<'a>,
        nodes: &mut Nodes,
    ) {
        if is_alone(nodes) {
            return;
        }
        // A new leader must not say that a stack is gone because it has yet to get to it.
        if !self.has_begun {
            self.touched.extend(all.cloned());
            self.round(stacks, nodes);
            self.has_begun = true;
        }
        nodes.send(id, ToAgent::Directory(self.whole(nodes).into()));
    }

    fn whole(&self, nodes: &Nodes) -> Update {
        self.directory.whole(self.unknown.clone(), nodes.now())
    }

    fn round<'a>(&mut self, stacks: impl Stacks<'a>, nodes: &mut Nodes) {
        let (mut changes, mut slots, mut has_learnt) = (Vec::new(), 0, false);
        for name in std::mem::take(&mut self.touched) {
            let listings = match stacks(&name) {
                Some((state, heard)) if is_behind(state, heard) => {
                    self.directory.stacks.remove(&name);
                    self.unknown.insert(name);
                    continue;
                }
                Some((state, heard)) => {
                    slots += state.slots.len();
                    planner::listings(state, heard)
                }
                None => Listings::new(),
            };
            has_learnt |= self.unknown.remove(&name);
            changes.extend(self.directory.replace(&name, listings));
        }
        if !self.has_begun || (changes.is_empty() && !has_learnt) {
            return self.pace.pay(Instant::now(), 0, slots);
        }
        let update = Arc::new(match has_learnt {
            true => self.whole(nodes),
            false => Update { at: nodes.now(), keeps_only: None, changes },
        });
        let ids: Vec<_> = nodes.all().map(|member| member.record.id).collect();
        self.pace.pay(Instant::now(), ids.len(), slots);
        ids.into_iter().for_each(|id| nodes.send(id, ToAgent::Directory(update.clone())));
    }
}

fn is_behind(state: &StackState, heard: &Heard) -> bool {
    state.stack.removal.is_none() && heard.is_ahead_of(state)
}

fn is_alone(nodes: &Nodes) -> bool {
    nodes.only().is_some_and(|member| member.record.contact.is_none())
}

impl Pace {
    fn allows(&self, now: Instant) -> bool {
        self.next.is_none_or(|next| next <= now)
    }

    fn pay(&mut self, now: Instant, nodes: usize, slots: usize) {
        let times = |each: Duration, count: usize| each.saturating_mul(count.try_into().unwrap_or(u32::MAX));
        let cost = LONGEST_PAUSE.min(times(PER_NODE, nodes) + times(PER_SLOT, slots));
        let paid_until = self.paid_until.map_or(now, |until| until.max(now)) + cost;
        let owed = (paid_until - now).saturating_sub(cost * BURST);
        *self = Self { paid_until: Some(paid_until), next: Some(now + owed.min(cost)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a minute with news in every millisecond.
    fn rounds(nodes: usize, slots: usize) -> usize {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let instants = (0..60_000).map(|ms| start + Duration::from_millis(ms));
        instants.filter(|&now| pace.allows(now).then(|| pace.pay(now, nodes, slots)).is_some()).count()
    }

    #[test]
    fn rounds_grow_rarer_with_the_cluster_but_never_stop() {
        assert!(rounds(5, 20) > 5_000);
        assert!((35..45).contains(&rounds(1_000, 30_000)));
        assert!(rounds(2_000, 1_000_000) >= 20 + BURST as usize);
    }
}
