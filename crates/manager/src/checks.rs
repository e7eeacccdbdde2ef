//! Carries out the runs of checks that the planner lists, and puts what comes of them into `Heard`.
//!
//! Nothing is stored here. A command's request is named after its run, so after a restart the node's reports
//! tell whether it has been made. A query is simply asked again.

use std::collections::{BTreeMap, BTreeSet};

use model::canary::CheckProbe;
use model::hook::Hook;
use model::hook_run::{ActionOrder, ActionReport, ActionState, HookFault, HookResult, SlotOrder};
use model::node::ToAgent;
use model::trial::{CheckOrder, CheckResult, CheckRun};
use model::{Millis, SlotKey, SlotName, SlotNumber, Timestamp};
use planner::Heard;

use crate::link::Task;
use crate::queries::Querier;

/// How long a command may wait for its slot, beyond the timeouts of the checks that are ahead of it.
const TURN_WITHIN: Millis = Millis::seconds(60);

/// The runs of a stack that have no result yet.
#[derive(Default)]
pub(crate) struct Checks {
    commands: BTreeMap<CheckRun, Ordered>,
    queries: BTreeMap<CheckRun, Task>,
}

struct Ordered {
    slot: SlotKey,
    timeout: Millis,
    /// `None` while it runs, as the node then keeps the time.
    start_by: Option<Timestamp>,
}

impl Checks {
    /// Starts the runs that are new and drops those that are gone. Returns what to tell the node.
    pub fn follow(&mut self, orders: Vec<CheckOrder>, heard: &mut Heard, querier: &Querier) -> Vec<ToAgent> {
        let listed: BTreeSet<_> = orders.iter().map(|order| &order.id).collect();
        heard.checks.retain(|run, _| listed.contains(run));
        self.queries.retain(|run, _| listed.contains(run));
        let gone = self.commands.extract_if(.., |run, _| !listed.contains(run));
        let mut messages: Vec<_> = gone.map(|(run, ordered)| cancel(&run, ordered.slot)).collect();
        for CheckOrder { id, probe, slot } in orders {
            if heard.checks.contains_key(&id)
                || self.commands.contains_key(&id)
                || self.queries.contains_key(&id)
            {
                continue;
            }
            match probe {
                CheckProbe::Command(hook) => messages.push(self.order(id, hook, slot, heard)),
                CheckProbe::Prometheus(query) => {
                    drop(self.queries.insert(id.clone(), querier.ask(id, query)))
                }
            }
        }
        messages
    }

    fn order(&mut self, run: CheckRun, hook: Hook, number: SlotNumber, heard: &Heard) -> ToAgent {
        // An earlier daemon may have ordered it, even in another slot.
        let earlier = find(heard, &run).map(|(slot, _)| slot.clone());
        let slot = earlier.clone().unwrap_or_else(|| SlotKey {
            stack: run.trial.stack.clone(),
            slot: SlotName { service: run.trial.service.clone(), number },
        });
        let ahead = self.commands.values().filter(|other| other.slot == slot);
        let start_by = Some(ahead.fold(heard.as_of + TURN_WITHIN, |time, other| time + other.timeout));
        self.commands.insert(run.clone(), Ordered { slot: slot.clone(), timeout: hook.timeout, start_by });
        match run.check.parse() {
            Ok(action) if earlier.is_none() => {
                let (request, definition) = (request(&run), Some(hook));
                let order =
                    ActionOrder { request, action, arguments: Vec::new(), at_once: false, definition };
                ToAgent::Order(slot, SlotOrder::Act(order))
            }
            // It may have ended already, and only a report brings the pass that would see it.
            _ => ToAgent::Sync,
        }
    }

    /// Takes the results of commands from the slots' reports. Returns what to tell the node.
    pub fn collect(&mut self, heard: &mut Heard) -> Vec<ToAgent> {
        let mut messages = Vec::new();
        self.commands.retain(|run, ordered| {
            let report = find(heard, run).map(|(_, report)| report);
            if report.is_some_and(|report| matches!(report.state, ActionState::Running(_))) {
                ordered.start_by = None;
                return true;
            }
            let result = report.and_then(result).or_else(|| {
                let why = match ordered.start_by {
                    Some(limit) if heard.as_of < limit => return None,
                    Some(_) => "did not get its turn in",
                    None => "was lost with",
                };
                messages.push(cancel(run, ordered.slot.clone()));
                Some(CheckResult::NoAnswer(format!("{why} {}", ordered.slot.slot)))
            });
            result.map(|result| heard.checks.insert(run.clone(), result)).is_none()
        });
        messages
    }

    /// Takes the result of a query. Returns whether it was still wanted.
    pub fn answered(&mut self, run: CheckRun, result: CheckResult, heard: &mut Heard) -> bool {
        self.queries.remove(&run).map(|_| heard.checks.insert(run, result)).is_some()
    }

    /// When the first command is given up on, unless it has started.
    pub fn wake_at(&self) -> Option<Timestamp> {
        self.commands.values().filter_map(|ordered| ordered.start_by).min()
    }
}

fn request(CheckRun { trial, check, number }: &CheckRun) -> String {
    format!("check-{}-{}-{check}-{number}", trial.rollout, trial.began_at.0)
}

fn cancel(run: &CheckRun, slot: SlotKey) -> ToAgent {
    ToAgent::Order(slot, SlotOrder::CancelAction { request: request(run) })
}

fn find<'a>(heard: &'a Heard, run: &CheckRun) -> Option<(&'a SlotKey, &'a ActionReport)> {
    let slot = |number| SlotName { service: run.trial.service.clone(), number: SlotNumber(number) };
    let request = request(run);
    heard.slots.range(slot(0)..=slot(u32::MAX)).find_map(|(_, report)| {
        let mut actions = report.hooks.actions.iter();
        Some((&report.key, actions.find(|action| action.is_check && action.request == request)?))
    })
}

/// A command that was cut off has said nothing about the canary.
fn result(report: &ActionReport) -> Option<CheckResult> {
    let said = |what: String| match &report.line {
        Some(line) => format!("{what}: {line}"),
        None => what,
    };
    Some(match &report.state {
        ActionState::Queued | ActionState::Running(_) => return None,
        ActionState::Refused(why) => CheckResult::NoAnswer(format!("could not run in its slot: {why}")),
        ActionState::Ended(_, result) => match result {
            HookResult::Passed => CheckResult::Passed(said("exited with code 0".to_owned())),
            HookResult::Failed(HookFault::Exited(_) | HookFault::CouldNotStart(_)) => {
                CheckResult::Failed(said(result.to_string()))
            }
            HookResult::Failed(HookFault::TimedOut(_)) | HookResult::Cancelled | HookResult::Interrupted => {
                CheckResult::NoAnswer(said(result.to_string()))
            }
        },
    })
}

#[cfg(test)]
mod tests {
    use model::instance::Exit;
    use model::trial::TrialId;
    use model::{HookNumber, RolloutId};

    use super::*;
    use crate::slot_views::tests::report;

    fn smoke(slot: u32) -> CheckOrder {
        let SlotKey { stack, slot: SlotName { service, .. } } = report().key;
        let trial = TrialId { stack, service, rollout: RolloutId(2), began_at: Timestamp(5) };
        let probe = CheckProbe::Command(Hook::new(vec!["smoke".into()], Millis(10)));
        CheckOrder { id: CheckRun { trial, check: "smoke".into(), number: 1 }, probe, slot: SlotNumber(slot) }
    }

    fn follow(checks: &mut Checks, orders: &[CheckOrder], heard: &mut Heard) -> Vec<ToAgent> {
        checks.follow(
            orders.to_vec(),
            heard,
            &Querier::new(crate::control::Inbox(tokio::sync::mpsc::channel(1).0.downgrade())),
        )
    }

    /// Slot 1 reports the run.
    fn hear(heard: &mut Heard, state: ActionState) {
        let (request, action, line) =
            (request(&smoke(1).id), "smoke".parse().unwrap(), Some("no table".into()));
        let mut report = report();
        report.hooks.actions = vec![ActionReport { request, action, state, is_check: true, line }];
        heard.slots.insert(report.key.slot.clone(), report);
    }

    #[test]
    fn a_command_is_ordered_once_even_by_a_new_daemon_that_would_pick_another_slot() {
        let (mut checks, mut heard) = (Checks::default(), Heard::default());
        assert!(matches!(
            follow(&mut checks, &[smoke(1)], &mut heard)[..],
            [ToAgent::Order(_, SlotOrder::Act(_))]
        ));
        assert_eq!(follow(&mut checks, &[smoke(1)], &mut heard), []);

        let fault = HookFault::Exited(Exit::Code(1));
        hear(&mut heard, ActionState::Ended(HookNumber(1), HookResult::Failed(fault)));
        let mut checks = Checks::default();
        assert_eq!(follow(&mut checks, &[smoke(2)], &mut heard), [ToAgent::Sync]);
        assert_eq!(checks.collect(&mut heard), []);
        assert_eq!(heard.checks[&smoke(1).id], CheckResult::Failed("exited with code 1: no table".into()));
        assert_eq!(follow(&mut checks, &[smoke(2)], &mut heard), []);
        assert_eq!((follow(&mut checks, &[], &mut heard), heard.checks.len()), (vec![], 0));
    }

    #[test]
    fn a_command_that_never_gets_its_turn_is_cancelled_and_no_answer() {
        let (mut checks, mut heard) = (Checks::default(), Heard::default());
        follow(&mut checks, &[smoke(1)], &mut heard);
        hear(&mut heard, ActionState::Queued);
        assert!(checks.collect(&mut heard).is_empty() && heard.checks.is_empty());
        heard.as_of = checks.wake_at().unwrap();
        assert_eq!(checks.collect(&mut heard), [cancel(&smoke(1).id, report().key)]);
        assert_eq!(heard.checks[&smoke(1).id], CheckResult::NoAnswer("did not get its turn in web.1".into()));
    }

    #[test]
    fn a_running_command_is_left_to_the_node_until_it_is_no_longer_listed() {
        let (mut checks, mut heard) = (Checks::default(), Heard::default());
        follow(&mut checks, &[smoke(1)], &mut heard);
        hear(&mut heard, ActionState::Running(HookNumber(1)));
        heard.as_of = Timestamp(u64::MAX);
        assert!(
            checks.collect(&mut heard).is_empty() && heard.checks.is_empty() && checks.wake_at().is_none()
        );
        assert_eq!(follow(&mut checks, &[], &mut heard), [cancel(&smoke(1).id, report().key)]);
    }
}
