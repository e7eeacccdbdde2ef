//! What stacks keep on the engine beside their instances: networks, volumes, image tags and anchors.
//!
//! Calls change the ledger. Each stack's keeper stores it, then makes the engine agree with it.

mod anchors;
mod check;
mod control;
mod events;
#[cfg(test)]
mod format_1;
mod keeper;
mod ledger;
mod moving;
mod needs;
mod networks;
mod one_offs;
mod overlay;
mod pass;
mod program;
mod rivals;
mod scope;
mod shared;
mod subnet;
mod supplied;
mod tags;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ipc::DataDir;
use model::api::ApiError;
use model::container::{ContainerSpec, Resource};
use model::node::Provision;
use model::port::Listen;
use model::spec::Launch;
use model::{ServiceName, StackName};
use store::{Store, StoreError};
use supervisor::Supervisor;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use self::control::ELSEWHERE;
use self::keeper::Keeper;
use self::ledger::Ledger;
pub use self::moving::{anonymous_volume, needs_adoption, survey};
use self::needs::Needs;
pub use self::rivals::check_swarm;
use self::scope::Scope;
use self::shared::{Shared, Trouble, lock, retries};
use crate::{Engine, EngineError};

/// Far longer than it takes from a check to the revision's provision.
const TAG_GRACE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Dropping the last clone ends its tasks, and leaves the engine as it is.
#[derive(Clone)]
pub struct Stacks {
    shared: Arc<Shared>,
    keepers: Keepers,
    runtime: Handle,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub engine: Engine,
    /// The value of [`crate::labels::OWNER`] on all that is ours.
    pub owner: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// For each named port, the key under which the proxy has its listener. Its `ip` is the address
    /// that the anchor first had, and stays for as long as the service has an anchor.
    pub addresses: BTreeMap<(StackName, ServiceName), BTreeMap<u16, Listen>>,
    /// From a provision with anything in it, until an empty one has been carried out.
    pub provisioned: BTreeSet<StackName>,
    pub problem: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum StacksError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot read {key:?} in the store of the Docker driver: {cause}")]
    Unreadable { key: String, cause: String },
}

#[derive(Clone, Default)]
struct Keepers(Arc<Mutex<BTreeMap<StackName, Arc<Keeper>>>>);

impl Keepers {
    fn get(&self, stack: &StackName) -> Option<Arc<Keeper>> {
        lock(&self.0).get(stack).cloned()
    }

    fn wake_all(&self) {
        lock(&self.0).values().for_each(|keeper| keeper.wake());
    }
}

/// The socket of the engine that a store's stacks are on, for when no daemon has it open.
pub fn engine_in_use(store: &mut dyn Store) -> Result<Option<PathBuf>, StacksError> {
    Ok(Ledger::load(store)?.site().map(|site| site.socket.clone()))
}

impl Stacks {
    /// Call it within a runtime. No engine is touched until a stack needs one.
    pub fn open(
        data_dir: DataDir,
        store: Box<dyn Store>,
        supervisor: Supervisor,
    ) -> Result<Self, StacksError> {
        Self::open_with_grace(data_dir, store, supervisor, TAG_GRACE)
    }

    /// `tag_grace` is how long a checked image keeps its tag when no provision comes to name it.
    pub fn open_with_grace(
        data_dir: DataDir,
        mut store: Box<dyn Store>,
        supervisor: Supervisor,
        tag_grace: Duration,
    ) -> Result<Self, StacksError> {
        let ledger = Ledger::load(&mut *store)?;
        let known: Vec<_> = ledger.stacks().keys().cloned().collect();
        let shared = Arc::new(Shared::new(data_dir, store, ledger, supervisor, tag_grace));
        let stacks =
            Self { shared, keepers: Keepers::default(), runtime: Handle::current(), tasks: Arc::default() };
        lock(&stacks.tasks).spawn(events::follow(stacks.shared.clone(), stacks.keepers.clone()));
        known.iter().for_each(|stack| stacks.keeper(stack).wake());
        Ok(stacks)
    }

    /// `Some` from the first check on.
    pub fn connection(&self) -> watch::Receiver<Option<Connection>> {
        self.shared.connection.subscribe()
    }

    pub fn state(&self) -> watch::Receiver<State> {
        self.shared.state.subscribe()
    }

    /// Whether the launches can run. Unless it is a dry run, their images get a tag of ours.
    ///
    /// `engine` is the client's socket; `None` is the one in use, or else the default. Only `up` names
    /// one, and only then must the images of `pre_start` steps be there: a rollback runs none of those.
    pub async fn check(
        &self,
        stack: &StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        self.check_after(&[], stack, engine, launches, dry_run).await
    }

    /// The same, for when an adoption has stopped the containers whose ids are in `leaving`.
    pub async fn check_after(
        &self,
        leaving: &[String],
        stack: &StackName,
        engine: Option<PathBuf>,
        launches: Vec<(ServiceName, Arc<Launch>)>,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let containers: Vec<_> = launches
            .iter()
            .filter_map(|(service, launch)| Some((service, &**launch, launch.container()?)))
            .collect();
        let Some(&(first, ..)) = containers.first() else { return Ok(()) };
        let needs_steps = engine.is_some();
        let engine = check::choose_engine(&self.shared, engine, dry_run).await;
        let engine = engine.map_err(|error| error.about(first, None))?;
        let scope = Scope { shared: self.shared.clone(), engine, stack: stack.clone() };
        let images = scope.check(leaving, &containers, dry_run, needs_steps).await?;
        if dry_run {
            return Ok(());
        }
        let _keeper = WakeOnDrop(self.keeper(stack));
        scope.keep_images(&images).await
    }

    /// What is no longer named goes, except volumes.
    pub fn provide(&self, provision: Provision) {
        let needs = Needs::of(&provision);
        if !needs.is_empty() {
            let engine = self.shared.engine();
            volumes::note_declared(&mut self.shared.ledger(), &provision, engine.socket());
        }
        let (has_changed, is_unstored) = {
            let mut ledger = self.shared.ledger();
            (ledger.edit(&provision.stack, |record| record.provide(needs)), !ledger.unstored.is_empty())
        };
        if has_changed || is_unstored {
            self.shared.publish();
            self.keeper(&provision.stack).wake();
        }
    }

    /// Waits until the stack's names resolve and the launch's networks and named volumes exist.
    ///
    /// It waits on while the engine is down, and fails only when the engine refuses.
    pub async fn ready(&self, stack: &StackName, launch: &Launch) -> Result<(), String> {
        let Some(container) = launch.container() else { return Ok(()) };
        let mut failures = 0u32;
        loop {
            match self.try_ready(stack, launch, container).await {
                Ok(()) => return Ok(()),
                Err(Trouble::Refused(why)) => return Err(why),
                Err(Trouble::Passing(_)) => failures = failures.saturating_add(1),
            }
            tokio::time::sleep(retries(LONGEST_PAUSE).after(failures)).await;
        }
    }

    async fn try_ready(
        &self,
        stack: &StackName,
        launch: &Launch,
        container: &ContainerSpec,
    ) -> Result<(), Trouble> {
        let keeper = self.keeper(stack);
        let mut nameless = keeper.settled().await;
        let scope = Scope::new(&self.shared, stack);
        for network in container.attachments().iter().map(|attachment| &attachment.network) {
            if scope.find_network(&network.name).await?.is_none() {
                scope.ensure_network(network).await?;
                // No anchor can be on it yet. One that is not named would only be removed by a pass.
                if self.shared.record(stack).needs.networks.contains_key(&network.name) {
                    keeper.wake();
                    nameless = keeper.settled().await;
                }
            }
            if let Some(why) = nameless.remove(&network.name) {
                return Err(Trouble::Refused(why));
            }
        }
        for volume in needs::named_volumes(launch).filter(|volume| !needs::is_template(&volume.name)) {
            let ensured = scope.ensure_volume(&volume.name, volume).await;
            ensured.map_err(|error| match error {
                EngineError::Answered { message, .. } if !volume.external => {
                    Trouble::Refused(format!("cannot make volume {}: {message}", volume.name))
                }
                error => error.into(),
            })?;
        }
        Ok(())
    }

    /// Makes the volume if it is missing, and records it as the stack's.
    pub async fn ensure_volume(
        &self,
        stack: &StackName,
        name: &str,
        resource: &Resource,
    ) -> Result<(), EngineError> {
        Scope::new(&self.shared, stack).ensure_volume(name, resource).await
    }

    /// Where the service's anchor sends UDP, and TCP to ports that are not named.
    pub fn forward(&self, stack: &StackName, service: &ServiceName, target: Option<IpAddr>) {
        self.keeper(stack).forward(service, target);
    }

    /// Hands the supervisor the listeners that it lacks.
    pub fn supervisor_connected(&self) {
        self.keepers.wake_all();
    }

    /// Deletes the stack's volumes, except those that were last declared external.
    pub async fn delete_volumes(&self, stack: &StackName) -> Result<(), String> {
        if self.shared.connection.borrow().is_none() {
            return Ok(());
        }
        Scope::new(&self.shared, stack).delete_volumes().await
    }

    fn keeper(&self, stack: &StackName) -> Arc<Keeper> {
        let start = || {
            let keeper = Arc::<Keeper>::default();
            lock(&self.tasks).spawn_on(keeper.clone().run(self.shared.clone(), stack.clone()), &self.runtime);
            keeper
        };
        lock(&self.keepers.0).entry(stack.clone()).or_insert_with(start).clone()
    }
}

/// Has the keeper learn of a check's tags even if the check is dropped midway.
struct WakeOnDrop(Arc<Keeper>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.wake();
    }
}
