//! Runs a canary's checks in the manager's stead. The release under trial says how they go.

use std::collections::BTreeMap;

use model::trial::{CheckOrder, CheckResult, CheckRun};
use model::{Millis, Timestamp};
use planner::StackState;

use crate::Answers;
use crate::file::command;
use crate::machine::Machine;

const LENGTH: Millis = Millis(150);

#[derive(Default)]
pub(crate) struct CheckRuns {
    /// All that ever began, oldest first.
    pub all: Vec<CheckProcess>,
    /// Those that are wanted, as indexes into `all`. They die with the daemon.
    wanted: BTreeMap<CheckRun, usize>,
}

/// What really happens to one run of a check.
#[derive(Clone, Debug)]
pub struct CheckProcess {
    pub order: CheckOrder,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub result: CheckResult,
}

impl CheckRuns {
    pub fn start_over(&mut self) {
        self.wanted.clear();
    }

    pub fn follow(&mut self, orders: Vec<CheckOrder>, state: &StackState, machine: &Machine, now: Timestamp) {
        self.wanted.retain(|id, _| orders.iter().any(|order| order.id == *id));
        for order in orders {
            if self.wanted.contains_key(&order.id) {
                continue;
            }
            let CheckRun { trial, check, number } = &order.id;
            let is_same = |id: &CheckRun| id.trial == *trial && id.check == *check;
            assert!(!self.wanted.keys().any(is_same), "checks: two runs of {check} overlap");
            let launch =
                &state.revisions[&state.trials[&trial.service].revision].spec.services[&trial.service].launch;
            let result = match machine.behaviours[command(launch)].answers {
                Answers::FailFrom(run) if *number >= run => {
                    CheckResult::Failed("exited with code 1".to_owned())
                }
                Answers::NoneFrom(run) if *number >= run => CheckResult::NoAnswer("it was empty".to_owned()),
                Answers::OneIn(runs) if !number.is_multiple_of(runs) => {
                    CheckResult::NoAnswer("it timed out".to_owned())
                }
                _ => CheckResult::Passed("exited with code 0".to_owned()),
            };
            self.wanted.insert(order.id.clone(), self.all.len());
            self.all.push(CheckProcess { order, started_at: now, ended_at: now + LENGTH, result });
        }
    }

    pub fn results(&self, now: Timestamp) -> BTreeMap<CheckRun, CheckResult> {
        let ended = self.wanted.values().map(|&index| &self.all[index]).filter(|run| run.ended_at <= now);
        ended.map(|run| (run.order.id.clone(), run.result.clone())).collect()
    }

    pub fn wake_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.wanted.values().map(|&index| self.all[index].ended_at).filter(|&at| at > now).min()
    }
}
