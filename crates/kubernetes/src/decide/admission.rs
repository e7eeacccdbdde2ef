//! How a set comes under the controller, stays under it through others' writes, and leaves.

use k8s_openapi::api::apps::v1::StatefulSet;
use model::Timestamp;

use super::progress::{ABOVE_ALL, Progress, State};
use super::view::{self, ENABLED, Mode, PROGRESS, REASON, STATE, Strategy};
use super::{REQUEST, Write, quarks};

/// Whether it has opted in, or still bears what must be given back.
pub fn is_managed(set: &StatefulSet) -> bool {
    view::mode(set).is_some() || bears_marks(set)
}

fn bears_marks(set: &StatefulSet) -> bool {
    [PROGRESS, STATE].iter().any(|key| view::annotation(set, key).is_some())
}

/// What the webhook changes in a set that is being created or updated. Never its template.
pub fn admit(old: Option<&StatefulSet>, new: &StatefulSet, now: Timestamp) -> Option<Write> {
    let mode = view::mode(new)?;
    let mut strategy = Strategy::of(new);
    let (before, after) = (old.and_then(Progress::read), Progress::read(new));
    // The controller records each partition that it writes.
    if old.is_some()
        && after != before
        && after.as_ref().is_some_and(|after| after.partition == strategy.partition)
    {
        return None;
    }
    let mut write = Write::default();
    let mut put = |key: &str, value: &str| write.annotations.insert(key.to_owned(), Some(value.to_owned()));
    if let Some(old) = old.filter(|_| before.is_some() && after.is_none()) {
        for key in [PROGRESS, STATE, REASON, quarks::STATE, quarks::START_TIME] {
            view::annotation(old, key).and_then(|value| put(key, value));
        }
    }
    let is_changed = old.is_none_or(|old| view::template(old) != view::template(new));
    let held = old.filter(|_| before.is_some()).and_then(|old| Strategy::of(old).partition);
    match (mode, old) {
        (Mode::Quarks, _) if is_changed => {
            let existing =
                old.and_then(|old| old.status.as_ref()).map_or(0, |status| view::count(status.replicas));
            let existing = existing.max(before.as_ref().map_or(0, quarks::known_size));
            strategy.partition = Some(existing.min(view::replicas(new)));
            put(quarks::STATE, if old.is_some() { State::Pending } else { State::CanaryUpscale }.name());
            put(quarks::START_TIME, &quarks::start_time(now));
        }
        // Whoever sets the state by hand means the partition that comes with it.
        (Mode::Quarks, Some(old))
            if quarks::state(new).is_some_and(|state| Some(state) != quarks::state(old)) => {}
        (Mode::Quarks, _) => {
            strategy.partition = strategy.partition.map(|found| found.max(held.unwrap_or(0)))
        }
        (Mode::Own, _) => {
            let least = held.filter(|_| !is_changed).unwrap_or(ABOVE_ALL);
            strategy.partition = strategy.partition.map(|found| found.max(least));
        }
    }
    write.strategy = strategy.change(new);
    // A new set that is a copy of another has not made that one's progress.
    if before.is_none() && (write.strategy.is_some() || (old.is_none() && after.is_some())) {
        let first = after.map_or_else(|| Progress::first(new), Progress::anew);
        let progress = Progress { partition: strategy.partition, ..first };
        write.annotations.insert(PROGRESS.to_owned(), Some(progress.text()));
    }
    changes(new, write)
}

/// Opts the set out, and gives its partition back.
pub fn release(set: &StatefulSet) -> Option<Write> {
    if !is_managed(set) {
        return None;
    }
    let mut write = give_back(set).unwrap_or_default();
    write.annotations.extend([ENABLED, quarks::ENABLED].map(|key| (key.to_owned(), None)));
    changes(set, write)
}

/// Undoes all that the controller has written.
pub fn give_back(set: &StatefulSet) -> Option<Write> {
    if !bears_marks(set) {
        return None;
    }
    let mut strategy = Strategy::of(set);
    let progress = Progress::read(set);
    // Any other partition came with the write that opted out.
    let is_ours = progress.as_ref().is_none_or(|progress| progress.partition == strategy.partition);
    let progress = progress.unwrap_or_default();
    if is_ours || strategy.partition == Some(ABOVE_ALL) {
        strategy.partition = strategy.partition.map(|_| progress.own_partition);
    }
    if let Some(displaced) =
        progress.displaced.filter(|it| strategy.max_unavailable.as_ref() == Some(&it.asked))
    {
        strategy.max_unavailable = displaced.own;
    }
    let of_quarks = [quarks::STATE, quarks::START_TIME].into_iter().filter(|_| progress.quarks.is_some());
    let keys = [PROGRESS, STATE, REASON, REQUEST].into_iter().chain(of_quarks);
    let annotations = keys.map(|key| (key.to_owned(), None)).collect();
    changes(set, Write { annotations, strategy: strategy.change(set), template: None })
}

/// Without what the set has already.
fn changes(set: &StatefulSet, mut write: Write) -> Option<Write> {
    write.annotations.retain(|key, value| view::annotation(set, key) != value.as_deref());
    (write != Write::default()).then_some(write)
}
