//! What is installed in a slot, and when that calls for `install`, `upgrade` or `remove`.

use model::hook::HookName;
use model::instance::InstanceState;
use model::{Generation, RevisionNumber};
use serde::{Deserialize, Serialize};

use super::owed::Owed;
use super::restart::Next;
use super::{SlotRecord, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Installed {
    /// The last current pin with this code. Its launch is kept if it has a `remove` hook.
    pin: Generation,
    revision: RevisionNumber,
    code: Option<String>,
    /// One that began and has not passed, which leaves the slot half-upgraded.
    #[serde(default, skip_serializing_if = "is_default")]
    upgrade: Option<Upgrade>,
    /// Set once `remove` has begun, to how often it has failed.
    #[serde(default, skip_serializing_if = "is_default")]
    failed_removals: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Upgrade {
    pin: Generation,
    from: RevisionNumber,
    to: RevisionNumber,
}

impl SlotRecord {
    /// What the current pin needs before anything else of it may run, whether or not it defines that hook.
    pub(super) fn needed_installation(&self) -> Option<HookName> {
        let launch = self.launches.get(&self.pins.first()?.pin.id)?;
        let Some(installed) = self.hooks.installed.as_ref().filter(|it| it.failed_removals.is_none()) else {
            return Some(HookName::Install);
        };
        (installed.upgrade.is_some() || installed.code.as_deref() != launch.code())
            .then_some(HookName::Upgrade)
    }

    pub(super) fn is_installed_for(&self, pin: Generation) -> bool {
        if self.is_current(pin) {
            self.needed_installation().is_none() && !self.is_changing_installation()
        } else {
            self.hooks.installed.is_some()
        }
    }

    fn is_changing_installation(&self) -> bool {
        let hook = self.hooks.active.as_ref().map(|active| &active.run.hook);
        matches!(hook, Some(HookName::Install | HookName::Upgrade | HookName::Remove))
    }

    /// The needed installation, if its turn has come.
    pub(super) fn due_installation(&self) -> Option<Owed> {
        let (hook, record) = (self.needed_installation()?, self.pins.first()?);
        let own = self.runs.iter().find(|run| run.instance.pin == record.pin.id && !run.has_ended());
        // With no instance to come before, it is the way back: what is withdrawn must be gone first.
        let is_alone = || self.live().all(|instance| self.is_assigned(instance.pin));
        let is_due = match own {
            Some(run) if run.instance.state == InstanceState::Preparing => run.steps.is_prepared,
            Some(run) => run.leaving.is_none() && is_alone(),
            None => {
                let is_over = record.pin.completed || matches!(record.next, Next::Completed | Next::GaveUp);
                // It has crashed, and its back-off can outlast the rollback that has to wait for the hook.
                let rests =
                    matches!(record.next, Next::Restart { .. }) && self.has_upgraded_past(record.pin.id);
                (is_over || rests) && hook == HookName::Upgrade && is_alone()
            }
        };
        let instance = own.map(|run| run.instance.number);
        is_due.then_some(Owed { hook, pin: record.pin.id, revision: record.pin.revision, instance })
    }

    /// Whether a later pin's upgrade has passed or begun, and has not been wholly undone.
    fn has_upgraded_past(&self, pin: Generation) -> bool {
        self.hooks.installed.as_ref().is_some_and(|installed| {
            installed.pin > pin
                || installed.upgrade.is_some_and(|upgrade| upgrade.pin > pin || installed.pin == pin)
        })
    }

    /// Whether the slot looks finished, though an `upgrade` hook has yet to take it back.
    pub(super) fn has_upgrade_to_undo(&self) -> bool {
        self.pins.first().is_some_and(|record| {
            let pin = record.pin.id;
            let awaits_withdrawal = (record.pin.completed || record.next != Next::First)
                && self.live().any(|instance| !self.is_assigned(instance.pin));
            // As after a reboot: the hook is not due until the instance that it comes before is prepared.
            let awaits_files = self.has_upgraded_past(pin)
                && self
                    .live()
                    .any(|instance| (instance.pin, instance.state) == (pin, InstanceState::Preparing));
            self.launches.get(&pin).is_some_and(|launch| launch.hooks.upgrade.is_some())
                && self.needed_installation() == Some(HookName::Upgrade)
                && (awaits_withdrawal || awaits_files)
                && !self.is_barred(&HookName::Upgrade, pin)
        })
    }

    /// The pin whose launch defines `remove`, if the slot has such a hook to run one day.
    pub(super) fn removing_pin(&self) -> Option<Generation> {
        let pin = self.hooks.installed.as_ref()?.pin;
        self.launches.get(&pin)?.hooks.remove.as_ref().map(|_| pin)
    }

    pub(super) fn due_removal(&self) -> Option<Owed> {
        let installed = self.hooks.installed.as_ref().filter(|_| self.is_removed)?;
        let pin = self.removing_pin().filter(|_| self.live().next().is_none())?;
        Some(Owed { hook: HookName::Remove, pin, revision: installed.revision, instance: None })
    }

    /// Takes the steps for which no hook is defined.
    pub(super) fn settle_installation(&mut self) {
        if self.is_changing_installation() {
            return;
        }
        let is_over = if self.is_removed {
            self.removing_pin().is_none() && self.live().next().is_none()
        } else {
            // Wanted again between two tries of `remove`.
            self.hooks.installed.as_ref().is_some_and(|installed| installed.failed_removals.is_some())
        };
        if is_over {
            self.uninstall();
        }
        let Some(pin) = self.pins.first().map(|record| record.pin) else { return };
        if self.needed_installation().is_none() {
            if let Some(installed) = &mut self.hooks.installed {
                (installed.pin, installed.revision) = (pin.id, pin.revision);
            }
        } else if let Some(owed) = self.due_installation()
            && self.launches.get(&pin.id).is_some_and(|launch| launch.hooks.get(&owed.hook).is_none())
        {
            self.install(pin.id, pin.revision);
        }
    }

    /// Notes that a hook begins. For `upgrade`, returns the revision that the slot comes from.
    pub(super) fn unsettle_installation(&mut self, owed: &Owed) -> Option<RevisionNumber> {
        let installed = self.hooks.installed.as_mut()?;
        if owed.hook == HookName::Remove {
            installed.failed_removals.get_or_insert(0);
        }
        (owed.hook == HookName::Upgrade).then(|| {
            let from = match installed.upgrade {
                Some(same) if same.pin == owed.pin || same.to == owed.revision => same.from,
                Some(other) => other.to,
                None => installed.revision,
            };
            installed.upgrade = Some(Upgrade { pin: owed.pin, from, to: owed.revision });
            from
        })
    }

    pub(super) fn install(&mut self, pin: Generation, revision: RevisionNumber) {
        let code = self.launches.get(&pin).and_then(|launch| launch.code()).map(str::to_owned);
        self.hooks.installed = Some(Installed { pin, revision, code, upgrade: None, failed_removals: None });
    }

    pub(super) fn uninstall(&mut self) {
        (self.hooks.installed, self.hooks.pre_starts) = Default::default();
    }

    pub(super) fn count_failed_removal(&mut self) -> u32 {
        let Some(installed) = &mut self.hooks.installed else { return u32::MAX };
        *installed.failed_removals.insert(installed.failed_removals.unwrap_or(0) + 1)
    }

    /// A record from before there were hooks does not say what is installed, but what runs is.
    pub(super) fn infer_installation(&mut self) {
        let started = self.live().filter(|i| i.started_at.is_some() && self.launches.contains_key(&i.pin));
        if let Some((pin, revision)) = started.last().map(|instance| (instance.pin, instance.revision))
            && self.hooks.installed.is_none()
        {
            self.install(pin, revision);
        }
    }
}
