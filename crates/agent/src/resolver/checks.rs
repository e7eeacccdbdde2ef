//! A canary's command checks. They queue like actions, but run only in the canary and give way to all else.

use model::Timestamp;
use model::hook::HookName;
use model::hook_run::HookResult;

use super::hooks::Active;
use super::{Run, SlotRecord};

impl SlotRecord {
    /// The instance that a check would run in.
    pub(super) fn canary(&self) -> Option<&Run> {
        let pin = self.pins.first()?.pin;
        self.running(pin.id)
            .filter(|_| self.trial().is_some_and(|trial| trial.revisions.contains(&pin.revision)))
    }

    pub(super) fn why_check_is_unwanted(&self, active: &Active, now: Timestamp) -> Option<HookResult> {
        if !active.instance.is_some_and(|number| self.is_live(number)) {
            return Some(HookResult::Interrupted);
        }
        let is_in_canary = self.canary().is_some_and(|run| {
            (Some(run.instance.number), run.instance.pin) == (active.instance, active.run.pin)
        });
        // A slot has one run at a time, and the `pre_stop` of its other instance must not wait.
        let is_in_the_way = self.owed(now).iter().any(|owed| owed.hook != HookName::UpdateStatus);
        (!is_in_canary || is_in_the_way).then_some(HookResult::Cancelled)
    }
}
