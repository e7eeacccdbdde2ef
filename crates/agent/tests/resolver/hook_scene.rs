//! Launches with hooks, and the steps of a scene that has them.

use model::Digest;
pub use model::activity::{Activity, Hindrance, Work};
use model::container::FileMount;
pub use model::hook::HookName::{
    self, ConfigChanged, Install, PostStart, PreStart, PreStop, Remove, UpdateStatus, Upgrade,
};
use model::hook::{self, Hook};
use model::hook_run::{ActionOrder, FailedHook};
pub use model::hook_run::{ActionState, HookFault, HookResult, SlotOrder};
pub use model::instance::{InstanceState, Reload};
use model::node::HookReport;
pub use model::slot::PreStartDuty;
pub use model::{HookNumber, Millis};
pub use rollwright_agent::resolver::{HookExit, HookObservation, HookOperation, HookOrder};

use super::*;

pub const TIMEOUT: u64 = 60_000;
pub const INTERVAL: u64 = 20_000;
pub const STOP: Option<Operation> = Some(Operation::Stop { signal: 15, grace: Millis(10_000) });

pub fn backup() -> HookName {
    HookName::Action("backup".parse().unwrap())
}

fn digest(number: u64) -> Digest {
    format!("{number:064x}").parse().unwrap()
}

/// `web` with bundle number `code`, one config, and these hooks. Its `pre_start` steps are `per_replica`.
pub fn with(code: u64, names: &[HookName]) -> Launch {
    let config = FileMount {
        name: "site".into(),
        is_secret: false,
        target: "site".into(),
        content: digest(0),
        uid: None,
        gid: None,
        mode: 0o444,
    };
    let (command, bundle) = (vec!["app".into()], Some(digest(code)));
    let driver =
        Driver::Process(ProcessSpec { command, bundle, working_dir: ".".into(), files: vec![config] });
    let mut launch = Launch { driver, ..web() };
    let hooks = &mut launch.hooks;
    for name in names {
        let hook = Hook::new(vec![name.key().into()], Millis(TIMEOUT));
        match name {
            Install => hooks.install = Some(hook),
            Upgrade => hooks.upgrade = Some(hook),
            PreStart(_) => hooks.pre_start.push(hook::PreStart { hook, image: None, per_replica: true }),
            PostStart(_) => hooks.post_start.push(hook),
            ConfigChanged => hooks.config_changed = Some(hook),
            UpdateStatus => {
                hooks.update_status = Some(hook::UpdateStatus { hook, interval: Millis(INTERVAL) })
            }
            PreStop(_) => hooks.pre_stop.push(hook),
            Remove => hooks.remove = Some(hook),
            HookName::Action(action) => drop(hooks.actions.insert(action.clone(), hook)),
        }
    }
    launch
}

/// The same with other bytes in its config.
pub fn configured(launch: &Launch, content: u64) -> Launch {
    let mut launch = launch.clone();
    launch.files_mut()[0].content = digest(content);
    launch
}

pub fn reloading(id: u64, launch: &Launch) -> AssignedPin {
    let mut assigned = exclusive(id, launch);
    assigned.pin.reloads = true;
    assigned
}

pub fn on_duty(mut assigned: AssignedPin, duty: PreStartDuty) -> AssignedPin {
    assigned.pin.pre_start = duty;
    assigned
}

pub fn act(request: &str) -> ActionOrder {
    let (action, arguments) = ("backup".parse().unwrap(), vec![request.to_owned()]);
    ActionOrder { definition: None, request: request.into(), action, arguments, at_once: false }
}

pub fn refused(why: &str) -> ActionState {
    ActionState::Refused(why.into())
}

impl Scene {
    /// Instance 1 of pin 1 is prepared.
    pub fn prepared(launch: &Launch) -> Self {
        let mut scene = Self::empty(1);
        scene.assign([pin(1, launch)]);
        scene.prepare(1);
        scene
    }

    /// Instance 1 of pin 1 is up at time 0, and every hook has passed.
    pub fn settled(launch: &Launch) -> Self {
        let mut scene = Self::prepared(launch);
        scene.settle();
        scene
    }

    pub fn prepare(&mut self, number: u64) {
        assert_eq!(self.operation(number), Some(Operation::Prepare));
        self.see(number, Observation::Prepared { ports: [(80, 20_000 + number as u16)].into() });
    }

    pub fn spawn(&mut self, number: u64) {
        assert_eq!(self.operation(number), Some(Operation::Start));
        self.see(number, Observation::Started { pid: 100, at: Timestamp(self.now) });
    }

    pub fn roll<const N: usize>(&mut self, pins: [AssignedPin; N]) {
        self.apply(Assignment { is_moving: true, ..self.assignment(pins) });
    }

    pub fn leave<const N: usize>(&mut self, pins: [AssignedPin; N], stop_reason: StopReason) {
        let is_removed = N == 0 && stop_reason != StopReason::OnRequest;
        self.apply(Assignment { stop_reason, is_removed, is_moving: true, ..self.assignment(pins) });
    }

    pub fn order(&mut self, order: SlotOrder) {
        self.record.order(order, Timestamp(self.now));
        self.at(self.now);
    }

    pub fn ask(&mut self, request: &str) {
        self.order(SlotOrder::Act(act(request)));
    }

    pub fn resolved(&mut self, retry: bool) {
        self.order(SlotOrder::Resolve { run: self.failed().run, retry });
    }

    pub fn restart(&mut self) {
        self.record.recover();
        self.at(self.now);
    }

    pub fn wait(&mut self) {
        self.at(self.wake_up.unwrap().0);
    }

    pub fn hook(&self) -> Option<HookName> {
        self.record.hook_operation().map(|operation| operation.order().hook.clone())
    }

    #[track_caller]
    pub fn run(&self, hook: HookName) -> HookOrder {
        match self.record.hook_operation() {
            Some(HookOperation::Run(order)) if order.hook == hook => order,
            other => panic!("{hook} should run, and not {other:?}"),
        }
    }

    pub fn is_halting(&self) -> bool {
        matches!(self.record.hook_operation(), Some(HookOperation::Halt(_)))
    }

    pub fn see_hook(&mut self, observation: HookObservation) {
        let number = self.record.hook_operation().unwrap().order().number();
        self.record.observe_hook(number, observation, Timestamp(self.now));
        self.at(self.now);
    }

    /// The run is stored as done.
    pub fn done(&mut self, exit: Exit) {
        let line = Some(format!("at {}", self.now));
        self.see_hook(HookObservation::Ended(HookExit::Exited { exit, at: Timestamp(self.now), line }));
    }

    pub fn commit(&mut self) {
        assert!(matches!(self.record.hook_operation(), Some(HookOperation::Commit(_))));
        self.see_hook(HookObservation::Released);
    }

    pub fn end_hook(&mut self, exit: Exit) {
        self.done(exit);
        self.commit();
    }

    pub fn lose_hook(&mut self) {
        self.see_hook(HookObservation::Ended(HookExit::Lost));
        self.commit();
    }

    #[track_caller]
    pub fn pass(&mut self, hook: HookName) -> HookOrder {
        let order = self.run(hook);
        self.end_hook(Exit::Code(0));
        order
    }

    #[track_caller]
    pub fn fail(&mut self, hook: HookName) -> HookOrder {
        let order = self.run(hook);
        self.end_hook(Exit::Code(3));
        order
    }

    /// What a node where all goes well would see next of an instance.
    pub fn next_observation(&self) -> Option<(u64, Observation)> {
        let at = Timestamp(self.now);
        self.record.operations().into_iter().find_map(|(number, operation)| {
            let instance = self.instance(number);
            let observation = match operation {
                Operation::Prepare => Observation::Prepared { ports: [(80, 20_000 + number as u16)].into() },
                Operation::Start => Observation::Started { pid: 100, at },
                Operation::Watch if instance.ready && instance.reload != Some(Reload::Probe) => return None,
                Operation::Watch => Observation::Ready,
                Operation::Rewrite => Observation::Rewritten,
                Operation::Drain { .. } => Observation::Drained,
                Operation::Stop { .. } => Observation::Exited { exit: Exit::Signal(15), at },
            };
            Some((number, observation))
        })
    }

    /// Lets all go well until nothing is left to do now. Returns the hooks that ran.
    pub fn settle(&mut self) -> Vec<HookName> {
        let mut hooks = Vec::new();
        loop {
            if let Some(hook) = self.hook() {
                hooks.push(self.pass(hook).hook);
            } else if let Some((number, observation)) = self.next_observation() {
                self.see(number, observation);
            } else {
                return hooks;
            }
        }
    }

    pub fn hooks(&self) -> HookReport {
        self.record.report().hooks
    }

    #[track_caller]
    pub fn failed(&self) -> FailedHook {
        self.hooks().failed.unwrap()
    }

    /// Of the hook's latest run that has ended.
    pub fn result(&self, hook: HookName) -> HookResult {
        let runs = self.hooks().runs.into_iter().filter(|run| run.hook == hook);
        runs.filter_map(|run| run.end).next_back().unwrap().result
    }

    pub fn action(&self, request: &str) -> ActionState {
        self.hooks().actions.into_iter().find(|action| action.request == request).unwrap().state
    }

    pub fn activity(&self) -> Activity {
        self.record.report().activity
    }
}
