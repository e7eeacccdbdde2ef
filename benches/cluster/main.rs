//! Kills leaders in the middle of a rollout, then updates a small and a large stack on 1,000 simulated agents.
//!
//! `cargo bench --bench cluster` exits 1 if a target is missed. docs/benchmarks.md has the method.
//! `-- failover` and `-- scale [AGENTS SLOTS]` run one part.

extern crate store as rollwright_store;

mod agent;
#[allow(dead_code, reason = "the other benchmarks use the rest")]
#[path = "../common/mod.rs"]
mod common;
mod failover;
mod machine;
mod scale;
#[allow(dead_code, clippy::unwrap_used, reason = "it is the tests', which use the rest")]
#[path = "../../crates/store/tests/shared/servers.rs"]
mod servers;

use std::path::Path;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use common::Result;

const AGENTS: u32 = 1_000;
const SLOTS: u32 = 3_000;

fn main() -> Result<ExitCode> {
    // Beside the build and not in /tmp, which may be memory: etcd must reach a real disk.
    let _ = tempfile::env::override_temp_dir(Path::new(env!("CARGO_TARGET_TMPDIR")));
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let met = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => failover::run()? & scale::run(AGENTS, SLOTS)?,
        ["failover"] => failover::run()?,
        ["scale"] => scale::run(AGENTS, SLOTS)?,
        ["scale", agents, slots] => scale::run(agents.parse()?, slots.parse()?)?,
        _ => return Err("it takes `failover`, `scale` or `scale AGENTS SLOTS`".into()),
    };
    Ok(if met { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
