//! Why an instance is not ready yet. Its deadline may be minutes away, and a person wants to know sooner.

use std::collections::BTreeMap;

use model::SlotName;
use model::api::{Progress, StackStatus};
use model::wait::Wait;

/// The first line of the latest failed probe in each slot.
#[derive(Default)]
pub struct Probes(BTreeMap<SlotName, String>);

impl Probes {
    pub fn matter_to(progress: &Progress) -> bool {
        let mut waits = progress.rollout.services.iter().flat_map(|service| &service.waits);
        waits.any(|wait| matches!(wait, Wait::Ready { .. }))
    }

    pub fn of(status: &StackStatus) -> Self {
        let instances = status.services.iter().flat_map(|service| &service.instances);
        let said = instances.filter(|instance| !instance.ready).filter_map(|instance| {
            Some((instance.id.key.slot.clone(), instance.probe_output.as_ref()?.lines().next()?.to_owned()))
        });
        Self(said.collect())
    }

    /// To follow the wait's description. Empty if there is nothing to add.
    pub fn remark(&self, wait: &Wait) -> String {
        let Wait::Ready { slot, .. } = wait else { return String::new() };
        self.0.get(slot).map(|said| format!(": {said}")).unwrap_or_default()
    }
}
