//! The control loop and the HTTP API: stores what the planner decides, then tells the node.

mod commands;
mod control;
mod handle;
mod http;
mod node;
mod ports;
mod preflight;
mod records;
mod tracked;
mod views;

pub use commands::plan_first_deploy;
pub use handle::{Loaded, Manager};
pub use http::{Body, Failure, router};
pub use node::{ListenError, Node};
pub use records::RecordError;
