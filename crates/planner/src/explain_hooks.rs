//! Says which hooks a proposal would run, and which it changes, for `plan`.

use model::hook::{HookName, Hooks};
use model::rollout::RolloutKind;
use model::spec::Launch;

use crate::leg::{Leg, Survey};
use crate::{StackState, pre_start};

/// "install hook added", "pre_start changed", "action backup removed".
pub(crate) fn differences(old: &Hooks, new: &Hooks) -> Vec<String> {
    fn difference<T: PartialEq>(what: &str, old: Option<T>, new: Option<T>) -> Option<String> {
        let how = match (old, new) {
            (old, new) if old == new => return None,
            (None, _) => "added",
            (_, None) => "removed",
            _ => "changed",
        };
        Some(format!("{what} {how}"))
    }
    fn steps<T>(steps: &[T]) -> Option<&[T]> {
        Some(steps).filter(|steps| !steps.is_empty())
    }
    let single = |name: HookName| difference(&name.to_string(), old.get(&name), new.get(&name));
    let lifecycle = [
        single(HookName::Install),
        single(HookName::Upgrade),
        difference("pre_start", steps(&old.pre_start), steps(&new.pre_start)),
        difference("post_start", steps(&old.post_start), steps(&new.post_start)),
        single(HookName::ConfigChanged),
        difference("update_status hook", old.update_status.as_ref(), new.update_status.as_ref()),
        difference("pre_stop", steps(&old.pre_stop), steps(&new.pre_stop)),
        single(HookName::Remove),
    ];
    let actions =
        new.actions.keys().chain(old.actions.keys().filter(|name| !new.actions.contains_key(*name)));
    let actions = actions.map(|name| single(HookName::Action(name.clone())));
    lifecycle.into_iter().chain(actions).flatten().collect()
}

/// What the service's slots run now: one launch that is not the target's, if there is any.
pub(crate) fn outgoing<'a>(state: &'a StackState, leg: &Leg) -> Option<&'a Launch> {
    let pins = state.occupied(&leg.name).flat_map(|slot| slot.pins());
    let other =
        pins.filter(|&pin| !leg.is_on_target(pin)).find_map(|pin| state.service(pin.revision, &leg.name));
    other.or_else(|| state.current_service(&leg.name)).map(|spec| &*spec.launch)
}

/// In the order in which they come. `update_status` is left out, as it runs at all times.
pub(crate) fn to_run(state: &StackState, leg: &Leg, survey: Survey) -> Vec<String> {
    let new = &*leg.spec.launch;
    let old = outgoing(state, leg).unwrap_or(new);
    let all_stopped = state.occupied(&leg.name).all(|slot| slot.stopped) && leg.kind.changes_revision();
    let replaces = survey.replace > survey.reload && !all_stopped;
    let is_new = replaces || survey.add > 0;
    let starts = is_new || (survey.retry > 0 && leg.kind != RolloutKind::Stop);
    let renews = matches!(leg.kind, RolloutKind::Restart | RolloutKind::Stop) && survey.retry > 0;
    let is_owed = starts && pre_start::is_owed(state, leg, new);

    let mut lines = Vec::new();
    let mut list = |runs: bool, launch: &Launch, hook: HookName, place: &str| {
        if runs && launch.hooks.get(&hook).is_some() {
            lines.push(format!("{hook}, {place}"));
        }
    };
    list(survey.add > 0, new, HookName::Install, "in each new slot");
    list(replaces && old.code() != new.code(), new, HookName::Upgrade, "in each slot");
    for (index, step) in new.hooks.pre_start.iter().enumerate() {
        let (runs, place) = match step.per_replica {
            true if replaces || is_owed => (!leg.goes_back, "in each slot"),
            true => (is_new && !leg.goes_back, "in each new slot"),
            false => (is_owed, "once"),
        };
        list(runs, new, HookName::PreStart(index), place);
    }
    for index in 0..new.hooks.post_start.len() {
        list(starts, new, HookName::PostStart(index), "after each start");
    }
    let rewrites = survey.reload > 0 && !all_stopped && !old.has_same_file_contents(new);
    list(rewrites, new, HookName::ConfigChanged, "in each slot");
    for index in 0..old.hooks.pre_stop.len() {
        list(replaces || renews || survey.remove > 0, old, HookName::PreStop(index), "before each stop");
    }
    list(survey.remove > 0, old, HookName::Remove, "in each slot that goes");
    lines
}

pub(crate) fn late_install(state: &StackState, leg: &Leg) -> Option<String> {
    let is_added = leg.spec.launch.hooks.install.is_some() && outgoing(state, leg)?.hooks.install.is_none();
    (is_added && !leg.goes_back).then(|| {
        format!("{}: its new install hook runs only in new slots, not in those that are installed", leg.name)
    })
}
