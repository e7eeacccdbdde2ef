//! What a person asks of a slot: actions, which queue, and `resolved`.

use model::hook::{Hook, HookName};
use model::hook_run::{ActionOrder, ActionReport, ActionState, HookEnd, HookResult, SlotOrder};
use model::instance::{InstanceState, Reload, StopReason};
use model::limits::{KEPT_ACTIONS, QUEUED_ACTIONS};
use model::{HookNumber, Timestamp};
use serde::{Deserialize, Serialize};

use super::owed::Owed;
use super::restart::Next;
use super::{PinRecord, SlotRecord, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Action {
    pub report: ActionReport,
    /// Only while it is queued.
    #[serde(default, skip_serializing_if = "is_default")]
    arguments: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    at_once: bool,
    /// Of a check, while it is queued.
    #[serde(default, skip_serializing_if = "is_default")]
    definition: Option<Hook>,
}

impl Action {
    pub fn run(&self) -> Option<HookNumber> {
        match self.report.state {
            ActionState::Running(number) | ActionState::Ended(number, _) => Some(number),
            ActionState::Queued | ActionState::Refused(_) => None,
        }
    }

    fn is_queued(&self) -> bool {
        self.report.state == ActionState::Queued
    }

    fn is_over(&self) -> bool {
        matches!(self.report.state, ActionState::Ended(..) | ActionState::Refused(_))
    }

    fn refuse(&mut self, why: String) {
        (self.report.state, self.arguments, self.definition) = (ActionState::Refused(why), Vec::new(), None);
    }
}

impl SlotRecord {
    /// Follow it with `resolve`.
    pub fn order(&mut self, order: SlotOrder, now: Timestamp) {
        match order {
            SlotOrder::Resolve { run, retry } => self.resolve_failure(run, retry, now),
            SlotOrder::Act(order) => self.queue_action(order),
            SlotOrder::CancelAction { request } => self.cancel_action(&request, now),
        }
    }

    fn queue_action(&mut self, ActionOrder { request, action, arguments, at_once, definition }: ActionOrder) {
        let actions = &mut self.hooks.actions;
        if actions.iter().any(|known| known.report.request == request) {
            return;
        }
        let is_check = definition.is_some();
        // A check comes again only once its last result has been heard.
        actions.retain(|last| {
            !(is_check && last.report.is_check && last.report.action == action && last.is_over())
        });
        let report = ActionReport { request, action, state: ActionState::Queued, is_check, line: None };
        let mut action = Action { report, arguments, at_once, definition };
        let ahead = actions.iter().filter(|other| other.is_queued() && other.report.is_check == is_check);
        // Different checks are as many as the file has.
        if ahead.filter(|other| !is_check || other.report.action == action.report.action).count()
            >= QUEUED_ACTIONS
        {
            action.refuse(format!("it has {QUEUED_ACTIONS} actions queued already"));
        }
        actions.push(action);
    }

    fn cancel_action(&mut self, request: &str, now: Timestamp) {
        let Some(action) = self.hooks.actions.iter_mut().find(|action| action.report.request == request)
        else {
            return;
        };
        match (&action.report.state, &mut self.hooks.active) {
            (ActionState::Queued, _) => action.refuse("the action was cancelled before its turn".into()),
            (ActionState::Running(_), Some(active)) => active.halt(HookResult::Cancelled, now),
            _ => {}
        }
    }

    /// The pin whose actions the slot offers: one that has a running instance, if any does.
    fn acting_pin(&self) -> Option<&PinRecord> {
        let current = self.pins.first()?;
        let running = self.pins.iter().find(|record| self.running(record.pin.id).is_some());
        Some(running.filter(|_| !self.awaits_instance(current)).unwrap_or(current))
    }

    /// Whether an instance of the pin is about to run or to end.
    fn awaits_instance(&self, record: &PinRecord) -> bool {
        match self.live().find(|instance| instance.pin == record.pin.id) {
            Some(instance) => instance.state != InstanceState::Running,
            None => record.next == Next::First && !record.pin.completed,
        }
    }

    /// The first in the queue, unless it has to wait for the slot to settle.
    pub(super) fn due_action(&self) -> Option<Owed> {
        let action = self.hooks.actions.iter().find(|action| action.is_queued())?;
        if action.report.is_check {
            return Some(self.canary()?.owes(HookName::Action(action.report.action.clone())));
        }
        let record = self.acting_pin().filter(|record| !self.awaits_instance(record))?;
        self.needed_installation().is_none().then(|| Owed {
            hook: HookName::Action(action.report.action.clone()),
            pin: record.pin.id,
            revision: record.pin.revision,
            instance: self.running(record.pin.id).map(|run| run.instance.number),
        })
    }

    /// What defines a hook that is due.
    pub(super) fn definition(&self, owed: &Owed) -> Option<&Hook> {
        let next = self.hooks.actions.iter().find(|action| action.is_queued());
        let check = next
            .filter(|_| matches!(owed.hook, HookName::Action(_)))
            .and_then(|next| next.definition.as_ref());
        check.or_else(|| self.launches.get(&owed.pin)?.hooks.get(&owed.hook))
    }

    /// Why no action can run in the slot, now or after what is under way.
    fn why_closed(&self) -> Option<String> {
        let Some(current) = self.pins.first() else {
            return Some(if self.is_removed { "it is being removed" } else { "it is stopped" }.into());
        };
        let hook = self.needed_installation()?;
        if self.is_barred(&hook, current.pin.id) {
            return Some(format!("its {hook} has failed"));
        }
        let is_under_way = self.awaits_instance(current)
            || self.due_installation().is_some()
            || self.live().any(|instance| !self.is_assigned(instance.pin));
        let what = if hook == HookName::Install { "installed" } else { "upgraded" };
        (!is_under_way).then(|| format!("it has yet to be {what}"))
    }

    pub(super) fn refuse_impossible_actions(&mut self) {
        if !self.hooks.actions.iter().any(Action::is_queued) {
            return;
        }
        let (closed, pin) = (self.why_closed(), self.acting_pin().map(|record| record.pin));
        let launch = pin.and_then(|pin| self.launches.get(&pin.id));
        let has_canary = self.canary().is_some();
        for action in self.hooks.actions.iter_mut().filter(|action| action.is_queued()) {
            if action.report.is_check {
                if !has_canary {
                    action.refuse("it has no running instance of the canary".into());
                }
                continue;
            }
            let name = &action.report.action;
            let unknown =
                pin.filter(|_| launch.is_none_or(|launch| !launch.hooks.actions.contains_key(name)));
            let unknown = unknown.map(|pin| format!("its revision {} has no action {name}", pin.revision));
            if let Some(why) = closed.clone().or(unknown) {
                action.refuse(why);
            }
        }
    }

    /// Refuses those that could not begin and may not wait. Returns whether there were any.
    pub(super) fn refuse_hurried_actions(&mut self) -> bool {
        let hooks = &mut self.hooks;
        let mut hurried =
            hooks.actions.iter_mut().filter(|action| action.is_queued() && action.at_once).peekable();
        if hurried.peek().is_none() {
            return false;
        }
        let what = match (&hooks.active, &hooks.locked_out) {
            (Some(active), _) => format!("its {}", active.run.hook),
            (None, Some(_)) => "the node's lock".into(),
            (None, None) => "the slot to settle".into(),
        };
        hurried.for_each(|action| action.refuse(format!("a hook asked, and would have to wait for {what}")));
        true
    }

    /// Takes the first out of the queue, and returns its arguments, and its definition if it is a check.
    pub(super) fn begin_action(&mut self, number: HookNumber) -> (Vec<String>, Option<Hook>) {
        let Some(action) = self.hooks.actions.iter_mut().find(|action| action.is_queued()) else {
            return Default::default();
        };
        action.report.state = ActionState::Running(number);
        (std::mem::take(&mut action.arguments), action.definition.take())
    }

    pub(super) fn end_action(&mut self, number: HookNumber, end: HookEnd) {
        if let Some(action) = self.hooks.actions.iter_mut().find(|action| action.run() == Some(number)) {
            action.report.state = ActionState::Ended(number, end.result);
            action.report.line = end.line.filter(|_| action.report.is_check);
        }
    }

    /// The last run of each check stays, with its log, until another trial begins.
    pub(super) fn forget_checks(&mut self) {
        self.hooks.actions.retain(|action| !(action.report.is_check && action.is_over()));
    }

    pub(super) fn prune_actions(&mut self) {
        // Those that never ran go first, or a burst of refusals would push out a result that is awaited.
        let actions = &mut self.hooks.actions;
        let counts = |action: &Action| action.is_over() && !action.report.is_check;
        while actions.iter().filter(|action| counts(action)).count() > KEPT_ACTIONS {
            let refusals = actions.iter().filter(|action| counts(action) && action.run().is_none()).count();
            let goes =
                |action: &Action| counts(action) && (refusals <= KEPT_ACTIONS / 2 || action.run().is_none());
            let Some(index) = actions.iter().position(goes) else { return };
            actions.remove(index);
        }
    }

    /// Whether what left the slot did so for a successor, which can wait for an action.
    pub(super) fn is_planned_replacement(&self) -> bool {
        !self.pins.is_empty() && matches!(self.stop_reason, StopReason::Replaced | StopReason::Restarted)
    }

    /// Whether an action keeps an instance that is to be replaced.
    pub(super) fn is_kept_by_action(&self, number: u64) -> bool {
        let active = self.hooks.active.as_ref();
        active
            .is_some_and(|active| active.is_action() && !active.is_check() && active.instance == Some(number))
            && self.is_planned_replacement()
    }

    pub(super) fn replacement_awaits_action(&self) -> bool {
        self.hooks.active.as_ref().filter(|active| active.is_action() && !active.is_check()).is_some_and(
            |active| {
                let instance = self.live().find(|instance| Some(instance.number) == active.instance);
                let pin = instance.map_or(active.run.pin, |instance| instance.pin);
                !self.is_assigned(pin)
                    || instance.is_some_and(|instance| instance.reload == Some(Reload::Files))
            },
        )
    }
}
