//! Decides what happens to one StatefulSet. It has no I/O, clock, entropy or hash order.

mod admission;
mod ahead;
mod checks_text;
mod drive;
#[cfg(test)]
mod format_1;
mod intake;
mod partition;
mod pass;
mod progress;
mod quarks;
mod report;
mod requests;
mod settings;
mod status;
mod steps;
mod view;
mod watch;

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use model::Timestamp;
use model::api::CheckStatus;
use model::canary::Query;
use model::trial::CheckResult;
use serde::{Deserialize, Serialize};

pub use admission::{admit, is_managed, release};
pub use report::report;
use view::Mode;

/// The partition of an idle set. No pod is at or above it, so a new template waits.
pub const PARKED: i32 = i32::MAX;

pub struct Situation<'a> {
    /// Whole, template included.
    pub set: &'a StatefulSet,
    /// Those that the set owns. They may be staler or fresher than the set.
    pub pods: &'a [Pod],
    /// The templates of the ControllerRevisions that [`Decision::needs`] asked for. `None` is one that is gone.
    pub templates: &'a BTreeMap<String, Option<PodTemplateSpec>>,
    /// By [`CheckOrder::id`].
    pub results: &'a BTreeMap<String, CheckResult>,
    pub prometheus_url: Option<&'a str>,
    pub now: Timestamp,
}

/// All that matters of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    /// Its `controller-revision-hash`.
    pub revision: String,
    pub is_ready: bool,
    /// When its Ready condition last changed, by its node's clock.
    pub ready_changed_at: Option<Timestamp>,
    pub is_terminating: bool,
    pub has_failed: bool,
    /// Of all its containers.
    pub restarts: u32,
    /// Why it does not run: "CrashLoopBackOff", "ImagePullBackOff", "Unschedulable", and the message.
    pub trouble: Option<(String, String)>,
}

/// Carry it out in the order of its fields. Nothing after a write that failed is done.
#[derive(Debug, Default)]
pub struct Decision {
    /// Fetch these ControllerRevisions, and decide again.
    pub needs: Vec<String>,
    pub write: Option<Write>,
    pub delete: Vec<Pod>,
    /// They come only with a write, so that each is told once.
    pub events: Vec<Event>,
    /// Start those that are new, and drop those that are gone.
    pub checks: Vec<CheckOrder>,
    pub wake_at: Option<Timestamp>,
}

/// One change to the set, on the condition that it is as it was seen. Decide again on the result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Write {
    /// `None` removes one.
    pub annotations: BTreeMap<String, Option<String>>,
    /// Replaces `spec.updateStrategy` whole.
    pub strategy: Option<k8s_openapi::api::apps::v1::StatefulSetUpdateStrategy>,
    /// Replaces `spec.template` whole.
    pub template: Option<PodTemplateSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub is_warning: bool,
    /// In CamelCase.
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckOrder {
    pub id: String,
    pub query: Query,
}

/// What a person asks, in the annotation [`REQUEST`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    pub id: String,
    pub verb: Verb,
}

pub const REQUEST: &str = "rollwright/request";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Promote,
    PromoteAll,
    Pause,
    Resume,
    Rollback,
}

/// A set as a person sees it. `kube status --format json` prints it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub namespace: String,
    pub name: String,
    /// As in its annotation. `Pending` also while the controller has yet to take in the latest change.
    pub state: String,
    pub reason: Option<String>,
    /// The state and its cause as one statement.
    pub summary: String,
    /// What a command that waits exits with. `None` while that still has to wait.
    pub exit_code: Option<u8>,
    /// Counts the set's rollouts, so that one who waits can tell that its own was superseded.
    pub rollout: u64,
    pub from: Option<String>,
    pub to: Option<String>,
    pub replicas: u32,
    pub ready: u32,
    pub updated: u32,
    /// Counts from 1. `None` outside the steps.
    pub step: Option<u32>,
    pub steps: u32,
    pub checks: Vec<CheckStatus>,
    pub answer: Option<Answer>,
}

/// To the latest request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub id: String,
    pub refusal: Option<String>,
}

pub fn decide(situation: &Situation) -> Decision {
    let set = situation.set;
    if set.metadata.deletion_timestamp.is_some() {
        return Decision::default();
    }
    let Some(mode) = view::mode(set) else {
        let write = admission::give_back(set);
        let message = "it has opted out, and has its own partition back".to_owned();
        let event = write.as_ref().map(|_| Event { is_warning: false, reason: "Released", message });
        return Decision { write, events: event.into_iter().collect(), ..Decision::default() };
    };
    let mut pass = pass::Pass::new(situation, mode);
    match mode {
        Mode::Quarks => quarks::run(&mut pass),
        Mode::Own => {
            if let Err(pass::Need(revision)) = intake::run(&mut pass) {
                return Decision { needs: vec![revision], ..Decision::default() };
            }
        }
    }
    pass.conclude()
}
