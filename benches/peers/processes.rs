//! Rolls of processes.

use serde_json::json;

use crate::bench::{Bench, Row};
use crate::common::{Result, timed};
use crate::ours::Rollwright;
use crate::report::Report;

pub const ROLL_10: Row = Row { name: "processes-10", about: "roll 10 processes, one at a time", run: roll };

fn roll(bench: &Bench, report: &mut Report) -> Result<()> {
    let (ours, mut version) = (Rollwright::new(bench)?, 0);
    let mut up = || {
        version += 1;
        timed(|| {
            ours.up(&json!({
                "command": [bench.app, ours.folder],
                "environment": {"APP_VERSION": version.to_string()},
                "ports": ["127.0.0.1::8080"],
                "deploy": {"replicas": 10, "update_config": {"monitor": "0s"}},
                "x-rollwright": {"driver": "process", "ready": {"http": "/health"}, "canary": false},
            }))
        })
    };
    up()?;
    report.add("Roll 10 processes", "ms", bench.interleave(15, [("Rollwright", &mut up)])?);
    Ok(())
}
