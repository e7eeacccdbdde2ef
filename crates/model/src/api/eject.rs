//! Handing a stack back to Docker Compose.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::StackName;
use crate::adoption::ReusedVolume;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EjectRequest {
    /// Only says what it would do.
    pub dry_run: bool,
    /// Goes ahead in spite of the obstacles.
    pub force: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Ejection {
    pub stack: StackName,
    /// False for a dry run.
    pub ejected: bool,
    /// What Compose cannot run as the stack has it.
    pub obstacles: Vec<String>,
    pub volumes: Vec<ReusedVolume>,
    /// The `pre_stop` hooks that failed on the way.
    pub warnings: Vec<String>,
}
