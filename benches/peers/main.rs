//! Runs Rollwright and its peers side by side. `scripts/bench` runs this; docs/benchmarks.md has the method.

mod bare;
mod bench;
mod census;
mod cgroups;
mod children;
mod cold;
#[path = "../common/mod.rs"]
mod common;
mod containers;
mod crash;
mod deployer;
mod engine;
mod http;
mod kept;
mod kills;
mod load;
mod memory;
mod nomad;
mod options;
mod ours;
mod outcomes;
mod planner;
mod processes;
mod proxy;
mod publish;
mod report;
mod sandbox;
mod swarm;

use std::fs;
use std::process::ExitCode;

use clap::Parser;

use bench::Row;
use common::Result;
use kept::Kept;
use options::Options;

const ROWS: &[Row] = &[
    processes::ROLL_10,
    processes::ROLL_100,
    containers::ROLL,
    crash::PROCESSES,
    crash::CONTAINERS,
    cold::START,
    memory::AT_REST,
    memory::GROWTH,
    proxy::HTTP,
    proxy::TCP,
    proxy::IDLE,
    planner::EVENT,
    kills::UNDER_LOAD,
    outcomes::PROCESSES,
    outcomes::CONTAINERS,
];

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match &options.inside {
        Some(folder) => sandbox::work_inside(&options, folder),
        None => run(&options),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("bench: {error}");
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> Result<ExitCode> {
    let rows = options.rows()?;
    if options.list {
        rows.iter().for_each(|row| println!("{:<20} {}", row.name, row.about));
        return Ok(ExitCode::SUCCESS);
    }
    // A run can take an hour, so a wrong path is told first.
    for path in options.markdown.iter().chain(&options.plot) {
        if !std::path::absolute(path)?.parent().is_some_and(|folder| folder.is_dir()) {
            return Err(format!("the folder of {} does not exist", path.display()).into());
        }
    }
    let kept = options.keep.as_deref().map(Kept::open).transpose()?;
    let sandbox = sandbox::Sandbox::new(options)?;
    let mut reports = Vec::new();
    for row in rows {
        println!("== {}: {}", row.name, row.about);
        let mut report = sandbox.run(row)?;
        report.failure = report.failure.map(|cause| format!("{}: {cause}", row.name));
        if children::interrupted() {
            return Ok(ExitCode::from(130));
        }
        println!("{report}");
        kept.iter().try_for_each(|kept| kept.save(row, &report))?;
        reports.push(report);
    }
    let with_earlier = kept.map(|kept| kept.load(ROWS)).transpose()?;
    let shown = with_earlier.as_ref().unwrap_or(&reports);
    let pages = [(&options.markdown, publish::markdown(shown)), (&options.plot, publish::plot(shown))];
    for (path, text) in pages.iter().filter_map(|(path, text)| Some((path.as_ref()?, text))) {
        fs::write(path, text).map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    let targets = || shown.iter().flat_map(|report| &report.findings).flat_map(|finding| &finding.targets);
    let missed = targets().filter(|target| !target.is_met()).count();
    let broken = shown.iter().filter(|report| report.failure.is_some()).count();
    println!(
        "targets met: {}, missed: {missed}; rows that could not run: {broken}",
        targets().count() - missed
    );
    Ok(if options.check && missed + broken > 0 { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
