//! The Docker engine, and what a stack keeps on it beside its instances.

mod anchor;
pub mod engine;
pub mod labels;
mod stacks;

pub use anchor::{AnchorError, run_anchor};
pub use engine::{Engine, EngineError};
pub use stacks::{Connection, Stacks, StacksError, State};
