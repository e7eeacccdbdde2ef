//! Rolls of containers, beside Swarm and a bare loop.

use std::time::Duration;

use crate::bare;
use crate::bench::{Bench, Row};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::engine::Engine;
use crate::ours::{BY_DEFAULT, OURS, Rollwright};
use crate::report::Report;
use crate::swarm::Swarm;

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
        let series = bench.interleave(
            3,
            [
                (OURS, &mut || Rollwright::new(bench)?.time_roll(service)),
                ("Swarm", &mut || Swarm::new(&engine).time_roll(service)),
                ("Bare loop", &mut || bare::roll_containers(&engine, service)),
                (UNMONITORED, &mut || Rollwright::new(bench)?.time_roll(unmonitored)),
                (BY_DEFAULT, &mut || Rollwright::new(bench)?.time_roll(service.with_defaults())),
            ],
        )?;
        let [ours, swarm, bare, ..] = series.each_ref().map(|series| series.median());
        report
            .add(&format!("Roll {replicas} containers, 1 at a time, {order}"), "ms", series)
            .at_least("Swarm ÷ Rollwright", swarm / ours, 3.0)
            .at_most("Rollwright ÷ bare loop", ours / bare, 1.0)
            .note("Much of the lead over Swarm is that it waits a whole 1 s interval for a first health check.")
            .note("Rollwright's and Swarm's times include a last monitor period of 1 s; the bare loop has none.");
    }
    Ok(())
}
