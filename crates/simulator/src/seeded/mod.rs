//! Makes up a stack, commands and faults from a seed, then stops the faults and demands an end.

mod canaries;
mod hooks;

use fastrand::Rng;
use model::api::Steer;
use model::event::EventKind;
use model::policy::{FailureAction, Order, RestartCondition, RestartPolicy, UpdatePolicy};
use model::rollout::{RolloutKind, RolloutState};
use model::spec::Completion;
use model::{Millis, SlotName, SlotNumber};
use planner::Command;

use crate::{Behaviour, Fate, Fault, Request, Service, World, job, server, worker};

const SERVICES: [&str; 3] = ["a", "b", "c"];

struct Run {
    rng: Rng,
    world: World,
    /// Each file that was submitted. The last is the one being edited.
    files: Vec<Vec<Service>>,
    releases: u32,
    /// Two seeds in three have none, so that hooks crowd nothing else out.
    has_hooks: bool,
    /// One seed in two has traffic, steps and checks. The others have only the default canary.
    has_canaries: bool,
}

/// What a run came to before its faults stopped, so that a caller can see what was covered.
pub struct Seen {
    pub outcomes: Vec<RolloutState>,
    pub events: Vec<EventKind>,
}

/// Panics if a rule is broken.
pub fn run(seed: u64, tracing: bool) -> Seen {
    let (rng, world) = (Rng::with_seed(seed), World::new(tracing));
    let mut run = Run {
        rng,
        world,
        files: Vec::new(),
        releases: 0,
        has_hooks: seed.is_multiple_of(3),
        has_canaries: seed % 4 >= 2,
    };
    if run.has_canaries {
        run.traffic();
    }
    run.world.link.to_agent.latency = run.millis(&[1, 1, 5, 80]);
    run.world.link.to_manager.latency = run.millis(&[1, 1, 5, 80]);
    let file = (0..run.rng.usize(1..=SERVICES.len())).map(|index| run.service(index)).collect();
    run.up(file);
    if run.chance(80) {
        run.world.wait();
    }
    let faults = run.pick(&[0, 1, 2, 4]);
    for _ in 0..run.rng.u32(2..=6) {
        if run.chance(80) {
            run.command();
        }
        while run.chance(30) {
            run.pause();
            run.operate();
        }
        while run.has_hooks && run.chance(50) {
            run.pause();
            run.order();
        }
        for _ in 0..run.rng.u32(0..=faults) {
            run.pause();
            run.fault();
        }
        if run.chance(55) {
            run.world.wait();
        } else {
            run.pause();
        }
        while run.has_canaries && run.world.state().unfinished_rollout().is_some() && run.chance(60) {
            run.promote();
            if run.chance(faults * 15) {
                run.fault();
            }
            run.pause();
        }
    }
    run.heal()
}

impl Run {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(0..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn millis(&mut self, choices: &[u64]) -> Millis {
        Millis(self.pick(choices))
    }

    fn pause(&mut self) {
        let longest = self.pick(&[5, 200, 1500, 5000]);
        self.world.run_for(self.rng.u64(0..=longest));
    }

    fn file(&self) -> Vec<Service> {
        self.files.last().cloned().unwrap_or_default()
    }

    fn service(&mut self, index: usize) -> Service {
        let (name, replicas) = (SERVICES[index], self.rng.u32(1..=4));
        let mut service = match self.rng.u32(0..10) {
            0 => job(name),
            1 if self.chance(50) => job(name),
            1 => worker(name, replicas).launch(|launch| launch.completion = Completion::Allowed),
            2 => worker(name, replicas),
            3 => server(name, replicas).launch(|launch| launch.data = true),
            4 | 5 => server(name, replicas).healthchecked(),
            _ => server(name, replicas),
        };
        for other in &SERVICES[..index] {
            if self.chance(40) {
                service = service.after(other);
            }
        }
        let restart = RestartPolicy {
            condition: self.pick(&[
                RestartCondition::OnFailure,
                RestartCondition::Any,
                RestartCondition::None,
            ]),
            delay: self.pick(&[None, None, Some(Millis(1500))]),
            max_attempts: self.pick(&[0, 0, 2]),
            window: self.pick(&[None, Some(Millis(3000))]),
        };
        let grace = self.millis(&[500, 3000]);
        let service = service.launch(|launch| (launch.restart, launch.stop_grace) = (restart, grace));
        let service = self.settings(&service);
        let service = if self.has_hooks { self.first_hooks(service) } else { service };
        self.release(&service, 5)
    }

    fn settings(&mut self, service: &Service) -> Service {
        service.with(|spec| {
            (spec.update, spec.rollback) = (self.policy(), self.policy());
            spec.ready_deadline = self.millis(&[4000, 10_000]);
            spec.deadline = self.chance(10).then(|| self.millis(&[3000, 20_000]));
            spec.drain = self.chance(20).then_some(Millis(300));
            spec.max_attempts = self.pick(&[1, 1, 1, 2, 3]);
            spec.max_failed_slots = self.chance(10).then_some(2);
            spec.keep_on_rollback = self.chance(10).then_some(true);
            spec.canary = self.chance(70).then(Default::default);
            if self.has_canaries && self.chance(80) {
                spec.canary = Some(self.canary());
            }
        })
    }

    fn policy(&mut self) -> UpdatePolicy {
        use FailureAction::{Continue, Pause, Rollback};
        UpdatePolicy {
            parallelism: self.pick(&[1, 1, 1, 2, 0]),
            delay: self.millis(&[0, 0, 400]),
            monitor: self.millis(&[0, 500, 2000]),
            max_failure_ratio: self.pick(&[0.0, 0.0, 0.0, 0.3, 0.5, 1.0]),
            failure_action: self.pick(&[Rollback, Rollback, Rollback, Rollback, Pause, Pause, Continue]),
            order: self.pick(&[None, None, Some(Order::StartFirst), Some(Order::StopFirst)]),
        }
    }

    fn release(&mut self, service: &Service, percent_bad: u32) -> Service {
        let after = self.millis(&[10, 10, 300, 1200, 4000]);
        let after_a_while = Millis(after.0 + self.pick(&[100, 3000]));
        let fates = [
            Fate::CannotStart,
            Fate::NeverReady,
            Fate::Exits { code: 3, after },
            Fate::Exits { code: 3, after },
            Fate::Exits { code: 0, after },
            Fate::TurnsUnhealthy { after },
            Fate::Stumbles { after, until: after_a_while },
        ];
        let behaviour = Behaviour {
            startup: self.millis(&[5, 100, 100, 2500]),
            shutdown: self.pick(&[Some(Millis(1)), Some(Millis(1)), Some(Millis(200)), None]),
            request: self.millis(&[0, 30, 800]),
            fate: if self.chance(percent_bad) { self.pick(&fates) } else { Fate::Good },
            slots: if self.chance(50) { u32::MAX } else { self.rng.u32(..) },
            times: self.pick(&[usize::MAX, usize::MAX, 1, 2]),
            ..Behaviour::GOOD
        };
        let behaviour = if self.has_canaries { self.unseen_faults(behaviour) } else { behaviour };
        self.releases += 1;
        service.release(&format!("v{}", self.releases), behaviour)
    }

    fn edited_file(&mut self) -> Vec<Service> {
        let mut file = self.file();
        for service in &mut file {
            if self.chance(if self.has_hooks { 45 } else { 65 }) {
                *service = self.release(service, if self.has_hooks || self.has_canaries { 25 } else { 50 });
            }
            if self.has_hooks {
                *service = self.edited_hooks(service.clone());
            }
            if self.chance(25) {
                *service = self.settings(service);
            }
            if self.chance(25) && service.spec.launch.completion == Completion::Never {
                service.spec.replicas = self.rng.u32(0..=5);
            }
        }
        if file.len() < SERVICES.len() && self.chance(15) {
            file.push(self.service(file.len()));
        } else if file.len() > 1 && self.chance(15) {
            file.pop();
        }
        file
    }

    fn up(&mut self, file: Vec<Service>) {
        let mut request = self.world.request(&file.iter().collect::<Vec<_>>());
        request.spec.stop_first_parallelism = self.pick(&[1, 1, 1, 1, 1, 1, 2, 0]);
        (request.remove_orphans, request.force_recreate) = (self.chance(50), self.chance(5));
        request.paused = self.chance(4);
        if self.chance(10) {
            (request.services, request.no_deps) = (vec![self.pick(&file).name], self.chance(50));
        }
        let (only, orphans, force) = (&request.services, request.remove_orphans, request.force_recreate);
        self.world.trace(format_args!("> up {only:?}, remove orphans: {orphans}, force: {force}"));
        for service in &file {
            self.world.trace(format_args!(">   {}", describe(service)));
        }
        self.files.push(file);
        self.send(Command::Up(request));
    }

    fn send(&mut self, command: Command) {
        if self.chance(10) {
            self.world.send(Request::Command(command.clone()));
        }
        self.world.send(Request::Command(command));
    }

    /// One of the commands that operate a stack and change no revision.
    fn operate(&mut self) {
        let service = self.pick(&self.file()).name;
        let services = if self.chance(70) { vec![service.as_str()] } else { Vec::new() };
        let slots = self.pick(&[None, None, Some("1"), Some("2-3")]).filter(|_| !services.is_empty());
        let command = match self.rng.u32(0..10) {
            0..2 => self.world.slots_command(RolloutKind::Restart, &services, slots),
            2..4 => self.world.slots_command(RolloutKind::Start, &services, slots),
            4..6 => self.world.slots_command(RolloutKind::Stop, &services, slots),
            _ => Command::Steer(self.pick(&[
                Steer::Pause,
                Steer::Pause,
                Steer::Resume,
                Steer::Resume,
                Steer::Abort,
            ])),
        };
        self.world.trace(format_args!("> {command:?}"));
        self.send(command);
    }

    fn command(&mut self) {
        match self.rng.u32(0..100) {
            0..50 => {
                let file = self.edited_file();
                self.up(file);
            }
            50..68 => {
                let index = self.rng.usize(..self.files.len());
                self.up(self.files[index].clone());
            }
            68..82 => {
                let revision = self.chance(30).then(|| self.rng.u64(1..=3));
                self.world.trace(format_args!("> rollback {revision:?}"));
                let command = self.world.rollback_command(revision);
                self.send(command);
            }
            82..96 => {
                let (service, replicas) = (self.pick(&self.file()).name, self.rng.u32(0..=5));
                self.world.trace(format_args!("> scale {service}={replicas}"));
                let command = self.world.scale_command(service.as_str(), replicas);
                self.send(command);
            }
            _ => {
                self.world.trace(format_args!("> down"));
                self.world.send(Request::Down);
            }
        }
    }

    fn fault(&mut self) {
        let length = self.millis(&[1, 50, 700, 3000, 12_000]);
        let service = self.pick(&self.file());
        let slot = SlotName { service: service.name, number: SlotNumber(self.rng.u32(1..=4)) };
        let fault = match self.rng.u32(0..100) {
            _ if self.has_canaries && self.chance(20) => self.proxy_fault(length),
            _ if self.has_hooks && self.chance(8) => Fault::HookIsSignalled(slot),
            _ if self.has_hooks && self.chance(8) => Fault::Reboot(length),
            _ if self.chance(if self.has_hooks { 35 } else { 10 }) => {
                Fault::DaemonDiesAfterAgentSteps { steps: self.rng.usize(1..=25), away: length }
            }
            0..30 => Fault::DaemonDiesAfterSteps { steps: self.rng.usize(1..=12), away: length },
            30..38 => Fault::DaemonDies(length),
            38..65 => Fault::Exit(slot, self.pick(&[1, 1, 0])),
            65..75 => Fault::LinkBreaks(length),
            75..85 => Fault::ReportsAreLate(length),
            85..91 => Fault::AssignmentsAreLate(length),
            91..96 => Fault::SupervisorIsAway(length),
            _ => Fault::Reboot(length),
        };
        // An exit that nobody hears of in time is the hardest to judge, and rare by chance alone.
        if matches!(fault, Fault::Exit(..)) && self.chance(40) {
            let silence = self.pick(&[Fault::DaemonDies, Fault::LinkBreaks, Fault::ReportsAreLate]);
            self.world.inject(silence(length));
        }
        self.world.inject(fault);
    }

    /// Whatever came before, the rollout ends, a good file then succeeds, and `down` leaves nothing.
    fn heal(mut self) -> Seen {
        self.world.trace(format_args!("the faults stop"));
        (self.world.manager.crash_at_step, self.world.agent.crash_at_step) = (None, None);
        self.world.wait();
        self.world.come_to_rest();
        let outcomes = self.world.state().rollouts.values().map(|rollout| rollout.state).collect();
        let events = self.world.state().events.values().map(|event| event.kind).collect();
        if self.has_canaries && self.chance(50) {
            self.promote_to_the_end();
        }

        let patient = |service: &Service| {
            let service =
                service.with(|spec| (spec.ready_deadline, spec.deadline) = (Millis::seconds(300), None));
            let service = service.with(|spec| spec.canary = spec.canary.as_ref().map(|_| Default::default()));
            hooks::mended(service).release("mended", Behaviour::GOOD)
        };
        let file: Vec<_> = self.file().iter().map(patient).collect();
        let code = self.world.up_with(&file.iter().collect::<Vec<_>>(), |up| up.remove_orphans = true);
        assert_eq!(code, 0, "healing: a good file did not succeed: {}", self.world.summary());
        self.world.come_to_rest();

        self.world.down();
        assert!(self.world.agent.records.is_empty(), "leak: the agent has records after `down`");
        Seen { outcomes, events }
    }
}

pub(crate) fn describe(service @ Service { name, spec, behaviour, .. }: &Service) -> String {
    let policy = |policy: &UpdatePolicy| {
        let UpdatePolicy { parallelism, delay, monitor, max_failure_ratio, failure_action, order } = policy;
        let order = order.map_or("default order".to_owned(), |order| order.to_string());
        format!(
            "{order}, {parallelism} at once, delay {delay}, monitor {monitor}, {failure_action} over {max_failure_ratio}"
        )
    };
    let launch = &spec.launch;
    let kind = match launch.completion {
        Completion::Required => "job",
        _ if launch.data => "stateful server",
        _ if launch.ports.is_empty() => "worker",
        _ => "server",
    };
    let indent = format!("\n{:17}", "");
    format!(
        "{name}: {} x {kind} {}, after {:?}, canary {}, {} attempts of {}, keep {:?}\
         {indent}update: {}{indent}rollback: {}{indent}{:?}{indent}{behaviour:?}{}{}",
        spec.replicas,
        crate::file::command(launch)[1],
        spec.depends_on.keys().map(|other| other.as_str()).collect::<Vec<_>>(),
        spec.canary.is_some(),
        spec.max_attempts,
        spec.ready_deadline,
        spec.keep_on_rollback,
        policy(&spec.update),
        policy(&spec.rollback),
        launch.restart,
        canaries::describe(spec.canary.as_ref(), &indent),
        hooks::describe(service, &indent),
    )
}
