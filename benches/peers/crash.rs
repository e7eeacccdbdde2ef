//! A version that crashes at start: the time from submitting it until the old one is fully back.

use crate::bench::{Bench, Row, Side};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::engine::Engine;
use crate::nomad::{CHECK_INTERVAL_NOTE, Nomad};
use crate::ours::{BY_DEFAULT, OURS, Rollwright};
use crate::report::Report;
use crate::swarm::Swarm;

pub const PROCESSES: Row = Row {
    name: "crash-processes",
    about: "submit a crashing process until fully back, beside Nomad",
    run: |bench, report| {
        let service = Service::new(Driver::Process, bench.size(10, 2), Order::StopFirst);
        let nomad: Side = ("Nomad", &mut || Nomad::start(bench)?.time_crash(service));
        compare(bench, report, "processes", service, nomad)
    },
};

pub const CONTAINERS: Row = Row {
    name: "crash-containers",
    about: "submit a crashing container until fully back, beside Swarm",
    run: |bench, report| {
        let engine = Engine::start(bench)?;
        [Order::StartFirst, Order::StopFirst].into_iter().try_for_each(|order| {
            let service = Service::new(Driver::Docker, bench.size(10, 2), order);
            let swarm: Side = ("Swarm", &mut || Swarm::new(&engine).time_crash(service));
            compare(bench, report, "containers", service, swarm)
        })
    },
};

fn compare(bench: &Bench, report: &mut Report, kind: &str, service: Service, peer: Side) -> Result<()> {
    let (name, turn) = peer;
    let series = bench.interleave(
        5,
        [
            (OURS, &mut || Rollwright::new(bench)?.time_crash(service)),
            (name, &mut || turn()),
            (BY_DEFAULT, &mut || Rollwright::new(bench)?.time_crash(service.with_defaults())),
        ],
    )?;
    let lead = series[1].median() / series[0].median();
    let work = format!("Crashing version until fully back, {} {kind}, {}", service.replicas, service.order);
    let finding = report.add(&work, "ms", series).at_least(&format!("{name} ÷ Rollwright"), lead, 3.0);
    finding.note(match service.driver {
        Driver::Process => CHECK_INTERVAL_NOTE,
        Driver::Docker => "Both sides watch an instance that they bring back for the monitor period of 1 s.",
    });
    Ok(())
}
