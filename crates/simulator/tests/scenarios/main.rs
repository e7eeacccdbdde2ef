//! One behaviour each, on the real planner and resolver. The world checks its own rules meanwhile.

mod blocked;
mod breaks;
mod commands;
mod containers;
mod crashes;
mod drains;
mod failover;
mod failures;
mod first_batch;
mod history;
mod hooks;
mod jobs;
mod nodes;
mod partitions;
mod placement;
mod plans;
mod pre_start;
mod reboots;
mod reloads;
mod restarts;
mod rollbacks;
mod run_state;
mod scaling;
mod sizes;
mod stacks;
mod steering;
mod steps;
mod trials;
mod updates;

use model::canary::{Share, Step};
use model::hook::HookName::{
    self, ConfigChanged, Install, PostStart, PreStart, PreStop, Remove, UpdateStatus, Upgrade,
};
use model::policy::FailureAction;
use model::trial::Split;
use model::{Millis, Timestamp};
use rollwright_simulator::{
    Behaviour, Config, Fault, Process, Script, Service, World, job, name, server, worker,
};

const GOOD: Behaviour = Behaviour::GOOD;
const CRASHES: Behaviour = Behaviour::CRASHES;
const ERRS: Behaviour = Behaviour::fails_requests(100);
const HOLD: Step = Step { slots: None, traffic: None, observe: None, hold: true };
const PASSES: Script = Script::PASSES;
const FAILS: Script = Script::FAILS;
/// The default.
const MONITOR: Millis = Millis::seconds(5);

/// A world in which the file is revision 1, and good.
fn deployed(file: &[&Service]) -> World {
    let mut world = World::default();
    assert_eq!(world.up(file), 0, "{}", world.summary());
    world
}

/// The same, with 200 requests a second to each service.
fn loaded(file: &[&Service]) -> World {
    let mut world = deployed(file);
    file.iter().for_each(|service| world.load(service.name.as_str(), 200));
    world
}

fn share_of(fraction: f64) -> Option<Split> {
    Some(Split::Share(Share::of(fraction)))
}

fn on_failure(service: &Service, action: FailureAction) -> Service {
    service.with(|spec| spec.update.failure_action = action)
}

fn ready_at(process: &Process) -> Timestamp {
    process.ready_at.unwrap_or_else(|| panic!("{} never gets ready", process.id))
}

fn slots(processes: &[Process]) -> Vec<u32> {
    processes.iter().map(|process| process.slot().number.0).collect()
}

fn run_until_running(world: &mut World, service: &str, running: &str) {
    world.run_until(&format!("{service} runs {running}"), |world| world.running(service) == running);
}

fn events(world: &World) -> String {
    world.state().events.values().map(|event| format!("{}\n", event.message)).collect()
}

fn run_until_in(world: &mut World, hook: &HookName, runs: usize) {
    world.run_until(&format!("run {runs} of the {hook} begins"), |world| world.hook_runs(hook).len() >= runs);
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
