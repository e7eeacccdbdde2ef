//! Taking a project over from Docker Compose.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::port::{Listen, Transport};
use crate::{ServiceName, SlotNumber};

/// It is stored with the first rollout, and lasts until a rollout succeeds. Until then Compose is the way back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    pub phase: AdoptionPhase,
    pub project: ComposeProject,
    /// A person has ended it, by `abort` or `down`.
    pub is_aborted: bool,
}

/// Each phase begins only when the one before is over, so that no volume ever has two users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdoptionPhase {
    /// Compose's containers stop. The stack has no port, name or instance yet.
    Stopping,
    /// The stack takes the ports that they held.
    Binding,
    Rolling,
    /// After a failure, the stack's instances stop.
    Withdrawing,
    /// Compose's containers start again.
    Restoring,
    /// The project is Compose's again, and so is the data that the stack's slots had.
    Returned,
}

/// What a node does to Compose's containers. Each can be repeated from any point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handover {
    Take,
    GiveBack,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComposeProject {
    /// In the order in which they would start.
    pub containers: Vec<ComposeContainer>,
    pub volumes: Vec<ReusedVolume>,
}

/// A container of one of the project's services, as it was found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ComposeContainer {
    pub id: String,
    pub name: String,
    pub service: String,
    /// Compose's number for the replica.
    pub number: u32,
    pub image_id: String,
    pub running: bool,
    /// It runs, but is unhealthy or between restarts.
    pub ailing: bool,
    /// The engine's name for it, such as `always`. Empty is none.
    pub restart_policy: String,
    pub restart_retries: u32,
    /// Services, each with whether it has to be healthy first.
    pub depends_on: BTreeMap<String, bool>,
    /// Their names, by where they are mounted.
    pub volumes: BTreeMap<String, String>,
    /// The host's paths that it can write to, by where they are mounted.
    pub binds: BTreeMap<String, String>,
    pub ports: Vec<HeldPort>,
    /// It starts after those of every lower stage, and stops before them.
    pub stage: u32,
    /// Its name while it is stopped, if the file gives its own to an instance.
    pub renamed_to: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldPort {
    pub host: Listen,
    pub target: u16,
    pub transport: Transport,
}

/// A volume that passes between Compose and the stack with its data.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ReusedVolume {
    pub service: ServiceName,
    /// The slot that an anonymous volume belongs to. A named one has none.
    pub slot: Option<SlotNumber>,
    pub target: String,
    /// On the engine.
    pub name: String,
}

impl Adoption {
    pub fn is_under_way(&self) -> bool {
        self.phase != AdoptionPhase::Returned
    }

    /// Whether Compose's containers may be running, and holding the project's ports and names.
    pub fn is_handing_over(&self) -> bool {
        matches!(self.phase, AdoptionPhase::Stopping | AdoptionPhase::Restoring)
    }
}

impl ComposeProject {
    pub fn running(&self) -> impl DoubleEndedIterator<Item = &ComposeContainer> {
        self.containers.iter().filter(|container| container.running)
    }

    pub fn holds(&self, transport: Transport, address: Listen) -> bool {
        let mut ports = self.running().flat_map(|container| &container.ports);
        ports.any(|port| port.transport == transport && port.host.overlaps(address))
    }
}
