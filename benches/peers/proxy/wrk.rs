//! Loads a proxy with wrk, and takes the proxy's CPU time meanwhile.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::children::cpu_seconds;
use crate::common::{Result, output};

/// It runs only at the end, so it does not slow wrk down.
const SUMMARY: &str = "function done(all, latency)
    local e = all.errors
    local failed = e.connect + e.read + e.write + e.status + e.timeout
    print(string.format('[%d, %d, %d]', all.requests, failed, latency:percentile(99)))
end";

#[derive(Clone, Copy)]
pub struct Target {
    pub port: u16,
    pub pid: u32,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub path: &'static str,
    pub connections: u32,
    pub reconnects: bool,
}

pub struct Run {
    pub per_cpu_second: f64,
    pub p99_ms: f64,
}

/// For one second: many short turns share a noisy machine more evenly than a few long ones.
pub fn run(folder: &Path, target: Target, load: Load) -> Result<Run> {
    let script = folder.join("summary.lua");
    fs::write(&script, SUMMARY)?;
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "--timeout=60s", &format!("-c{}", load.connections), "-d1s"]);
    wrk.args(load.reconnects.then_some("-HConnection: close")).arg("-s").arg(script);
    wrk.arg(format!("http://127.0.0.1:{}{}", target.port, load.path));
    let before = cpu_seconds(&[target.pid])?;
    let printed = String::from_utf8(output(&mut wrk)?)?;
    let spent = cpu_seconds(&[target.pid])? - before;
    let [requests, failed, p99_us]: [f64; 3] =
        serde_json::from_str(printed.lines().last().unwrap_or_default())?;
    if failed > 0.0 || requests == 0.0 {
        return Err(format!("requests failed:\n{printed}").into());
    }
    Ok(Run { per_cpu_second: requests / spent, p99_ms: p99_us / 1000.0 })
}
