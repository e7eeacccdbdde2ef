//! Which slots keep their running instance on the way to another launch.

use model::instance::Reload;
use model::slot::Slot;
use model::spec::Launch;

use crate::Heard;
use crate::leg::Leg;

/// [`Launch::reloads_into`], without its copy of the launch where the answer is plain.
pub(crate) fn goes_on_under(old: &Launch, new: &Launch) -> bool {
    if std::ptr::eq(old, new) {
        return true;
    }
    if old.files() == new.files() {
        if old.driver != new.driver {
            return false;
        }
        if old.hooks == new.hooks && old.clients == new.clients {
            return old == new;
        }
    }
    old.code() == new.code() && old.environment == new.environment && old.reloads_into(new)
}

impl Leg {
    /// Whether taking the slot up would keep its instance. On the target's own launch, that tries a hook again.
    pub fn reloads(&self, heard: &Heard, slot: &Slot) -> bool {
        let Some(pin) = slot.current.filter(|_| slot.previous.is_none() && !slot.stopped) else {
            return false;
        };
        // Without the hook, nothing would tell the instance which of the files it has read.
        let is_in_doubt = self.spec.launch.hooks.config_changed.is_none()
            && heard
                .latest(slot, pin)
                .is_some_and(|i| matches!(i.reload, Some(Reload::Files | Reload::Hook)));
        self.may_reload(pin)
            && !self.is_misplaced(heard, slot, pin)
            && heard.is_ready(slot, pin)
            && !is_in_doubt
    }
}
