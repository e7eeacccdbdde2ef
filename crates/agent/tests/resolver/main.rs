//! Short scenarios on the resolver. The record goes through JSON at every step, as after a crash.
#![cfg(test)]

mod actions;
mod comebacks;
mod containers;
mod hook_crashes;
mod hook_failures;
mod hook_order;
mod hook_scene;
mod lifecycle;
mod node_lock;
mod outlook;
mod reloads;
mod restarts;
mod routing;
mod trials;

use model::instance::{EndCause, Exit, Instance, StopReason};
use model::node::{AssignedPin, Assignment, PinState};
use model::port::{Port, PortRange, Transport};
use model::slot::Pin;
use model::spec::{Driver, Launch, ProcessSpec};
use model::{Generation, InstanceId, RevisionNumber, Timestamp};
use rollwright_agent::resolver::{Context, Observation, Operation, SlotRecord, Stray};

fn worker() -> Launch {
    Launch::new(Driver::Process(ProcessSpec {
        files: Vec::new(),
        command: vec!["app".into()],
        bundle: None,
        working_dir: "/".into(),
    }))
}

/// Publishes target 80 on 8080.
fn web() -> Launch {
    let port = Port {
        target: 80,
        host_ip: None,
        published: Some(PortRange { first: 8080, last: 8080 }),
        chosen: None,
        transport: Transport::Tcp,
        host_mode: false,
        app_protocol: None,
    };
    Launch { ports: vec![port], ..worker() }
}

/// Its revision has the same number.
fn pin(id: u64, launch: &Launch) -> AssignedPin {
    let pin = Pin {
        id: Generation(id),
        revision: RevisionNumber(id),
        exclusive: false,
        completed: false,
        pre_start: Default::default(),
        reloads: false,
        node: model::NodeId::FIRST,
    };
    AssignedPin { pin, launch: launch.clone().into() }
}

fn exclusive(id: u64, launch: &Launch) -> AssignedPin {
    let mut assigned = pin(id, launch);
    assigned.pin.exclusive = true;
    assigned
}

struct Scene {
    record: SlotRecord,
    now: u64,
    context: Context,
    wake_up: Option<Timestamp>,
}

impl Scene {
    fn empty(slot: u32) -> Self {
        let key = format!("shop.web.{slot}.1").parse::<InstanceId>().unwrap().key;
        Self { record: SlotRecord::new(key), now: 0, context: Context::default(), wake_up: None }
    }

    /// Instance 1 of pin 1 is up at time 0.
    fn running(launch: &Launch) -> Self {
        let mut scene = Self::empty(1);
        scene.assign([pin(1, launch)]);
        scene.bring_up(1);
        scene
    }

    fn assignment<const N: usize>(&self, pins: [AssignedPin; N]) -> Assignment {
        Assignment {
            trial: None,
            key: self.record.key().clone(),
            generation: self.record.report().generation.next(),
            pins: pins.into(),
            stop_reason: StopReason::Replaced,
            drain: None,
            stop_grace: None,
            hold_until: None,
            is_moving: false,
            is_removed: false,
            is_judged: false,
            upcoming: None,
            prerequisites: Default::default(),
        }
    }

    fn assign<const N: usize>(&mut self, pins: [AssignedPin; N]) {
        self.apply(self.assignment(pins));
    }

    fn apply(&mut self, assignment: Assignment) {
        self.record.assign(assignment).unwrap();
        self.at(self.now);
    }

    fn at(&mut self, now: u64) {
        self.now = now;
        self.wake_up = self.record.resolve(Timestamp(now), self.context);
        let mut stored: SlotRecord =
            serde_json::from_str(&serde_json::to_string(&self.record).unwrap()).unwrap();
        assert_eq!(stored.resolve(Timestamp(now), self.context), self.wake_up);
        assert_eq!(stored, self.record, "storing and resolving again changes nothing");
    }

    fn see(&mut self, number: u64, observation: Observation) {
        self.record.observe(number, observation, Timestamp(self.now));
        self.at(self.now);
    }

    fn start(&mut self, number: u64) {
        assert_eq!(self.operation(number), Some(Operation::Prepare));
        self.see(number, Observation::Prepared { ports: [(80, 20_000 + number as u16)].into() });
        assert_eq!(self.operation(number), Some(Operation::Start));
        self.see(number, Observation::Started { pid: 100, at: Timestamp(self.now) });
    }

    fn bring_up(&mut self, number: u64) {
        self.start(number);
        if self.operation(number) == Some(Operation::Watch) {
            self.see(number, Observation::Ready);
        }
    }

    fn exit(&mut self, number: u64, code: i32) {
        self.see(number, Observation::Exited { exit: Exit::Code(code), at: Timestamp(self.now) });
    }

    fn operation(&self, number: u64) -> Option<Operation> {
        self.record.operations().into_iter().find(|(n, _)| *n == number).map(|(_, operation)| operation)
    }

    fn instance(&self, number: u64) -> &Instance {
        self.record.instance(number).unwrap()
    }

    fn cause(&self, number: u64) -> EndCause {
        self.instance(number).end.clone().unwrap().cause
    }

    fn live(&self) -> Vec<u64> {
        self.record.live().map(|instance| instance.number).collect()
    }

    fn state(&self, pin: u64) -> PinState {
        self.record.report().pin_state(Generation(pin)).unwrap()
    }
}
