//! What a person can ask of a world, and see in it.

use model::api::{
    Accepted, ApiError, CanaryStatus, Plan, PromoteRequest, RollbackRequest, ScaleRequest, SlotsRequest,
    Steer, UpRequest,
};
use model::hook::HookName;
use model::hook_run::{ActionOrder, ActionState, FailedHook, SlotOrder};
use model::node::{SlotReport, ToAgent};
use model::rollout::{Rollout, RolloutKind};
use model::routes::Route;
use model::trial::Split;
use model::{RevisionNumber, SlotName, SlotNumber, Timestamp};
use planner::{Command, Heard, StackState};

use crate::file::{command, up_request};
use crate::{Behaviour, CheckProcess, Fault, HookProcess, Process, Request, Script, Service, World, name};

/// Commands. Those that return a number wait for the outcome, and return its exit code.
impl World {
    /// Makes the file's releases known to the machine.
    pub fn request(&mut self, file: &[&Service]) -> UpRequest {
        file.iter().for_each(|service| self.machine.learn(service));
        up_request(file, self.request_id())
    }

    fn request_id(&mut self) -> Option<String> {
        self.requests_sent += 1;
        Some(format!("request-{}", self.requests_sent))
    }

    pub fn rollback_command(&mut self, revision: Option<u64>) -> Command {
        let revision = revision.map(RevisionNumber);
        Command::Rollback(RollbackRequest { request: self.request_id(), revision })
    }

    pub fn scale_command(&mut self, service: &str, replicas: u32) -> Command {
        Command::Scale(ScaleRequest {
            request: self.request_id(),
            replicas: [(name(service), replicas)].into(),
        })
    }

    pub fn slots_command(&mut self, kind: RolloutKind, services: &[&str], slots: Option<&str>) -> Command {
        let services = services.iter().map(|service| name(service)).collect();
        Command::Slots(
            kind,
            SlotsRequest { request: self.request_id(), services, slots: slots.map(name), stop_grace: None },
        )
    }

    pub fn slots(&mut self, kind: RolloutKind, services: &[&str], slots: Option<&str>) -> u8 {
        let command = self.slots_command(kind, services, slots);
        self.run(command)
    }

    pub fn promote_command(&mut self, services: &[&str], all: bool) -> Command {
        let services = services.iter().map(|service| name(service)).collect();
        Command::Promote(PromoteRequest { request: self.request_id(), services, all, step: None })
    }

    pub fn promote(&mut self, services: &[&str], all: bool) -> u8 {
        let command = self.promote_command(services, all);
        self.run(command)
    }

    /// Sets a service's traffic. It is rounded down to tens.
    pub fn load(&mut self, service: &str, per_second: u32) {
        match per_second / 10 {
            0 => self.machine.proxy.load.remove(&name(service)),
            burst => self.machine.proxy.load.insert(name(service), burst),
        };
        self.machine.proxy.report_at = Some(self.now);
    }

    pub fn steer(&mut self, steer: Steer) -> u8 {
        self.run(Command::Steer(steer))
    }

    /// Does not wait for the answer.
    pub fn send(&mut self, request: Request) {
        self.manager.requests.push_back(request);
    }

    pub fn submit(&mut self, command: Command) -> Result<Accepted, ApiError> {
        self.send(Request::Command(command));
        self.run_until("the command is answered", |world| world.manager.requests.is_empty());
        self.manager.answer.take().unwrap_or_else(|| panic!("the command got no answer"))
    }

    /// `up --no-wait`.
    pub fn begin(&mut self, file: &[&Service]) -> Accepted {
        let request = self.request(file);
        self.submit(Command::Up(request)).unwrap_or_else(|error| panic!("refused: {error}"))
    }

    pub fn plan(&mut self, file: &[&Service]) -> Plan {
        let command = Command::Up(self.request(file));
        let proposal = planner::propose(self.state(), self.heard(), &command);
        proposal.unwrap_or_else(|error| panic!("refused: {error}")).plan
    }

    pub fn run(&mut self, command: Command) -> u8 {
        self.submit(command).map_or(2, |accepted| if accepted.rollout.is_some() { self.wait() } else { 0 })
    }

    pub fn up(&mut self, file: &[&Service]) -> u8 {
        self.up_with(file, |_| {})
    }

    pub fn up_with(&mut self, file: &[&Service], options: impl FnOnce(&mut UpRequest)) -> u8 {
        let mut request = self.request(file);
        options(&mut request);
        self.run(Command::Up(request))
    }

    pub fn rollback(&mut self, revision: Option<u64>) -> u8 {
        let command = self.rollback_command(revision);
        self.run(command)
    }

    pub fn scale(&mut self, service: &str, replicas: u32) -> u8 {
        let command = self.scale_command(service, replicas);
        self.run(command)
    }

    pub fn wait(&mut self) -> u8 {
        self.run_until("the rollout ends or waits for a person", Self::is_still);
        self.state().latest_rollout().and_then(Rollout::exit_code).unwrap_or(0)
    }

    pub fn down(&mut self) {
        self.send(Request::Down);
        self.run_until("the stack is removed", Self::is_still);
    }

    fn is_still(&self) -> bool {
        self.manager.requests.is_empty()
            && self.state().stack.removal.is_none()
            && self.state().latest_rollout().is_none_or(|rollout| !rollout.state.is_moving())
    }

    /// Changes how a release behaves from its next start on, as when something that it needs breaks.
    pub fn behave(&mut self, service: &str, release: &str, behaviour: Behaviour) {
        self.machine.behaviours.insert(vec![service.to_owned(), release.to_owned()], behaviour);
    }

    /// Makes every hook of this kind pass from its next run on, as when what it needs has been mended.
    pub fn mend(&mut self, hook: &HookName) {
        let scripts = self.machine.hooks.scripts.iter_mut().filter(|(command, _)| command[0] == hook.key());
        scripts.for_each(|(_, script)| *script = Script { outcome: crate::Outcome::Passes, ..*script });
    }

    /// `resolved`, without waiting. Like every order, it is lost if the link is broken.
    pub fn resolve(&mut self, service: &str, slot: u32, retry: bool) {
        if let Some(run) = self.failed_hook(service, slot).map(|failed| failed.run) {
            self.order(service, slot, SlotOrder::Resolve { run, retry });
        }
    }

    /// `action`, without waiting. It is sent twice, as by a client that got no answer.
    pub fn act(&mut self, service: &str, slot: u32, action: &str) -> String {
        let request = self.request_id().unwrap_or_default();
        let order = ActionOrder {
            definition: None,
            request: request.clone(),
            action: name(action),
            arguments: vec![request.clone()],
            at_once: false,
        };
        self.order(service, slot, SlotOrder::Act(order.clone()));
        self.order(service, slot, SlotOrder::Act(order));
        request
    }

    pub fn order(&mut self, service: &str, slot: u32, order: SlotOrder) {
        if let Some(report) = self.report(service, slot).filter(|_| self.link.broken_until.is_none()) {
            self.link.to_agent.send(ToAgent::Order(report.key.clone(), order), self.now);
        }
    }

    pub fn exit(&mut self, service: &str, slot: u32, code: i32) {
        self.inject(Fault::Exit(SlotName { service: name(service), number: SlotNumber(slot) }, code));
    }
}

/// What can be seen.
impl World {
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// As it is stored.
    pub fn state(&self) -> &StackState {
        &self.manager.stored
    }

    pub fn heard(&self) -> &Heard {
        &self.manager.heard
    }

    pub fn steps_stored(&self) -> usize {
        self.manager.steps_stored
    }

    pub fn agent_steps(&self) -> usize {
        self.agent.steps
    }

    pub fn report(&self, service: &str, slot: u32) -> Option<&SlotReport> {
        self.heard().slots.get(&SlotName { service: name(service), number: SlotNumber(slot) })
    }

    pub fn failed_hook(&self, service: &str, slot: u32) -> Option<&FailedHook> {
        self.report(service, slot)?.hooks.failed.as_ref()
    }

    pub fn action(&self, service: &str, slot: u32, request: &str) -> Option<&ActionState> {
        let mut actions = self.report(service, slot)?.hooks.actions.iter();
        actions.find(|action| action.request == request).map(|action| &action.state)
    }

    /// Every run of a hook so far, oldest first.
    pub fn hook_runs(&self, hook: &HookName) -> Vec<HookProcess> {
        self.machine.hooks.all.iter().filter(|run| run.hook == *hook).cloned().collect()
    }

    /// The same, by slot and release: "1:v1 2:v1 1:v2".
    pub fn ran(&self, hook: &HookName) -> String {
        let label = |run: &HookProcess| format!("{}:{}", run.slot().number, run.release());
        self.hook_runs(hook).iter().map(label).collect::<Vec<_>>().join(" ")
    }

    pub fn routes(&self) -> &[Route] {
        &self.machine.routes
    }

    /// As `status` shows it.
    pub fn canary(&self, service: &str) -> Option<CanaryStatus> {
        let rollout = self.rollout();
        let service = rollout.services.iter().find(|each| each.name.as_str() == service)?;
        planner::progress(self.state(), self.heard(), rollout, service).canary
    }

    /// How the proxy is told to split a service's traffic.
    pub fn split(&self, service: &str) -> Option<Split> {
        self.machine.proxy.trial(&name(service)).map(|trial| trial.split)
    }

    /// The requests to the baseline and to the canary since that last changed.
    pub fn sent(&self, service: &str) -> [u32; 2] {
        self.machine.proxy.sent.get(&name(service)).copied().unwrap_or_default()
    }

    /// Every run of a canary's check so far, oldest first.
    pub fn check_runs(&self) -> &[CheckProcess] {
        &self.manager.check_runs.all
    }

    /// The latest.
    pub fn rollout(&self) -> &Rollout {
        self.state().latest_rollout().unwrap_or_else(|| panic!("there has been no rollout"))
    }

    pub fn summary(&self) -> String {
        planner::summary(self.rollout())
    }

    pub fn waits(&self, service: &str) -> Vec<String> {
        self.manager.waits.get(&name(service)).into_iter().flatten().map(ToString::to_string).collect()
    }

    /// A service's live processes by slot, oldest first within each: "1:v1 1:v2 2:v1".
    pub fn running(&self, service: &str) -> String {
        let label = |process: &Process| format!("{}:{}", process.slot().number, process.release());
        self.alive(service).map(label).collect::<Vec<_>>().join(" ")
    }

    /// In the order of [`Self::running`].
    pub fn pids(&self, service: &str) -> Vec<u32> {
        self.alive(service).map(|process| process.pid).collect()
    }

    fn alive(&self, service: &str) -> impl Iterator<Item = &Process> {
        self.machine.alive(self.now).filter(move |process| process.slot().service.as_str() == service)
    }

    /// Every process that ever ran a release, oldest first.
    pub fn runs(&self, service: &str, release: &str) -> Vec<Process> {
        let is_it = |process: &&Process| command(&process.launch) == [service, release];
        self.machine.processes.iter().filter(is_it).cloned().collect()
    }
}
