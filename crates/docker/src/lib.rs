//! The Docker engine, and what a stack keeps on it beside its instances.

mod anchor;
pub mod attach;
pub mod engine;
pub mod exec;
pub mod frames;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
pub mod images;
pub mod labels;
mod stacks;

pub use anchor::{AnchorError, run_anchor};
pub use engine::{Engine, EngineError};
pub use stacks::{
    Connection, ELSEWHERE, Stacks, StacksError, State, anonymous_volume, check_swarm, engine_in_use,
    needs_adoption, survey,
};
