//! Makes up steps, holds, checks, traffic and `promote`.

use model::Millis;
use model::canary::{Amount, Canary, OnNoEvidence, Share, Step};
use model::canary_rules::STEPS;

use super::{Run, SERVICES};
use crate::file::check;
use crate::{Answers, Behaviour, Fault};

impl Run {
    pub(super) fn traffic(&mut self) {
        for service in SERVICES {
            let per_second = self.pick(&[0, 10, 50, 200]);
            self.world.load(service, per_second);
        }
    }

    pub(super) fn canary(&mut self) -> Canary {
        use OnNoEvidence::{Hold, Promote, Rollback};
        let (steps, checks) = (self.pick(&[0, 1, 2, 2, 3]), self.pick(&[0, 0, 1, 2]));
        Canary {
            steps: (0..steps).map(|_| self.step()).collect(),
            deadline: self.chance(25).then(|| self.millis(&[3000, 15_000])),
            on_no_evidence: self.pick(&[Promote, Promote, Promote, Hold, Rollback]),
            checks: ["smoke", "orders"][..checks]
                .iter()
                .map(|name| check(name, self.millis(&[700, 10_000])))
                .collect(),
            ..Canary::default()
        }
    }

    fn step(&mut self) -> Step {
        let percent = |percent: f64| Some(Share::of(percent / 100.0));
        let share = |of| percent(of).map(Amount::Share);
        Step {
            slots: self.pick(&[
                None,
                Some(Amount::Count(1)),
                Some(Amount::Count(2)),
                share(50.0),
                share(100.0),
            ]),
            traffic: self.pick(&[None, None, percent(0.0), percent(20.0), percent(100.0)]),
            observe: self.pick(&[None, None, Some(Millis::ZERO), Some(Millis(1500))]),
            hold: self.chance(30),
        }
    }

    /// Faults that leave an instance healthy.
    pub(super) fn unseen_faults(&mut self, behaviour: Behaviour) -> Behaviour {
        let run = self.rng.u32(1..=4);
        let answers = [Answers::FailFrom(run), Answers::NoneFrom(run), Answers::OneIn(run + 1)];
        Behaviour {
            percent_errors: self.pick(&[0, 0, 0, 0, 3, 30, 100]),
            answers: if self.chance(30) { self.pick(&answers) } else { Answers::Pass },
            ..behaviour
        }
    }

    pub(super) fn promote(&mut self) {
        let service = self.pick(&self.file()).name;
        let services = if self.chance(30) { vec![service.as_str()] } else { Vec::new() };
        let all = self.chance(15);
        let command = self.world.promote_command(&services, all);
        self.world.trace(format_args!("> {command:?}"));
        self.send(command);
    }

    pub(super) fn proxy_fault(&mut self, length: Millis) -> Fault {
        if self.chance(50) { Fault::ProxyRestarts } else { Fault::ProxyIsSilent(length) }
    }

    /// A person can take a rollout through all its holds.
    pub(super) fn promote_to_the_end(&mut self) {
        let is_held =
            |run: &Self| run.world.state().latest_rollout().is_some_and(|open| !open.awaits.is_empty());
        for _ in 0..STEPS {
            if !is_held(self) {
                return;
            }
            self.world.promote(&[], false);
            self.world.wait();
            // It is refused while a canary is on its way back from a reboot.
            if is_held(self) {
                self.world.run_for(1_000);
            }
        }
        panic!("hold: no promote ends it: {}", self.world.summary());
    }
}

pub(super) fn describe(canary: Option<&Canary>, indent: &str) -> String {
    let Some(canary) = canary.filter(|canary| **canary != Canary::default()) else { return String::new() };
    let Canary { steps, deadline, on_no_evidence, checks, .. } = canary;
    let steps: String = steps.iter().map(|step| format!("{indent}{step:?}")).collect();
    format!(
        "{indent}{} checks, deadline {deadline:?}, with no evidence: {on_no_evidence:?}{steps}",
        checks.len()
    )
}
