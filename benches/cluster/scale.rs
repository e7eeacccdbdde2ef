//! What an update costs the manager at two sizes, with the same agents and settings.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use cluster::{JoinRequest, Listing, Member, Token};
use futures_util::{StreamExt, TryStreamExt, stream};
use model::RevisionNumber;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::agent::Agent;
use crate::common::{Result, spread, timed};
use crate::machine::Machine;
use crate::servers::{Site, free_port};

const FACTOR: u32 = 10;
const TARGET: f64 = 12.0;
const PARALLELISM: u32 = 100;
const ROUNDS: u64 = 3;
const JOINS_AT_ONCE: usize = 16;

struct Cost {
    seconds: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

pub fn run(agents: u32, slots: u32) -> Result<bool> {
    let (small, large) = (measure(agents, slots)?, measure(agents, slots * FACTOR)?);
    let (time, memory) = (large.seconds / small.seconds, large.peak_mib / small.peak_mib);
    println!(
        "{FACTOR} times the slots: {time:.1} times the time and {memory:.1} times the memory (target {TARGET}), \
         {:.1} times the manager's CPU",
        large.cpu_seconds / small.cpu_seconds
    );
    Ok(time <= TARGET && memory <= TARGET)
}

/// On a cluster of its own.
fn measure(agents: u32, slots: u32) -> Result<Cost> {
    let site = Site::new();
    let manager = Machine::found("manager", &site)?;
    manager.run("node pause manager")?;
    // Stands for the traffic ports of all agents. No request is sent.
    let traffic = TcpListener::bind("127.0.0.1:0")?;
    let (identities, runtime) = (tempfile::tempdir()?, Runtime::new()?);
    let fleet = runtime.block_on(link(&manager, agents, identities.path(), traffic.local_addr()?.port()))?;
    manager.wait_for_nodes(fleet.len() + 1)?;

    let port = format!("127.0.0.1:{}:8080", free_port());
    let up = |revision: u64| {
        manager.define(&json!({"services": {"web": {
            "command": ["sleep", "600"],
            "environment": {"VERSION": revision.to_string()},
            "ports": [port],
            "deploy": {"replicas": slots, "update_config": {"parallelism": PARALLELISM, "monitor": "0s"}},
            "x-rollwright": {"driver": "process"},
        }}}))?;
        let seconds = timed(|| manager.run("up").map(drop))? / 1000.0;
        let running: Vec<_> = fleet.iter().flat_map(|agent| agent.running()).collect();
        match running == vec![RevisionNumber(revision); slots as usize] {
            true => Result::Ok(seconds),
            false => Err(format!("the agents do not run {slots} instances of revision {revision}").into()),
        }
    };
    up(1)?;
    let daemon = format!("/proc/{}", manager.pids()?[0].as_raw_nonzero());
    // Sets the peak back to what it holds now.
    fs::write(format!("{daemon}/clear_refs"), "5")?;
    let cpu_before = cpu_seconds(&daemon)?;
    let [least, seconds, most] = spread((2..2 + ROUNDS).map(up).collect::<Result<_>>()?);
    let cpu_seconds = (cpu_seconds(&daemon)? - cpu_before) / ROUNDS as f64;
    let peak_mib = peak_mib(&daemon)?;
    println!(
        "{slots} slots on {agents} agents: {seconds:.1} s ({least:.1} to {most:.1}), \
         the manager's CPU {cpu_seconds:.1} s, its peak RSS {peak_mib:.0} MiB"
    );
    Ok(Cost { seconds, cpu_seconds, peak_mib })
}

/// Each agent joins with a key of its own, and then keeps the real link until the runtime ends.
async fn link(manager: &Machine, count: u32, folder: &Path, port: u16) -> Result<Vec<Arc<Agent>>> {
    let token: Token = manager.token("agent")?.parse()?;
    let join = async |number| {
        let (name, identity) = (format!("agent{number}"), folder.join(format!("{number}.pem")));
        let listing = Listing { host: "127.0.0.1".to_owned(), control_port: port, traffic_port: port };
        let request = JoinRequest {
            name: name.parse()?,
            listing,
            labels: Default::default(),
            facts: Default::default(),
            is_member: false,
        };
        let joined = cluster::join(&manager.address(), &token, &identity, &request).await?;
        Result::Ok((Member::open(joined.id, &identity, joined.managers)?, Agent::new(joined.name)))
    };
    let joined: Vec<_> =
        stream::iter(1..=count).map(join).buffer_unordered(JOINS_AT_ONCE).try_collect().await?;
    let start = |(member, agent): (Member, Arc<Agent>)| {
        let reporter = agent.clone();
        tokio::spawn(member.run(agent.clone(), move || reporter.link()));
        agent
    };
    Ok(joined.into_iter().map(start).collect())
}

fn cpu_seconds(process: &str) -> Result<f64> {
    let stat = fs::read_to_string(format!("{process}/stat"))?;
    let fields = stat.rsplit_once(") ").ok_or("no fields in stat")?.1.split(' ');
    // utime and stime, in hundredths.
    fields.skip(11).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}

fn peak_mib(process: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("{process}/status"))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM line")?;
    Ok(peak.trim().trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}
