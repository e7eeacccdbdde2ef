//! Why a rollout is not moving. Being blocked is data: every interface shows these same reasons.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::hook::HookName;
use crate::{NodeName, ServiceName, SlotName, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "for", rename_all = "snake_case")]
pub enum Wait {
    Service {
        service: ServiceName,
    },
    /// Stop-first services take turns, since they may form a quorum.
    Turn {
        service: ServiceName,
    },
    Ready {
        slot: SlotName,
        until: Timestamp,
    },
    Completion {
        slot: SlotName,
        until: Timestamp,
    },
    Canary {
        until: Timestamp,
    },
    /// A stated step of a canary is observed. It counts from 1.
    Step {
        step: u32,
        steps: u32,
        until: Timestamp,
    },
    /// The observation is extended, as the canary looks worse and that is not yet proof.
    Suspicion {
        until: Timestamp,
    },
    /// Its last run decides the step.
    Check {
        check: String,
    },
    /// To follow a step's share of the traffic, or to tell what it has seen.
    Proxy,
    Promote,
    Monitor {
        until: Timestamp,
    },
    Delay {
        until: Timestamp,
    },
    Stop {
        slot: SlotName,
    },
    /// A hook, or an action that a replacement lets finish. It has its own timeout.
    Hook {
        slot: SlotName,
        hook: HookName,
    },
    /// The hook needs the node's lock first.
    Lock {
        slot: SlotName,
        hook: HookName,
    },
    /// No other slot starts before this one has run the steps of the whole service.
    PreStart {
        slot: SlotName,
    },
    /// The slot starts nothing until that service has come back, as after a reboot.
    Dependency {
        slot: SlotName,
        service: ServiceName,
    },
    /// Nothing is known of the slot, or done to it, until the node is heard again.
    Node {
        slot: SlotName,
        node: NodeName,
        is_down: bool,
    },
    /// No node fits the slot.
    Place {
        slot: SlotName,
        /// Node by node.
        why: String,
    },
    /// The slot is on its way to another node.
    Move {
        slot: SlotName,
    },
    /// To come up after a reboot.
    Engine,
    /// A service is removed only after the rest of the rollout has succeeded.
    Rest,
    /// The two handovers of an adoption.
    ComposeStop,
    ComposeStart,
}

impl Wait {
    /// When the wait ends at the latest, if it has such a time.
    pub fn until(&self) -> Option<Timestamp> {
        match self {
            Self::Ready { until, .. }
            | Self::Completion { until, .. }
            | Self::Canary { until }
            | Self::Step { until, .. }
            | Self::Suspicion { until }
            | Self::Monitor { until }
            | Self::Delay { until } => Some(*until),
            Self::Service { .. }
            | Self::Turn { .. }
            | Self::Stop { .. }
            | Self::Hook { .. }
            | Self::Lock { .. }
            | Self::PreStart { .. }
            | Self::Check { .. }
            | Self::Dependency { .. }
            | Self::Node { .. }
            | Self::Place { .. }
            | Self::Move { .. }
            | Self::Engine
            | Self::Proxy
            | Self::Promote
            | Self::ComposeStop
            | Self::ComposeStart
            | Self::Rest => None,
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service { service } => write!(f, "waiting for {service}"),
            Self::Turn { service } => write!(f, "waiting for {service}, as stop-first services take turns"),
            Self::Ready { slot, .. } => write!(f, "waiting for {slot} to be ready"),
            Self::Completion { slot, .. } => write!(f, "waiting for {slot} to complete"),
            Self::Canary { .. } => f.write_str("watching the first batch"),
            Self::Step { step, steps, .. } => write!(f, "watching step {step} of {steps}"),
            Self::Suspicion { .. } => f.write_str("watching for longer, as the canary looks worse"),
            Self::Check { check } => write!(f, "waiting for the check {check}"),
            Self::Proxy => f.write_str("waiting for the proxy's report"),
            Self::Promote => f.write_str("waiting for `rollwright promote`"),
            Self::Monitor { .. } => f.write_str("watching the new instances"),
            Self::Delay { .. } => f.write_str("waiting out the delay"),
            Self::Stop { slot } => write!(f, "waiting for {slot} to drain and stop"),
            Self::Hook { slot, hook } => write!(f, "waiting for {slot} to finish its {hook}"),
            Self::Lock { slot, hook } => {
                write!(f, "waiting for {slot} to get the node's lock for its {hook}")
            }
            Self::PreStart { slot } => write!(f, "waiting for {slot} to run the service's pre_start"),
            Self::Dependency { slot, service } => {
                write!(f, "waiting for {service} to come back, before {slot} starts")
            }
            Self::Node { slot, node, is_down } => {
                let state = if *is_down { "down" } else { "silent" };
                write!(f, "waiting for node {node}, which has {slot} and is {state}")
            }
            Self::Place { slot, why } => write!(f, "waiting for a node that fits {slot}: {why}"),
            Self::Move { slot } => write!(f, "waiting for {slot} to move to another node"),
            Self::Engine => f.write_str("waiting for the Docker engine"),
            Self::ComposeStop => f.write_str("waiting for the containers of Docker Compose to stop"),
            Self::ComposeStart => f.write_str("waiting for the containers of Docker Compose to start"),
            Self::Rest => f.write_str("waiting for the other services"),
        }
    }
}
