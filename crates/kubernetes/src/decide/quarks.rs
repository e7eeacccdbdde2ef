//! Drives a set that carries the annotations of Quarks, with their states and their freeze on failure.

use k8s_openapi::api::apps::v1::StatefulSet;
use model::{Millis, Timestamp};

use super::pass::Pass;
use super::progress::{ABOVE_ALL, Progress, State, Status};
use super::{Answer, requests, view};

pub const ENABLED: &str = "quarks.cloudfoundry.org/canary-rollout-enabled";
pub const STATE: &str = "quarks.cloudfoundry.org/canary-rollout";
pub const START_TIME: &str = "quarks.cloudfoundry.org/update-start-time";
const CANARY_TIME: &str = "quarks.cloudfoundry.org/canary-watch-time-ms";
const UPDATE_TIME: &str = "quarks.cloudfoundry.org/update-watch-time-ms";

pub fn state(set: &StatefulSet) -> Option<State> {
    use State::{Canary, CanaryUpscale, Done, Failed, Pending, Rollout};
    let name = view::annotation(set, STATE)?;
    [Pending, Canary, CanaryUpscale, Rollout, Done, Failed].into_iter().find(|state| state.name() == name)
}

pub fn start_time(now: Timestamp) -> String {
    (now.0 / 1000).to_string()
}

pub fn run(pass: &mut Pass) {
    let found = state(pass.set);
    // The webhook moves the partition together with the state.
    if found == pass.progress.quarks && found != Some(State::Pending) {
        pass.guard_partition();
    }
    let Some((current, update)) = view::revisions(pass.set) else {
        pass.is_transient = true;
        return;
    };
    if let Some(request) = requests::take(pass) {
        let refusal = "it follows the Quarks annotations, where only a new template steers a rollout";
        pass.progress.answer = Some(Answer { id: request.id, refusal: Some(refusal.to_owned()) });
    }
    let is_new = match &pass.progress.target {
        Some(target) => target != update,
        None => current != update && matches!(found, None | Some(State::Done)),
    };
    if pass.progress.target.as_deref() != Some(update) {
        pass.count_rollout(update);
        pass.progress.from = (current != update).then(|| current.to_owned());
    }
    let status = match found.or(pass.progress.quarks) {
        _ if is_new && found != Some(State::Pending) => restart(pass, State::Pending, existing(pass), update),
        None => {
            restart(pass, State::CanaryUpscale, 0, update);
            step(pass, State::CanaryUpscale, current, update)
        }
        Some(State::Failed) => {
            let reason = pass.progress.outcome.as_ref().filter(|outcome| outcome.state == State::Failed);
            reason.cloned().unwrap_or_else(|| Status::new(State::Failed, "only a new template recovers it"))
        }
        Some(State::Done) => done(update),
        Some(state) => step(pass, state, current, update),
    };
    if status.state == State::Done && current == update {
        pass.strategy.partition = Some(ABOVE_ALL);
    }
    if pass.progress.size == 0 && pass.progress.quarks.is_none() {
        pass.progress.size = if pass.places.is_ordered { pass.places.extent() } else { pass.places.replicas };
    }
    match status.state {
        state if Some(state) == found => {}
        State::Failed => pass.warn("RolloutFailed", status.reason.clone()),
        State::Done => pass.tell("RolloutDone", status.reason.clone()),
        state => pass.tell(state.name(), status.reason.clone()),
    }
    pass.progress.outcome = (status.state == State::Failed).then(|| status.clone());
    pass.status = Some(status);
}

/// What the webhook would have done.
fn restart(pass: &mut Pass, state: State, partition: u32, update: &str) -> Status {
    pass.annotations.insert(START_TIME.to_owned(), Some(start_time(pass.now)));
    pass.strategy.partition = Some(partition);
    Status::new(state, format!("revision {update} is about to begin"))
}

/// How many pods there were before the template changed. The native controller may have added some since.
fn existing(pass: &Pass) -> u32 {
    let size = if pass.progress.quarks.is_some() { pass.progress.size } else { pass.places.replicas };
    let is_added = |place: u32| place >= size && !pass.places.is_ready(place);
    let seen = (0..pass.places.extent()).rfind(|&place| !is_added(place)).map_or(0, |place| place + 1);
    seen.max(known_size(&pass.progress)).min(pass.places.replicas)
}

/// During a rollout a pod may be missing only because it is being replaced, so what was there counts.
pub fn known_size(progress: &Progress) -> u32 {
    if progress.quarks.is_none_or(|state| state == State::Done) { 0 } else { progress.size }
}

fn done(update: &str) -> Status {
    Status::new(State::Done, format!("revision {update} is rolled out"))
}

fn step(pass: &mut Pass, state: State, current: &str, update: &str) -> Status {
    if view::annotation(pass.set, START_TIME).is_none() {
        pass.annotations.insert(START_TIME.to_owned(), Some(start_time(pass.now)));
    }
    let (places, replicas) = (&pass.places, pass.places.replicas);
    let found = pass.strategy.partition.unwrap_or(0);
    let partition = found.min(replicas.saturating_sub(1));
    let is_good = |place| places.is_ready_at(place, update);
    let next = if partition == 0 { (State::Done, 0) } else { (State::Rollout, partition - 1) };
    let (state, partition) = match state {
        _ if replicas == 0 => (State::Done, 0),
        State::Pending => {
            let existing = if (1..=replicas).contains(&found) { found } else { existing(pass) };
            (
                if existing < replicas { State::CanaryUpscale } else { State::Canary },
                existing.saturating_sub(1),
            )
        }
        State::CanaryUpscale if places.first_down().is_none() && (partition..replicas).all(is_good) => next,
        State::Canary | State::Rollout if is_good(partition) => next,
        state => (state, partition),
    };
    let are_all_made = state == State::Done || !places.is_ordered;
    pass.progress.size =
        if are_all_made { replicas } else { pass.progress.size.max(places.extent()).min(replicas) };
    if state == State::Done {
        pass.strategy.partition = Some(0);
        return done(update);
    }
    let awaited = if state == State::CanaryUpscale {
        "every pod to be ready".to_owned()
    } else {
        places.awaited(partition)
    };
    let limits: &[&str] = if state == State::Canary { &[UPDATE_TIME, CANARY_TIME] } else { &[UPDATE_TIME] };
    if let Some(cause) = limits.iter().find_map(|key| expiry(pass, key)) {
        pass.decision.wake_at = None;
        return Status::new(State::Failed, format!("{cause}; it was waiting for {awaited}"));
    }
    pass.strategy.partition = Some(partition);
    // Below the partition, only a pod of an abandoned revision has anything better to come back as.
    let stale = pass.places.pods().filter(|&(place, pod)| {
        !pod.is_ready && pod.revision != update && (place >= partition || pod.revision != current)
    });
    pass.decision.delete = stale.map(|(_, pod)| pod.clone()).collect();
    Status::new(state, format!("waiting for {awaited}"))
}

/// Why this watch time is over, if it is. One that cannot be read is over.
fn expiry(pass: &mut Pass, key: &str) -> Option<String> {
    let length = view::annotation(pass.set, key).filter(|text| !text.is_empty())?;
    let written = pass.annotations.get(START_TIME).cloned().flatten();
    let start = written.as_deref().or(view::annotation(pass.set, START_TIME)).unwrap_or_default();
    let whole = |text: &str| text.parse::<i64>().ok().map(|number| u64::try_from(number).unwrap_or(0));
    match (whole(start), whole(length).map(Millis)) {
        (None, _) => Some(format!("the annotation {START_TIME} is not a whole number")),
        (_, None) => Some(format!("the annotation {key} is not a whole number")),
        (Some(start), Some(length)) => {
            let end = Timestamp::default() + Millis::seconds(start) + length;
            pass.has_come(end).then(|| format!("the deadline of {length} in {key} has passed"))
        }
    }
}
