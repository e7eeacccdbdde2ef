//! What runs in the sandbox, whose /proc shows nothing else.

use std::collections::BTreeMap;
use std::fs;

use crate::common::Result;

pub fn pids_of(program: &str) -> Result<Vec<u32>> {
    let pids = fs::read_dir("/proc")?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // An ended process has no `exe`, even before it is reaped.
    let runs = |pid: &u32| fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe.ends_with(program));
    Ok(pids.filter(runs).collect())
}

/// How many instances of the app run each version, in containers or not.
pub fn versions() -> Result<BTreeMap<usize, usize>> {
    let version = |pid| {
        let variables = fs::read_to_string(format!("/proc/{pid}/environ")).ok()?;
        variables.split('\0').find_map(|variable| variable.strip_prefix("APP_VERSION=")?.parse().ok())
    };
    let mut counts = BTreeMap::new();
    for version in pids_of("app")?.into_iter().filter_map(version) {
        *counts.entry(version).or_default() += 1;
    }
    Ok(counts)
}
