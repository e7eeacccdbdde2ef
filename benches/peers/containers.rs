//! Rolls of containers, beside Swarm and a bare loop.

use std::time::Duration;

use crate::bare;
use crate::bench::{Bench, Row};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::engine::Engine;
use crate::ours::{BY_DEFAULT, OURS, Rollwright};
use crate::report::Report;
use crate::swarm;

pub const ROLL: Row = Row {
    name: "containers",
    about: "roll 10 containers one at a time in both orders, beside Swarm and a bare loop",
    run: roll,
};

const UNMONITORED: &str = "Rollwright, monitor 0 s";

fn roll(bench: &Bench, report: &mut Report) -> Result<()> {
    let (engine, replicas) = (Engine::start(bench)?, bench.size(10, 2));
    for order in [Order::StartFirst, Order::StopFirst] {
        let service = Service::new(Driver::Docker, replicas, order);
        let unmonitored = Service { monitor: Duration::ZERO, ..service };
        let (series, fastest) = swarm::interleave(
            bench,
            &engine,
            (OURS, &mut || Rollwright::new(bench)?.time_roll(service)),
            |mut swarm| swarm.time_roll(service),
            [
                (UNMONITORED, &mut || Rollwright::new(bench)?.time_roll(unmonitored)),
                (BY_DEFAULT, &mut || Rollwright::new(bench)?.time_roll(service.with_defaults())),
                ("Bare loop", &mut || bare::roll_containers(&engine, service)),
            ],
        )?;
        let [ours, bare] = [0, series.len() - 1].map(|index| series[index].median());
        report
            .add(&format!("Roll {replicas} containers, 1 at a time, {order}"), "ms", series)
            .at_least("Swarm's fastest ÷ Rollwright", fastest / ours, 3.0)
            .at_most("Rollwright ÷ bare loop", ours / bare, 1.0)
            .note("Rollwright's and Swarm's times include a last monitor period of 1 s; the bare loop has none.");
    }
    Ok(())
}
