//! A service's slots as a grid: the fill tells the revision, and a mark tells the state.

use std::collections::BTreeMap;

use maud::{Markup, html};
use model::api::{InstanceStatus, ServiceStatus, SlotActivity, SlotStatus, StackStatus};
use model::instance::InstanceState;
use model::{RevisionNumber, SlotName, SlotNumber, words};

use crate::place::Place;

/// Up to this many slots, each cell has room for words.
const ROOMY: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Ready,
    Completed,
    /// A new instance is on its way, while the old one serves.
    Replacing,
    Starting,
    Stopping,
    Waiting,
    Stopped,
    Unknown,
    /// It runs, but fails its probe, and no rollout is waiting for it.
    Unready,
    /// An instance has ended by itself, and the next is not ready yet.
    Restarting,
    Failed,
}

impl State {
    /// It is also the class that draws it.
    fn name(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Completed => "completed",
            Self::Replacing => "replacing",
            Self::Starting => "starting",
            Self::Stopping => "stopping",
            Self::Waiting => "waiting",
            Self::Stopped => "stopped",
            Self::Unknown => "unknown",
            Self::Unready => "unready",
            Self::Restarting => "restarting",
            Self::Failed => "failed",
        }
    }
}

#[derive(Default)]
struct Slot<'a> {
    status: Option<&'a SlotStatus>,
    instances: Vec<&'a InstanceStatus>,
    /// It has no instance, and a note says why.
    is_vacant: bool,
    /// No rollout is moving its service.
    is_at_rest: bool,
    /// The revision that the rollout could not bring up in it. An older instance may still serve.
    failed_on: Option<RevisionNumber>,
}

impl Slot<'_> {
    /// The instance that is to stay.
    fn heir(&self) -> Option<&InstanceStatus> {
        let rank =
            |instance: &&InstanceStatus| (instance.state < InstanceState::Draining, instance.id.number);
        self.instances.iter().copied().max_by_key(rank)
    }

    fn revision(&self) -> Option<RevisionNumber> {
        self.failed_on.or(self.heir().map(|heir| heir.revision))
    }

    /// That of an instance beside the heir, such as the baseline's during a trial.
    fn other_revision(&self) -> Option<RevisionNumber> {
        let own = self.revision()?;
        self.instances.iter().map(|instance| instance.revision).find(|&revision| revision != own)
    }

    fn state(&self) -> State {
        let is = |test: fn(&SlotStatus) -> bool| self.status.is_some_and(test);
        match self.heir() {
            Some(heir) if !heir.node_state.is_ready() => State::Unknown,
            None if is(|status| status.stopped) => State::Stopped,
            _ if self.is_vacant || self.failed_on.is_some() || is(|status| status.failed_hook.is_some()) => {
                State::Failed
            }
            Some(heir) if heir.ready => State::Ready,
            Some(heir) if heir.state >= InstanceState::Draining => State::Stopping,
            Some(heir) if heir.state == InstanceState::Running && self.is_at_rest => State::Unready,
            Some(heir) if heir.restarts > 0 => State::Restarting,
            Some(_) if self.instances.iter().any(|instance| instance.ready) => State::Replacing,
            Some(_) => State::Starting,
            None if is(|status| status.removed) => State::Stopping,
            None if is(|status| status.activity == SlotActivity::Idle) => State::Completed,
            None if is(|status| status.activity == SlotActivity::Working) => State::Starting,
            None => State::Waiting,
        }
    }

    /// "web.1: ready on revision 2, starting on revision 3".
    fn describe(&self, name: &SlotName) -> String {
        let state = self.state();
        let is_amiss = matches!(state, State::Restarting | State::Failed);
        let own = (self.instances.is_empty() || is_amiss).then(|| state.name().to_owned());
        let instances = self.instances.iter().map(|instance| {
            format!("{} on revision {}", words::instance_state(instance).1, instance.revision)
        });
        format!("{name}: {}", words::list(own.into_iter().chain(instances)))
    }
}

fn gather<'a>(status: &StackStatus, service: &'a ServiceStatus) -> BTreeMap<SlotNumber, Slot<'a>> {
    let mut slots = BTreeMap::<SlotNumber, Slot>::new();
    for slot in &service.slots {
        slots.entry(slot.slot).or_default().status = Some(slot);
    }
    for instance in service.instances.iter().filter(|instance| instance.state != InstanceState::Ended) {
        slots.entry(instance.slot).or_default().instances.push(instance);
    }
    for number in service.notes.iter().filter_map(|note| subject(note, service)) {
        slots.entry(number).and_modify(|slot| slot.is_vacant = slot.instances.is_empty());
    }
    let moving = status.rollout.iter().filter(|rollout| rollout.state.is_moving());
    let is_at_rest = !moving.flat_map(|rollout| &rollout.services).any(|one| one.name == service.name);
    slots.values_mut().for_each(|slot| slot.is_at_rest = is_at_rest);
    // Once it has ended or turned around, its failures are the past.
    if let Some(rollout) = status.rollout.as_ref().filter(|rollout| !rollout.state.is_final())
        && let Some(progress) = rollout.services.iter().find(|one| one.name == service.name && one.failed > 0)
    {
        for failure in rollout.failures.iter().filter(|failure| failure.slot.service == service.name) {
            slots.entry(failure.slot.number).and_modify(|slot| slot.failed_on = progress.revision);
        }
    }
    slots
}

/// The slot that a note is about, which is its first word.
pub fn subject(note: &str, service: &ServiceStatus) -> Option<SlotNumber> {
    let (number, _) = note.strip_prefix(service.name.as_str())?.strip_prefix('.')?.split_once(' ')?;
    number.parse().ok().map(SlotNumber)
}

pub fn slots(status: &StackStatus, service: &ServiceStatus) -> Markup {
    let slots = gather(status, service);
    let target = status.rollout.as_ref().map(|rollout| rollout.to).or(status.revision);
    let look = |revision: Option<RevisionNumber>, state: State| {
        format!("{} {}", if revision.is_some() && revision == target { "new" } else { "old" }, state.name())
    };
    let kind = |slot: &Slot| (slot.revision(), slot.state());
    let mut counts = BTreeMap::<_, u32>::new();
    slots.values().for_each(|slot| *counts.entry(kind(slot)).or_default() += 1);
    let is_roomy = slots.len() <= ROOMY;
    html! {
        div.slots id={ "slots-" (service.name) } {
            @if slots.is_empty() {
                p.faint { "No slot has been taken up." }
            } @else {
                @if !is_roomy {
                    ul.legend aria-label="Slots by revision and state" {
                        @for (&(revision, state), count) in counts.iter().rev() {
                            li {
                                i.swatch.(look(revision, state)) {} b { (count) } " " (state.name())
                                @if let Some(revision) = revision { " on revision " (revision) }
                            }
                        }
                    }
                }
                div.grid.roomy[is_roomy].dense[!is_roomy] data-grid role="group"
                    aria-label={ "Slots of " (service.name) ". The arrow keys move between them." } {
                    @for (index, (&number, slot)) in slots.iter().enumerate() {
                        @let name = SlotName { service: service.name.clone(), number };
                        @let (revision, state) = kind(slot);
                        // An empty link is named by its title.
                        a.cell.(look(revision, state)) id={ "slot-" (name) } title=(slot.describe(&name))
                            href=(Place::Slot { stack: status.stack.clone(), slot: name.clone() })
                            tabindex=(if index == 0 { 0 } else { -1 }) data-keep="tabindex" {
                            @if is_roomy {
                                i.swatch.(look(revision, state)) {}
                                b { (number) } " "
                                span.revision { @if let Some(revision) = revision { "rev " (revision) } } " "
                                span.state {
                                    (state.name())
                                    @if let Some(other) = slot.other_revision() { " " span.other { "+ rev " (other) } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}
