//! How long a rollout stands still when the leader's machine dies.

use std::time::Duration;

use model::Timestamp;
use model::event::{Event, EventKind};
use serde_json::json;

use crate::common::{Result, spread};
use crate::machine::{LEASE, Machine, kill, pid, wait_for};
use crate::servers::Site;

const ROUNDS: u32 = 5;
const SLOTS: u32 = 18;
const TARGET: f64 = 2.0;

pub fn run() -> Result<bool> {
    let site = Site::new();
    let first = Machine::found("a", &site)?;
    let (second, third) = (first.add_manager("b")?, first.add_manager("c")?);
    let managers = Managers([first, second, third]);
    managers.0[0].wait_for_nodes(3)?;
    define(&managers.0[0], 0)?;
    managers.0[0].run("up")?;
    let ratios = (1..=ROUNDS).map(|round| Ok(managers.pause(round)?.div_duration_f64(LEASE)));
    let [least, median, most] = spread(ratios.collect::<Result<_>>()?);
    println!(
        "failover: the rollout moves again after {median:.2} leases of {LEASE:?} ({least:.2} to {most:.2}), \
         target {TARGET} in every round"
    );
    Ok(most <= TARGET)
}

/// Start-first, as a stop-first rollout takes nothing more down while the dead machine's slots are missing.
fn define(machine: &Machine, version: u32) -> Result<()> {
    machine.define(&json!({"services": {"work": {
        "command": ["sleep", "600"],
        "environment": {"VERSION": version.to_string()},
        "deploy": {"replicas": SLOTS, "update_config": {"order": "start-first", "monitor": "0s", "delay": "300ms"}},
        "x-rollwright": {"driver": "process"},
    }}}))
}

struct Managers([Machine; 3]);

impl Managers {
    /// From the kill until a slot that the next leader has taken up is ready.
    fn pause(&self, round: u32) -> Result<Duration> {
        let name = self.0[0].json("cluster status")?["leader"].clone();
        let leader = self.0.iter().find(|machine| name == machine.name).ok_or("there is no leader")?;
        let other = self.0.iter().find(|machine| name != machine.name).ok_or("there is no follower")?;
        define(other, round)?;
        let before = events(other)?.last().map_or(0, |event| event.sequence);
        other.run("up --no-wait")?;
        // Later in each round, so that the kills fall on different points of a lease.
        wait_for("the rollout to be under way", || {
            let is_ready = |event: &Event| event.sequence > before && event.kind == EventKind::SlotReady;
            (events(other).ok()?.into_iter().filter(is_ready).count() >= round as usize).then_some(())
        })?;
        let (mut pids, status) = (leader.pids()?, other.json("status")?);
        let instances = status["services"][0]["instances"].as_array().ok_or("there are no instances")?;
        pids.extend(
            instances.iter().filter(|each| each["node"] == name).filter_map(|each| pid(&each["pid"])),
        );

        let began = Timestamp::now();
        kill(&pids);
        let dead = Timestamp::now();
        let moved = wait_for("the rollout to move", || {
            let events = events(other).ok()?;
            let mut later = events.iter().filter(|event| event.at > dead);
            let slot = later.find(|event| event.kind == EventKind::SlotTakenUp)?.slot;
            Some(later.find(|event| event.kind == EventKind::SlotReady && event.slot == slot)?.at)
        });
        leader.run("daemon start")?;
        let moved = moved?;
        other.wait_for_nodes(3)?;
        other.run("wait")?;
        Ok(moved.since(began).into())
    }
}

impl Drop for Managers {
    fn drop(&mut self) {
        if let Err(error) = self.0[0].run("down") {
            eprintln!("cannot clean up: {error}");
        }
    }
}

fn events(machine: &Machine) -> Result<Vec<Event>> {
    let lines = machine.run("events --format json")?;
    Ok(serde_json::Deserializer::from_slice(&lines).into_iter().collect::<serde_json::Result<_>>()?)
}
