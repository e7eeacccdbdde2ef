//! One service, described once, and what the rows ask of each side that can deploy it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use crate::census;
use crate::children::wait_until;
use crate::common::{Result, timed};

#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    Process,
    Docker,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    StartFirst,
    StopFirst,
}

impl fmt::Display for Order {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if *self == Self::StartFirst { "start-first" } else { "stop-first" })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    CrashesAtStart,
    NeverReady,
    Answers500,
    CannotBePlaced,
    DiesSoon,
}

#[derive(Clone, Copy)]
pub struct Service {
    pub driver: Driver,
    pub replicas: usize,
    pub parallelism: usize,
    pub order: Order,
    pub monitor: Duration,
    pub ready_deadline: Duration,
    /// Rollwright's default canary. No peer is given one.
    pub canary: bool,
    /// Where clients call, on loopback.
    pub port: Option<u16>,
    pub version: usize,
    pub fault: Option<Fault>,
}

impl Service {
    /// With the shortest monitor period at which the driver's peer is run.
    pub fn new(driver: Driver, replicas: usize, order: Order) -> Self {
        Self {
            driver,
            replicas,
            parallelism: 1,
            order,
            monitor: Duration::from_secs(if driver == Driver::Docker { 1 } else { 0 }),
            ready_deadline: Duration::from_secs(300),
            canary: false,
            port: None,
            version: 1,
            fault: None,
        }
    }

    /// What Rollwright does when the file names neither `monitor` nor `canary`.
    pub fn with_defaults(self) -> Self {
        Self { monitor: Duration::from_secs(5), canary: true, ..self }
    }

    pub fn next(self, fault: Option<Fault>) -> Self {
        Self { version: self.version + 1, fault, ..self }
    }

    pub fn environment(&self) -> BTreeMap<&'static str, String> {
        let fault = self.fault.and_then(|fault| match fault {
            Fault::CrashesAtStart => Some(("APP_EXIT", "3")),
            Fault::NeverReady => Some(("APP_SICK", "1")),
            Fault::Answers500 => Some(("APP_FAIL_PERCENT", "100")),
            Fault::DiesSoon => Some(("APP_DIE_AFTER_MS", "3000")),
            Fault::CannotBePlaced => None,
        });
        let listen = (self.driver == Driver::Docker).then_some(("APP_LISTEN", "8080"));
        let settings = fault.into_iter().chain(listen).map(|(name, value)| (name, value.into()));
        settings.chain([("APP_VERSION", self.version.to_string())]).collect()
    }

    /// By the kernel's word, not the deployer's.
    pub fn wait_until_alone(&self) -> Result<()> {
        let wanted = BTreeMap::from([(self.version, self.replicas)]);
        wait_until("every instance runs the right version", || Ok(census::versions()? == wanted))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Done,
    RolledBack,
    Failed,
}

/// What a deployer says of the latest change.
pub struct Record {
    /// None while it is under way.
    pub ending: Option<Ending>,
    pub words: String,
}

/// It holds one service, which it removes on drop. Each is set to roll back when an update fails.
pub trait Deployer {
    /// Returns when the change has ended, by the quickest way to submit it and to learn that.
    fn apply(&mut self, service: &Service) -> Result<Ending>;
    /// The command with which a user submits a change and waits for it.
    fn user_command(&mut self, service: &Service) -> Result<Command>;
    fn record(&self) -> Result<Record>;
    /// Where a load balancer would send requests now.
    fn addresses(&self) -> Result<Vec<SocketAddr>>;
    /// Sends SIGKILL, and has the daemon started again at once.
    fn kill_daemon(&mut self) -> Result<()>;

    fn wait_for_ending(&self) -> Result<Ending> {
        let mut ending = None;
        wait_until("the change has ended", || {
            ending = self.record()?.ending;
            Ok(ending.is_some())
        })?;
        Ok(ending.ok_or("the change has not ended")?)
    }

    fn expect(&mut self, service: &Service, wanted: Ending) -> Result<()> {
        match self.apply(service)? {
            ending if ending == wanted => Ok(()),
            ending => Err(format!("{ending:?} in place of {wanted:?}: {}", self.record()?.words).into()),
        }
    }

    fn deploy(&mut self, service: &Service) -> Result<()> {
        self.expect(service, Ending::Done)?;
        service.wait_until_alone()
    }

    /// Deploys the service, and times its update in milliseconds.
    fn time_roll(&mut self, service: Service) -> Result<f64> {
        self.deploy(&service)?;
        timed(|| self.deploy(&service.next(None)))
    }

    /// Deploys the service, and times a crashing update until the old version is fully back.
    fn time_crash(&mut self, service: Service) -> Result<f64> {
        self.deploy(&service)?;
        timed(|| {
            self.expect(&service.next(Some(Fault::CrashesAtStart)), Ending::RolledBack)?;
            service.wait_until_alone()
        })
    }
}
