//! Placement and moves, with the planner alone on a few pretended nodes.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod drain;
mod global;
mod lab;
mod machine;
mod outages;
mod placement;
mod services;
