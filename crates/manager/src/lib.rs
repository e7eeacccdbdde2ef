//! The control loop and the HTTP API: stores what the planner decides, then tells the nodes.

mod alarm;
pub mod api;
mod backup;
mod bindings;
mod canaries;
mod checks;
mod commands;
mod confirm;
mod control;
mod diary;
mod directory;
mod eject;
mod externals;
mod farewells;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
mod guarded;
mod handle;
mod handover;
mod hearing;
mod holdings;
mod homes;
mod http;
mod leftovers;
mod link;
mod membership;
mod metrics;
mod node;
mod node_checks;
mod node_views;
mod nodes;
mod orders;
mod pass;
mod picture;
mod port_rights;
mod ports;
mod preflight;
mod provisions;
mod queries;
mod reach;
mod records;
mod removal;
mod roster;
mod slot_orders;
mod slot_views;
mod submission;
mod supply;
mod tally;
#[cfg(test)]
mod tests;
mod tracked;
mod views;
mod webhooks;

pub use api::{Body, Failure};
pub use commands::plan_first_deploy;
pub use confirm::Confirmed;
pub use guarded::store_error;
pub use handle::{Loaded, Manager};
pub use holdings::{Holdings, NeededImage, explain_port, may_bind_low_ports, try_port};
pub use http::{router, routes};
pub use metrics::Metrics;
pub use node::{ListenError, Node};
pub use reach::{Reach, Reached};
pub use records::RecordError;
pub use supply::supply_router;
