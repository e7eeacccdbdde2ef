//! One decision in the making, and the one write that it comes to.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use model::Timestamp;

use super::progress::{Bypass, Progress, Status};
use super::view::{self, Mode, PROGRESS, Places, REASON, STATE, Strategy};
use super::{Decision, Event, Situation, Write, quarks};

/// The API server takes no longer message in an Event.
const MESSAGE_BYTES: usize = 1000;

/// The ControllerRevision without which nothing can be decided.
pub struct Need(pub String);

pub struct Pass<'a> {
    pub situation: &'a Situation<'a>,
    pub set: &'a StatefulSet,
    pub now: Timestamp,
    pub places: Places<'a>,
    mode: Mode,
    pub progress: Progress,
    /// What the set is to have.
    pub strategy: Strategy,
    pub template: Option<PodTemplateSpec>,
    pub annotations: BTreeMap<String, Option<String>>,
    /// `None` leaves it as it is.
    pub status: Option<Status>,
    /// What it has learnt can be learnt again, so that alone is not worth a write.
    pub is_transient: bool,
    pub decision: Decision,
}

impl<'a> Pass<'a> {
    pub fn new(situation: &'a Situation<'a>, mode: Mode) -> Self {
        let set = situation.set;
        let stored = Progress::read(set);
        let is_lost =
            stored.is_none() && [PROGRESS, STATE].iter().any(|k| view::annotation(set, k).is_some());
        let progress = match stored {
            Some(stored) if stored.target.is_some() && stored.quarks.is_some() != (mode == Mode::Quarks) => {
                stored.anew()
            }
            Some(stored) => stored,
            None => Progress::first(set),
        };
        let mut pass = Self {
            situation,
            set,
            now: situation.now,
            places: Places::new(set, situation.pods),
            mode,
            progress,
            strategy: Strategy::of(set),
            template: None,
            annotations: BTreeMap::new(),
            status: None,
            is_transient: false,
            decision: Decision::default(),
        };
        if is_lost {
            let message = format!("{PROGRESS} is gone or cannot be read, so it starts over from its pods");
            pass.warn("ProgressLost", message);
        }
        pass
    }

    pub fn tell(&mut self, reason: &'static str, message: String) {
        self.decision.events.push(Event { is_warning: false, reason, message: shortened(message) });
    }

    pub fn warn(&mut self, reason: &'static str, message: String) {
        self.decision.events.push(Event { is_warning: true, reason, message: shortened(message) });
    }

    pub fn wake(&mut self, at: Timestamp) {
        self.decision.wake_at = Some(self.decision.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn has_come(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake(time);
        }
        self.now >= time
    }

    /// A set under `OnDelete` has no partition, and gets none.
    pub fn set_partition(&mut self, partition: u32) {
        self.strategy.partition = self.strategy.partition.map(|_| partition);
    }

    /// Puts back a partition that someone else has lowered, and reports that.
    pub fn guard_partition(&mut self) {
        let Some((found, left)) = self.strategy.partition.zip(self.progress.partition) else { return };
        if found < left {
            let bypass = Bypass { to: found, generation: view::generation(self.set) };
            self.warn("PartitionLowered", format!("{}; it is back at {left}", bypass_words(&bypass)));
            self.progress.bypass = Some(bypass);
            self.set_partition(left);
        }
    }

    /// Counts a new rollout. A bypass is its news only if it came with its template.
    pub fn count_rollout(&mut self, target: &str) {
        let generation = view::generation(self.set);
        self.progress.bypass.take_if(|bypass| bypass.generation.saturating_add(1) < generation);
        self.progress.number = self.progress.number.saturating_add(1);
        self.progress.target = Some(target.to_owned());
    }

    /// `None` if it is gone. The ControllerRevision comes first, as it may have fields that our copy lacks.
    pub fn template_of(&self, revision: &str) -> Result<Option<PodTemplateSpec>, Need> {
        let fetched = self.situation.templates.get(revision).ok_or_else(|| Need(revision.to_owned()))?;
        let kept = self.progress.kept.as_ref().filter(|kept| kept.revision == revision);
        Ok(fetched.as_ref().or_else(|| kept?.template.as_ref()).cloned())
    }

    pub fn conclude(mut self) -> Decision {
        let set = self.set;
        let strategy = self.strategy.change(set);
        let changes_spec = strategy.is_some() || self.template.is_some();
        if self.is_transient
            && !changes_spec
            && self.decision.events.is_empty()
            && self.annotations.is_empty()
        {
            return self.decision;
        }
        // A report trusts the state at this generation, so it must hide no change that has yet to be taken
        // in, and must come of this very write. A `maxUnavailable` alone may be dropped, and then makes none.
        let generation = view::generation(set);
        let holds_no_news = view::revisions(set).is_some() || self.progress.generation == generation;
        let makes_generation = self.strategy.partition != Strategy::of(set).partition
            || self.template.as_ref().is_some_and(|template| Some(template) != view::template(set));
        if holds_no_news && makes_generation {
            self.progress.generation = generation.saturating_add(1);
        }
        if changes_spec {
            // Only once the native controller has seen the write does a deleted pod come back as meant.
            self.decision.delete.clear();
        }
        self.progress.partition = self.strategy.partition;
        if let Some(Status { state, mut reason, exit_code }) = self.status {
            self.progress.exit_code = exit_code;
            reason = shortened(reason);
            if let Some(bypass) = &self.progress.bypass {
                reason = format!("{reason}; {}", bypass_words(bypass));
            }
            if self.mode == Mode::Quarks {
                self.progress.quarks = Some(state);
                self.annotations.insert(STATE.to_owned(), None);
            }
            let key = if self.mode == Mode::Quarks { quarks::STATE } else { STATE };
            self.annotations.insert(key.to_owned(), Some(state.name().to_owned()));
            self.annotations.insert(REASON.to_owned(), Some(reason));
        }
        self.annotations.insert(PROGRESS.to_owned(), Some(self.progress.text()));
        self.annotations.retain(|key, value| view::annotation(set, key) != value.as_deref());
        if changes_spec || !self.annotations.is_empty() {
            self.decision.write =
                Some(Write { annotations: self.annotations, strategy, template: self.template });
        } else {
            self.decision.events.clear();
        }
        self.decision
    }
}

fn bypass_words(bypass: &Bypass) -> String {
    format!("a write lowered the partition to {}, so pods may have been updated without a canary", bypass.to)
}

/// Pods' messages and annotations can be of any length.
pub fn shortened(mut text: String) -> String {
    if text.len() > MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MESSAGE_BYTES - 3));
        text.push_str("...");
    }
    text
}
