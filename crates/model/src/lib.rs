//! Rollwright's words as types, in their stored and wire forms.
//!
//! Everything here that derives `Serialize` is read by later releases. Add fields with
//! `#[serde(default)]`; never rename or remove one.

pub mod activity;
pub mod adoption;
pub mod api;
mod backoff;
pub mod canary;
pub mod canary_rules;
pub mod clients;
pub mod clock;
pub mod cluster;
pub mod container;
pub mod course;
pub mod directory;
pub mod event;
pub mod external;
pub mod hook;
pub mod hook_run;
pub mod host;
pub mod instance;
pub mod limits;
pub mod names;
pub mod node;
pub mod placement;
pub mod policy;
pub mod port;
pub mod rollout;
pub mod routes;
pub mod shell;
pub mod slot;
pub mod slot_ranges;
pub mod spec;
pub mod stack;
pub mod time;
pub mod traefik;
pub mod traffic;
pub mod trial;
pub mod wait;
pub mod webhook;
pub mod words;

pub use backoff::Backoff;
pub use cluster::NodeId;
pub use names::{
    ActionName, Digest, Generation, HookNumber, InstanceId, NodeName, RevisionNumber, RolloutId, ServiceName,
    SlotKey, SlotName, SlotNumber, StackName,
};
pub use time::{Millis, Timestamp};
