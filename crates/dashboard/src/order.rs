//! What a button asks for.

use std::fmt;

use model::api::{Accepted, ApiError, PromoteRequest, RollbackRequest, StackStatus};
use model::{RevisionNumber, RolloutId, ServiceName, StackName};
use serde::{Deserialize, Serialize};

use crate::Daemon;

/// Shown as JSON, which the button carries and the script posts back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub stack: StackName,
    /// The latest one that the page showed. Once there is a newer one, the order is refused.
    pub rollout: RolloutId,
    pub verb: Verb,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Verb {
    Pause,
    Resume,
    Abort,
    Promote {
        /// `None` is every one that can be promoted.
        service: Option<ServiceName>,
        /// The step that the page showed.
        step: Option<u32>,
        /// Skips the remaining steps too.
        all: bool,
    },
    Rollback {
        revision: Option<RevisionNumber>,
    },
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Order {
    /// Returns what to tell the person. It is sent once: a person decides whether to try again.
    pub(crate) async fn carry_out(&self, daemon: &impl Daemon) -> Result<String, ApiError> {
        let Self { stack, rollout, verb } = self;
        let path = |verb: &str| format!("/v1/stacks/{stack}/{verb}?rollout={rollout}");
        let steer = async |verb| daemon.post::<Accepted>(&path(verb), &()).await;
        match verb {
            Verb::Pause => steer("pause").await.map(|_| format!("Paused rollout {rollout}.")),
            Verb::Resume => steer("resume").await.map(|_| format!("Resumed rollout {rollout}.")),
            Verb::Abort => steer("abort").await.map(|_| format!("Aborted rollout {rollout}.")),
            Verb::Promote { service, step, all } => {
                if let Some(step) = *step {
                    let status = daemon.get(&format!("/v1/stacks/{stack}?warnings=false")).await?;
                    self.require_step(&status, service.as_ref(), step)?;
                }
                let request =
                    PromoteRequest { request: None, services: service.iter().cloned().collect(), all: *all };
                daemon.post::<Accepted>(&path("promote"), &request).await?;
                Ok(format!("Promoted {}.", service.as_ref().map_or("the canary", ServiceName::as_str)))
            }
            Verb::Rollback { revision } => {
                let request = RollbackRequest { request: None, revision: *revision };
                let Accepted { rollout, plan } = daemon.post(&path("rollback"), &request).await?;
                Ok(match rollout {
                    Some(id) => format!("Rollout {id} takes {stack} to revision {}.", plan.to),
                    None => format!("{stack} is on revision {} already.", plan.to),
                })
            }
        }
    }

    /// Two people who promote the same step must not pass two. Any other mismatch is the daemon's to refuse.
    fn require_step(
        &self,
        status: &StackStatus,
        service: Option<&ServiceName>,
        seen: u32,
    ) -> Result<(), ApiError> {
        let rollout = status.rollout.iter().filter(|latest| latest.id == self.rollout);
        let mut meant = rollout
            .flat_map(|latest| &latest.services)
            .filter(|each| service.is_none_or(|name| *name == each.name));
        let moved = meant
            .find_map(|each| Some((&each.name, each.canary.as_ref()?.step.filter(|&step| step > seen)?)));
        moved.map_or(Ok(()), |(name, step)| {
            Err(ApiError::refused(format!(
                "this was meant for step {seen}, but {name} is now at step {step}"
            )))
        })
    }
}
