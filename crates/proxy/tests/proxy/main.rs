//! The proxy in this process, between real loopback clients and servers.
#![allow(clippy::unwrap_used)]

mod addresses;
mod control;
mod counting;
mod differential;
mod direct;
mod draining;
mod h2;
mod holding;
mod http1;
mod mesh_admission;
mod mesh_faults;
mod mesh_protocols;
mod mesh_rig;
mod mesh_trials;
mod mesh_trust;
mod outcomes;
mod resending;
mod rig;
mod splitting;
mod tcp;
mod trial_rig;
mod wire;
mod withdrawing;
