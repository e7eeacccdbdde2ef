//! All that a restarted controller needs, as it is kept in the annotation `rollwright/progress`.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use model::Timestamp;
use planner::course::{self, Course};
use serde::{Deserialize, Serialize};

use super::view::{self, PROGRESS, STATE, Strategy};
use super::{Answer, PARKED};

const VERSION: u32 = 1;
/// [`PARKED`], as a place.
pub const ABOVE_ALL: u32 = PARKED.unsigned_abs();

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub version: u32,
    /// What the set had before it opted in.
    pub own_partition: u32,
    /// The one that was last written. `None` under `OnDelete`.
    pub partition: Option<u32>,
    /// What our latest change to the spec made it, if all before that had been taken in.
    pub generation: i64,
    /// Counts the rollouts.
    pub number: u64,
    /// The latest update revision that was taken in.
    pub target: Option<String>,
    /// Where a rollback leads.
    pub good: Option<String>,
    /// What the latest rollout set out from.
    pub from: Option<String>,
    /// The good one before `good`.
    pub previous: Option<String>,
    /// How many pods the latest rollout has reckoned with. Any more come from a scale-up.
    pub size: u32,
    pub steps: u32,
    pub exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How the latest rollout ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// What is wrong with its settings, as it was last told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
    /// The fingerprint of those settings, so that one who has just mended them is not told of the fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub faulty: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bypass: Option<Bypass>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub displaced: Option<Displaced>,
    /// The Quarks state that was last written. Only a set that follows Quarks has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarks: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<Kept>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Pending,
    Canary,
    CanaryUpscale,
    Rollout,
    Paused,
    RollingBack,
    Done,
    RolledBack,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    pub reason: String,
    pub exit_code: Option<u8>,
}

/// Someone else lowered the partition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bypass {
    pub to: u32,
    pub generation: i64,
}

/// The set's `maxUnavailable` is ours for now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Displaced {
    pub own: Option<IntOrString>,
    pub asked: IntOrString,
    /// A set of this generation that lacks what was asked for had it dropped by the API server.
    pub generation: i64,
}

/// A copy of the way back, as the native controller may prune its ControllerRevision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub revision: String,
    /// `None` if it was gone, or is too large for an annotation.
    pub template: Option<PodTemplateSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub kind: Kind,
    /// Sets its checks' runs apart from those of every other try.
    pub began_at: Timestamp,
    /// The lowest place that it has taken up. It only goes down.
    pub edge: u32,
    /// While the partition runs ahead of the edge: when that is looked at again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ahead_until: Option<Timestamp>,
    /// Its clock also serves the rollout's deadline, so one without steps has a course too.
    pub course: Course,
    /// By ordinal: the pods that have yet to count, and in the steps all of the canary's.
    pub watches: BTreeMap<u32, Watch>,
    pub is_upscale: bool,
    pub halt: Option<Halt>,
    /// Since when a halt or a fault in the settings has held it.
    pub paused_since: Option<Timestamp>,
    /// The first failure that `continue` went past.
    pub overlooked: Option<String>,
    /// Why it has failed, though it still ends well should its pods recover.
    pub stuck: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// There is no other good revision to protect, or to go back to.
    Start,
    Update,
    /// Someone put the good template back.
    Revert,
    /// With its cause, unless a person asked for it.
    Rollback(Option<String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    Asked,
    Failure(String),
    /// It failed, and the good template is gone.
    NoWayBack(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    /// Its ready-deadline counts from here. `None` while it waits behind another pod.
    pub since: Option<Timestamp>,
    /// A pod's UID, and how many of its restarts came before the watch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub excused: Option<(String, u32)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<Sighting>,
}

/// When a pod was first seen ready.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub uid: String,
    /// By our clock, which alone times a monitor period.
    pub at: Timestamp,
    /// By its node's. Another one later on shows that it was unready in between.
    pub changed_at: Option<Timestamp>,
}

impl Progress {
    /// `None` if there is none, or none that can be read.
    pub fn read(set: &StatefulSet) -> Option<Self> {
        let progress: Self = serde_json::from_str(view::annotation(set, PROGRESS)?).ok()?;
        (progress.version == VERSION).then_some(progress)
    }

    /// For a set that has none. A partition that we may have written is not taken for the set's own.
    pub fn first(set: &StatefulSet) -> Self {
        let is_ours = [PROGRESS, STATE].iter().any(|key| view::annotation(set, key).is_some());
        let own = Strategy::of(set).partition.filter(|&partition| !is_ours && partition != ABOVE_ALL);
        Self { version: VERSION, own_partition: own.unwrap_or(0), ..Self::default() }
    }

    /// With nothing but what must be given back.
    pub fn anew(self) -> Self {
        let Self { version, own_partition, displaced, number, .. } = self;
        Self { version, own_partition, displaced, number, ..Self::default() }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Canary => "Canary",
            Self::CanaryUpscale => "CanaryUpscale",
            Self::Rollout => "Rollout",
            Self::Paused => "Paused",
            Self::RollingBack => "RollingBack",
            Self::Done => "Done",
            Self::RolledBack => "RolledBack",
            Self::Failed => "Failed",
        }
    }
}

impl Status {
    pub const SUCCEEDED: u8 = 0;
    pub const ROLLED_BACK: u8 = 3;
    pub const FAILED: u8 = 4;
    pub const HELD: u8 = 5;

    /// With the exit code that is usual for the state.
    pub fn new(state: State, reason: impl Into<String>) -> Self {
        let exit_code = match state {
            State::Done => Some(Self::SUCCEEDED),
            State::RolledBack => Some(Self::ROLLED_BACK),
            State::Failed => Some(Self::FAILED),
            State::Paused => Some(Self::HELD),
            _ => None,
        };
        Self { state, reason: reason.into(), exit_code }
    }
}

impl Rollout {
    pub fn new(kind: Kind, now: Timestamp) -> Self {
        Self {
            began_at: now,
            edge: if kind == Kind::Start { 0 } else { ABOVE_ALL },
            course: Course { step: (kind == Kind::Update).then_some(0), ..course::begin(now) },
            kind,
            ahead_until: None,
            watches: BTreeMap::new(),
            is_upscale: false,
            halt: None,
            paused_since: None,
            overlooked: None,
            stuck: None,
        }
    }

    pub fn goes_back(&self) -> bool {
        matches!(self.kind, Kind::Revert | Kind::Rollback(_))
    }
}
