//! The agent's loop. It has a thread of its own, since commits block.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipc::DataDir;
use model::instance::{Instance, Reload};
use model::node::{Assignment, Report};
use model::{Backoff, InstanceId, SlotKey, StackName, Timestamp};
use supervisor::Notice;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::Agent;
use super::addresses::Addresses;
use super::chores::Chores;
use super::cluster::Cluster;
use super::containers::{Containers, PATIENCE};
use super::evidence::Round;
use super::hooks::{HookTask, StrayRuns};
use super::notices::Link;
use super::operations::{Ticket, Underway};
use super::own_ports::OwnPorts;
use super::park;
use super::publisher::Publisher;
use super::records::Records;
use super::reports::Outbox;
use super::routing::Forwards;
use super::strays::Strays;
use crate::RETRY;
use crate::driver::Drivers;
use crate::driver::container::Reach;
use crate::resolver::{Comebacks, HookObservation, NodeLock, Observation, SlotRecord};

const QUEUED_EVENTS: usize = 1024;

/// What the loop's tasks tell it.
pub enum Event {
    Observed(Ticket, Observation),
    Fetched(Ticket),
    Hook(InstanceId, HookObservation),
    StrayRunCleared(InstanceId),
    Published(Result<(), String>),
    Gathered(Round),
    ListenersRestored(Result<(), String>),
    OwnPortsTried(u64, Result<(), String>),
    /// Nothing but their records is left of these slots.
    Cleared(Vec<SlotKey>),
    ContainerRemoved(InstanceId),
    DataDeleted(StackName, Result<(), String>),
}

/// How soon a change must be stored. Any commit takes all changes along.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A probe's output, which decides nothing.
    Note,
    /// A step that a new daemon would learn or take again, so we may act on it before it is stored.
    Repeatable,
    /// Nothing is done for the slot until it is stored.
    Decision,
}

pub struct Slot {
    pub current: SlotRecord,
    pub stored: SlotRecord,
    pub underway: BTreeMap<u64, Underway>,
    pub hook: Option<HookTask>,
    /// Its entry in `wake_ups`.
    pub wake_up: Option<Timestamp>,
}

pub struct Node {
    pub data_dir: DataDir,
    pub agent: Agent,
    pub drivers: Arc<Drivers>,
    pub publisher: Publisher,
    pub events: mpsc::Sender<Event>,
    pub slots: BTreeMap<SlotKey, Slot>,
    /// When this pass began.
    pub now: Timestamp,
    pub unresolved: BTreeSet<SlotKey>,
    /// A key that is not in `slots` is to be deleted.
    pub unsaved: BTreeMap<SlotKey, Urgency>,
    /// Slots whose tasks may differ from their operations.
    pub unacted: BTreeSet<SlotKey>,
    pub routes_changed: bool,
    pub link: Link,
    pub strays: Strays,
    pub stray_runs: StrayRuns,
    /// By the current records.
    pub node_lock: NodeLock,
    pub comebacks: Comebacks,
    pub containers: Containers,
    pub forwards: Forwards,
    pub cluster: Cluster,
    pub addresses: Addresses,
    pub own_ports: OwnPorts,
    pub chores: Chores,
    pub outbox: Outbox,
    pub tickets: u64,
    /// Ended instances that the store still routes to.
    pub crashed: BTreeSet<InstanceId>,
    pub wake_ups: BTreeSet<(Timestamp, SlotKey)>,
    records: Records,
    save_at: Option<Instant>,
    save_backoff: Backoff,
}

impl Slot {
    fn new(record: SlotRecord) -> Self {
        Self { current: record.clone(), stored: record, underway: BTreeMap::new(), hook: None, wake_up: None }
    }
}

impl Node {
    pub fn new(
        data_dir: DataDir,
        agent: Agent,
        drivers: Arc<Drivers>,
        records: Records,
        mut slots: Vec<SlotRecord>,
        cluster: Cluster,
        addresses: Addresses,
    ) -> (Self, mpsc::Receiver<Event>) {
        slots.iter_mut().for_each(SlotRecord::recover);
        for slot in &slots {
            let processes = slot.live().filter(|instance| !slot.is_container(instance.number));
            processes.for_each(|instance| drivers.remember(&slot.id(instance.number), &instance.ports));
        }
        let (events, received) = mpsc::channel(QUEUED_EVENTS);
        let node = Self {
            publisher: Publisher::new(data_dir.clone(), events.clone()),
            outbox: Outbox::new(slots.iter().map(SlotRecord::key)),
            node_lock: NodeLock::of(&slots),
            comebacks: Comebacks::of(&slots),
            slots: slots.into_iter().map(|record| (record.key().clone(), Slot::new(record))).collect(),
            drivers,
            data_dir,
            agent,
            events,
            records,
            now: Timestamp::now(),
            unresolved: BTreeSet::new(),
            unsaved: BTreeMap::new(),
            unacted: BTreeSet::new(),
            routes_changed: false,
            link: Link::new(),
            strays: Strays::default(),
            stray_runs: StrayRuns::default(),
            containers: Containers::default(),
            forwards: Forwards::new(),
            cluster,
            addresses,
            own_ports: OwnPorts::default(),
            chores: Chores::default(),
            tickets: 0,
            crashed: BTreeSet::new(),
            wake_ups: BTreeSet::new(),
            save_at: None,
            save_backoff: RETRY,
        };
        (node, received)
    }

    pub fn run(
        mut self,
        runtime: &Handle,
        mut notices: mpsc::Receiver<Notice>,
        mut events: mpsc::Receiver<Event>,
    ) {
        let _context = runtime.enter();
        let inbox = self.agent.inbox.clone();
        let (mut new_notices, mut new_events) = (Vec::new(), Vec::new());
        let (mut ledger, mut provided) =
            (self.drivers.containers.changes(), self.drivers.containers.stacks.state());
        self.await_engine(runtime);
        let (mut reports, mut runtime_stopped) = (None, tokio::spawn(std::future::pending::<()>()));
        while !self.agent.uplink.is_stopped() {
            self.renew_link(&mut reports);
            self.now = Timestamp::now();
            // Events are taken first and applied last, so that none is ahead of the notices.
            new_events.extend((0..events.len()).map_while(|_| events.try_recv().ok()));
            new_notices.extend((0..notices.len()).map_while(|_| notices.try_recv().ok()));
            let backlog = new_notices.len() >= notices.max_capacity() || new_events.len() >= QUEUED_EVENTS;
            let is_detached = notices.is_closed() && notices.is_empty();
            new_notices.extend(is_detached.then_some(Notice::Disconnected));
            new_notices.drain(..).for_each(|notice| self.notice(notice));
            self.hear_of_containers();
            new_events.drain(..).for_each(|event| self.event(event));
            let is_owing = self.pass(backlog, reports.as_ref());

            let pause = if backlog { Duration::ZERO } else { self.pause() };
            let goes_on = async {
                tokio::select! {
                    _ = &mut runtime_stopped => return false,
                    notice = notices.recv(), if !is_detached => new_notices.extend(notice),
                    event = events.recv() => new_events.extend(event),
                    () = inbox.arrived.notified() => {}
                    Ok(()) = ledger.changed() => {}
                    Ok(()) = provided.changed() => {}
                    _room = async { reports.as_ref()?.reserve().await.ok() }, if is_owing => {}
                }
                true
            };
            if park::until(goes_on, pause) == Some(false) {
                return;
            }
        }
    }

    /// The first routes wait a moment for word of the containers.
    fn await_engine(&mut self, runtime: &Handle) {
        self.remember_containers();
        self.follow_engine();
        let mut ledger = self.drivers.containers.changes();
        let _ = runtime.block_on(tokio::spawn(async move {
            let answered = ledger.wait_for(|ledger| ledger.reach != Reach::Connecting);
            let _ = tokio::time::timeout(PATIENCE, answered).await;
        }));
    }

    /// Returns whether a report is waiting for room.
    fn pass(&mut self, backlog: bool, reports: Option<&mpsc::Sender<Report>>) -> bool {
        let left_over = self.take_orders();
        self.follow_engine();
        while let Some((_, key)) = self.wake_ups.first().filter(|(at, _)| *at <= self.now) {
            self.unresolved.insert(key.clone());
            self.wake_ups.pop_first();
        }
        // Resolving may stop an instance whose exit is waiting for `Started`.
        for _ in 0..2 {
            self.apply_early_exits();
            self.resolve();
        }
        self.expire_waits();
        let is_behind = backlog || left_over;
        self.act();
        self.save_surroundings();
        if self.must_save(is_behind) {
            self.sit_out_shutdown();
            self.save();
        }
        self.sweep_if_due();
        self.report(is_behind, reports)
    }

    fn pause(&self) -> Duration {
        let wake_up = self.wake_ups.first().map(|(at, _)| Duration::from(at.since(Timestamp::now())));
        let instants = [
            self.save_at,
            self.chores.sweep_at,
            self.outbox.first_probes_until,
            self.outbox.awaited_evidence.map(|awaited| awaited.until),
            self.link.patience_ends,
            self.containers.awaited_until(),
        ];
        let pauses = instants.into_iter().flatten().map(|at| at.saturating_duration_since(Instant::now()));
        pauses.chain(wake_up).min().unwrap_or(Duration::MAX)
    }

    fn event(&mut self, event: Event) {
        match event {
            Event::Observed(ticket, observation) => self.observed(&ticket, observation),
            Event::Fetched(ticket) => self.fetched(&ticket),
            Event::Hook(id, observation) => self.observe_hook(&id, observation),
            Event::StrayRunCleared(id) => self.stray_runs.cleared(&id),
            Event::Published(result) => self.outbox.problems.routes = result.err(),
            Event::Gathered(round) => self.gathered(round),
            Event::ListenersRestored(result) => self.outbox.problems.listeners = result.err(),
            Event::OwnPortsTried(edition, result) => self.own_ports.tried(edition, result),
            Event::Cleared(keys) => self.cleared(keys),
            Event::ContainerRemoved(id) => self.container_removed(&id),
            Event::DataDeleted(stack, result) => self.outbox.deleted_data(stack, result),
        }
    }

    /// Returns whether some orders have to wait.
    fn take_orders(&mut self) -> bool {
        // Only the supervisor can say which numbers a slot without a record has used.
        let open = |key: &SlotKey| {
            let known = self.link.is_up || (self.link.has_been_up && self.slots.contains_key(key));
            known && !self.chores.forgetting.contains(key)
        };
        let orders = self.agent.inbox.take(open, self.link.has_been_up);
        self.take_surroundings(orders.called);
        orders.assign.into_iter().for_each(|assignment| self.assign(assignment));
        orders.slot_orders.into_iter().for_each(|(key, order)| self.order(&key, order));
        self.forget(orders.forget);
        orders.delete_data.into_iter().for_each(|stack| self.delete_data(stack));
        if orders.sync {
            self.sync();
        }
        // A slot that waits for the engine to remove its containers must not stop the time of all.
        let is_brief =
            |key: &SlotKey| !(self.chores.forgetting.contains(key) && self.containers.slots.contains(key));
        orders.left_over && (!self.link.has_been_up || self.agent.inbox.has_orders_for(is_brief))
    }

    fn assign(&mut self, assignment: Assignment) {
        self.drivers.set_judged(&assignment.key, assignment.is_judged);
        let (key, is_moving) = (assignment.key.clone(), assignment.is_moving);
        let upcoming = assignment.upcoming.clone();
        let slot = self.slots.entry(key.clone()).or_insert_with(|| Slot::new(SlotRecord::new(key.clone())));
        let mut record = slot.current.clone();
        self.outbox.unreported.entry(key.clone()).or_default();
        if let Err(stale) = record.assign(assignment) {
            return tracing::warn!("{key}: {stale}");
        }
        self.strays.skip_numbers(&mut record);
        self.stray_runs.skip_numbers(&mut record);
        if is_moving && self.strays.hand_over(&mut record) {
            self.unresolved.insert(key.clone());
        }
        self.fetch_ahead(&record);
        if record.has_containers() || upcoming.is_some() {
            self.containers.slots.insert(key.clone());
            self.unacted.insert(key.clone());
        }
        match upcoming {
            Some(upcoming) => self.containers.upcoming.insert(key.clone(), upcoming),
            None => self.containers.upcoming.remove(&key),
        };
        self.edit(&key, Urgency::Decision, |current| *current = record);
    }

    /// The one way to change a record.
    pub fn edit(&mut self, key: &SlotKey, urgency: Urgency, change: impl FnOnce(&mut SlotRecord)) {
        let Some(slot) = self.slots.get_mut(key) else { return };
        let before = slot.current.clone();
        change(&mut slot.current);
        if slot.current == before {
            return;
        }
        let is_proving = |instance: &Instance| instance.reload == Some(Reload::Probe);
        let mut urgency = urgency;
        for instance in before.live() {
            let id = before.id(instance.number);
            match slot.current.instance(instance.number).filter(|after| after.end.is_none()) {
                Some(after) if after.ready && !instance.ready => {
                    self.drivers.settled(&id);
                    urgency = Urgency::Decision;
                }
                // What was under way has the old launch, or probed what the reload has changed.
                Some(after) if after.pin != instance.pin || (is_proving(after) && !is_proving(instance)) => {
                    slot.underway.remove(&id.number);
                }
                Some(_) => {}
                None => {
                    self.drivers.ended(&id);
                    slot.underway.remove(&id.number);
                    let is_routed = |stored: &Instance| stored.ready || stored.address.is_some();
                    if slot.stored.instance(id.number).is_some_and(is_routed) {
                        self.routes_changed |= self.crashed.insert(id);
                    }
                }
            }
        }
        self.comebacks.note(&slot.current);
        if self.node_lock.note(&slot.current) {
            // Their reports name the holder.
            for waiting in self.node_lock.waiting() {
                self.outbox.unreported.entry(waiting.clone()).or_default();
            }
        }
        self.unresolved.insert(key.clone());
        self.mark_unsaved(key, urgency);
    }

    pub fn mark_unsaved(&mut self, key: &SlotKey, urgency: Urgency) {
        let held = self.unsaved.entry(key.clone()).or_insert(urgency);
        *held = urgency.max(*held);
        if self.save_backoff.failures() == 0 {
            let due = Instant::now()
                + match urgency {
                    Urgency::Note => Duration::from_secs(1),
                    Urgency::Repeatable => Duration::from_millis(25),
                    Urgency::Decision => Duration::ZERO,
                };
            self.save_at = Some(self.save_at.map_or(due, |at| at.min(due)));
        }
    }

    /// Publishes the routes, and then brings the tasks in line, so that a drain waits for the right table.
    fn act(&mut self) {
        if std::mem::take(&mut self.routes_changed) {
            self.publish();
        }
        for key in std::mem::take(&mut self.unacted) {
            if self.own_ports.are_awaited_by(&key.stack) {
                self.unacted.insert(key);
            } else if self.unsaved.get(&key) != Some(&Urgency::Decision) {
                self.carry_out(&key);
            }
        }
    }

    fn must_save(&self, is_behind: bool) -> bool {
        let for_a_report = || self.save_backoff.failures() == 0 && self.report_is_due(is_behind);
        self.save_at.is_some_and(|at| at <= Instant::now() || for_a_report())
    }

    fn save(&mut self) {
        let changes = self.unsaved.keys().map(|key| (key, self.slots.get(key).map(|slot| &slot.current)));
        if let Err(error) = self.records.save(changes) {
            self.outbox.problems.store = Some(error.to_string());
            self.save_at = Some(Instant::now() + self.save_backoff.after_failure());
            return;
        }
        (self.outbox.problems.store, self.save_at, self.save_backoff) = (None, None, RETRY);
        self.crashed.clear();
        let mut newly_routed = Vec::new();
        for key in std::mem::take(&mut self.unsaved).into_keys() {
            let Some(slot) = self.slots.get_mut(&key) else {
                self.outbox.forgotten(key);
                continue;
            };
            let before = std::mem::replace(&mut slot.stored, slot.current.clone());
            let after = &slot.stored;
            if !before.is_routed_like(after) {
                self.routes_changed = true;
                if after
                    .live()
                    .any(|new| new.ready && !before.instance(new.number).is_some_and(|old| old.ready))
                {
                    newly_routed.push(key.clone());
                }
            }
            self.routes_changed |= self.strays.stop_routing(|id| id.key == key && after.is_live(id.number));
            self.tidy_after(&before);
            self.outbox.unreported.entry(key.clone()).or_default();
            self.unacted.insert(key);
        }
        self.act();
        self.outbox.unreported.extend(newly_routed.into_iter().map(|key| (key, self.publisher.latest())));
    }
}
