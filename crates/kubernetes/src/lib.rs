//! Gives StatefulSets canaries, by moving their partition.

pub mod client;
pub mod controller;
pub mod decide;
#[cfg(test)]
#[path = "../../../tests/formats/frozen.rs"]
mod frozen;
pub mod manifests;
pub mod operate;
