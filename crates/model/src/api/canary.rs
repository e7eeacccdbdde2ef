//! A canary beside its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RevisionNumber;

/// A service's new revision on trial, beside the old one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CanaryStatus {
    /// Counts from 1. `None` once the steps are over.
    pub step: Option<u32>,
    pub steps: u32,
    /// Whether it waits for `promote`.
    pub held: bool,
    /// The fraction of the requests that the canary gets now.
    pub traffic: f64,
    pub baseline: SideStatus,
    pub canary: SideStatus,
    pub verdict: Verdict,
    /// The numbers behind the verdict, or why there are none.
    pub reason: String,
    pub checks: Vec<CheckStatus>,
    /// The wait beyond which a request counts as slow, once that is known.
    #[serde(default)]
    pub slow_after_ms: Option<f64>,
}

/// The requests that one revision has answered during the trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SideStatus {
    pub revision: RevisionNumber,
    /// Ready instances.
    pub ready: u32,
    pub requests: u64,
    pub errors: u64,
    pub slow: u64,
    /// The median latency, once a request has been timed.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// Over the whole trial, from the quickest, without the empty buckets. Only for a request with `latencies`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latencies: Vec<LatencyBucket>,
}

/// The requests that took at least `from_ms`, and less than `to_ms`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatencyBucket {
    pub from_ms: f64,
    pub to_ms: f64,
    pub requests: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Worse,
    /// Only while it is still watched.
    Suspicious,
    NoHarmSeen,
    NotEnoughEvidence,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckStatus {
    pub name: String,
    pub state: CheckState,
    /// What its latest run said.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Pending,
    Passed,
    Failed,
    NoAnswer,
}

/// For `plan`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CanaryPlan {
    /// "1 slot with 25% of the traffic, for 5 s"
    pub steps: Vec<String>,
    /// Why its requests cannot be judged, if they cannot: "it has no TCP port".
    pub unjudged: Option<String>,
    pub checks: Vec<String>,
    /// "port 8081", "header x-preview"
    pub previews: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PromoteRequest {
    /// Chosen by the client, so that a request sent twice passes one step.
    #[serde(default)]
    pub request: Option<String>,
    /// Empty is all.
    #[serde(default)]
    pub services: Vec<crate::ServiceName>,
    /// Skips the remaining steps too.
    #[serde(default)]
    pub all: bool,
    /// The step that is meant, from 1. If a canary is at another, the request is refused and nothing changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
}
