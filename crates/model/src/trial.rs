//! The comparison of a service's two revisions on live traffic: what the proxy is told, and what comes back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::canary::{CheckProbe, Preview, Share};
use crate::routes::{Backend, Remote, Route};
use crate::{RevisionNumber, RolloutId, ServiceName, SlotNumber, StackName, Timestamp};

/// Evidence is gathered per trial, over all of the service's ports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrialId {
    pub stack: StackName,
    pub service: ServiceName,
    pub rollout: RolloutId,
    /// When it began. A stack that is taken down counts its rollouts anew, and `resume` begins another trial.
    pub began_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub id: TrialId,
    /// Rises with each change to the rest. Of two that the slots of a service carry, the later holds.
    pub edition: u32,
    /// Instances of these revisions are the canary, and all others the baseline.
    pub revisions: BTreeSet<RevisionNumber>,
    pub split: Split,
    /// How many ready instances carry the whole load.
    pub capacity: u32,
    pub judge: judge::Settings,
    pub preview: Preview,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    /// As near to this as the ready instances of both sides can carry.
    Share(Share),
    /// Every ready instance gets the same.
    Even,
    /// The canary gets only what the baseline cannot carry at twice its usual load.
    Withdrawn,
}

/// What the node's proxies have seen of a trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialReport {
    pub id: TrialId,
    /// Of the trial that the proxies follow.
    pub edition: u32,
    /// Every live proxy was asked at or after this time.
    pub at: Timestamp,
    /// What the canary gets now.
    pub share: Share,
    /// By the life of a proxy: each entry replaces an earlier one of its key, and those of dead proxies still count.
    pub evidence: BTreeMap<String, judge::Evidence>,
}

/// A run of a check that the planner wants. It is listed until its result has been heard.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckOrder {
    pub id: CheckRun,
    /// A query's placeholders are filled in.
    pub probe: CheckProbe,
    /// A ready slot of the canary, for a command.
    pub slot: SlotNumber,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckRun {
    pub trial: TrialId,
    pub check: String,
    /// Counts from 1 within the trial.
    pub number: u32,
}

/// Each text says what was seen: "0.31 is above the bound of 0.05", "exited with code 1: no such table".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Passed(String),
    Failed(String),
    /// It was empty, not a number, an error, or cut off. That is never a pass.
    NoAnswer(String),
}

/// How many ready instances a route has of each side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sides {
    pub baseline: usize,
    pub canary: usize,
}

impl Trial {
    /// The later of two that the slots of a service carry.
    pub fn is_later_than(&self, other: &Self) -> bool {
        (&self.id, self.edition) > (&other.id, other.edition)
    }

    pub fn is_canary(&self, backend: &Backend) -> bool {
        // A port that passes from one service to another has instances of both for a moment.
        self.revisions.contains(&backend.revision) && backend.instance.key.slot.service == self.id.service
    }

    pub fn is_remote_canary(&self, remote: &Remote) -> bool {
        self.revisions.contains(&remote.revision) && remote.port.service == self.id.service
    }

    /// On all nodes.
    pub fn sides_of(&self, route: &Route) -> Sides {
        let mut sides = self.sides(&route.backends);
        for remote in &route.remotes {
            let side = if self.is_remote_canary(remote) { &mut sides.canary } else { &mut sides.baseline };
            *side += remote.ready as usize;
        }
        sides
    }

    pub fn sides(&self, backends: &[Backend]) -> Sides {
        let canary = backends.iter().filter(|backend| self.is_canary(backend)).count();
        Sides { baseline: backends.len() - canary, canary }
    }
}

impl Split {
    /// The fraction of the requests that the canary gets, where `capacity` instances carry the whole load.
    pub fn fraction(self, capacity: u32, ready: Sides) -> f64 {
        let (baseline, canary) = match ready {
            Sides { canary: 0, .. } => return 0.0,
            Sides { baseline: 0, .. } => return 1.0,
            Sides { baseline, canary } => (baseline as f64, canary as f64),
        };
        let (capacity, even) = (f64::from(capacity.max(1)), canary / (baseline + canary));
        let beyond = |carried: f64| (capacity - carried).max(0.0) / capacity;
        match self {
            Self::Share(share) if baseline + canary >= capacity => {
                share.fraction().max(beyond(baseline)).min(canary / capacity)
            }
            Self::Share(_) | Self::Even => even,
            Self::Withdrawn => beyond(2.0 * baseline).min(even),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_four(split: Split, baseline: usize, canary: usize) -> f64 {
        split.fraction(4, Sides { baseline, canary })
    }

    #[test]
    fn a_share_is_cut_to_what_both_sides_can_carry() {
        let share = |fraction| Split::Share(Share::of(fraction));
        assert_eq!(of_four(share(0.1), 4, 1), 0.1);
        assert_eq!(of_four(share(0.9), 4, 1), 0.25);
        assert_eq!(of_four(share(0.1), 2, 3), 0.5);
        assert_eq!((of_four(share(0.0), 4, 4), of_four(share(1.0), 4, 4)), (0.0, 1.0));
        assert_eq!(of_four(share(0.1), 1, 1), 0.5, "too few are ready, so all carry the same");
        assert_eq!(of_four(Split::Even, 4, 1), 0.2);
    }

    #[test]
    fn a_withdrawn_canary_gets_only_what_overwhelms_the_baseline() {
        assert_eq!(of_four(Split::Withdrawn, 2, 2), 0.0);
        assert_eq!(of_four(Split::Withdrawn, 1, 3), 0.5);
        assert_eq!(Split::Withdrawn.fraction(10, Sides { baseline: 1, canary: 1 }), 0.5);
    }

    #[test]
    fn a_side_that_stands_alone_gets_everything() {
        for split in [Split::Share(Share::NONE), Split::Share(Share::ALL), Split::Even, Split::Withdrawn] {
            assert_eq!([of_four(split, 0, 1), of_four(split, 1, 0), of_four(split, 0, 0)], [1.0, 0.0, 0.0]);
        }
    }
}
