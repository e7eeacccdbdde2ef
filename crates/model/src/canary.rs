//! How a service's new revision must prove itself, as the file says.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::hook::Hook;
use crate::port::Listen;
use crate::{Millis, RevisionNumber, ServiceName, StackName};

/// The default is the canary of a file that says nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Canary {
    /// With none, the first batch is the one step.
    pub steps: Vec<Step>,
    /// For all steps together.
    pub deadline: Option<Millis>,
    pub on_no_evidence: OnNoEvidence,
    pub judge: judge::Settings,
    pub checks: Vec<Check>,
    pub preview: Preview,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    /// How many slots are on the new revision by its end. `None` is as in the step before, or one.
    pub slots: Option<Amount>,
    /// `None` follows the slots.
    pub traffic: Option<Share>,
    /// `None` is `monitor`, or no time before a hold.
    pub observe: Option<Millis>,
    /// After the observation, wait for `promote`.
    pub hold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    Count(u32),
    /// Of the slots, rounded up.
    Share(Share),
}

/// In millionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Share(u32);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnNoEvidence {
    #[default]
    Promote,
    Hold,
    /// The failure action fires.
    Rollback,
}

/// Asks about what the proxy cannot see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Unique in its service.
    pub name: String,
    pub probe: CheckProbe,
    /// Between runs while a step is observed or held. One more run follows each observation.
    pub interval: Millis,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckProbe {
    /// Runs like an action, in a slot of the canary.
    Command(Hook),
    Prometheus(Query),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    /// The server's base, without credentials.
    pub url: String,
    /// Their values are secret.
    pub headers: BTreeMap<String, String>,
    /// PromQL, in which `{{stack}}`, `{{service}}`, `{{revision}}` and `{{baseline}}` are filled in.
    pub query: String,
    /// Every sample must be within these, of which at least one is set.
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// Metrics that the new revision brings, so the server need not know them yet.
    pub new_metrics: BTreeSet<String>,
    pub timeout: Millis,
}

/// Ways to reach only the new revision. Their requests are not counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Preview {
    pub header: Option<PreviewHeader>,
    pub port: Option<PreviewPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewHeader {
    /// In lower case.
    pub name: String,
    /// `None` is any. It is secret.
    pub value: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreviewPort {
    pub listen: Listen,
    /// A TCP target of `ports` or `expose`.
    pub target: u16,
}

impl Query {
    /// With its placeholders filled in. No name holds a quote or a brace, so none can change its meaning.
    #[must_use]
    pub fn filled(
        &self,
        stack: &StackName,
        service: &ServiceName,
        revision: RevisionNumber,
        baseline: RevisionNumber,
    ) -> Self {
        let query = self.query.replace("{{stack}}", stack.as_str()).replace("{{service}}", service.as_str());
        let query = query.replace("{{revision}}", &revision.to_string());
        Self { query: query.replace("{{baseline}}", &baseline.to_string()), ..self.clone() }
    }
}

impl Share {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(1_000_000);

    /// It is cut to what lies between none and all.
    pub fn of(fraction: f64) -> Self {
        Self((fraction.clamp(0.0, 1.0) * f64::from(Self::ALL.0)).round() as u32)
    }

    pub fn fraction(self) -> f64 {
        f64::from(self.min(Self::ALL).0) / f64::from(Self::ALL.0)
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Two digits of what parts it from none or from all, so that it is never rounded to either.
        let precision = match self.0.min(Self::ALL.0.saturating_sub(self.0)) {
            10_000.. => 10.0,
            1_000.. => 100.0,
            100.. => 1e3,
            _ => 1e4,
        };
        f.pad(&format!("{}%", (self.fraction() * 100.0 * precision).round() / precision))
    }
}
