//! Tests of `rollwright kube` against a real API server, controller manager and etcd.
//!
//! A machine may lack those, so the tests are ignored unless asked for: `scripts/test kubernetes`.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod cluster;
mod harness;

mod ahead;
mod batches;
mod checks;
mod corpus;
mod failures;
mod in_pod;
mod native;
mod parking;
mod quarks;
mod restarts;
mod rollouts;
mod steps;
mod webhook;
