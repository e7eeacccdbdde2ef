//! A version that crashes at start: the time from submitting it until the old one is fully back.

use crate::bench::{Bench, Row};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::engine::Engine;
use crate::nomad::{CHECK_INTERVAL_NOTE, Nomad};
use crate::ours::{BY_DEFAULT, OURS, Rollwright};
use crate::report::Report;
use crate::swarm;

pub const PROCESSES: Row = Row {
    name: "crash-processes",
    about: "submit a crashing process until fully back, beside Nomad",
    run: processes,
};

pub const CONTAINERS: Row = Row {
    name: "crash-containers",
    about: "submit a crashing container until fully back, beside Swarm",
    run: containers,
};

const LEAD: f64 = 3.0;

fn work(kind: &str, service: Service) -> String {
    format!("Crashing version until fully back, {} {kind}, {}", service.replicas, service.order)
}

fn processes(bench: &Bench, report: &mut Report) -> Result<()> {
    let service = Service::new(Driver::Process, bench.size(10, 2), Order::StopFirst);
    let series = bench.interleave(
        5,
        [
            (OURS, &mut || Rollwright::new(bench)?.time_crash(service)),
            ("Nomad", &mut || Nomad::start(bench)?.time_crash(service)),
            (BY_DEFAULT, &mut || Rollwright::new(bench)?.time_crash(service.with_defaults())),
        ],
    )?;
    let lead = series[1].median() / series[0].median();
    report
        .add(&work("processes", service), "ms", series)
        .at_least("Nomad ÷ Rollwright", lead, LEAD)
        .note(CHECK_INTERVAL_NOTE);
    Ok(())
}

fn containers(bench: &Bench, report: &mut Report) -> Result<()> {
    let engine = Engine::start(bench)?;
    for order in [Order::StartFirst, Order::StopFirst] {
        let service = Service::new(Driver::Docker, bench.size(10, 2), order);
        let (series, fastest) = swarm::interleave(
            bench,
            &engine,
            (OURS, &mut || Rollwright::new(bench)?.time_crash(service)),
            |mut swarm| swarm.time_crash(service),
            [(BY_DEFAULT, &mut || Rollwright::new(bench)?.time_crash(service.with_defaults()))],
        )?;
        let lead = fastest / series[0].median();
        report
            .add(&work("containers", service), "ms", series)
            .at_least("Swarm's fastest ÷ Rollwright", lead, LEAD)
            .note("Both sides watch an instance that they bring back for the monitor period of 1 s.");
    }
    Ok(())
}
