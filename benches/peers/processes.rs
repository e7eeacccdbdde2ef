//! Rolls of processes, beside Nomad and a bare loop.

use crate::bare;
use crate::bench::{Bench, Row};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::nomad::{CHECK_INTERVAL_NOTE, Nomad};
use crate::ours::{BY_DEFAULT, OURS, Rollwright};
use crate::report::{Report, Series};

pub const ROLL_10: Row = Row {
    name: "processes-10",
    about: "roll 10 processes one at a time, beside Nomad and a bare loop",
    run: |bench, report| roll(bench, report, bench.size(10, 3), 1),
};

pub const ROLL_100: Row = Row {
    name: "processes-100",
    about: "roll 100 processes ten at a time, beside Nomad and a bare loop",
    run: |bench, report| roll(bench, report, bench.size(100, 8), bench.size(10, 4)),
};

const ALLOWANCE_PER_SLOT_MS: f64 = 5.0;

fn roll(bench: &Bench, report: &mut Report, replicas: usize, parallelism: usize) -> Result<()> {
    let [stop_first, start_first] = [Order::StopFirst, Order::StartFirst]
        .map(|order| Service { parallelism, ..Service::new(Driver::Process, replicas, order) });
    let ours = |service| Rollwright::new(bench)?.time_roll(service);
    let [ours_stop, ours_start, nomad, bare_stop, bare_start, by_default] = bench.interleave(
        5,
        [
            ("Rollwright, stop-first", &mut || ours(stop_first)),
            ("Rollwright, start-first", &mut || ours(start_first)),
            ("Nomad", &mut || Nomad::start(bench)?.time_roll(stop_first)),
            ("Bare loop, stop-first", &mut || bare::roll_processes(bench, stop_first)),
            ("Bare loop, start-first", &mut || bare::roll_processes(bench, start_first)),
            (BY_DEFAULT, &mut || ours(start_first.with_defaults())),
        ],
    )?;
    for (order, ours, bare) in
        [(Order::StopFirst, ours_stop, bare_stop), (Order::StartFirst, ours_start, bare_start)]
    {
        let (time, allowed) = (ours.median(), 1.5 * bare.median() + ALLOWANCE_PER_SLOT_MS * replicas as f64);
        let series = [Series::new(OURS, ours.samples), nomad.clone(), Series::new("Bare loop", bare.samples)];
        let finding = report
            .add(&format!("Roll {replicas} processes, {parallelism} at a time, {order}"), "ms", series)
            .at_least("Nomad ÷ Rollwright", nomad.median() / time, 20.0)
            .at_most("Rollwright ÷ (1.5 × bare loop + 5 ms a slot)", time / allowed, 1.0)
            .note(CHECK_INTERVAL_NOTE);
        if order == Order::StartFirst {
            finding.note("Nomad stops first in both lines.").series.push(by_default.clone());
        }
    }
    Ok(())
}
