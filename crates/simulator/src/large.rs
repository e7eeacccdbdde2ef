//! One service of any size, to see what a single event costs the planner.
//!
//! The reports come from the real resolver, and nothing here walks the slots. No rule is checked.

use std::collections::{BTreeMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;

use agent::resolver::{Context, Observation, Operation, SlotRecord};
use model::canary::Share;
use model::cluster::{Contact, NodeFacts, NodeRecord};
use model::instance::Exit;
use model::limits::REPLICAS_PER_SERVICE;
use model::node::{Assignment, SlotReport};
use model::placement::Resources;
use model::rollout::{Phase, RolloutState};
use model::trial::TrialReport;
use model::{Digest, Millis, NodeId, SlotName, SlotNumber};
use planner::{Change, Command, Heard, Liveness, Provisions, StackState, Step};

use crate::clock::EPOCH;
use crate::file::up_request;
use crate::{Behaviour, name, server};

const PARALLELISM: u32 = 10;
const NODES: u32 = 10;
/// Between two reports. So some fifty slots are inside their monitor period.
const TICK: Millis = Millis(20);
/// Of each kind of event, at each stage after the canary.
const SAMPLES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    OneMachine,
    /// Ten nodes, with a reservation and a cap per node, so that every move is weighed.
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    ReadyInCanary,
    ReadyEarly,
    EndEarly,
    /// With more than four fifths of the slots replaced.
    ReadyLate,
    EndLate,
    /// Of an instance that the rollout has started, past its monitor period.
    CrashLate,
    CrashAtRest,
}

/// By how much a meter rose over each event of a kind.
pub type Costs = BTreeMap<Event, Vec<u64>>;

/// Deploys a service of each size, at least 1,000 slots, and updates it ten at a time with the default canary
/// and monitor.
///
/// An event runs from its report to what the nodes are to be told, with the steps applied to the state but not
/// stored. The sizes take turns at each stage, so that they meet the machine at the same speed.
pub fn costs<const N: usize>(site: Site, sizes: [u32; N], meter: impl Fn() -> u64) -> [Costs; N] {
    let mut all =
        sizes.map(|slots| Metered { large: Large::new(site), slots, meter: &meter, costs: Costs::new() });
    let stages: [fn(&mut Metered); 8] = [
        |it| it.deploy(),
        |it| it.crash_at_rest(),
        |it| it.large.up(it.slots, "v2"),
        |it| it.canary(),
        |it| it.roll(Event::ReadyEarly, Event::EndEarly),
        |it| it.skip_to_late(),
        |it| it.roll(Event::ReadyLate, Event::EndLate),
        |it| it.crash_late(),
    ];
    for stage in stages {
        all.iter_mut().for_each(stage);
    }
    all.map(|metered| metered.costs)
}

struct Metered<'a> {
    large: Large,
    slots: u32,
    meter: &'a dyn Fn() -> u64,
    costs: Costs,
}

impl Metered<'_> {
    fn measure(&mut self, report: Report) -> u64 {
        let before = (self.meter)();
        let assignments = self.large.turn([report]);
        let cost = (self.meter)() - before;
        self.large.assign(assignments);
        cost
    }

    fn record(&mut self, event: Event, report: Report) {
        let cost = self.measure(report);
        self.costs.entry(event).or_default().push(cost);
    }

    fn crash(&mut self, event: Event, number: u32) {
        let report = self.large.crash(SlotName { service: name("web"), number: SlotNumber(number) });
        self.record(event, report);
    }

    fn deploy(&mut self) {
        self.large.up(self.slots, "v1");
        self.large.finish();
    }

    fn crash_at_rest(&mut self) {
        for number in (1..=self.slots).step_by(self.slots as usize / SAMPLES) {
            self.crash(Event::CrashAtRest, number);
            (0..5).for_each(|_| self.large.burst(Millis::seconds(10)));
        }
    }

    fn canary(&mut self) {
        while self.large.phase() != Some(Phase::Rolling) {
            match self.large.next_report() {
                Some((Some(Observation::Ready), report)) => self.record(Event::ReadyInCanary, report),
                Some((_, report)) => drop(self.measure(report)),
                None => self.large.burst(Millis::seconds(1)),
            }
        }
    }

    fn roll(&mut self, ready: Event, end: Event) {
        let mut seen = Costs::new();
        while [ready, end].iter().any(|event| seen.get(event).is_none_or(|all| all.len() < 2 * SAMPLES)) {
            let Some((observation, report)) = self.large.next_report() else {
                panic!("the rollout stands still")
            };
            let cost = self.measure(report);
            match observation {
                Some(Observation::Ready) => seen.entry(ready).or_default().push(cost),
                Some(Observation::Exited { .. }) => seen.entry(end).or_default().push(cost),
                _ => {}
            }
        }
        // The first ones come while few slots are monitored, and would flatter.
        self.costs.extend(seen.into_iter().map(|(event, mut all)| (event, all.split_off(SAMPLES))));
    }

    fn skip_to_late(&mut self) {
        self.large.skip(self.slots / 10 * 8 - 100);
    }

    fn crash_late(&mut self) {
        let (Large { state, heard, .. }, slots) = (&self.large, self.slots);
        let ready = planner::census(state, heard).remove(&name("web")).map(|census| census.ready);
        let replaced = ready.and_then(|mut ready| ready.pop_last()).map_or(0, |(_, count)| count);
        assert!((slots / 10 * 8..slots).contains(&replaced), "{replaced} of {slots} slots were replaced");
        for number in (1..=slots / 2).step_by(slots as usize / 2 / SAMPLES) {
            self.crash(Event::CrashLate, number);
        }
    }
}

struct Large {
    state: StackState,
    heard: Heard,
    provisions: Provisions,
    records: BTreeMap<(NodeId, SlotName), SlotRecord>,
    /// The records that may have something to do, in turn.
    due: VecDeque<(NodeId, SlotName)>,
}

type Report = (NodeId, SlotReport);

const CONTEXT: Context = Context { service_is_serving: true, may_take_node_lock: true };

fn node(id: u32) -> (NodeRecord, Liveness) {
    let host = format!("n{id}");
    let resources = Resources { cpu_millis: u32::MAX.into(), memory_bytes: 0 };
    let record = NodeRecord::alone(name(&host), NodeFacts { resources, ..Default::default() });
    let contact = Contact { key: Digest::from([0; 32]), host, control_port: 7420, traffic_port: 7421 };
    (NodeRecord { id: NodeId(id), contact: Some(contact), ..record }, Liveness::Heard)
}

/// A report that has crossed a link shares no name with the planner's state.
fn as_received(record: &SlotRecord) -> SlotReport {
    let mut report = record.report();
    report.key.slot.service = name(report.key.slot.service.as_str());
    report
}

impl Large {
    fn new(site: Site) -> Self {
        let mut heard = Heard::default();
        heard.as_of = EPOCH;
        if site == Site::Cluster {
            heard.nodes = Arc::new((1..=NODES).map(node).collect());
        }
        let (state, provisions) = (StackState::new(name("shop")), Provisions::default());
        Self { state, heard, provisions, records: BTreeMap::new(), due: VecDeque::new() }
    }

    fn up(&mut self, slots: u32, release: &str) {
        let service =
            server("web", slots.min(REPLICAS_PER_SERVICE)).release(release, Behaviour::GOOD).with(|spec| {
                Arc::make_mut(&mut spec.launch).ports[0].chosen = Some(30_000);
                spec.update.parallelism = PARALLELISM;
                if !self.heard.nodes.is_alone() {
                    (spec.placement.max_per_node, spec.placement.reserved.cpu_millis) = (Some(slots), 100);
                }
            });
        let command = Command::Up(up_request(&[&service], None));
        let proposal = planner::propose(&self.state, &self.heard, &command)
            .unwrap_or_else(|error| panic!("refused: {error}"));
        let (_, steps) = planner::accept(&mut self.state, &self.heard, proposal, self.heard.as_of);
        self.enlarge(slots);
        let assignments = self.tell(&steps);
        self.assign(assignments);
        self.burst(TICK);
    }

    /// No command may ask for more than [`REPLICAS_PER_SERVICE`], so the rest is written into its rollout.
    fn enlarge(&mut self, slots: u32) {
        self.state.stack.targets.values_mut().for_each(|target| target.replicas = slots);
        for service in self.state.rollouts.values_mut().last().into_iter().flat_map(|it| &mut it.services) {
            service.target.iter_mut().for_each(|target| target.replicas = slots);
            service.to_change = slots;
        }
    }

    fn phase(&self) -> Option<Phase> {
        Some(self.state.unfinished_rollout()?.services.first()?.phase)
    }

    fn finish(&mut self) {
        (0..5).for_each(|_| self.burst(Millis::seconds(10)));
        assert_eq!(self.state.latest_rollout().map(|rollout| rollout.state), Some(RolloutState::Succeeded));
    }

    /// Replaces about so many slots in one batch, which leaves the same state as ten at a time.
    fn skip(&mut self, slots: u32) {
        for (parallelism, bursts) in [(slots, 1), (PARALLELISM, 10)] {
            let Some(mut revision) = self.state.revisions.values().next_back().cloned() else { return };
            let services = Arc::make_mut(&mut revision.spec).services.values_mut();
            services.for_each(|spec| spec.update.parallelism = parallelism);
            self.state.apply(Change::Revision(revision));
            (0..bursts).for_each(|_| self.burst(Millis::seconds(1)));
        }
    }

    /// One pass for all that the nodes have to say after so long.
    fn burst(&mut self, after: Millis) {
        self.heard.as_of = self.heard.as_of + after;
        let reports: Vec<_> = (0..self.due.len()).filter_map(|_| self.advance()).collect();
        let assignments = self.turn(reports.into_iter().map(|(_, report)| report));
        self.assign(assignments);
    }

    fn next_report(&mut self) -> Option<(Option<Observation>, Report)> {
        self.heard.as_of = self.heard.as_of + TICK;
        (0..self.due.len()).find_map(|_| self.advance())
    }

    /// Has the next record observe one thing. Returns that and its report, if there is news.
    fn advance(&mut self) -> Option<(Option<Observation>, Report)> {
        let (key, now) = (self.due.pop_front()?, self.heard.as_of);
        let record = self.records.get_mut(&key)?;
        let restarts_at = record.resolve(now, CONTEXT);
        let seen = record.operations().into_iter().find_map(|(number, operation)| {
            let is_ready = record.live().any(|instance| instance.number == number && instance.ready);
            let observation = match operation {
                Operation::Prepare => Observation::Prepared { ports: [(80, 40_000)].into() },
                Operation::Start => Observation::Started { pid: 1000, at: now },
                Operation::Watch if !is_ready => Observation::Ready,
                Operation::Drain { .. } => Observation::Drained,
                Operation::Stop { signal, .. } => Observation::Exited { exit: Exit::Signal(signal), at: now },
                Operation::Watch | Operation::Rewrite => return None,
            };
            Some((number, observation))
        });
        if let Some((number, observation)) = seen.clone() {
            record.observe(number, observation, now);
            record.resolve(now, CONTEXT);
        }
        let (node, report) = (key.0, as_received(record));
        let is_news = seen.is_some()
            || self.heard.report_on(node, &key.1).is_none_or(|old| old.generation != report.generation);
        self.due.extend((seen.is_some() || restarts_at.is_some()).then_some(key));
        is_news.then(|| (seen.map(|(_, observation)| observation), (node, report)))
    }

    fn crash(&mut self, slot: SlotName) -> Report {
        let (key, at) = ((self.state.slots[&slot].node, slot), self.heard.as_of);
        self.due.push_back(key.clone());
        let Some(record) = self.records.get_mut(&key) else { panic!("{} does not run", key.1) };
        let Some(number) = record.live().next().map(|it| it.number) else { panic!("{} is down", key.1) };
        record.observe(number, Observation::Exited { exit: Exit::Code(1), at }, at);
        record.resolve(at, CONTEXT);
        (key.0, as_received(record))
    }

    fn assign(&mut self, assignments: Vec<(NodeId, Assignment)>) {
        for (node, assignment) in assignments {
            let key = (node, assignment.key.slot.clone());
            let told = self.heard.report_on(node, &key.1).map(|report| report.generation);
            self.due.extend((told != Some(assignment.generation)).then(|| key.clone()));
            let record = self.records.entry(key).or_insert_with(|| SlotRecord::new(assignment.key.clone()));
            assert!(record.assign(assignment).is_ok(), "an assignment is stale");
        }
        for (service, trial) in planner::trials(&self.state) {
            let (id, edition, at) = (trial.id.clone(), trial.edition, self.heard.as_of);
            let report = TrialReport { id, edition, at, share: Share::NONE, evidence: BTreeMap::new() };
            self.heard.trials.insert(service.clone(), report);
        }
    }

    /// Every call that the manager makes of the planner for a pass.
    fn turn(&mut self, reports: impl IntoIterator<Item = Report>) -> Vec<(NodeId, Assignment)> {
        let Self { state, heard, .. } = self;
        for (node, report) in reports {
            heard.admit(state, node, report).into_iter().for_each(|report| heard.hear(node, report));
        }
        if !heard.nodes.is_alone() {
            heard.node_as_of = planner::nodes_of(state).into_iter().map(|id| (id, heard.as_of)).collect();
        }
        planner::catch_up(state, heard);
        assert!(!heard.is_ahead_of(state), "a node follows an assignment that was never made");
        let pass = planner::pass(state, heard, heard.as_of);
        black_box((heard.to_forget(state).count(), planner::listens(state)));
        self.tell(&pass.steps)
    }

    fn tell(&mut self, steps: &[Step]) -> Vec<(NodeId, Assignment)> {
        let is_alone = self.heard.nodes.is_alone();
        if !steps.is_empty() {
            black_box(self.provisions.update(&self.state, is_alone.then_some(NodeId::FIRST)));
        }
        if !is_alone {
            black_box((planner::load(&self.state), planner::listings(&self.state, &self.heard)));
        }
        planner::assignments(&self.state, steps)
    }
}
