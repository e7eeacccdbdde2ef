//! The seam between the agent and the ways of running an instance. Only this module looks at
//! `Launch::driver`.

mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipc::DataDir;
use model::spec::{Driver, Launch};
use model::{Digest, InstanceId, Millis, RevisionNumber};
use store::Blobs;
use supervisor::Supervisor;

pub use process::Trash;
use process::{ProcessDriver, run_check};

use crate::backoff::Backoff;
use crate::probe::Outcome;
use crate::resolver::{Observation, SlotRecord};

const NO_DOCKER: &str = "this build has no Docker driver";

/// What a driver needs to know of an instance.
#[derive(Clone, Debug)]
pub struct Target {
    pub id: InstanceId,
    pub revision: RevisionNumber,
    pub launch: Arc<Launch>,
    pub ports: BTreeMap<u16, u16>,
}

impl Target {
    pub fn of(record: &SlotRecord, number: u64) -> Option<Self> {
        let instance = record.instance(number)?;
        let launch = record.launch(number)?.clone();
        Some(Self {
            id: record.id(number),
            revision: instance.revision,
            launch,
            ports: instance.ports.clone(),
        })
    }
}

pub struct Drivers {
    process: ProcessDriver,
    supervisor: Supervisor,
}

impl Drivers {
    pub fn new(data_dir: DataDir, blobs: Blobs, supervisor: Supervisor) -> Self {
        Self { process: ProcessDriver::new(data_dir, blobs), supervisor }
    }

    /// Whether `fetch` has nothing to do.
    pub fn is_fetched(&self, launch: &Launch) -> bool {
        match &launch.driver {
            Driver::Docker(_) => true,
            Driver::Process(spec) => {
                spec.bundle.as_ref().is_none_or(|digest| self.process.bundles.has(digest))
            }
        }
    }

    /// The slow part of preparing.
    pub async fn fetch(&self, launch: &Launch) -> Result<(), String> {
        match &launch.driver {
            Driver::Docker(_) => Ok(()),
            Driver::Process(spec) => match &spec.bundle {
                Some(digest) => self.process.bundles.unpack(digest).await,
                None => Ok(()),
            },
        }
    }

    /// The quick part. It needs no undoing if its result is never stored.
    pub fn prepare(&self, target: &Target) -> Observation {
        let ports = match &target.launch.driver {
            Driver::Docker(_) => Err(NO_DOCKER.into()),
            Driver::Process(_) => self.process.prepare(target),
        };
        ports.map_or_else(Observation::CouldNotStart, |ports| Observation::Prepared { ports })
    }

    /// Tries until the answer is certain.
    pub async fn start(&self, target: &Target) -> Observation {
        let Driver::Process(spec) = &target.launch.driver else {
            return Observation::CouldNotStart(NO_DOCKER.into());
        };
        let mut backoff = Backoff::default();
        loop {
            match self.supervisor.start(self.process.spawn(target, spec, &spec.command)).await {
                Ok(started) => return Observation::Started { pid: started.pid, at: started.at },
                Err(supervisor::Error::CouldNotStart(cause)) => return Observation::CouldNotStart(cause),
                // It may be running, so it must not be given up.
                Err(error) => tracing::warn!("cannot start {} yet: {error}", target.id),
            }
            tokio::time::sleep(backoff.after_failure()).await;
        }
    }

    /// Tries until the order is taken. `false` means that nothing runs, so no exit will follow.
    pub async fn stop(&self, id: &InstanceId, signal: i32, grace: Millis) -> bool {
        let mut backoff = Backoff::default();
        loop {
            match self.supervisor.stop(id, signal, grace).await {
                Ok(known) => return known,
                Err(error) => tracing::warn!("cannot stop {id} yet: {error}"),
            }
            tokio::time::sleep(backoff.after_failure()).await;
        }
    }

    /// Call it once the end is stored. If it fails, the next connection brings the instance up again.
    pub async fn forget(&self, id: &InstanceId) {
        if let Err(error) = self.supervisor.forget(id).await {
            tracing::debug!("the supervisor has not forgotten {id}: {error}");
        }
    }

    /// Runs a healthcheck's command once.
    pub async fn check(&self, target: &Target, command: &[String], timeout: Millis) -> Outcome {
        let Driver::Process(spec) = &target.launch.driver else { return Outcome::Unknown(NO_DOCKER.into()) };
        run_check(self.process.spawn(target, spec, command), timeout).await
    }

    /// Tells the driver of an instance that was prepared before this daemon started.
    pub fn remember(&self, id: &InstanceId, ports: &BTreeMap<u16, u16>) {
        self.process.ports.remember(id, ports.values().copied());
    }

    /// The instance has been ready, so it has bound its ports.
    pub fn settled(&self, id: &InstanceId) {
        self.process.ports.unreserve(id);
    }

    pub fn ended(&self, id: &InstanceId) {
        self.process.ports.release(id);
    }

    /// Sets aside what was fetched for other launches than these.
    pub fn sweep<'a>(&self, used: impl Iterator<Item = &'a Arc<Launch>>) -> Trash {
        let used: BTreeSet<&Digest> = used.filter_map(|launch| launch.bundle()).collect();
        self.process.bundles.sweep(&used)
    }
}
