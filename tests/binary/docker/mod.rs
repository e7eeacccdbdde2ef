//! The binary on the machine's Docker engine.
//!
//! No test reaches past the machine. Images are made from its files, and named under a loopback port
//! of the test's own, so that not even a pull that should not happen can go elsewhere.

pub mod harness;

mod canaries;
mod client_addresses;
mod daily;
mod data;
mod engines;
mod hook_faults;
mod hooks;
mod images;
mod keys;
mod kill_sweep;
mod moving;
mod names;
mod networks;
mod operating;
mod outcomes;
mod real_stack;
mod reboots;
mod remote;
mod swarm;
pub mod systemd;
mod traefik;
mod verbs;
