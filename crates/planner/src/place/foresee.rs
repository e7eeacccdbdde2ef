//! Tries a proposal's placement out, so that `plan` says what will not fit before anything is touched.

use std::collections::{BTreeMap, BTreeSet};

use model::api::ApiError;
use model::container::Source;
use model::policy::Order;
use model::rollout::RolloutKind;
use model::slot::{Pin, Slot};
use model::stack::Revision;
use model::{NodeId, ServiceName, Timestamp};

use super::{Placer, Wish};
use crate::goal::Goal;
use crate::leg::Leg;
use crate::work::Work;
use crate::{Heard, StackState};

/// A copy of the stack on which slots are put at once, as if all went well.
struct Sketch<'a> {
    state: StackState,
    heard: &'a Heard,
    placer: Placer,
    warnings: Vec<String>,
}

/// Makes stop-first what has no room for start-first, unless the file asks for that. Returns the warnings.
pub(crate) fn foresee(
    state: &StackState,
    heard: &Heard,
    goal: &Goal,
    work: &mut BTreeMap<ServiceName, Work>,
) -> Result<Vec<String>, ApiError> {
    if heard.nodes.is_alone() || goal.kind == RolloutKind::Stop {
        return Ok(Vec::new());
    }
    let mut state = StackState {
        stack: state.stack.clone(),
        revisions: state.revisions.clone(),
        slots: state.slots.clone(),
        trials: state.trials.clone(),
        ..StackState::new(state.stack.name.clone())
    };
    let revision =
        Revision { number: goal.revision, created_at: Timestamp::default(), spec: goal.spec.clone() };
    state.revisions.insert(goal.revision, revision);
    state.stack.targets.clone_from(&goal.targets);
    let mut sketch = Sketch { state, heard, placer: Placer::default(), warnings: Vec::new() };
    for work in work.values_mut() {
        sketch.try_out(work)?;
    }
    if heard.nodes.0.len() > 1 {
        sketch.warnings.extend(shared_volumes(work));
    }
    Ok(sketch.warnings)
}

impl Sketch<'_> {
    fn try_out(&mut self, Work { leg, survey }: &mut Work) -> Result<(), ApiError> {
        let (heard, name) = (self.heard, leg.name.clone());
        let spec = &leg.spec;
        if spec.placement.is_global && super::candidates(&heard.nodes, spec).next().is_none() {
            self.warnings
                .push(format!("{name}: no node qualifies for it, so it runs nowhere until one does"));
        }
        let excess: BTreeSet<_> =
            leg.excess(&self.state, heard).iter().map(|slot| slot.name.number).collect();
        let is_due = |slot: &&Slot| !excess.contains(&slot.name.number) && leg.needs_move(heard, slot);
        let mut due: Vec<Slot> = leg.wanted(&self.state).filter(is_due).cloned().collect();
        if let Some(wait) = due.iter().find_map(|slot| heard.node_wait(slot)) {
            self.warnings.push(format!("{name}: it will be {wait}"));
        }
        due.retain(|slot| heard.unheard(slot).is_none() && leg.needs_node(heard, slot));
        if let Some(why) = self.cramped_because(leg, &due) {
            if leg.insists_on_start_first() {
                let error = ApiError::refused(format!(
                    "{name} cannot be start-first, as no node has room for an extra instance: {why}"
                ));
                return Err(error.hint("use `order: stop-first`, or make room on a node").about(&name, None));
            }
            self.warnings.push(format!(
                "{name}: it goes stop-first, as no node has room for an extra instance: {why}"
            ));
            leg.cramp();
        }
        if survey.add > 0 {
            due.extend(leg.vacancies(&self.state, heard));
        }
        // A guest's place follows from its host's, which is known only once that runs.
        let is_guest = |slot: &Slot| super::host_of(&self.state, slot, &leg.spec).is_some();
        due.retain(|slot| !is_guest(slot));
        let (mut unplaced, mut first) = (0, None);
        for slot in due {
            let wish = Wish::new(&slot, leg.revision_for(&slot), None);
            let found = self.placer.find(&self.state, heard, wish);
            match found.or_else(|| self.tolerates(leg, wish)) {
                Some(node) => {
                    self.put(Slot { current: Some(pin(wish, node)), previous: None, ..slot.clone() })
                }
                None => {
                    unplaced += 1;
                    first.get_or_insert_with(|| {
                        (slot.name.clone(), self.placer.refusal(&self.state, heard, wish).why)
                    });
                }
            }
        }
        if let Some((slot, why)) = first {
            let more = if unplaced > 1 { format!(" and {} more", unplaced - 1) } else { String::new() };
            self.warnings.push(format!("{name}: {slot}{more} cannot be placed: {why}"));
        }
        Ok(())
    }

    /// Why some slot that could be replaced has no room for both of its instances, if that is so.
    fn cramped_because(&mut self, leg: &Leg, due: &[Slot]) -> Option<String> {
        let heard = self.heard;
        let serving = due.iter().filter_map(|slot| Some((slot, leg.overlap(heard, slot)?)));
        // The old instances of a canary stay until it has passed, and the others go one by one.
        let together =
            if leg.order == Order::StartFirst { leg.largest_canary(&self.state, heard) } else { 0 };
        let (mut held, mut why) = (Vec::new(), None);
        for (slot, old) in serving {
            let wish = Wish::new(slot, leg.revision_for(slot), Some(old));
            match self.placer.find(&self.state, heard, wish) {
                Some(node) if held.len() < together => {
                    self.put(Slot { current: Some(pin(wish, node)), previous: Some(old), ..slot.clone() });
                    held.push(slot);
                    if held.len() == together {
                        held.iter().for_each(|&slot| self.put(slot.clone()));
                    }
                }
                Some(_) => {}
                // A slot that has to leave its node cannot wait for the room that the canary's old instances take up.
                None if !(self.needs_stop_first(leg, wish)
                    || (leg.is_over_cap(slot) && (1..together).contains(&held.len()))) => {}
                None => {
                    why = Some(self.placer.refusal(&self.state, heard, wish).why);
                    break;
                }
            }
        }
        held.into_iter().for_each(|slot| self.put(slot.clone()));
        why
    }

    fn tolerates(&mut self, leg: &Leg, wish: Wish) -> Option<NodeId> {
        self.placer.tolerates(&self.state, self.heard, wish).filter(|_| !leg.is_over_cap(wish.slot))
    }

    /// For a wish that no node fits.
    fn needs_stop_first(&mut self, leg: &Leg, wish: Wish) -> bool {
        let alone = Wish { beside: None, ..wish };
        self.placer.find(&self.state, self.heard, alone).is_some()
            || (self.tolerates(leg, wish).is_none() && self.tolerates(leg, alone).is_some())
    }

    fn put(&mut self, slot: Slot) {
        self.placer.replace(&self.state, self.heard, self.state.slots.get(&slot.name), &slot);
        self.state.slots.insert(slot.name.clone(), slot);
    }
}

fn pin(wish: Wish, node: NodeId) -> Pin {
    Pin::new(wish.slot.generation.next(), wish.revision, node)
}

/// A volume of one name is another on each node, unless a driver says otherwise.
fn shared_volumes(work: &BTreeMap<ServiceName, Work>) -> Vec<String> {
    let mut users: BTreeMap<&str, Vec<&Work>> = BTreeMap::new();
    for work in work.values().filter(|work| !work.leg.spec.placement.is_global) {
        for mount in work.leg.spec.launch.container().iter().flat_map(|container| &container.mounts) {
            if let Source::Volume { volume, .. } = &mount.source
                && !volume.name.contains("{{")
            {
                users.entry(&volume.key).or_default().push(work);
            }
        }
    }
    let warning = |(volume, mut users): (&str, Vec<&Work>)| {
        users.dedup_by_key(|work| work.leg.name.clone());
        let slots: u32 = users.iter().map(|work| work.leg.target.replicas).sum();
        let is_free = users.iter().any(|work| work.leg.spec.placement.constraints.is_empty());
        let names: Vec<_> = users.iter().map(|work| work.leg.name.as_str()).collect();
        (slots > 1 && is_free && users.iter().any(|work| work.survey.add > 0)).then(|| {
            format!(
                "{}: each node has a volume {volume} of its own; if the slots must share its data, constrain them to one node",
                names.join(", ")
            )
        })
    };
    users.into_iter().filter_map(warning).collect()
}
