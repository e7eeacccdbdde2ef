//! Takes a person's word that the stored state of a stack replaces what its nodes run.

use model::api::{ApiError, ErrorKind};
use model::{RolloutId, StackName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::pass::Means;
use crate::tracked::Tracked;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Confirmed {
    pub stack: StackName,
    /// False if no node was ahead of the store.
    pub confirmed: bool,
    /// The one that brings the slots to the stored revision, unless they all match it.
    pub rollout: Option<RolloutId>,
}

impl Tracked {
    pub(crate) fn confirm(&mut self, means: &mut Means) -> Result<Confirmed, ApiError> {
        let stack = self.state.stack.name.clone();
        // Just after a restore, the nodes that are ahead may not have found the manager yet.
        if let Some(silent) = means.nodes.all().find(|member| !member.is_heard() && !member.is_down()) {
            let why = format!("node {} is silent, and not yet counted as down", silent.record.name);
            return Err(ApiError::new(ErrorKind::Unavailable, why));
        }
        if !self.exists() {
            return Err(ApiError::new(ErrorKind::NotFound, format!("there is no stack {stack}")));
        }
        let (rollout, steps) = planner::confirm(&mut self.state, &self.heard, means.nodes.now())?;
        if !steps.is_empty() {
            self.needs_pass = true;
            self.save(means, &steps)?;
        }
        Ok(Confirmed { stack, confirmed: !steps.is_empty(), rollout })
    }
}
