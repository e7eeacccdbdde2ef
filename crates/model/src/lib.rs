//! Rollwright's words as types, in their stored and wire forms.
//!
//! Everything here that derives `Serialize` is read by later releases. Add fields with
//! `#[serde(default)]`; never rename or remove one.

pub mod api;
pub mod container;
pub mod event;
pub mod instance;
pub mod limits;
pub mod names;
pub mod node;
pub mod policy;
pub mod port;
pub mod rollout;
pub mod routes;
pub mod slot;
pub mod slot_ranges;
pub mod spec;
pub mod stack;
pub mod time;
pub mod wait;

pub use names::{
    Digest, Generation, InstanceId, NodeName, RevisionNumber, RolloutId, ServiceName, SlotKey, SlotName,
    SlotNumber, StackName,
};
pub use time::{Millis, Timestamp};
