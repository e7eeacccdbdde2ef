//! Gives StatefulSets canaries, by moving their partition.

pub mod client;
pub mod controller;
pub mod decide;
pub mod manifests;
pub mod operate;
