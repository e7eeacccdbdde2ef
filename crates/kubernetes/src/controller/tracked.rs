//! What the leader holds of one set. None of it is needed after a restart.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::{StatefulSet, StatefulSetUpdateStrategy};
use model::Backoff;
use tokio::time::Instant;

use super::act::Templates;
use super::call::{Complaint, RETRY};
use super::checks::Checks;
use super::watch::Watched;
use crate::decide::{Pod, Write};

/// How long a write may give way to a status that does not come, as when the native controller is down.
const GIVE_WAY_LIMIT: Duration = Duration::from_millis(250);
/// So many calls with no news between them are a fight, as with a webhook that undoes our writes.
const STREAK: u32 = 32;

pub struct Tracked {
    pub set: Arc<StatefulSet>,
    pub templates: Templates,
    pub checks: Checks,
    pub turn: Turn,
    pub timer: Option<Instant>,
    /// Decisions in a row that each led straight to the next.
    pub streak: u32,
    gives_way_until: Option<Instant>,
    pub backoff: Backoff,
    pub complaint: Complaint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Until there is news, or its timer rings.
    Resting,
    Queued,
    /// A decision is being carried out.
    Acting {
        has_news: bool,
    },
    /// Until the set itself changes, or its timer rings.
    BackingOff,
}

impl Tracked {
    pub fn new(set: Box<StatefulSet>) -> Self {
        Self {
            set: set.into(),
            templates: Templates::default(),
            checks: Checks::default(),
            turn: Turn::Resting,
            timer: None,
            streak: 0,
            gives_way_until: None,
            backoff: RETRY,
            complaint: Complaint::default(),
        }
    }

    /// Takes the set if it is newer. The watch and the answers to our writes overtake each other.
    pub fn advance(&mut self, set: Box<StatefulSet>) -> bool {
        let is_newer = is_newer(set.version(), self.set.version());
        if is_newer {
            self.set = set.into();
        }
        is_newer
    }

    /// Takes what a turn that began at `version` wrote. Returns whether another has changed the set since.
    pub fn take_answer(&mut self, version: &str, written: Option<Box<StatefulSet>>) -> bool {
        let Some(written) = written else { return self.set.version() != version };
        let ours = written.version().to_owned();
        self.advance(written);
        self.set.version() != ours
    }

    /// Counts a turn that leads straight to the next.
    pub fn is_fought_over(&mut self, has_news: bool) -> bool {
        self.streak = if has_news { 0 } else { self.streak.saturating_add(1) };
        self.streak > STREAK
    }

    /// How long, at most, to wait for the set's next status before deciding again.
    ///
    /// The pod that lets the partition go down also has the native controller write the status. Racing that
    /// costs both a conflict for each pod. Only lowering waits, since that is never urgent.
    pub fn give_way(&mut self, write: Option<&Write>, pods: &[Pod]) -> Option<Duration> {
        let partition = |strategy: &StatefulSetUpdateStrategy| strategy.rolling_update.as_ref()?.partition;
        let present = self.set.spec.as_ref().and_then(|spec| partition(spec.update_strategy.as_ref()?));
        let wanted = write.and_then(|write| partition(write.strategy.as_ref()?));
        let lowers = wanted.zip(present).is_some_and(|(wanted, present)| wanted < present);
        let until = self.gives_way_until.take().unwrap_or_else(|| Instant::now() + GIVE_WAY_LIMIT);
        let left = until.checked_duration_since(Instant::now());
        let left = left.filter(|_| lowers && !status_agrees(&self.set, pods))?;
        self.gives_way_until = Some(until);
        Some(left)
    }
}

fn status_agrees(set: &StatefulSet, pods: &[Pod]) -> bool {
    let Some(status) = &set.status else { return false };
    let is_updated =
        |pod: &&Pod| !pod.is_terminating && status.update_revision.as_ref() == Some(&pod.revision);
    let counts = [
        (status.ready_replicas, pods.iter().filter(|pod| pod.is_ready).count()),
        (status.updated_replicas, pods.iter().filter(is_updated).count()),
    ];
    counts.into_iter().all(|(told, seen)| usize::try_from(told.unwrap_or(0)) == Ok(seen))
}

/// Versions are rising numbers. Were one anything else, an old set would only cost a conflict.
fn is_newer(version: &str, than: &str) -> bool {
    match (version.parse::<u128>(), than.parse::<u128>()) {
        (Ok(version), Ok(than)) => version > than,
        _ => version != than,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: u32) -> Box<StatefulSet> {
        let mut set = Box::<StatefulSet>::default();
        set.metadata.resource_version = Some(version.to_string());
        set
    }

    /// The first of 100 writes to be taken for a fight. The watch is this far past each before its answer comes.
    fn first_fight(watch_leads_by: Option<u32>) -> Option<u32> {
        let mut tracked = Tracked::new(at(0));
        (1..=100).find(|write| {
            let (before, ours) = (tracked.set.version().to_owned(), write * 10);
            if let Some(lead) = watch_leads_by {
                tracked.advance(at(ours + lead));
            }
            let has_news = tracked.take_answer(&before, Some(at(ours)));
            tracked.is_fought_over(has_news)
        })
    }

    #[test]
    fn the_echo_of_a_write_does_not_hide_a_fight_and_anothers_change_is_none() {
        assert_eq!([None, Some(0), Some(1)].map(first_fight), [Some(STREAK + 1), Some(STREAK + 1), None]);
    }
}
