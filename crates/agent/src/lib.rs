//! Carries out one node's assignments.
//!
//! [`resolver`] decides. The rest stores what it decided, then acts on it, then reports.

mod driver;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
mod probe;
pub mod resolver;
mod runtime;
mod supplies;
mod task;

pub use runtime::{Agent, AgentError, Health, ListenError, Seat, outage};
pub use supplies::{Source, Supplies};

/// Pauses between the tries of something that must work in the end.
const RETRY: model::Backoff = model::Backoff::millis(20, 2_000);
