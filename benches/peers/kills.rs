//! Rollouts in a row under load, while the daemon is killed at random.

use std::process::Stdio;
use std::thread;
use std::time::Instant;

use rustix::process::{Signal, kill_process};

use crate::bench::{Bench, Row};
use crate::children::{check_interrupt, free_port};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::load::Client::{Balancing, KeepAlive};
use crate::load::Load;
use crate::ours::{OURS, Rollwright};
use crate::report::{Report, Series, figure};

pub const UNDER_LOAD: Row = Row {
    name: "kills",
    about: "failed requests in 100 rollouts under load, with the daemon killed at random",
    run,
};

fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (least_rollouts, least_requests) = bench.size((100, 1_000_000), (6, 5_000));
    let service = Service::new(Driver::Process, bench.size(10, 3), Order::StartFirst);
    let mut service = Service { port: Some(free_port()?), ..service };
    let mut ours = Rollwright::new(bench)?;
    ours.deploy(&service)?;
    let load = Load::start(ours.addresses()?, &[KeepAlive, KeepAlive, KeepAlive, KeepAlive, Balancing]);

    // An undisturbed rollout tells over what time to spread the kills.
    let began = Instant::now();
    service = service.next(None);
    ours.deploy(&service)?;
    let span = began.elapsed();

    let mut random = fastrand::Rng::with_seed(bench.seed);
    let (mut rollouts, mut during, mut repeated) = (0, 0, Vec::new());
    while rollouts < least_rollouts || (load.sent() < least_requests && rollouts < 20 * least_rollouts) {
        check_interrupt()?;
        rollouts += 1;
        service = service.next(None);
        service.order = if random.bool() { Order::StartFirst } else { Order::StopFirst };
        let daemon = ours.daemon()?;
        let mut up = ours.user_command(&service)?.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        thread::sleep(span.mul_f64(random.f64()));
        during += usize::from(up.try_wait()?.is_none());
        kill_process(daemon, Signal::KILL)?;
        let up = up.wait_with_output()?;
        if !up.status.success() {
            let said = String::from_utf8_lossy(&up.stderr);
            repeated.push(format!("{}, {}", up.status, said.lines().last().unwrap_or_default()));
            ours.deploy(&service)?;
        }
        service.wait_until_alone()?;
    }

    let tally = load.finish();
    let work = format!("Failed requests in {rollouts} rollouts under load, the daemon killed once in each");
    let finding = report
        .add(&work, "requests", [Series::new(OURS, vec![tally.failed as f64])])
        .at_most("Failed", tally.failed as f64, 0.0)
        .at_least("Sent", tally.sent as f64, least_requests as f64)
        .at_most("Times that `up` failed", repeated.len() as f64, 0.0)
        .note(&format!(
            "With seed {}, {during} of the kills fell while `up` ran, within {} ms of its start.",
            bench.seed,
            figure(span.as_secs_f64() * 1000.0)
        ));
    if let Some(first) = repeated.first() {
        finding.note(&format!("An `up` that failed was run again. The first: {first}"));
    }
    if let Some(first) = tally.first_failure {
        finding.note(&format!("The first failed request: {first}"));
    }
    Ok(())
}
