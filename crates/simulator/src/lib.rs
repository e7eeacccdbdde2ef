//! Runs the real planner and the real resolver on a fake clock, store, link and machine.
//!
//! A [`World`] checks the rules of a rollout at every stored step and panics when one is broken, so
//! each scenario tests them as well as what it asserts. [`seeded`] makes up worlds from a seed.

mod agent;
mod checks;
mod file;
mod link;
mod machine;
mod manager;
pub mod seeded;
mod user;
mod workload;
mod world;

pub use file::{Service, job, name, server, worker};
pub use manager::Request;
pub use workload::{Behaviour, Fate, Process};
pub use world::{Fault, World};
