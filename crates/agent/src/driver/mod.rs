//! The seam between the agent and the ways of running an instance.

mod addresses;
pub mod container;
mod files;
mod hooks;
mod one_off_log;
mod one_off_records;
mod one_offs;
mod process;
mod supervised;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipc::DataDir;
use model::spec::{Driver, Launch, ProcessSpec};
use model::{Digest, InstanceId, Millis, RevisionNumber, SlotKey};
use supervisor::Supervisor;

use container::ContainerDriver;
pub use files::{cannot_provide, create_private};
pub use process::Trash;
use process::{ProcessDriver, run_check};
use supervised::Supervised;
pub use turns::Turns;

use crate::RETRY;
use crate::Supplies;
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
    data_dir: DataDir,
    process: ProcessDriver,
    pub containers: Arc<ContainerDriver>,
    supervisor: Supervisor,
    supervised: Supervised,
    one_offs: one_off_records::Records,
}

impl Drivers {
    pub fn new(data_dir: DataDir, containers: Arc<ContainerDriver>, supervisor: Supervisor) -> Self {
        let process = ProcessDriver::new(data_dir.clone(), &containers.files);
        let one_offs = one_off_records::Records::open(&data_dir);
        Self {
            data_dir,
            process,
            containers,
            one_offs,
            supervised: Supervised::new(supervisor.clone()),
            supervisor,
        }
    }

    /// Whether `fetch` has nothing to do.
    pub fn is_fetched(&self, launch: &Launch) -> bool {
        self.supplies().has_files(launch.files())
            && launch.bundle().is_none_or(|digest| self.process.bundles.has(digest))
            && launch.container().is_none_or(|spec| self.containers.has_image(&spec.image))
    }

    /// The slow part of preparing. In a cluster it may wait for a leader.
    pub async fn fetch(&self, slot: &SlotKey, launch: &Launch) -> Result<(), String> {
        self.supplies().fetch_files(slot, launch.files()).await?;
        if let Some(digest) = launch.bundle().filter(|digest| !self.process.bundles.has(digest)) {
            self.supplies().fetch_bundle(slot, digest).await?;
            self.process.bundles.unpack(digest).await?;
        }
        match launch.container() {
            Some(spec) => self.containers.fetch_image(slot, &spec.image).await,
            None => Ok(()),
        }
    }

    fn supplies(&self) -> &Supplies {
        &self.containers.files.supplies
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
        if let Err(cause) = self.lay(target, spec).await
            // An earlier daemon may have started it, with its files.
            && self.supervised.find(&target.id).await.is_none()
        {
            return Some(Observation::CouldNotStart(cause));
        }
        let mut backoff = RETRY;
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

    async fn lay(&self, target: &Target, spec: &ProcessSpec) -> Result<(), String> {
        self.supplies().fetch_files(&target.id.key, &spec.files).await?;
        self.process.files.lay(&target.id, &spec.files).await
    }

    /// Tries until the order is taken. `false` means that nothing runs, so no exit will follow.
    pub async fn stop(&self, id: &InstanceId, is_container: bool, signal: i32, grace: Millis) -> bool {
        if is_container {
            return self.containers.stop(id, signal, grace).await;
        }
        let mut backoff = RETRY;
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
        self.process.files.remove(id).await;
        if let Err(error) = self.supervisor.forget(id).await {
            tracing::debug!("the supervisor has not forgotten {id}: {error}");
        }
    }

    /// Gives a running instance the configs and secrets of the target's launch, in place.
    pub async fn rewrite(&self, target: &Target) -> Result<(), String> {
        self.supplies().fetch_files(&target.id.key, target.launch.files()).await?;
        match &target.launch.driver {
            Driver::Process(spec) => self.process.files.lay(&target.id, &spec.files).await,
            Driver::Docker(_) => self.containers.rewrite(target).await,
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
        let header = target.launch.clients.send.get(&port).copied();
        let port = target.ports.get(&port).copied().unwrap_or(port);
        match (&target.launch.driver, target.address) {
            (Driver::Process(_), _) => {
                probe_network((Ipv4Addr::LOCALHOST, port).into(), path, h2c, header).await
            }
            (Driver::Docker(_), Some(address)) => {
                let outcome = probe_network((address, port).into(), path, h2c, header).await;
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
        let one_offs = self.one_offs.all();
        let mut used: BTreeSet<&Digest> = used.filter_map(|launch| launch.bundle()).collect();
        used.extend(one_offs.iter().filter_map(|record| record.bundle.as_ref()));
        self.process.bundles.sweep(&used)
    }

    /// Deletes a node's copies of what these launches do not name. It says whether to come again.
    pub fn collect_supplies<'a>(&self, used: impl Iterator<Item = &'a Arc<Launch>>) -> bool {
        if self.supplies().source().is_none() {
            return false;
        }
        let used: Vec<_> = used.collect();
        self.containers.forget_images_but(&used.iter().filter_map(|launch| launch.code()).collect());
        self.supplies().collect(&used.iter().flat_map(|launch| launch.blobs()).cloned().collect())
    }
}
