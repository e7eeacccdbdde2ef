//! The seam between the agent and the ways of running an instance.

pub mod container;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipc::DataDir;
use model::spec::{Driver, Launch};
use model::{Digest, InstanceId, Millis, RevisionNumber, SlotKey};
use store::Blobs;
use supervisor::Supervisor;

use container::ContainerDriver;
pub use process::Trash;
use process::{ProcessDriver, run_check};

use crate::backoff::Backoff;
use crate::probe::{Outcome, probe_network};
use crate::resolver::{Observation, SlotRecord};

/// What a driver needs to know of an instance.
#[derive(Clone, Debug)]
pub struct Target {
    pub id: InstanceId,
    pub revision: RevisionNumber,
    pub launch: Arc<Launch>,
    pub ports: BTreeMap<u16, u16>,
    pub address: Option<IpAddr>,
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
            address: instance.address,
        })
    }
}

pub struct Drivers {
    process: ProcessDriver,
    pub containers: Arc<ContainerDriver>,
    supervisor: Supervisor,
}

impl Drivers {
    pub fn new(
        data_dir: DataDir,
        blobs: Blobs,
        containers: Arc<ContainerDriver>,
        supervisor: Supervisor,
    ) -> Self {
        Self { process: ProcessDriver::new(data_dir, blobs), containers, supervisor }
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
            Driver::Docker(_) => Ok(BTreeMap::new()),
            Driver::Process(_) => self.process.prepare(target),
        };
        ports.map_or_else(Observation::CouldNotStart, |ports| Observation::Prepared { ports })
    }

    /// Tries until the answer is certain. That a container has started comes by the ledger instead.
    pub async fn start(&self, target: &Target) -> Option<Observation> {
        let Driver::Process(spec) = &target.launch.driver else {
            return self.containers.start(target).await.err().map(Observation::CouldNotStart);
        };
        let mut backoff = Backoff::default();
        loop {
            match self.supervisor.start(self.process.spawn(target, spec, &spec.command)).await {
                Ok(started) => return Some(Observation::Started { pid: started.pid, at: started.at }),
                Err(supervisor::Error::CouldNotStart(cause)) => {
                    return Some(Observation::CouldNotStart(cause));
                }
                // It may be running, so it must not be given up.
                Err(error) => tracing::warn!("cannot start {} yet: {error}", target.id),
            }
            tokio::time::sleep(backoff.after_failure()).await;
        }
    }

    /// Tries until the order is taken. `false` means that nothing runs, so no exit will follow.
    pub async fn stop(&self, id: &InstanceId, is_container: bool, signal: i32, grace: Millis) -> bool {
        if is_container {
            return self.containers.stop(id, signal, grace).await;
        }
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

    pub fn set_judged(&self, key: &SlotKey, is_judged: bool) {
        self.containers.set_judged(key, is_judged);
    }

    /// Comes before a check of an instance that passed the last one.
    pub async fn make_way(&self, target: &Target) {
        if target.launch.container().is_some() {
            self.containers.make_way(&target.id.key).await;
        }
    }

    /// Runs a healthcheck's command once.
    pub async fn check(&self, target: &Target, command: &[String], timeout: Millis) -> Outcome {
        let Driver::Process(spec) = &target.launch.driver else {
            return self.containers.check(&target.id, command, timeout).await;
        };
        run_check(self.process.spawn(target, spec, command), timeout).await
    }

    /// Connects to one of its targets once, and asks for `path` if there is one.
    pub async fn probe(&self, target: &Target, port: u16, path: Option<&str>, h2c: bool) -> Outcome {
        let port = target.ports.get(&port).copied().unwrap_or(port);
        match (&target.launch.driver, target.address) {
            (Driver::Process(_), _) => probe_network((Ipv4Addr::LOCALHOST, port).into(), path, h2c).await,
            (Driver::Docker(_), Some(address)) => {
                let outcome = probe_network((address, port).into(), path, h2c).await;
                self.containers.excuse(&target.id, outcome).await
            }
            (Driver::Docker(_), None) => {
                Outcome::Failed("its container is on no network that the host reaches".into())
            }
        }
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
