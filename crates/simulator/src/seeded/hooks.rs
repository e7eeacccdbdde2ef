//! Makes up hooks, configs, actions and `resolved`.

use model::Millis;
use model::hook::{HookName, Lock};
use model::hook_run::SlotOrder;

use super::Run;
use crate::file::config;
use crate::{Config, Outcome, Script, Service, name};

const ACTION: &str = "backup";

fn all_hooks() -> [HookName; 12] {
    use HookName::*;
    [
        Install,
        Upgrade,
        PreStart(0),
        PreStart(1),
        PostStart(0),
        PostStart(1),
        ConfigChanged,
        UpdateStatus,
        PreStop(0),
        PreStop(1),
        Remove,
        Action(name(ACTION)),
    ]
}

impl Run {
    pub(super) fn first_hooks(&mut self, mut service: Service) -> Service {
        for hook in all_hooks() {
            let percent = match hook {
                HookName::Install | HookName::Upgrade | HookName::ConfigChanged | HookName::Action(_) => 75,
                _ => 30,
            };
            if self.chance(percent) {
                service = self.set_hook(&service, hook, 3);
            }
        }
        service.config(0, Config::Good)
    }

    pub(super) fn edited_hooks(&mut self, mut service: Service) -> Service {
        if self.chance(50) {
            let config = self.pick(&[
                Config::Good,
                Config::Good,
                Config::Good,
                Config::Good,
                Config::Rejected,
                Config::Harmful,
            ]);
            service = service.config(self.rng.u8(..4), config);
        }
        if self.chance(30) {
            service = mended(service);
        }
        while self.chance(40) {
            let hook = self.pick(&all_hooks());
            service = self.set_hook(&service, hook, 60);
        }
        if self.chance(4) {
            service = service.launch(|launch| launch.hooks = Default::default());
        }
        service
    }

    fn set_hook(&mut self, service: &Service, hook: HookName, percent_bad: u32) -> Service {
        let outcomes = [Outcome::Fails, Outcome::Fails, Outcome::Hangs, Outcome::CannotStart];
        let length = self.millis(&[1, 40, 40, 600, 6000]);
        let script = Script {
            length,
            outcome: if self.chance(percent_bad) { self.pick(&outcomes) } else { Outcome::Passes },
            slots: if self.chance(50) { u32::MAX } else { self.rng.u32(..) },
            times: self.pick(&[usize::MAX, usize::MAX, 1, 2]),
            ignores_signal: self.chance(15),
            // Longer than the supervisor is ever away, which would otherwise fail a good hook.
            timeout: Millis(length.0 + 30_000),
            lock: if self.chance(25) { Lock::Node } else { Lock::Slot },
        };
        let service = service.hook(hook.clone(), script);
        match hook {
            HookName::PreStart(step) if self.chance(40) => {
                service.per_replica(step.min(service.spec.launch.hooks.pre_start.len() - 1))
            }
            _ => service,
        }
    }

    /// `resolved` for a hook that has failed, or else an action.
    pub(super) fn order(&mut self) {
        let failed = self.world.heard().slots.iter().filter(|(_, report)| report.hooks.failed.is_some());
        let failed: Vec<_> = failed.map(|(slot, _)| slot.clone()).collect();
        if !failed.is_empty() && self.chance(60) {
            let (slot, retry) = (self.pick(&failed), self.chance(65));
            self.world.trace(format_args!("> resolved {slot}, retry: {retry}"));
            return self.world.resolve(slot.service.as_str(), slot.number.0, retry);
        }
        let (service, slot) = (self.pick(&self.file()).name, self.rng.u32(1..=2));
        self.world.trace(format_args!("> action in {service}.{slot}"));
        let request = self.world.act(service.as_str(), slot, ACTION);
        if self.chance(15) {
            self.pause();
            self.world.order(service.as_str(), slot, SlotOrder::CancelAction { request });
        }
    }
}

/// With a good config, and a hook that passes in place of each that does not.
pub(super) fn mended(mut service: Service) -> Service {
    for hook in all_hooks() {
        let hooks = &service.spec.launch.hooks;
        let Some(script) = hooks.get(&hook).map(|hook| service.scripts[&hook.command]) else { continue };
        if script.outcome != Outcome::Passes {
            service = service.hook(hook, Script { outcome: Outcome::Passes, ..script });
        }
    }
    match Config::of(config(&service.spec.launch)) {
        Config::Good => service,
        _ => service.config(0, Config::Good),
    }
}

pub(super) fn describe(service: &Service, indent: &str) -> String {
    let launch = &service.spec.launch;
    let hook = |name: HookName| {
        let script = service.scripts[&launch.hooks.get(&name)?.command];
        let is_own = matches!(name, HookName::PreStart(step) if launch.hooks.pre_start[step].per_replica);
        Some(format!("{indent}{name}{}: {script:?}", if is_own { ", per replica" } else { "" }))
    };
    let config = config(launch).map(|content| {
        format!("{indent}config {}: {:?}", &content.as_str()[2..4], Config::of(Some(content)))
    });
    all_hooks().into_iter().filter_map(hook).chain(config).collect()
}
