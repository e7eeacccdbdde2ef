//! How far a canary has come, as the manager stores it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::trial::{CheckResult, Split, TrialId};
use crate::{Millis, RevisionNumber, Timestamp};

/// A canary's way through its steps. It knows of no slot, pin or proxy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Course {
    /// Counts from 0. `None` once the steps are over.
    pub step: Option<u32>,
    pub step_began_at: Timestamp,
    /// When the step's observation ended. Only a run of a check from then on can pass the step.
    pub observed_at: Option<Timestamp>,
    pub hold: Option<Hold>,
    /// The deadlines count from here. It moves on by the length of each hold and pause.
    pub counts_from: Timestamp,
    /// Since when it has been held or paused.
    pub stands_since: Option<Timestamp>,
    /// By the check's name.
    pub checks: BTreeMap<String, CheckRuns>,
    /// Nothing follows one.
    pub failure: Option<CourseFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub since: Timestamp,
    /// What is missing, unless the step itself asks for the hold.
    pub lack: Option<Lack>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lack {
    Evidence,
    /// Of this check.
    Answer(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckRuns {
    /// Of the latest run, counting from 1.
    pub number: u32,
    /// When that was asked for. `None` if the present observation has had no run.
    pub asked_at: Option<Timestamp>,
    /// When its result was heard. `None` while it is awaited.
    pub answered_at: Option<Timestamp>,
    /// The latest that was heard.
    pub result: Option<CheckResult>,
    /// Runs since the end of the observation that gave no answer.
    pub unanswered: u32,
}

/// Each text says what was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CourseFailure {
    Worse(String),
    NoEvidence(String),
    Check { name: String, seen: String },
    NoAnswer { name: String, seen: String },
    Late(Millis),
}

/// A service's latest trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialRecord {
    pub id: TrialId,
    /// Its spec has the trial's settings.
    pub revision: RevisionNumber,
    pub baseline: RevisionNumber,
    /// Those with the canary's launch.
    pub revisions: BTreeSet<RevisionNumber>,
    /// The slots that served when it began, and stay.
    pub capacity: u32,
    /// An earlier trial of the same launch did not pass, so the slots that it moved have proved nothing.
    pub inherits: bool,
    pub standing: Standing,
    pub course: Course,
    pub edition: u32,
    /// `None` once the proxies have nothing to do with it.
    pub split: Option<Split>,
    /// When the proxies were first heard to follow `edition`.
    pub followed_at: Option<Timestamp>,
    /// As in `TrialReport`.
    pub evidence: BTreeMap<String, judge::Evidence>,
    pub evidence_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Open,
    /// Its rollout has ended, turned back or been paused by a failure. `resume` begins another trial.
    Closed,
    /// Its rollout goes on without it.
    Dropped,
}

/// Follows "the canary of web".
impl fmt::Display for CourseFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Worse(numbers) => write!(f, "is worse: {numbers}"),
            Self::NoEvidence(why) => {
                write!(f, "has not enough evidence, and on_no_evidence is rollback: {why}")
            }
            Self::Check { name, seen } => write!(f, "failed its check {name}: {seen}"),
            Self::NoAnswer { name, seen } => write!(f, "got no answer from its check {name}: {seen}"),
            Self::Late(deadline) => write!(f, "was not through its steps within its deadline of {deadline}"),
        }
    }
}
