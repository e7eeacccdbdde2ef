//! The hooks that fail during `down`. A stack's events and logs go with it, so its answer has to tell.

use std::collections::BTreeMap;

use model::SlotName;
use model::hook::HookName;
use model::hook_run::HookResult;
use model::node::SlotReport;

use crate::slot_views::last_words;

/// Further ones mostly repeat these, and are only counted.
const NAMED: usize = 20;

#[derive(Default)]
pub(crate) struct Farewells(BTreeMap<(SlotName, HookName), String>);

impl Farewells {
    /// Takes in what has ended since the slot's report `before`.
    pub fn hear(&mut self, before: Option<&SlotReport>, report: &SlotReport) {
        let slot = &report.key.slot;
        for run in &report.hooks.runs {
            let is_old = before.is_some_and(|before| before.hooks.runs.contains(run));
            if is_old || !matches!(run.hook, HookName::PreStop(_) | HookName::Remove) {
                continue;
            }
            let (key, Some(end)) = ((slot.clone(), run.hook.clone()), &run.end) else { continue };
            match &end.result {
                HookResult::Failed(fault) => {
                    let said = last_words(end.line.as_deref());
                    self.0.insert(key, format!("{slot} failed its {}, which {fault}{said}", run.hook));
                }
                HookResult::Passed => drop(self.0.remove(&key)),
                HookResult::Cancelled | HookResult::Interrupted => {}
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        let more = (self.0.len() > NAMED).then(|| format!("{} more hooks failed", self.0.len() - NAMED));
        self.0.values().take(NAMED).cloned().chain(more).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slot_views::tests::{ended, report};

    #[test]
    fn only_what_failed_during_the_removal_and_did_not_pass_later_is_told() {
        let with = |runs: &[_]| {
            let mut report = report();
            report.hooks.runs = runs.to_vec();
            report
        };
        let earlier = ended(1, HookName::PreStop(0), 1);
        let first =
            with(&[earlier.clone(), ended(2, HookName::UpdateStatus, 1), ended(3, HookName::Remove, 4)]);
        let mut farewells = Farewells::default();
        farewells.hear(Some(&with(&[earlier])), &first);
        assert_eq!(
            farewells.warnings(),
            ["web.1 failed its remove hook, which exited with code 4; it said: no disk"]
        );
        farewells.hear(Some(&first), &with(&[ended(4, HookName::Remove, 0)]));
        assert!(farewells.warnings().is_empty());
    }
}
