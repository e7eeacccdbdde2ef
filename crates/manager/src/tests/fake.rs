//! A node whose instances are ready at once, and a store that can be taken away.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::future::BoxFuture;
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, Diagnosis, LogLine, LogQuery, OneOff, OneOffRequest};
use model::clock::Offset;
use model::instance::{End, EndCause, Instance, InstanceState};
use model::node::{Assignment, PinReport, PinState, Report, SlotReport, ToAgent};
use model::port::{BindCause, BindError, Listen};
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeId, NodeName, ServiceName, SlotKey, StackName, Timestamp};
use serde_json::{from_value, json};
use store::{Entry, SqliteStore, Store, StoreError, Txn, Version};
use tokio::sync::mpsc;

use crate::{Holdings, ListenError, Manager, Node};

pub struct Fake {
    pub id: NodeId,
    pub name: NodeName,
    inner: Mutex<Inner>,
}

#[derive(Default)]
pub struct Inner {
    link: Option<mpsc::Sender<Report>>,
    pub slots: BTreeMap<SlotKey, SlotReport>,
    /// On its present link.
    pub told: Vec<ToAgent>,
    pub deleted: Vec<StackName>,
    pub listens: BTreeSet<Listen>,
    pub refuses: Option<Box<dyn FnMut(Listen) -> Option<BindCause> + Send>>,
    /// Its link holds, and it does nothing.
    pub is_stuck: bool,
    /// Of its clock, against the real one.
    pub skew: Offset,
    /// What its link measures.
    pub measured: Offset,
}

impl Fake {
    pub fn new(id: NodeId, name: &str) -> Arc<Self> {
        Arc::new(Self { id, name: name.parse().unwrap(), inner: Mutex::default() })
    }

    pub fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap()
    }

    pub async fn link(self: &Arc<Self>, manager: &Manager) {
        let (link, reports) = mpsc::channel(4096);
        {
            let mut inner = self.inner();
            (inner.link, inner.told) = (Some(link), Vec::new());
            inner.report(Report { slots: inner.slots.values().cloned().collect(), ..Report::default() });
        }
        manager.attach(self.id, self.clone(), reports).await.unwrap();
    }

    pub fn cut_off(&self) {
        self.inner().link = None;
    }

    pub fn is_linked(&self) -> bool {
        self.inner().link.as_ref().is_some_and(|link| !link.is_closed())
    }

    /// The slots with an instance that has not ended.
    pub fn running(&self) -> Vec<String> {
        let inner = self.inner();
        let running =
            inner.slots.values().filter(|slot| slot.instances.iter().any(|each| each.end.is_none()));
        running.map(|slot| slot.key.slot.to_string()).collect()
    }

    pub fn assigned(&self) -> Vec<Assignment> {
        let of =
            |message: &ToAgent| if let ToAgent::Assign(all) = message { all.clone() } else { Vec::new() };
        self.inner().told.iter().flat_map(of).collect()
    }
}

impl Inner {
    pub fn report(&self, report: Report) {
        let as_of = Some(self.skew.apply(Timestamp::now()));
        if let Some(link) = &self.link {
            let _ = link.try_send(Report { as_of, ..report });
        }
    }

    fn follow(&mut self, assignment: &Assignment) -> SlotReport {
        let (key, now) = (&assignment.key, self.skew.apply(Timestamp::now()));
        let empty = || from_value(json!({"key": key, "generation": 0, "pins": [], "instances": []})).unwrap();
        let slot = self.slots.entry(key.clone()).or_insert_with(empty);
        if assignment.generation < slot.generation {
            return slot.clone();
        }
        slot.generation = assignment.generation;
        let pins = || assignment.pins.iter().map(|assigned| assigned.pin);
        slot.pins = pins()
            .map(|pin| PinReport { id: pin.id, state: PinState::Active, is_pre_started: true })
            .collect();
        let ended = slot.instances.iter().filter(|each| each.end.is_some()).count() as u64;
        let leaving = slot
            .instances
            .iter_mut()
            .filter(|each| each.end.is_none() && pins().all(|pin| pin.id != each.pin));
        for (sequence, left) in (ended + 1..).zip(leaving) {
            let end = End { sequence, at: now, cause: EndCause::Stopped(assignment.stop_reason) };
            (left.state, left.ready, left.end) = (InstanceState::Ended, false, Some(end));
        }
        for pin in pins() {
            let instance = json!({
                "number": slot.instances.len() + 1, "pin": pin.id, "attempt": 1, "revision": pin.revision,
                "state": "running", "ready": true, "ports": {}, "created_at": now, "started_at": now, "ready_at": now,
            });
            let is_new = slot.latest(pin.id).is_none();
            slot.instances.extend(is_new.then(|| from_value::<Instance>(instance).unwrap()));
        }
        slot.clone()
    }
}

type Answer<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

fn unsupported<'a, T>() -> Answer<'a, T> {
    Box::pin(async { Err(ApiError::refused("a fake has no engine")) })
}

impl Node for Fake {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn offset(&self) -> Offset {
        self.inner().measured
    }

    fn send(&self, message: ToAgent) {
        let (mut inner, mut report) = (self.inner(), Report::default());
        if inner.is_stuck || inner.link.is_none() {
            return;
        }
        inner.told.push(message.clone());
        match message {
            ToAgent::Assign(assignments) => {
                report.slots = assignments.iter().map(|each| inner.follow(each)).collect()
            }
            ToAgent::Forget(keys) => {
                inner.slots.retain(|key, _| !keys.contains(key));
                report.forgotten = keys;
            }
            ToAgent::DeleteData(stack) => {
                inner.deleted.push(stack.clone());
                report.deleted_data.push((stack, None));
            }
            ToAgent::Sync => {}
            _ => return,
        }
        inner.report(report);
    }

    fn listen<'a>(&'a self, _: &'a StackName, ports: Vec<Listen>) -> BoxFuture<'a, Result<(), ListenError>> {
        let mut inner = self.inner();
        if inner.is_stuck {
            return Box::pin(std::future::pending());
        }
        let refused = ports
            .iter()
            .find_map(|&listen| Some(BindError { listen, cause: inner.refuses.as_mut()?(listen)? }));
        if refused.is_none() {
            inner.listens = ports.into_iter().collect();
        }
        Box::pin(async { refused.map(ListenError::Bind).map_or(Ok(()), Err) })
    }

    fn supervisor_pid(&self) -> BoxFuture<'_, Option<u32>> {
        Box::pin(async { None })
    }

    fn check<'a>(
        &'a self,
        _: &'a [String],
        _: &'a StackName,
        _: Option<PathBuf>,
        _: Vec<(ServiceName, Arc<Launch>)>,
        _: bool,
    ) -> Answer<'a, ()> {
        unsupported()
    }

    fn create_one_off(&self, _: StackName, _: OneOffRequest) -> Answer<'_, OneOff> {
        unsupported()
    }

    fn one_offs(&self, _: StackName) -> Answer<'_, Vec<OneOff>> {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn remove_one_offs(&self, _: StackName, _: Option<Millis>) -> Answer<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    fn survey<'a>(
        &'a self,
        _: &'a StackName,
        _: Option<PathBuf>,
        _: bool,
    ) -> Answer<'a, Vec<ComposeContainer>> {
        unsupported()
    }

    fn hand_over<'a>(
        &'a self,
        _: &'a StackName,
        _: Handover,
        _: &'a ComposeProject,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(std::future::pending())
    }

    fn eject<'a>(&'a self, _: &'a StackName, _: &'a StackSpec, _: bool) -> Answer<'a, Vec<ReusedVolume>> {
        unsupported()
    }

    fn warnings(&self, _: Holdings) -> BoxFuture<'_, Vec<Diagnosis>> {
        Box::pin(async { Vec::new() })
    }

    fn logs(&self, _: StackName, _: LogQuery) -> mpsc::Receiver<LogLine> {
        mpsc::channel(1).1
    }
}

pub struct Flaky {
    pub store: SqliteStore,
    /// While it is set, every call fails with it.
    pub error: Arc<Mutex<Option<StoreError>>>,
}

impl Store for Flaky {
    fn range(&mut self, prefix: &str) -> Result<Vec<Entry>, StoreError> {
        self.error.lock().unwrap().clone().map_or_else(|| self.store.range(prefix), Err)
    }

    fn commit(&mut self, txn: &Txn) -> Result<Version, StoreError> {
        self.error.lock().unwrap().clone().map_or_else(|| self.store.commit(txn), Err)
    }
}
