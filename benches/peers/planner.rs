//! What one event costs the planner in a large service, against a small one.

use std::collections::BTreeMap;
use std::time::Instant;

use simulator::large::{Event, Site, costs};

use crate::bench::{Bench, Row};
use crate::children::check_interrupt;
use crate::common::Result;
use crate::report::{Report, Series, figure};

pub const EVENT: Row =
    Row { name: "planner", about: "One event in a service of 100,000 slots, and of 1,000", run };

const SMALL: u32 = 1_000;

fn describe(site: Site, event: Event) -> String {
    let site = match site {
        Site::OneMachine => "one machine",
        Site::Cluster => "ten nodes",
    };
    let event = match event {
        Event::ReadyInCanary => "a canary turns ready",
        Event::ReadyEarly => "an instance turns ready early in a rollout",
        Event::EndEarly => "an old instance ends early in a rollout",
        Event::ReadyLate => "an instance turns ready late in a rollout",
        Event::EndLate => "an old instance ends late in a rollout",
        Event::CrashLate => "a new instance crashes late in a rollout",
        Event::CrashAtRest => "an instance crashes between rollouts",
    };
    format!("Planner, {site}: {event}")
}

fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let (sizes, start) = ([bench.size(100_000, 10_000), SMALL], Instant::now());
    for site in [Site::OneMachine, Site::Cluster] {
        let mut found: BTreeMap<Event, [Series; 2]> = BTreeMap::new();
        let empty = || sizes.map(|slots| Series::new(&format!("{} slots", figure(slots.into())), Vec::new()));
        for _ in 0..bench.rounds(3) {
            check_interrupt()?;
            let both = costs(site, sizes, || start.elapsed().as_nanos() as u64);
            for (side, costs) in both.into_iter().enumerate() {
                for (event, nanos) in costs {
                    let micros = Series::new("", nanos.into_iter().map(|each| each as f64 / 1e3).collect());
                    found.entry(event).or_insert_with(empty)[side].samples.push(micros.median());
                }
            }
        }
        for (event, series) in found {
            let ratio = series[0].paired_ratio(&series[1]);
            let what = format!("{} ÷ {}", series[0].name, series[1].name);
            report.add(&describe(site, event), "µs", series).at_most(&what, ratio, 2.0);
        }
    }
    if let Some(last) = report.findings.last_mut() {
        last.note(
            "A file may ask for 50,000 replicas, so a larger count is written into the planner's state.",
        );
        last.note(
            "An event runs from its report to the nodes' assignments. The store's write is not counted.",
        );
    }
    Ok(())
}
