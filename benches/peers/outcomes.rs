//! Gives each side five bad updates under load, and writes down what it sees.

use std::time::{Duration, Instant};

use crate::bench::{Bench, Row};
use crate::census;
use crate::children::{Server, free_port, holds_within};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Fault, Order, Service};
use crate::engine::Engine;
use crate::load::{Client, Load};
use crate::nomad::Nomad;
use crate::ours::Rollwright;
use crate::report::{Outcome, Report};
use crate::swarm::{Swarm, USUAL_INTERVAL};

pub const PROCESSES: Row = Row {
    name: "outcomes-processes",
    about: "what five bad updates of processes come to, beside Nomad",
    run: |bench, report| {
        compare(bench, report, Driver::Process, ["Rollwright, processes", "Nomad"], || {
            Nomad::start_apart(bench)
        })
    },
};

pub const CONTAINERS: Row = Row {
    name: "outcomes-containers",
    about: "what five bad updates of containers come to, beside Swarm",
    run: |bench, report| {
        let engine = Engine::start(bench)?;
        compare(bench, report, Driver::Docker, ["Rollwright, containers", "Swarm"], || {
            Ok(Swarm::new(&engine, USUAL_INTERVAL))
        })
    },
};

const FAULTS: [(Fault, &str); 5] = [
    (Fault::CrashesAtStart, "Crashes at start"),
    (Fault::NeverReady, "Never ready"),
    (Fault::Answers500, "Healthy, but answers 500"),
    (Fault::CannotBePlaced, "Cannot be placed"),
    (Fault::DiesSoon, "Daemon killed during a bad update"),
];

/// How long an instance of the bad version has to get ready.
const READY_DEADLINE: Duration = Duration::from_secs(15);
const SURPLUS_WAIT: Duration = Duration::from_secs(30);

fn compare<Peer: Deployer>(
    bench: &Bench,
    report: &mut Report,
    driver: Driver,
    [ours, peer]: [&str; 2],
    start_peer: impl Fn() -> Result<Peer>,
) -> Result<()> {
    for (fault, title) in FAULTS {
        let service = Service::new(driver, bench.size(10, 2), Order::StartFirst).with_defaults();
        let service = Service { port: Some(free_port()?), ..service };
        let mut turn = |side: &str, deployer: &mut dyn Deployer| -> Result<()> {
            eprintln!("   {title}: {side}");
            let outcome =
                observe(bench, deployer, service, fault).map_err(|cause| format!("{side}: {cause}"))?;
            report.outcomes.push(Outcome { fault: title.into(), side: side.into(), ..outcome });
            Ok(())
        };
        turn(ours, &mut start_ours(bench, fault)?)?;
        turn(peer, &mut start_peer()?)?;
    }
    Ok(())
}

fn start_ours(bench: &Bench, fault: Fault) -> Result<Rollwright> {
    let ours = Rollwright::new(bench)?;
    // A machine in no cluster runs everything, with a warning. The peers are clusters of one too.
    if fault == Fault::CannotBePlaced {
        ours.run(&["cluster", "init", "--advertise", "127.0.0.1", "--listen", "127.0.0.1"])?;
    }
    Ok(ours)
}

/// Watches until both the user's command and the deployer's record have ended, or time is up.
fn observe(bench: &Bench, deployer: &mut dyn Deployer, good: Service, fault: Fault) -> Result<Outcome> {
    let bad = Service { ready_deadline: READY_DEADLINE, ..good.next(Some(fault)) };
    let limit = Duration::from_secs(bench.size(120, 40));
    deployer.deploy(&good)?;
    let load = Load::start(deployer.addresses()?, &[Client::Balancing]);
    let began = Instant::now();
    let mut command = Server::start(&mut deployer.user_command(&bad)?, &bench.folder("user")?.join("log"))?;
    let mut to_kill = fault == Fault::DiesSoon;
    let ended = holds_within(limit, || {
        if to_kill && census::versions()?.contains_key(&bad.version) {
            to_kill = false;
            deployer.kill_daemon()?;
        }
        // While a daemon is away, a load balancer keeps its last list.
        if let Ok(addresses) = deployer.addresses() {
            load.aim(addresses);
        }
        Ok(command.status()?.is_some() && deployer.record().is_ok_and(|record| record.ending.is_some()))
    })?;
    if to_kill {
        return Err("the bad version never started, so the daemon was not killed".into());
    }
    let (seconds, versions) = (began.elapsed().as_secs_f64(), census::versions()?);
    let count = |service: Service| versions.get(&service.version).copied().unwrap_or(0);
    let (exit, words) = (command.status()?, deployer.record()?.words);
    let tally = load.finish();
    let surplus = if ended { surplus(deployer, good.replicas)? } else { String::new() };
    Ok(Outcome {
        happened: format!(
            "{} after {seconds:.1} s, with {} old and {} new of {} running{surplus}",
            if ended { "Ended" } else { "Not ended" },
            count(good),
            count(bad),
            good.replicas
        ),
        words,
        failed: tally.failed,
        sent: tally.sent,
        exit: match exit {
            Some(status) => status.code().map_or(status.to_string(), |code| code.to_string()),
            None => "still waiting".into(),
        },
        ..Outcome::default()
    })
}

/// What becomes of instances beyond the count, if the deployer has ended with any.
fn surplus(deployer: &dyn Deployer, replicas: usize) -> Result<String> {
    let running = || -> Result<usize> { Ok(census::versions()?.values().sum()) };
    if running()? <= replicas {
        return Ok(String::new());
    }
    let began = Instant::now();
    holds_within(SURPLUS_WAIT, || Ok(running()? <= replicas))?;
    let (seconds, healthy) = (began.elapsed().as_secs_f64(), deployer.addresses()?.len());
    Ok(format!("; {seconds:.1} s later {} ran, and it listed {healthy} as healthy", running()?))
}
