//! One behaviour each, on the real planner and resolver. The world checks its own rules meanwhile.

mod commands;
mod containers;
mod crashes;
mod failures;
mod first_batch;
mod history;
mod jobs;
mod plans;
mod restarts;
mod rollbacks;
mod run_state;
mod scaling;
mod stacks;
mod steering;
mod updates;

use model::policy::FailureAction;
use model::{Millis, Timestamp};
use rollwright_simulator::{Behaviour, Fault, Process, Service, World, job, name, server, worker};

const GOOD: Behaviour = Behaviour::GOOD;
const CRASHES: Behaviour = Behaviour::CRASHES;
/// The default.
const MONITOR: Millis = Millis::seconds(5);

/// A world in which the file is revision 1, and good.
fn deployed(file: &[&Service]) -> World {
    let mut world = World::default();
    assert_eq!(world.up(file), 0, "{}", world.summary());
    world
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

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
