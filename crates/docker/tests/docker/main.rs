//! `Stacks` on the real engine, with a real supervisor and proxy.
#![allow(clippy::unwrap_used)]

mod anchors;
mod checks;
mod collection;
mod rig;
mod roles;
