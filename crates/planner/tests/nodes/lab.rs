//! One stack on nodes named n1, n2 and so on. Every tick checks the rules that always hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::api::{ApiError, Plan, UpRequest};
use model::canary::Share;
use model::cluster::{Availability, Contact, NodeFacts, NodeRecord, Role};
use model::event::EventKind;
use model::instance::Instance;
use model::placement::Resources;
use model::rollout::RolloutState;
use model::spec::{ServiceSpec, StackSpec};
use model::trial::TrialReport;
use model::{Millis, NodeId, SlotName};
use rollwright_planner::{
    self as planner, Command, Heard, Liveness, NodeView, Nodes, Pass, StackState, Step,
};

use crate::machine::Machine;

const TICK: Millis = Millis(100);

pub struct Lab {
    pub state: StackState,
    pub heard: Heard,
    pub machines: BTreeMap<NodeId, Machine>,
    pub last: Pass,
    /// Whether the leader dies each time that it has stored one step.
    pub is_fragile: bool,
    /// The fewest ready and the most live instances that each service has had since this was cleared.
    pub extremes: BTreeMap<String, (usize, usize)>,
}

pub fn record(id: u32) -> NodeRecord {
    let contact = Contact { key: [0; 32].into(), host: format!("n{id}"), control_port: 1, traffic_port: 2 };
    let resources = Resources { cpu_millis: 2000, memory_bytes: 1 << 30 };
    let facts = NodeFacts { hostname: format!("n{id}"), resources, ..NodeFacts::default() };
    let role = if id == 1 { Role::Manager } else { Role::Agent };
    let alone = NodeRecord::alone(format!("n{id}").parse().unwrap(), facts);
    NodeRecord { id: NodeId(id), role, contact: Some(contact), ..alone }
}

impl Lab {
    pub fn new(nodes: u32) -> Self {
        let mut heard = Heard::default();
        heard.nodes = Arc::new((1..=nodes).map(|id| (record(id), Liveness::Heard)).collect::<Nodes>());
        let machines = (1..=nodes).map(|id| (NodeId(id), Machine::default())).collect();
        let state = StackState::new("shop".parse().unwrap());
        Self { state, heard, machines, last: Pass::default(), is_fragile: false, extremes: BTreeMap::new() }
    }

    pub fn running(nodes: u32, services: &[(&str, ServiceSpec)]) -> Self {
        let mut lab = Self::new(nodes);
        assert_eq!(lab.up(services), RolloutState::Succeeded, "{}", lab.story());
        lab.extremes.clear();
        lab
    }

    fn view(&mut self, id: u32) -> &mut NodeView {
        Arc::make_mut(&mut self.heard.nodes).0.get_mut(&NodeId(id)).unwrap()
    }

    pub fn node(&mut self, id: u32) -> &mut NodeRecord {
        &mut self.view(id).record
    }

    pub fn label(&mut self, id: u32, key: &str, value: &str) {
        self.node(id).labels.insert(key.into(), value.into());
    }

    pub fn drain(&mut self, id: u32) {
        self.node(id).availability = Availability::Drain;
    }

    pub fn join(&mut self, id: u32) {
        let view = NodeView { record: record(id), liveness: Liveness::Heard };
        Arc::make_mut(&mut self.heard.nodes).0.insert(NodeId(id), view);
        self.machines.insert(NodeId(id), Machine::default());
    }

    pub fn remove(&mut self, id: u32) {
        Arc::make_mut(&mut self.heard.nodes).0.remove(&NodeId(id));
        self.heard.forget_node(NodeId(id));
        self.machines.remove(&NodeId(id));
    }

    pub fn set(&mut self, id: u32, liveness: Liveness) {
        self.node(id).down_since = (liveness == Liveness::Down).then_some(self.heard.as_of);
        self.view(id).liveness = liveness;
        if liveness == Liveness::Heard {
            let machine = self.machines.get_mut(&NodeId(id)).unwrap();
            planner::assignments_of(&self.state, NodeId(id))
                .into_iter()
                .for_each(|each| machine.assign(each));
            machine.reports().for_each(|report| self.heard.hear(NodeId(id), report));
        }
    }

    pub fn request(services: &[(&str, ServiceSpec)]) -> Command {
        let services = services.iter().map(|(name, spec)| (name.parse().unwrap(), spec.clone())).collect();
        Command::Up(UpRequest {
            request: None,
            spec: StackSpec { services, stop_first_parallelism: 1 },
            services: Vec::new(),
            no_deps: false,
            force_recreate: false,
            remove_orphans: false,
            paused: false,
            stop_grace: None,
            inactive: Vec::new(),
            files: BTreeMap::new(),
            engine: None,
            adopt: false,
            composed: Vec::new(),
        })
    }

    pub fn submit(&mut self, command: &Command) -> Result<Plan, ApiError> {
        let proposal = planner::propose(&self.state, &self.heard, command)?;
        let plan = proposal.plan.clone();
        let (_, steps) = planner::accept(&mut self.state, &self.heard, proposal, self.heard.as_of);
        self.send(&steps);
        Ok(plan)
    }

    pub fn begin(&mut self, services: &[(&str, ServiceSpec)]) -> Plan {
        self.submit(&Self::request(services)).unwrap()
    }

    pub fn up(&mut self, services: &[(&str, ServiceSpec)]) -> RolloutState {
        self.begin(services);
        self.finish()
    }

    pub fn finish(&mut self) -> RolloutState {
        self.until(|lab| !lab.state.latest_rollout().unwrap().state.is_moving());
        self.state.latest_rollout().unwrap().state
    }

    pub fn until(&mut self, is_so: impl Fn(&Self) -> bool) {
        for _ in 0..1000 {
            if is_so(self) {
                return;
            }
            self.tick();
        }
        panic!("it never came to that: {:?}\n{}", self.waits(), self.story());
    }

    pub fn run(&mut self, ticks: u32) {
        (0..ticks).for_each(|_| self.tick());
    }

    pub fn tick(&mut self) {
        let now = self.heard.as_of + TICK;
        for (&id, machine) in &mut self.machines {
            machine.tick(now);
            if self.heard.nodes.is_heard(id) {
                machine.reports().for_each(|report| self.heard.hear(id, report));
            }
        }
        self.heard.as_of = now;
        for (name, trial) in planner::trials(&self.state) {
            let (id, edition) = (trial.id.clone(), trial.edition);
            let report = TrialReport { id, edition, at: now, share: Share::NONE, evidence: BTreeMap::new() };
            self.heard.trials.insert(name.clone(), report);
        }
        if self.is_fragile {
            let mut steps = planner::pass(&mut self.state.clone(), &self.heard, now).steps;
            steps.truncate(1);
            steps.iter().flat_map(|step| &step.0).for_each(|change| self.state.apply(change.clone()));
            self.send(&steps);
            return self.check();
        }
        let pass = planner::pass(&mut self.state, &self.heard, now);
        self.send(&pass.steps);
        assert_eq!(planner::pass(&mut self.state, &self.heard, now).steps, [], "an idle pass wrote");
        self.last = pass;
        let forgotten =
            self.heard.to_forget(&self.state).map(|(node, report)| (node, report.key.slot.clone()));
        for (node, slot) in forgotten.collect::<Vec<_>>() {
            self.machines.get_mut(&node).unwrap().slots.remove(&slot);
            self.heard.forget(node, &slot);
        }
        self.check();
    }

    pub fn send(&mut self, steps: &[Step]) {
        for (node, assignment) in planner::assignments(&self.state, steps) {
            if self.heard.nodes.is_heard(node) {
                self.machines.get_mut(&node).unwrap().assign(assignment);
            }
        }
    }

    fn check(&mut self) {
        for name in self.state.stack.targets.keys() {
            let live: Vec<_> = self.instances(name.as_str()).filter(|(.., i)| i.end.is_none()).collect();
            let slots: BTreeSet<_> = live.iter().map(|(_, slot, _)| slot).collect();
            let is_stateful = self.state.current_service(name).unwrap().launch.is_stateful();
            assert!(
                !is_stateful || slots.len() == live.len(),
                "a slot of {name} runs twice\n{}",
                self.story()
            );
            let (ready, live) = (live.iter().filter(|(.., instance)| instance.ready).count(), live.len());
            let (fewest, most) = self.extremes.entry(name.to_string()).or_insert((ready, live));
            (*fewest, *most) = (ready.min(*fewest), live.max(*most));
        }
    }

    /// All that a service has ever run, whether or not that was heard.
    pub fn instances<'a>(
        &'a self,
        service: &'a str,
    ) -> impl Iterator<Item = (u32, &'a SlotName, &'a Instance)> {
        let slots =
            self.machines.iter().flat_map(|(id, machine)| machine.slots.iter().map(|slot| (id.0, slot)));
        let slots = slots.filter(move |(_, (name, _))| name.service.as_str() == service);
        slots.flat_map(|(id, (name, (_, instances)))| {
            instances.iter().map(move |instance| (id, name, instance))
        })
    }

    /// The node of each live instance, by slot.
    pub fn places(&self, service: &str) -> Vec<u32> {
        let mut live: Vec<_> =
            self.instances(service).filter(|(.., instance)| instance.end.is_none()).collect();
        live.sort_by_key(|(node, slot, _)| (slot.number, *node));
        live.into_iter().map(|(node, ..)| node).collect()
    }

    pub fn revisions(&self, service: &str) -> BTreeSet<u64> {
        let live = self.instances(service).filter(|(.., instance)| instance.end.is_none());
        live.map(|(.., instance)| instance.revision.0).collect()
    }

    pub fn waits(&self) -> String {
        self.last.waits.values().flatten().map(|wait| format!("{wait}\n")).collect()
    }

    pub fn remaining(&self, id: u32) -> String {
        planner::remaining(&self.state, &self.heard, NodeId(id))
            .iter()
            .map(|left| format!("{}\n", left.why))
            .collect()
    }

    pub fn summary(&self) -> String {
        planner::summary(self.state.latest_rollout().unwrap())
    }

    pub fn story(&self) -> String {
        self.state.events.values().map(|event| format!("{} {}\n", event.at.0, event.message)).collect()
    }

    /// Each instance that has ended has made one event.
    pub fn assert_ends_were_noted(&self, service: &str) {
        let ends = self.state.events.values().filter(|event| {
            event.kind == EventKind::InstanceEnded
                && event.service.as_ref().is_some_and(|s| s.as_str() == service)
        });
        let ended = self.instances(service).filter(|(.., instance)| instance.end.is_some());
        assert_eq!(ends.count(), ended.count(), "{}", self.story());
    }
}

#[track_caller]
pub fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
