//! Swarm, with its service on the default bridge: no overlay network or virtual address to keep up.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::bench::{Bench, Side};
use crate::children::wait_until;
use crate::common::{Result, output};
use crate::deployer::{Deployer, Ending, Fault, Record, Service};
use crate::engine::{self, COMMAND, Engine, HEALTHCHECK, IMAGE, get};
use crate::http::items;
use crate::report::Series;

/// Swarm waits a whole interval for an instance's first check. Nomad allows none below this one.
pub const USUAL_INTERVAL: Duration = Duration::from_secs(1);

/// Shorter intervals save that wait, until the checks take the CPU. Targets are judged by the fastest.
const INTERVALS: [(&str, Duration); 4] = [
    ("Swarm, check every 1 s", USUAL_INTERVAL),
    ("Swarm, every 500 ms", Duration::from_millis(500)),
    ("Swarm, every 250 ms", Duration::from_millis(250)),
    ("Swarm, every 100 ms", Duration::from_millis(100)),
];

/// Rollwright, Swarm at each interval, and the `others`, in that order. Also returns Swarm's best median.
pub fn interleave<const N: usize>(
    bench: &Bench,
    engine: &Engine,
    ours: Side,
    time: impl Fn(Swarm) -> Result<f64>,
    others: [Side; N],
) -> Result<(Vec<Series>, f64)> {
    let time = &time;
    let mut turns = INTERVALS.map(|(name, every)| (name, move || time(Swarm::new(engine, every))));
    let mut sides: Vec<Side> = vec![(ours.0, ours.1)];
    sides.extend(turns.iter_mut().map(|(name, turn)| -> Side { (name, turn) }));
    sides.extend(others.map(|(name, turn)| -> Side { (name, turn) }));
    let series = bench.interleave_all(3, &mut sides)?;
    let fastest = series[1..=INTERVALS.len()].iter().map(Series::median).fold(f64::INFINITY, f64::min);
    Ok((series, fastest))
}

pub struct Swarm<'a> {
    engine: &'a Engine,
    interval: Duration,
    created: bool,
}

impl<'a> Swarm<'a> {
    pub fn new(engine: &'a Engine, interval: Duration) -> Self {
        Self { engine, interval, created: false }
    }

    /// Swarm has no deadline but the number of checks that may fail.
    fn deadline(&self, service: &Service) -> String {
        format!("--health-retries={}", service.ready_deadline.as_millis() / self.interval.as_millis())
    }

    fn create(&mut self, service: &Service) -> Result<()> {
        self.created = true;
        let Service { replicas, parallelism, order, .. } = service;
        let monitor = service.monitor.as_secs();
        let mut line = format!(
            "service create --detach --no-resolve-image --name web --replicas {replicas} \
             --update-failure-action rollback --health-interval {}ms {}",
            self.interval.as_millis(),
            self.deadline(service)
        );
        for way in ["update", "rollback"] {
            line += &format!(
                " --{way}-parallelism {parallelism} --{way}-order {order} --{way}-monitor {monitor}s"
            );
        }
        let mut docker = self.engine.docker(&line);
        docker.args(service.environment().iter().map(|(name, value)| format!("--env={name}={value}")));
        output(docker.args(["--health-cmd", HEALTHCHECK, IMAGE]).args(COMMAND))?;
        // A task runs once it is healthy.
        let runs = |task: &&Value| task["Status"]["State"] == "running";
        wait_until("every task runs", || Ok(items(&get("/tasks")?).filter(runs).count() == *replicas))
    }
}

impl Deployer for Swarm<'_> {
    /// Watches Swarm's own record, since the `docker` command would add a wait of its own.
    fn apply(&mut self, service: &Service) -> Result<Ending> {
        if !self.created {
            return self.create(service).map(|()| Ending::Done);
        }
        output(self.user_command(service)?.arg("--detach"))?;
        self.wait_for_ending()
    }

    fn user_command(&mut self, service: &Service) -> Result<Command> {
        let mut docker = self.engine.docker("service update web --no-resolve-image");
        docker.arg(self.deadline(service));
        docker.args(service.environment().iter().map(|(name, value)| format!("--env-add={name}={value}")));
        if service.fault == Some(Fault::CannotBePlaced) {
            docker.arg("--constraint-add=node.labels.zone==nowhere");
        }
        Ok(docker)
    }

    fn record(&self) -> Result<Record> {
        let update = get("/services/web")?["UpdateStatus"].take();
        let ending = match update["State"].as_str() {
            None | Some("updating" | "rollback_started") => None,
            Some("completed") => Some(Ending::Done),
            Some("rollback_completed") => Some(Ending::RolledBack),
            Some(_) => Some(Ending::Failed),
        };
        Ok(Record { ending, words: update["Message"].as_str().unwrap_or_default().into() })
    }

    fn addresses(&self) -> Result<Vec<SocketAddr>> {
        let healthy = |one: &&Value| one["Status"].as_str().is_some_and(|text| text.contains("(healthy)"));
        Ok(items(&get("/containers/json")?).filter(healthy).filter_map(engine::address_of).collect())
    }

    fn kill_daemon(&mut self) -> Result<()> {
        self.engine.kill_and_restart()?;
        wait_until("the swarm has a leader", || Ok(get("/services/web").is_ok()))
    }
}

impl Drop for Swarm<'_> {
    fn drop(&mut self) {
        if output(&mut self.engine.docker("service rm web")).is_ok() {
            let _ = wait_until("no task is left", || Ok(items(&get("/tasks")?).count() == 0));
            let _ = engine::wait_until_empty();
        }
    }
}
