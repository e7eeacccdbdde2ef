//! The proxy in this process, between real loopback clients and servers.
#![allow(clippy::unwrap_used)]

mod control;
mod draining;
mod h2;
mod holding;
mod http1;
mod resending;
mod rig;
mod tcp;
mod wire;
