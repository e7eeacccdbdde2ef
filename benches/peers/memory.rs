//! What the deployer's own processes cost: memory, its growth, and CPU time at rest.

use std::time::{Duration, Instant};

use crate::bench::{Bench, Row};
use crate::children::{check_interrupt, cpu_seconds, let_pass, pss_mib};
use crate::common::Result;
use crate::deployer::{Deployer, Driver, Order, Service};
use crate::nomad::Nomad;
use crate::ours::{OURS, Rollwright};
use crate::report::{Report, Series};

pub const AT_REST: Row =
    Row { name: "memory-100", about: "own memory and idle CPU at 100 processes, beside Nomad", run: at_rest };

pub const GROWTH: Row = Row { name: "memory-growth", about: "own memory over 1,000 rollouts", run: growth };

/// What counts as near zero, in per cent of a core.
const IDLE_CPU_AT_MOST: f64 = 1.0;
/// What counts as no growth: an allocator does not hold the same number of pages twice.
const GROWTH_AT_MOST: f64 = 1.05;

fn at_rest(bench: &Bench, report: &mut Report) -> Result<()> {
    let replicas = bench.size(100, 5);
    let service = Service { parallelism: 10, ..Service::new(Driver::Process, replicas, Order::StopFirst) };
    let (mut our_cpu, mut nomad_cpu) = (Vec::new(), Vec::new());
    let mut ours = || {
        let mut ours = Rollwright::new(bench)?;
        ours.time_roll(service)?;
        rest(bench, || ours.pids(), &mut our_cpu)
    };
    let mut nomad = || {
        let mut nomad = Nomad::start(bench)?;
        nomad.time_roll(service)?;
        rest(bench, || nomad.pids(), &mut nomad_cpu)
    };
    let series = bench.interleave(3, [(OURS, &mut ours), ("Nomad", &mut nomad)])?;
    let lead = series[1].median() / series[0].median();
    report
        .add(&format!("Own memory (PSS) at {replicas} processes, after one roll"), "MiB", series)
        .at_least("Nomad ÷ Rollwright", lead, 100.0)
        .note("Nomad's memory includes the executor and the log collector that it runs for each task.");
    let series = [Series::new(OURS, our_cpu), Series::new("Nomad", nomad_cpu)];
    let idle = series[0].median();
    report
        .add(&format!("Idle CPU at {replicas} processes"), "% of a core", series)
        .at_most("Rollwright", idle, IDLE_CPU_AT_MOST)
        .note("At rest, Nomad goes on checking each instance every second.");
    Ok(())
}

/// Returns the memory in MiB, and adds the share of a core to `cpu`.
fn rest(bench: &Bench, pids: impl Fn() -> Result<Vec<u32>>, cpu: &mut Vec<f64>) -> Result<f64> {
    let_pass(Duration::from_secs(bench.size(10, 3)))?;
    let pids = pids()?;
    let (before, began) = (cpu_seconds(&pids)?, Instant::now());
    let_pass(Duration::from_secs(bench.size(30, 2)))?;
    cpu.push(100.0 * (cpu_seconds(&pids)? - before) / began.elapsed().as_secs_f64());
    pss_mib(&pids)
}

/// Compares the second tenth with the last: the first fills the history and the caches.
fn growth(bench: &Bench, report: &mut Report) -> Result<()> {
    let rollouts = bench.size(1000, 30);
    let mut service = Service::new(Driver::Process, bench.size(10, 2), Order::StartFirst);
    let mut ours = Rollwright::new(bench)?;
    ours.deploy(&service)?;
    let (pids, mut samples) = (ours.pids()?, Vec::new());
    for _ in 0..rollouts {
        check_interrupt()?;
        service = service.next(None);
        ours.deploy(&service)?;
        samples.push(pss_mib(&pids)?);
    }
    let tenth = |index: usize| {
        let (from, to) = (index * rollouts / 10, (index + 1) * rollouts / 10);
        Series::new(&format!("Rollouts {} to {to}", from + 1), samples[from..to].to_vec())
    };
    let (early, late) = (tenth(1), tenth(9));
    let growth = late.median() / early.median();
    let work = format!("Own memory (PSS) over {rollouts} rollouts of {} processes", service.replicas);
    report.add(&work, "MiB", [late, early]).at_most("Late ÷ early", growth, GROWTH_AT_MOST);
    Ok(())
}
