//! Watches a running instance: when to probe, and what the answers add up to.

mod network;
mod pause;
mod schedule;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use model::Timestamp;
use model::instance::{Instance, Reload};
use model::port::AppProtocol;
use rustix::io::Errno;
use tokio::time::Instant;

pub use self::network::probe as probe_network;
use self::schedule::{Gate, Health, Schedule};
use crate::driver::{Drivers, Target};
use crate::resolver::{Observation, Readiness};

/// How much of a command's output or a response's body is kept.
pub const OUTPUT_BYTES: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Passed,
    Failed(String),
    /// We could not ask, which is not the instance's fault.
    Unknown(String),
}

impl Outcome {
    /// The instance's own words become one line that is safe in a terminal.
    pub fn failed(what: &str, said: &[u8]) -> Self {
        let said = String::from_utf8_lossy(&said[..said.len().min(OUTPUT_BYTES)]);
        let words = said.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let line = words.collect::<Vec<_>>().join(" ");
        Self::Failed(if line.is_empty() { what.into() } else { format!("{what}: {line}") })
    }

    pub fn of_error(error: &io::Error, output: String) -> Self {
        match Errno::from_io_error(error) {
            Some(
                Errno::MFILE
                | Errno::NFILE
                | Errno::NOMEM
                | Errno::NOBUFS
                | Errno::AGAIN
                | Errno::ADDRNOTAVAIL,
            ) => Self::Unknown(output),
            _ => Self::Failed(output),
        }
    }
}

/// What the record says of an instance when watching begins, which may be long after it started.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub started_at: Timestamp,
    pub ready_at: Option<Timestamp>,
    pub ready: bool,
    /// It has been reloaded, so its first pass is news even if it is ready.
    pub is_proving: bool,
}

impl Known {
    /// An instance that has been reloaded is probed as if it had started now, but keeps its traffic.
    pub fn of(instance: &Instance, now: Timestamp) -> Option<Self> {
        let (is_proving, ready) = (instance.reload == Some(Reload::Probe), instance.ready);
        Some(if is_proving {
            Self { started_at: now, ready_at: ready.then_some(now), ready, is_proving }
        } else {
            Self { started_at: instance.started_at?, ready_at: instance.ready_at, ready, is_proving }
        })
    }
}

/// Returns when there is nothing left to find out. A failure like the one before is not told again.
pub async fn watch<F: Future<Output = ()>>(
    drivers: &Drivers,
    target: &Target,
    known: Known,
    tell: impl Fn(Observation) -> F,
) {
    let readiness = Readiness::of(&target.launch, target.address);
    let (age_at_first, first) = (Duration::from(Timestamp::now().since(known.started_at)), Instant::now());
    let age = || age_at_first + first.elapsed();
    let gate = async {
        let (port, path) = match readiness {
            Readiness::Check(check) => (check.port, check.http.as_deref()),
            Readiness::Accepts(port) => (port, None),
            _ => return,
        };
        let h2c =
            target.launch.ports.iter().any(|p| p.target == port && p.app_protocol == Some(AppProtocol::H2c));
        let gate = Gate::new(known, matches!(readiness, Readiness::Check(_)));
        follow(gate, age, pause::shared, || drivers.probe(target, port, path, h2c), &tell).await;
    };
    let health = async {
        let Some(check) = &target.launch.healthcheck else { return };
        let health = Health::new(check, known, readiness == Readiness::Healthcheck, age());
        let timeout = schedule::or_default(check.timeout);
        let has_just_passed = AtomicBool::new(false);
        let probe = || async {
            if has_just_passed.load(Relaxed) {
                drivers.make_way(target).await;
            }
            let outcome = drivers.check(target, &check.command, timeout).await;
            has_just_passed.store(outcome == Outcome::Passed, Relaxed);
            outcome
        };
        follow(health, age, pause::exact, probe, &tell).await;
    };
    tokio::join!(gate, health);
}

async fn follow<W: Future<Output = ()>, P: Future<Output = Outcome>, F: Future<Output = ()>>(
    mut schedule: impl Schedule,
    age: impl Fn() -> Duration,
    pause: impl Fn(Duration) -> W,
    probe: impl Fn() -> P,
    tell: &impl Fn(Observation) -> F,
) {
    let mut told = None;
    while let Some(due) = schedule.due() {
        pause(due.saturating_sub(age())).await;
        let began = age();
        let outcome = probe().await;
        let observation = schedule.record(outcome, began, age());
        if let Some(observation) = observation.filter(|new| told.as_ref() != Some(new)) {
            told = Some(observation.clone());
            tell(observation).await;
        }
    }
}
