//! The Docker engine, and what a stack keeps on it beside its instances.

pub mod engine;
pub mod labels;

pub use engine::{Engine, EngineError};
