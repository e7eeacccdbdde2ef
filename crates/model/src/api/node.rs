//! The nodes of a cluster, and what is asked of them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::clock::Offset;
use crate::cluster::{Availability, NodeFacts, Role};
use crate::{NodeId, NodeName, SlotName, StackName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    pub id: NodeId,
    pub name: NodeName,
    pub role: Role,
    pub is_leader: bool,
    pub availability: Availability,
    pub state: NodeState,
    pub labels: BTreeMap<String, String>,
    /// Where other nodes reach it. `None` for a machine that is alone.
    pub host: Option<String>,
    /// How many it has.
    pub slots: u32,
    pub down_since: Option<Timestamp>,
    /// How far its clock is ahead of the cluster's.
    pub clock_offset: Offset,
    /// What keeps its agent from its work, such as a full disk.
    pub problem: Option<String>,
    #[serde(flatten)]
    pub facts: NodeFacts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    #[default]
    Ready,
    /// It has no link to the leader, or does not answer on it.
    Silent,
    /// Silent for the cluster's timeout.
    Down,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LabelRequest {
    pub set: BTreeMap<String, String>,
    pub remove: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AvailabilityRequest {
    pub availability: Availability,
    /// With `drain`: stateful slots move too, without their data.
    #[serde(default)]
    pub move_stateful: bool,
}

/// One line of the stream that follows a drain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Drain {
    pub node: NodeName,
    pub availability: Availability,
    pub state: NodeState,
    pub remaining: Vec<RemainingSlot>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemainingSlot {
    pub stack: StackName,
    pub slot: SlotName,
    /// A whole statement that names the slot.
    pub why: String,
    pub is_stateful: bool,
    /// Waiting will not move it.
    pub is_stuck: bool,
}

impl NodeState {
    pub fn is_ready(&self) -> bool {
        *self == Self::Ready
    }
}

impl Drain {
    /// Whether there is nothing left to wait for.
    pub fn is_over(&self) -> bool {
        self.availability != Availability::Drain || self.remaining.iter().all(|slot| slot.is_stuck)
    }
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Ready => "ready",
            Self::Silent => "silent",
            Self::Down => "down",
        })
    }
}
