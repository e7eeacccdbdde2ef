//! The supervisor parents a node's processes and holds their logs and listening sockets, so that all
//! three outlive the daemon. [`run`] is the process; [`Supervisor`] is the daemon's handle on it.

mod client;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
pub mod logs;
mod marked;
mod os;
mod server;
mod wire;

pub use client::Supervisor;
pub use marked::Mark;
pub use os::child::named_binary;
pub use server::{SupervisorError, run};
pub use wire::{Error, Notice, Process, Spawn, Started};
