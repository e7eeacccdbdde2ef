//! The decisions, against a fake of the native controller and on a clock of their own.

#![allow(clippy::unwrap_used)]

mod admission;
mod ahead;
mod chaos;
mod quarks;
mod reports;
mod rollouts;
mod settings;
mod timing;
mod world;
