//! Tests of the real binary, with real processes, sockets and files.
//!
//! The modules `cluster`, `corpus`, `docker`, `examples`, `full_disk` and `prometheus` need what a machine may lack, so their
//! tests are ignored unless asked for: `cargo test --test binary -- --ignored full_disk::`.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod harness;

mod addresses;
mod backups;
mod canary_busy;
mod canary_checks;
mod canary_faults;
mod canary_hangs;
mod canary_shapes;
mod canary_steps;
mod canary_verdicts;
mod cluster;
mod completions;
mod corpus;
mod crashes;
mod daemon;
mod daily;
mod damage;
mod dashboard;
mod data;
mod differences;
mod docker;
mod doctor;
mod examples;
mod externals;
mod failures;
mod flags;
mod full_disk;
mod hooks_actions;
mod hooks_crashes;
mod hooks_failures;
mod hooks_locks;
mod hooks_order;
mod hooks_reloads;
mod hooks_status;
mod instances;
mod joining;
mod kill_sweep;
mod logs;
mod low_ports;
mod manual;
mod metrics;
mod nodes;
mod operating;
mod overlap;
mod packages;
mod ports;
mod prometheus;
mod protocols;
mod reboots;
mod refusals;
mod schemas;
mod settings;
mod ssh;
mod stacks;
mod supplying;
mod teardown;
mod terminal;
mod traffic;
mod verbs;
mod webhooks;
