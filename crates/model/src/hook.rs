//! Commands that run at points of a slot's life, as the file defines them.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::container::Image;
use crate::{ActionName, Millis};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hooks {
    pub pre_start: Vec<PreStart>,
    pub post_start: Vec<Hook>,
    pub pre_stop: Vec<Hook>,
    pub install: Option<Hook>,
    pub upgrade: Option<Hook>,
    pub config_changed: Option<Hook>,
    pub update_status: Option<UpdateStatus>,
    pub remove: Option<Hook>,
    pub actions: BTreeMap<ActionName, Hook>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    /// Empty only for a `pre_start` in a container, which then runs its image's command.
    pub command: Vec<String>,
    /// On top of the service's.
    pub environment: BTreeMap<String, String>,
    /// For a process, relative to the service's working folder.
    pub working_dir: Option<String>,
    /// This and `privileged` are only for containers.
    pub user: Option<String>,
    pub privileged: bool,
    /// Counts from when it holds its locks.
    pub timeout: Millis,
    pub lock: Lock,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PreStart {
    pub hook: Hook,
    /// `None` is the service's own image, or the host for a process.
    pub image: Option<Image>,
    pub per_replica: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpdateStatus {
    pub hook: Hook,
    pub interval: Millis,
}

/// What a hook keeps from running beside it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lock {
    /// The other hooks of its slot.
    #[default]
    Slot,
    /// Those, and every hook on the node that asks for this lock too.
    Node,
}

/// Names one of a service's hooks. Steps count from 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HookName {
    Install,
    Upgrade,
    PreStart(usize),
    PostStart(usize),
    ConfigChanged,
    UpdateStatus,
    PreStop(usize),
    Remove,
    Action(ActionName),
}

impl Hook {
    pub fn new(command: Vec<String>, timeout: Millis) -> Self {
        Self {
            command,
            environment: BTreeMap::new(),
            working_dir: None,
            user: None,
            privileged: false,
            timeout,
            lock: Lock::Slot,
        }
    }
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn get(&self, name: &HookName) -> Option<&Hook> {
        match name {
            HookName::Install => self.install.as_ref(),
            HookName::Upgrade => self.upgrade.as_ref(),
            HookName::PreStart(step) => self.pre_start.get(*step).map(|step| &step.hook),
            HookName::PostStart(step) => self.post_start.get(*step),
            HookName::ConfigChanged => self.config_changed.as_ref(),
            HookName::UpdateStatus => self.update_status.as_ref().map(|status| &status.hook),
            HookName::PreStop(step) => self.pre_stop.get(*step),
            HookName::Remove => self.remove.as_ref(),
            HookName::Action(action) => self.actions.get(action),
        }
    }

    /// Whether a `pre_start` step runs once for the whole service.
    pub fn has_service_steps(&self) -> bool {
        self.pre_start.iter().any(|step| !step.per_replica)
    }
}

impl HookName {
    /// Its key in the file, and the value of `ROLLWRIGHT_HOOK`.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::PreStart(_) => "pre_start",
            Self::PostStart(_) => "post_start",
            Self::ConfigChanged => "config_changed",
            Self::UpdateStatus => "update_status",
            Self::PreStop(_) => "pre_stop",
            Self::Remove => "remove",
            Self::Action(_) => "action",
        }
    }
}

/// "install hook", "pre_start step 2", "action backup".
impl fmt::Display for HookName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PreStart(step) | Self::PostStart(step) | Self::PreStop(step) => {
                write!(f, "{} step {}", self.key(), step + 1)
            }
            Self::Action(action) => write!(f, "action {action}"),
            _ => write!(f, "{} hook", self.key()),
        }
    }
}
