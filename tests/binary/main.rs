//! Tests of the real binary, with real processes, sockets and files.
//!
//! The modules `docker`, `examples` and `full_disk` need what a machine may lack, so their tests are
//! ignored unless asked for: `cargo test --test binary -- --ignored full_disk::`.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod harness;

mod crashes;
mod daemon;
mod damage;
mod data;
mod docker;
mod examples;
mod failures;
mod flags;
mod full_disk;
mod instances;
mod kill_sweep;
mod logs;
mod operating;
mod overlap;
mod ports;
mod protocols;
mod refusals;
mod stacks;
mod teardown;
mod traffic;
mod verbs;
