//! Makes up nodes, a stack, commands and faults from a seed. Then it mends the cluster, and demands the right
//! outcome of a good release, a bad one and a drain, each under more faults.

use fastrand::Rng;
use model::api::{PromoteRequest, RollbackRequest, SlotsRequest, Steer};
use model::canary::{Amount, Step};
use model::clock::Offset;
use model::cluster::Availability;
use model::hook::HookName;
use model::placement::{Constraint, Placement};
use model::policy::{FailureAction, Order, UpdatePolicy};
use model::rollout::RolloutKind;
use model::spec::Completion;
use model::{Millis, SlotName, SlotNumber};
use planner::Command;

use super::{Cluster, Fault};
use crate::seeded::{Seen, describe};
use crate::{Behaviour, Request, Script, Service, job, server, worker};

const SKEWS: [i64; 7] = [0, 60, 4_000, -9_000, 600_000, -7_200_000, 18_000_000];
const MOST_NODES: usize = 6;

struct Run {
    rng: Rng,
    cluster: Cluster,
    file: Vec<Service>,
    releases: u32,
}

/// Panics if a rule is broken.
pub fn run(seed: u64, tracing: bool) -> Seen {
    let mut rng = Rng::with_seed(seed);
    let skews: Vec<_> = (0..rng.usize(2..=4)).map(|_| SKEWS[rng.usize(..SKEWS.len())]).collect();
    let mut run = Run { rng, cluster: Cluster::new(&skews, tracing), file: Vec::new(), releases: 0 };
    run.cluster.nodes().into_iter().for_each(|id| run.set_up(id));
    run.file = ["a", "b"][..run.rng.usize(1..=2)].iter().map(|name| run.service(name)).collect();
    run.up();
    if run.chance(85) {
        run.cluster.wait();
    }
    for _ in 0..run.rng.u32(2..=5) {
        if run.chance(70) {
            run.command();
        }
        for _ in 0..run.rng.u32(0..=3) {
            run.pause();
            if run.chance(45) { run.change_a_node() } else { run.fault(true) }
        }
        if run.chance(50) {
            run.cluster.wait();
        }
        run.pause();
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

    fn pause(&mut self) {
        let longest = self.pick(&[5, 200, 1500, 5000, 40_000]);
        self.cluster.run_for(self.rng.u64(0..=longest));
    }

    fn set_up(&mut self, id: u32) {
        let (tier, zone) = (self.pick(&["a", "a", "a", "b"]), self.pick(&["east", "west"]));
        self.cluster.label(id, "tier", tier);
        self.cluster.label(id, "zone", zone);
        let latencies = [(); 2].map(|()| Millis(self.pick(&[1, 1, 5, 80])));
        let error = Offset(self.rng.i64(-40..=40));
        let host = self.cluster.host(id);
        [host.link.to_agent.latency, host.link.to_manager.latency] = latencies;
        host.error = error;
    }

    fn service(&mut self, name: &str) -> Service {
        let replicas = self.rng.u32(1..=4);
        let mut service = match self.rng.u32(0..12) {
            0 => job(name),
            1 => worker(name, replicas),
            2..5 => server(name, replicas).stateful(),
            5 => server(name, replicas.min(2)).host_port(8000 + u16::from(name.as_bytes()[0])),
            6 => server(name, replicas).healthchecked(),
            _ => server(name, replicas),
        };
        if name != "a" && self.chance(40) {
            service = service.after("a");
        }
        for hook in [HookName::Install, HookName::PreStart(0), HookName::PreStop(0), HookName::Remove] {
            if self.chance(8) {
                service = service.hook(hook, Script::PASSES.takes(self.pick(&[40, 2000])));
            }
        }
        use FailureAction::{Continue, Pause, Rollback};
        let policy = UpdatePolicy {
            parallelism: self.pick(&[1, 1, 1, 2, 0]),
            delay: Millis(self.pick(&[0, 0, 400])),
            monitor: Millis(self.pick(&[0, 500, 2000, 5000])),
            max_failure_ratio: self.pick(&[0.0, 0.0, 0.0, 0.5]),
            failure_action: self.pick(&[Rollback, Rollback, Rollback, Rollback, Pause, Continue]),
            order: self.pick(&[None, None, None, Some(Order::StartFirst), Some(Order::StopFirst)]),
        };
        let service = service.with(|spec| {
            (spec.update, spec.rollback) = (policy.clone(), policy);
            spec.ready_deadline = Millis(self.pick(&[8000, 20_000, 60_000]));
            spec.max_attempts = self.pick(&[1, 1, 1, 2]);
            spec.canary = self.chance(70).then(Default::default);
            spec.placement = self.placement();
        });
        let step = Step { slots: Some(Amount::Count(2)), hold: self.chance(30), ..Step::default() };
        let service = if self.chance(15) { service.steps(&[Step::default(), step]) } else { service };
        self.release(&service.launch(|launch| launch.stop_grace = Millis(3000)), 3)
    }

    fn placement(&mut self) -> Placement {
        let mut placement = Placement { is_global: self.chance(15), ..Placement::default() };
        let tier = Constraint { key: "node.labels.tier".to_owned(), equal: true, value: "a".to_owned() };
        placement.constraints.extend(self.chance(30).then_some(tier));
        placement.spread.extend(self.chance(20).then(|| "node.labels.zone".to_owned()));
        placement.max_per_node =
            self.chance(25).then(|| self.rng.u32(1..=2)).filter(|_| !placement.is_global);
        placement.reserved.cpu_millis = if self.chance(15) { self.pick(&[300, 500]) } else { 0 };
        placement
    }

    fn release(&mut self, service: &Service, percent_bad: u32) -> Service {
        let bad = [
            Behaviour::CRASHES,
            Behaviour::NEVER_READY,
            Behaviour::CANNOT_START,
            Behaviour::dies_after(1200),
        ];
        let behaviour = Behaviour {
            startup: Millis(self.pick(&[5, 100, 100, 2500])),
            shutdown: self.pick(&[Some(Millis(1)), Some(Millis(200)), None]),
            request: Millis(self.pick(&[0, 30, 800])),
            slots: if self.chance(50) { u32::MAX } else { self.rng.u32(..) },
            times: self.pick(&[6, 6, 1]),
            ..if self.chance(percent_bad) { self.pick(&bad) } else { Behaviour::GOOD }
        };
        self.releases += 1;
        service.release(&format!("v{}", self.releases), behaviour)
    }

    fn up(&mut self) {
        for service in &self.file {
            self.cluster.trace(format_args!(
                "> up {}\n{:17}{:?}",
                describe(service),
                "",
                service.spec.placement
            ));
        }
        let command = self.cluster.up_command(&self.file.iter().collect::<Vec<_>>());
        self.cluster.requests.push_back(Request::Command(command));
    }

    fn edit(&mut self, mut service: Service) -> Service {
        if self.chance(20) {
            let is_global = service.spec.placement.is_global != self.chance(15);
            let placement = self.placement();
            let max_per_node = placement.max_per_node.filter(|_| !is_global);
            service.spec.placement = Placement { is_global, max_per_node, ..placement };
        }
        if self.chance(25) && service.spec.launch.completion == Completion::Never {
            service.spec.replicas = self.rng.u32(0..=5);
        }
        if self.chance(70) { self.release(&service, 35) } else { service }
    }

    fn command(&mut self) {
        let request = self.cluster.request_id();
        let command = match self.rng.u32(0..100) {
            0..65 => {
                self.file = self.file.clone().into_iter().map(|service| self.edit(service)).collect();
                return self.up();
            }
            65..75 => Command::Rollback(RollbackRequest { request, revision: None }),
            75..90 => {
                let kind = self.pick(&[RolloutKind::Restart, RolloutKind::Start, RolloutKind::Stop]);
                let services = vec![self.pick(&self.file.clone()).name];
                Command::Slots(kind, SlotsRequest { request, services, slots: None, stop_grace: None })
            }
            90..93 => {
                Command::Promote(PromoteRequest { request, services: Vec::new(), all: false, step: None })
            }
            _ => Command::Steer(self.pick(&[Steer::Pause, Steer::Resume, Steer::Abort])),
        };
        self.cluster.trace(format_args!("> {command:?}"));
        self.cluster.requests.push_back(Request::Command(command));
    }

    fn change_a_node(&mut self) {
        let nodes = self.cluster.nodes();
        let (id, tier, moves_stateful) = (self.pick(&nodes), self.pick(&["a", "b"]), self.chance(40));
        match self.rng.u32(0..100) {
            0..35 => self.cluster.set_availability(id, Availability::Drain, moves_stateful),
            35..45 => self.cluster.set_availability(id, Availability::Paused, false),
            45..60 => self.cluster.label(id, "tier", tier),
            60..72 if nodes.len() > 2 && id != self.cluster.seat.0 => self.cluster.remove(id),
            72..85 if nodes.len() < MOST_NODES => self.join(),
            _ => self.cluster.set_availability(id, Availability::Active, false),
        }
    }

    fn join(&mut self) {
        let skew = self.pick(&SKEWS);
        let id = self.cluster.join(skew);
        self.set_up(id);
    }

    /// Only an exit is held against a release.
    fn fault(&mut self, may_kill: bool) {
        let id = self.pick(&self.cluster.nodes());
        let length = Millis(self.pick(&[1, 700, 5000, 25_000, 34_000, 36_000, 50_000, 100_000]));
        let away = Millis(self.pick(&[1, 700, 5000, 40_000]));
        let fault = match self.rng.u32(0..100) {
            0..18 => Fault::LeaderDiesAfterSteps { steps: self.rng.usize(1..=10), away },
            18..26 => Fault::LeaderDies(away),
            26..36 => Fault::LinkBreaks(id, length),
            36..43 => Fault::ReportsAreLate(id, length),
            43..50 => Fault::MessagesAreLate(id, length),
            50..55 => Fault::DaemonDies(id, length),
            55..58 => Fault::SupervisorIsAway(id, away),
            58..68 => Fault::Reboot(id, length),
            68..76 if may_kill => {
                let service = self.pick(&self.file.clone()).name;
                Fault::Exit(SlotName { service, number: SlotNumber(self.rng.u32(1..=3)) })
            }
            _ => Fault::Partition(id, length),
        };
        self.cluster.inject(fault);
    }

    fn storm(&mut self) {
        for _ in 0..self.rng.u32(1..=3) {
            let longest = self.pick(&[5, 300, 3000, 8000]);
            self.cluster.run_for(self.rng.u64(0..=longest));
            self.fault(false);
        }
    }

    /// With room on the nodes, time to outlast every fault, and no tolerance for failure.
    fn mended(service: &Service, nodes: u32) -> Service {
        service.release("mended", Behaviour::GOOD).with(|spec| {
            let is_capped =
                spec.placement.max_per_node.is_some() || spec.launch.exclusive_because().is_some();
            let order = spec.update.order.filter(|&order| !is_capped || order == Order::StopFirst);
            let monitor = spec.update.monitor.max(Millis(500));
            let (parallelism, delay) = (spec.update.parallelism, spec.update.delay);
            spec.update = UpdatePolicy { parallelism, delay, monitor, order, ..UpdatePolicy::default() };
            spec.rollback = spec.update.clone();
            spec.replicas = spec.replicas.clamp(1, if is_capped { nodes } else { u32::MAX });
            spec.placement.max_per_node.take_if(|_| spec.launch.is_stateful());
            spec.placement.reserved = Default::default();
            spec.ready_deadline = Millis::seconds(300);
            spec.canary.iter_mut().flat_map(|canary| &mut canary.steps).for_each(|step| step.hold = false);
        })
    }

    fn expect(&mut self, file: Vec<Service>, code: u8, is_stormy: bool) {
        self.file = file;
        self.up();
        if is_stormy {
            self.storm();
        }
        let ended = self.cluster.wait();
        let refusal = self.cluster.answer.take().and_then(Result::err);
        assert!(refusal.is_none(), "healing: refused: {refusal:?}");
        assert!(ended == code, "healing: {code} was due, but {}", self.cluster.summary());
        self.cluster.converge();
    }

    fn heal(mut self) -> Seen {
        self.cluster.trace(format_args!("the faults stop"));
        self.cluster.wait();
        self.cluster.come_to_rest();
        let state = &self.cluster.stored;
        let outcomes = state.rollouts.values().map(|rollout| rollout.state).collect();
        let events = state.events.values().map(|event| event.kind).collect();

        let nodes = self.cluster.nodes();
        for &id in &nodes {
            self.cluster.set_availability(id, Availability::Active, false);
            self.cluster.label(id, "tier", "a");
        }
        // A global slot cannot have its node while another's data or port is there, from when they were replicated.
        let is_tied = |Service { name, spec, .. }: &Service| {
            let was_replicated = |old: &Service| old.name == *name && !old.spec.placement.is_global;
            spec.placement.is_global
                && (spec.launch.is_stateful() || spec.launch.exclusive_because().is_some())
                && self.cluster.releases.iter().any(was_replicated)
        };
        if self.file.iter().any(is_tied) {
            self.cluster.down();
        }
        let good: Vec<_> = self.file.iter().map(|it| Self::mended(it, nodes.len() as u32)).collect();
        self.expect(good.clone(), 0, false);
        let all = SlotsRequest { request: None, services: Vec::new(), slots: None, stop_grace: None };
        self.cluster.requests.push_back(Request::Command(Command::Slots(RolloutKind::Start, all)));
        assert!(self.cluster.wait() == 0, "healing: {}", self.cluster.summary());

        let mut next: Vec<_> = good.iter().map(|it| it.release("good", Behaviour::starts_in(700))).collect();
        match self.rng.u32(0..5) {
            0 | 1 => self.expect(next, 0, true),
            2 | 3 => {
                let (index, bad) =
                    (self.rng.usize(..next.len()), [Behaviour::CRASHES, Behaviour::CANNOT_START]);
                next[index] = next[index].release("bad", self.pick(&bad));
                self.expect(next, 3, true);
            }
            _ => self.drain_in_a_storm(),
        }
        self.cluster.down();
        Seen { outcomes, events }
    }

    fn drain_in_a_storm(&mut self) {
        let id = self.pick(&self.cluster.nodes());
        self.join();
        self.cluster.nodes().into_iter().for_each(|id| self.cluster.label(id, "tier", "a"));
        self.cluster.set_availability(id, Availability::Drain, true);
        self.storm();
        self.cluster.come_to_rest();
        self.cluster.converge();
        let left = self.cluster.await_drain(id);
        assert!(left.is_empty(), "healing: the drain left {left:?}");
        self.cluster.converge();
    }
}
