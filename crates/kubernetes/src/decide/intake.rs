//! Takes in what has changed about a set: that it opted in, its template, its settings.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::drive::Drive;
use super::pass::{Need, Pass, shortened};
use super::progress::{ABOVE_ALL, Displaced, Kept, Kind, Rollout, State, Status};
use super::settings::{self, Settings};
use super::view::{self, Strategy};
use super::{requests, watch};

/// A set's annotations have 256 KiB in all. This leaves room for the watches, and for a copy by kubectl.
const KEPT_BYTES: usize = 64 << 10;
const ON_DELETE: &str = "its updateStrategy is OnDelete, which has no partition to move; use RollingUpdate";

pub fn run(pass: &mut Pass) -> Result<(), Need> {
    pass.guard_partition();
    if pass.progress.partition.is_none() {
        pass.set_partition(ABOVE_ALL);
    }
    let Some((current, update)) = view::revisions(pass.set) else {
        if pass.progress.target.is_none() {
            pass.status = Some(Status::new(State::Pending, "waiting for the StatefulSet controller"));
        }
        let is_ahead = pass.progress.rollout.as_ref().is_some_and(|rollout| rollout.ahead_until.is_some());
        if is_ahead && pass.progress.generation != view::generation(pass.set) {
            // It may be a new template, and quick pods leave no time to find out.
            pass.set_partition(ABOVE_ALL);
        }
        // A partition that the webhook has parked stays so until its template is taken in.
        return Ok(());
    };
    let (settings, mut faults) = Settings::read(pass.set, pass.situation.prometheus_url);
    let is_new = pass.progress.target.as_deref() != Some(update) && take_in(pass, current, update);
    keep_way_back(pass)?;

    let is_asking = settle_max_unavailable(pass, &settings, &mut faults);
    if !is_asking {
        tell_faults(pass, faults);
    }
    let is_pending =
        is_new && pass.progress.rollout.as_ref().is_some_and(|rollout| rollout.kind == Kind::Update);
    if is_pending {
        pass.set_partition(pass.progress.rollout.as_ref().map_or(ABOVE_ALL, |rollout| rollout.edge));
    }
    if is_pending || is_asking {
        if is_new {
            pass.status = Some(Status::new(State::Pending, format!("revision {update} is about to begin")));
        }
        if is_asking {
            stamp_asking(pass);
        }
        return Ok(());
    }

    requests::answer(pass, &settings, current)?;
    if pass.template.is_none() {
        match pass.progress.rollout.take() {
            Some(rollout) => Drive::new(pass, &settings, rollout, current).run()?,
            None => rest(pass),
        }
    }
    if pass.template.is_some() {
        // The native controller must not see the old template with leave to replace several pods.
        settle_max_unavailable(pass, &settings, &mut Vec::new());
    }
    Ok(())
}

fn rest(pass: &mut Pass) {
    pass.set_partition(ABOVE_ALL);
    let paused = pass.progress.fault.as_ref().map(|fault| Status::new(State::Paused, fault));
    pass.status = paused.or_else(|| pass.progress.outcome.clone());
}

/// Whether a rollout begins.
fn take_in(pass: &mut Pass, current: &str, update: &str) -> bool {
    let is_ours = |kept: &Kept| kept.template.as_ref() == view::template(pass.set);
    let goes_back = pass.progress.rollout.as_ref().is_some_and(Rollout::goes_back);
    if goes_back && let Some(kept) = pass.progress.kept.as_mut().filter(|kept| is_ours(kept)) {
        // A pruned revision that is made again can get another name.
        update.clone_into(&mut kept.revision);
        (pass.progress.target, pass.progress.good) = (Some(update.to_owned()), Some(update.to_owned()));
        return false;
    }
    let is_first = pass.progress.target.is_none();
    if is_unproven(pass) {
        pass.progress.good = None;
    }
    if pass.progress.good.is_none() && seems_good(pass, current, update, is_first) {
        pass.progress.good = Some(current.to_owned());
    }
    let places = &pass.places;
    let (replicas, is_whole) = (places.replicas, places.first_down().is_none());
    if is_first && current == update && (0..replicas).all(|place| places.is_ready_at(place, update)) {
        (pass.progress.target, pass.progress.good) = (Some(update.to_owned()), Some(update.to_owned()));
        pass.progress.size = replicas;
        pass.progress.outcome =
            Some(Status::new(State::Done, format!("every pod is ready at revision {update}")));
        pass.tell("Adopted", "its next template will get a canary".to_owned());
        return false;
    }
    let kind = match pass.progress.good.as_deref() {
        Some(good) if good != update => Kind::Update,
        Some(_) if !is_first => Kind::Revert,
        _ => Kind::Start,
    };
    let mut rollout = Rollout::new(kind, pass.now);
    rollout.is_upscale =
        places.extent() < replicas || (!is_first && !is_whole && pass.progress.size < replicas);
    if rollout.kind == Kind::Update {
        watch::take_up_updated(&mut rollout, places, update, pass.now);
    }
    let left = pass.progress.target.clone().filter(|_| pass.progress.rollout.is_some());
    let superseded = left.as_ref().map(|left| format!(", and supersedes {left}")).unwrap_or_default();
    pass.tell("RolloutStarted", format!("revision {update} is rolled out{superseded}"));
    pass.progress.from =
        if rollout.goes_back() { left } else { pass.progress.good.clone().filter(|good| good != update) };
    pass.count_rollout(update);
    (pass.progress.rollout, pass.progress.outcome, pass.progress.size) = (Some(rollout), None, replicas);
    true
}

/// Whether the good revision became so in a set of no pods, and none of those that came since is ready.
fn is_unproven(pass: &Pass) -> bool {
    let (progress, places) = (&pass.progress, &pass.places);
    progress.size == 0
        && progress.rollout.is_none()
        && places.pods().next().is_some()
        && places.pods().all(|(_, pod)| !pod.is_ready)
}

/// Whether a revision that was never seen through a rollout can serve as the way back.
fn seems_good(pass: &Pass, current: &str, update: &str, is_first: bool) -> bool {
    let pods = pass.places.pods().filter(|(_, pod)| pod.revision == current);
    let (ready, unready): (Vec<_>, Vec<_>) = pods.partition(|(_, pod)| pod.is_ready);
    match is_first {
        true => !ready.is_empty() || (unready.is_empty() && current != update),
        false => !ready.is_empty() && unready.is_empty(),
    }
}

fn keep_way_back(pass: &mut Pass) -> Result<(), Need> {
    let is_update = pass.progress.rollout.as_ref().is_some_and(|rollout| rollout.kind == Kind::Update);
    let Some(good) = pass.progress.good.clone().filter(|_| is_update) else { return Ok(()) };
    if pass.progress.kept.as_ref().is_none_or(|kept| kept.revision != good) {
        let fits = |template: &_| serde_json::to_vec(template).is_ok_and(|json| json.len() <= KEPT_BYTES);
        pass.progress.kept = Some(Kept { template: pass.template_of(&good)?.filter(fits), revision: good });
    }
    Ok(())
}

fn tell_faults(pass: &mut Pass, faults: Vec<String>) {
    let mut faults: Vec<_> = faults.into_iter().map(|fault| ("BadAnnotation", shortened(fault))).collect();
    faults.truncate(10);
    if pass.strategy.partition.is_none() {
        faults.push(("OnDelete", ON_DELETE.to_owned()));
    }
    let told = pass.progress.fault.take().unwrap_or_default();
    for (reason, fault) in faults.iter().filter(|(_, fault)| !told.contains(fault)) {
        pass.warn(reason, fault.clone());
    }
    let faults: Vec<_> = faults.into_iter().map(|(_, fault)| fault).collect();
    pass.progress.fault = (!faults.is_empty()).then(|| faults.join("; "));
    pass.progress.faulty = (!faults.is_empty()).then(|| settings::fingerprint(pass.set));
}

/// Gives the set the `maxUnavailable` that it needs now. Returns whether the API server has yet to
/// show that it takes the field: without the feature gate it drops it in silence.
fn settle_max_unavailable(pass: &mut Pass, settings: &Settings, faults: &mut Vec<String>) -> bool {
    if pass.strategy.partition.is_none() {
        return false;
    }
    let found = Strategy::of(pass.set).max_unavailable;
    let own = pass.progress.displaced.as_ref().map_or(found.clone(), |displaced| displaced.own.clone());
    let is_several = |value: &IntOrString| view::allowance(Some(value), pass.places.replicas) > 1;
    let goes_back = pass.progress.rollout.as_ref().is_some_and(Rollout::goes_back);
    let wanted = match goes_back {
        true => own.as_ref().is_some_and(is_several).then_some(IntOrString::Int(1)),
        false => settings.max_unavailable.clone().filter(is_several),
    };
    let Some(asked) = wanted else {
        (pass.strategy.max_unavailable, pass.progress.displaced) = (own, None);
        return false;
    };
    pass.strategy.max_unavailable.clone_from(&found);
    if found.as_ref() == Some(&asked) {
        return false;
    }
    let displaced = Displaced { own, asked, generation: view::generation(pass.set) };
    if found.is_none() && pass.progress.displaced.as_ref() == Some(&displaced) {
        let gate =
            "the API server drops maxUnavailable, as its feature gate MaxUnavailableStatefulSet is off";
        faults.push(format!("the annotation rollwright/max-unavailable is refused: {gate}"));
        return false;
    }
    pass.strategy.max_unavailable = Some(displaced.asked.clone());
    pass.progress.displaced = Some(displaced);
    found.is_none() && !goes_back
}

/// A write whose `maxUnavailable` is dropped makes a new generation only if it also moves the partition.
fn stamp_asking(pass: &mut Pass) {
    let moves = pass.strategy.partition != Strategy::of(pass.set).partition;
    if let Some(displaced) = &mut pass.progress.displaced {
        displaced.generation = view::generation(pass.set).saturating_add(moves.into());
    }
}
