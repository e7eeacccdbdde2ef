//! The binary on the machine's Docker engine.
//!
//! No test reaches past the machine. Images are made from its files, and named under a loopback port
//! of the test's own, so that not even a pull that should not happen can go elsewhere.

mod harness;

mod data;
mod engines;
mod images;
mod keys;
mod kill_sweep;
mod names;
mod outcomes;
mod real_stack;
mod verbs;
