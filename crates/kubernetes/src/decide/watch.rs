//! Judges the pods that a rollout has taken up.

use model::{Millis, Timestamp};

use super::Pod;
use super::drive::Drive;
use super::progress::{Kind, Rollout, Sighting, Watch};
use super::view::Places;

/// A shorter wait behind another pod is not worth the writes that stop and start a deadline.
const BRIEF_WAIT: Millis = Millis::seconds(1);
/// The API server cuts its times to this.
const PRECISION: Millis = Millis::seconds(1);

/// Each takes up to 200 bytes of the 256 KiB that a set's annotations have.
pub const MOST_WATCHES: usize = 500;

pub struct Failure {
    pub cause: String,
    /// It holds for as long as the pod stays as it is, unlike a restart.
    pub is_lasting: bool,
}

/// A watch that holds nothing against the pod that is there.
fn fresh(pod: Option<&Pod>, now: Timestamp) -> Watch {
    let excused = pod.filter(|pod| pod.restarts > 0).map(|pod| (pod.uid.clone(), pod.restarts));
    Watch { since: Some(now), excused, ready: None }
}

pub fn begin(rollout: &mut Rollout, places: &Places, place: u32, target: &str, now: Timestamp) {
    let ordinal = places.start.saturating_add(place);
    let watches = &mut rollout.watches;
    if watches.contains_key(&ordinal) {
        return;
    }
    if watches.len() >= MOST_WATCHES {
        // A pod that is not up takes the watch of the one that has been so for longest, or waits for one.
        let ready = watches.iter().filter_map(|(&ordinal, watch)| Some((watch.ready.as_ref()?.at, ordinal)));
        let Some((_, oldest)) = ready.min().filter(|_| !places.is_ready_at(place, target)) else { return };
        watches.remove(&oldest);
    }
    watches.insert(ordinal, fresh(places.at(place, target), now));
}

/// Moves the edge below the pods that got to the target without us.
pub fn take_up_updated(rollout: &mut Rollout, places: &Places, target: &str, now: Timestamp) {
    let below = (0..rollout.edge.min(places.replicas)).rev();
    for place in below.take_while(|&place| places.at(place, target).is_some()) {
        begin(rollout, places, place, target, now);
        rollout.edge = place;
    }
}

impl Drive<'_, '_> {
    /// How long a pod must stay ready to count.
    pub fn monitor(&self) -> Millis {
        match self.rollout.goes_back() {
            true => Millis::ZERO,
            false => self.settings.monitor.max(self.pass.places.min_ready),
        }
    }

    /// By place, from the highest, which is the order of a rollout.
    pub fn watches(&self) -> impl Iterator<Item = (u32, &Watch)> {
        let start = self.pass.places.start;
        self.rollout.watches.iter().rev().map(move |(ordinal, watch)| (ordinal.saturating_sub(start), watch))
    }

    /// Brings the watches up to date, and finds the first failure.
    pub fn review(&mut self) -> Option<Failure> {
        self.choose_watches();
        let (mut failure, mut unseen) = (None, Millis::ZERO);
        for (ordinal, mut watch) in std::mem::take(&mut self.rollout.watches).into_iter().rev() {
            let place = ordinal - self.pass.places.start;
            let found = self.judge(place, &mut watch, &mut unseen).err();
            if found.as_ref().is_some_and(|found| !found.is_lasting) {
                watch = fresh(self.pass.places.pod(place), self.pass.now);
                self.pass.wake(self.pass.now);
            }
            failure = failure.or(found);
            self.rollout.watches.insert(ordinal, watch);
        }
        // Being seen late is not the pod's fault, so that time counts toward no deadline.
        self.rollout.course.counts_from = self.rollout.course.counts_from + unseen;
        failure
    }

    fn choose_watches(&mut self) {
        let (places, rollout, target) = (&self.pass.places, &mut self.rollout, self.target.as_str());
        let is_wanted =
            |ordinal: u32| ordinal.checked_sub(places.start).is_some_and(|at| at < places.replicas);
        rollout.watches.retain(|&ordinal, _| is_wanted(ordinal));
        if rollout.kind == Kind::Update {
            take_up_updated(rollout, places, target, self.pass.now);
        }
        // A set that asks for far more pods than it has gets a watch for the next one only.
        for place in 0..places.replicas.min(places.extent().saturating_add(1)) {
            let is_there = places.at(place, target).is_some();
            let is_up = places.is_ready_at(place, target);
            let is_due = match rollout.kind {
                // A pod that never left the good revision is not a rollback's business.
                Kind::Rollback(_) => !is_there,
                Kind::Revert | Kind::Start => !is_up,
                Kind::Update if place < rollout.edge && !is_there => {
                    rollout.watches.remove(&(places.start + place));
                    false
                }
                Kind::Update => !is_up || rollout.course.step.is_some() || place >= self.pass.progress.size,
            };
            if is_due {
                begin(rollout, places, place, target, self.pass.now);
            }
        }
    }

    fn judge(&mut self, place: u32, watch: &mut Watch, unseen: &mut Millis) -> Result<(), Failure> {
        let (now, name) = (self.pass.now, self.pass.places.name(place));
        let pod = self.pass.places.at(place, &self.target);
        // An eviction is not the revision's fault: the next pod starts over.
        if watch.ready.take_if(|seen| pod.is_none_or(|pod| pod.uid != seen.uid)).is_some() {
            watch.since = Some(now);
        }
        if let Some(pod) = pod {
            misconduct(pod, watch)?;
            if watch.ready.is_some() {
                return Ok(());
            }
            if pod.is_ready {
                let ready_at = pod.ready_changed_at.map_or(now, |at| at + PRECISION);
                *unseen = now.since(ready_at.max(watch.since.unwrap_or(now))).max(*unseen);
                watch.ready =
                    Some(Sighting { uid: pod.uid.clone(), at: now, changed_at: pod.ready_changed_at });
                return Ok(());
            }
        }
        if self.pass.places.blocker(place, &self.target).is_some() {
            watch.since.take_if(|since| self.pass.has_come(*since + BRIEF_WAIT));
            return Ok(());
        }
        let deadline = self.settings.ready_deadline;
        // The native controller lets the pod before it stand for minReadySeconds first.
        let grace = if pod.is_none() { self.pass.places.min_ready } else { Millis::ZERO };
        if !self.pass.has_come(*watch.since.get_or_insert(now) + deadline + grace) {
            return Ok(());
        }
        let cause = format!("{name} was not ready within its ready-deadline of {deadline}{}", trouble(pod));
        Err(Failure { cause, is_lasting: true })
    }

    /// Ends the watches of the pods that now count.
    pub fn count_proven(&mut self) {
        let monitor = self.monitor();
        let pass = &mut *self.pass;
        self.rollout
            .watches
            .retain(|_, watch| !watch.ready.as_ref().is_some_and(|seen| pass.has_come(seen.at + monitor)));
    }
}

fn misconduct(pod: &Pod, watch: &Watch) -> Result<(), Failure> {
    let excused = watch.excused.as_ref().filter(|(uid, _)| *uid == pod.uid).map_or(0, |&(_, count)| count);
    // A view from before the sighting says nothing against it.
    let has_lapsed =
        watch.ready.as_ref().is_some_and(|seen| match pod.ready_changed_at.zip(seen.changed_at) {
            Some((now, then)) => now > then || (now == then && !pod.is_ready),
            None => !pod.is_ready,
        });
    let (what, is_lasting) = match &pod.trouble {
        Some((reason, _)) if reason == "CrashLoopBackOff" => ("keeps crashing", true),
        _ if pod.has_failed => ("has failed", true),
        _ if pod.restarts > excused => ("restarted", false),
        _ if has_lapsed => ("went unready", false),
        _ => return Ok(()),
    };
    Err(Failure { cause: format!("{} {what}{}", pod.name, trouble(Some(pod))), is_lasting })
}

fn trouble(pod: Option<&Pod>) -> String {
    match pod.and_then(|pod| pod.trouble.as_ref()) {
        None => String::new(),
        Some((reason, message)) if message.is_empty() => format!(" ({reason})"),
        Some((reason, message)) => format!(" ({reason}: {message})"),
    }
}
