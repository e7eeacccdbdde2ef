//! An agent that runs nothing, and reports each instance as ready or stopped the moment it is asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use manager::{Holdings, ListenError, Node};
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::{ApiError, Diagnosis, LogLine, LogQuery, OneOff, OneOffRequest};
use model::instance::{End, EndCause, Instance, InstanceState};
use model::node::{Assignment, PinReport, PinState, Report, SlotReport, ToAgent};
use model::port::Listen;
use model::slot::Pin;
use model::spec::{Launch, StackSpec};
use model::{Millis, NodeId, NodeName, RevisionNumber, ServiceName, SlotKey, StackName, Timestamp};
use tokio::sync::mpsc;

/// With more waiting, the link ends, and the next starts from the whole state.
const QUEUED_REPORTS: usize = 1024;

pub struct Agent {
    name: NodeName,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    link: Option<mpsc::Sender<Report>>,
    slots: BTreeMap<SlotKey, SlotReport>,
    provisioned: BTreeSet<StackName>,
}

impl Agent {
    pub fn new(name: NodeName) -> Arc<Self> {
        Arc::new(Self { name, inner: Mutex::default() })
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn link(&self) -> mpsc::Receiver<Report> {
        let (mut inner, (link, reports)) = (self.inner(), mpsc::channel(QUEUED_REPORTS));
        inner.link = Some(link);
        let slots = inner.slots.values().cloned().collect();
        inner.report(Report { slots, ..Report::default() });
        reports
    }

    /// The revision of each instance that has not ended.
    pub fn running(&self) -> Vec<RevisionNumber> {
        let inner = self.inner();
        let instances = inner.slots.values().flat_map(|slot| &slot.instances);
        instances.filter(|instance| instance.end.is_none()).map(|instance| instance.revision).collect()
    }
}

impl Inner {
    fn report(&mut self, report: Report) {
        let report =
            Report { as_of: Some(Timestamp::now()), provisioned: self.provisioned.clone(), ..report };
        self.link.take_if(|link| link.try_send(report).is_err());
    }

    fn follow(&mut self, assignment: &Assignment) -> SlotReport {
        let (key, now) = (&assignment.key, Timestamp::now());
        let slot = self.slots.entry(key.clone()).or_insert_with(|| SlotReport {
            key: key.clone(),
            generation: assignment.generation,
            pins: Vec::new(),
            instances: Vec::new(),
            activity: Default::default(),
            hooks: Default::default(),
            resumed_at: None,
        });
        let pins = || assignment.pins.iter().map(|assigned| assigned.pin);
        slot.generation = assignment.generation;
        slot.pins = pins()
            .map(|pin| PinReport { id: pin.id, state: PinState::Active, is_pre_started: true })
            .collect();
        let mut sequence = slot.instances.iter().filter(|instance| instance.end.is_some()).count() as u64;
        for instance in &mut slot.instances {
            if instance.end.is_none() && pins().all(|pin| pin.id != instance.pin) {
                sequence += 1;
                let end = End { sequence, at: now, cause: EndCause::Stopped(assignment.stop_reason) };
                (instance.state, instance.ready, instance.end) = (InstanceState::Ended, false, Some(end));
            }
        }
        for pin in pins() {
            let number = slot.instances.len() as u64 + 1;
            slot.instances.extend(slot.latest(pin.id).is_none().then(|| ready(number, pin, now)));
        }
        slot.clone()
    }
}

fn ready(number: u64, pin: Pin, now: Timestamp) -> Instance {
    Instance {
        number,
        node: NodeId::FIRST,
        pin: pin.id,
        attempt: 1,
        failed_hooks: 0,
        revision: pin.revision,
        state: InstanceState::Running,
        ready: true,
        pid: None,
        container_id: None,
        address: None,
        ports: [(8080, 8080)].into(),
        created_at: now,
        started_at: Some(now),
        ready_at: Some(now),
        unhealthy_at: None,
        probe_output: None,
        reload: None,
        end: None,
    }
}

type Answer<'a, T> = BoxFuture<'a, Result<T, ApiError>>;

fn unsupported<'a, T>() -> Answer<'a, T> {
    Box::pin(async { Err(ApiError::refused("a simulated agent has no engine")) })
}

impl Node for Agent {
    fn name(&self) -> &NodeName {
        &self.name
    }

    fn send(&self, message: ToAgent) {
        let (mut inner, mut report) = (self.inner(), Report::default());
        match message {
            ToAgent::Assign(assignments) => {
                report.slots = assignments.iter().map(|each| inner.follow(each)).collect()
            }
            ToAgent::Provide(provision) => _ = inner.provisioned.insert(provision.stack),
            ToAgent::Sync => {}
            _ => return,
        }
        inner.report(report);
    }

    fn listen<'a>(&'a self, _: &'a StackName, _: Vec<Listen>) -> BoxFuture<'a, Result<(), ListenError>> {
        Box::pin(async { Ok(()) })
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
