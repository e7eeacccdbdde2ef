//! Runs the real planner, resolver and judge on a fake clock, store, link and machine.
//!
//! A [`World`] checks the rules of a rollout at every stored step and panics when one is broken, so
//! each scenario tests them as well as what it asserts. [`seeded`] makes up worlds from a seed.
//! [`cluster`] does the same on several nodes.

mod agent;
mod check_runs;
mod checks;
mod clock;
pub mod cluster;
mod file;
mod hook_driver;
pub mod large;
mod life;
mod link;
mod machine;
mod manager;
mod proxy;
mod script;
pub mod seeded;
mod user;
mod workload;
mod world;

pub use check_runs::CheckProcess;
pub use file::{Service, job, name, server, worker};
pub use life::Life;
pub use manager::Request;
pub use script::{Config, HookProcess, Outcome, Script};
pub use workload::{Answers, Behaviour, Fate, Process};
pub use world::{Fault, World};
