//! From no daemon and no data folder until the first process answers.

use std::time::Instant;

use crate::bench::{Bench, Row};
use crate::children::{Server, free_port, wait_until};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::http::{is_healthy, loopback};
use crate::nomad::Nomad;
use crate::ours::{OURS, Rollwright};
use crate::report::Report;

pub const START: Row =
    Row { name: "cold-start", about: "from nothing running to the first process serving, beside Nomad", run };

fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let mut ours = || {
        let mut ours = Rollwright::new(bench)?;
        time(|service| Server::start(&mut ours.user_command(service)?, &ours.folder.join("up.log")))
    };
    let mut nomad = || {
        time(|service| {
            let mut nomad = Nomad::start(bench)?;
            nomad.submit(service).map(|()| nomad)
        })
    };
    let series = bench.interleave(7, [(OURS, &mut ours), ("Nomad", &mut nomad)])?;
    let lead = series[1].median() / series[0].median();
    report
        .add("Cold start to the first process serving", "ms", series)
        .at_least("Nomad ÷ Rollwright", lead, 10.0)
        .note("Nomad's cold start includes electing itself leader.");
    Ok(())
}

/// What `start` returns is kept until the clock has stopped.
fn time<T>(start: impl FnOnce(&Service) -> Result<T>) -> Result<f64> {
    let port = free_port()?;
    let began = Instant::now();
    let _running =
        start(&Service { port: Some(port), ..Service::new(Driver::Process, 1, Order::StopFirst) })?;
    wait_until("the app answers", || Ok(is_healthy(loopback(port))))?;
    Ok(began.elapsed().as_secs_f64() * 1000.0)
}
