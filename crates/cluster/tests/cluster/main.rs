//! Members on loopback, with the real manager on SQLite and nodes that only listen.
#![cfg(test)]

mod format_1;
#[path = "../../../../tests/formats/frozen.rs"]
mod frozen;
mod harness;
mod link;
mod node;
mod trust;
