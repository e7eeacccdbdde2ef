//! Makes one report of each trial out of those of all nodes' proxies.

use std::collections::BTreeMap;

use model::trial::TrialReport;
use model::{Millis, NodeId, ServiceName, Timestamp};

use crate::{Heard, StackState};

/// A node whose word on a trial is so much older than another's has nothing to add, and holds nothing up.
const LAGS_BEYOND: Millis = Millis::seconds(2);
/// Joins a life of a proxy to its node's id, so that no node can speak for another.
const AT: char = '@';

/// How far each node has followed each trial: its time, and the edition.
#[derive(Default)]
pub struct Witnesses(BTreeMap<ServiceName, BTreeMap<NodeId, (Timestamp, u32)>>);

impl Witnesses {
    /// Returns whether the report is about a trial that the stack has.
    pub fn hear(
        &mut self,
        node: NodeId,
        mut report: TrialReport,
        state: &StackState,
        heard: &mut Heard,
    ) -> bool {
        let service = report.id.service.clone();
        if state.trials.get(&service).is_none_or(|record| record.id != report.id) {
            return false;
        }
        let lives = std::mem::take(&mut report.evidence).into_iter().filter(|(life, _)| !life.contains(AT));
        let marks = self.0.entry(service.clone()).or_default();
        if heard.trials.get(&service).is_some_and(|sum| sum.id != report.id) {
            heard.trials.remove(&service);
            marks.clear();
        }
        marks.insert(node, (report.at, report.edition));
        let share = report.share;
        let sum = heard.trials.entry(service).or_insert(TrialReport { at: Timestamp::default(), ..report });
        sum.share = share;
        // A proxy that has died since is missing from this report, and what it saw still counts.
        let name = |life| if node.is_first() { life } else { format!("{life}{AT}{node}") };
        sum.evidence.extend(lives.map(|(life, evidence)| (name(life), evidence)));
        true
    }

    /// A trial has come as far as the node that is furthest behind.
    pub fn sum_up(&self, heard: &mut Heard) {
        let nodes = &heard.nodes;
        for (service, sum) in &mut heard.trials {
            let marks = self.0.get(service).into_iter().flatten().filter(|(node, _)| nodes.is_heard(**node));
            let newest = marks.clone().map(|(_, (at, _))| *at).max().unwrap_or_default();
            let marks = marks.map(|(_, mark)| *mark).filter(|(at, _)| newest.since(*at) <= LAGS_BEYOND);
            if let Some((at, edition)) = marks.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))) {
                // The planner takes a report that is older than what it has stored for stale.
                sum.at = if nodes.0.len() > 1 { sum.at.max(at) } else { at };
                sum.edition = edition;
            }
        }
    }

    pub fn clear(&mut self, heard: &mut Heard) {
        self.0.clear();
        heard.trials.clear();
    }
}
