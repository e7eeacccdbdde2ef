//! What a button asks for.

use std::fmt;

use model::api::{Accepted, ApiError, PromoteRequest, RollbackRequest, StackStatus};
use model::{RevisionNumber, RolloutId, ServiceName, StackName, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Daemon;

/// Shown as JSON, which the button carries and the script posts back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub stack: StackName,
    /// The latest one that the page showed. Once there is a newer one, the order is refused.
    pub rollout: RolloutId,
    /// When that one began.
    pub started_at: Option<Timestamp>,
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
        self.refuse_stale(daemon).await?;
        let Self { stack, rollout, verb, .. } = self;
        let path = |verb: &str| format!("/v1/stacks/{stack}/{verb}?rollout={rollout}");
        let steer = async |verb| daemon.post::<Accepted>(&path(verb), &()).await;
        match verb {
            Verb::Pause => steer("pause").await.map(|_| format!("Paused rollout {rollout}.")),
            Verb::Resume => steer("resume").await.map(|_| format!("Resumed rollout {rollout}.")),
            Verb::Abort => steer("abort").await.map(|_| format!("Aborted rollout {rollout}.")),
            Verb::Promote { service, step, all } => {
                let services = service.iter().cloned().collect();
                let request = PromoteRequest { request: None, services, all: *all, step: *step };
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

    /// Refuses what the daemon would accept, but is not what the person read.
    async fn refuse_stale(&self, daemon: &impl Daemon) -> Result<(), ApiError> {
        let Self { stack, rollout, started_at, verb } = self;
        let status: StackStatus = daemon.get(&format!("/v1/stacks/{stack}?warnings=false")).await?;
        match status.rollout.filter(|latest| latest.id == *rollout) {
            // Ids start again after a `down`.
            Some(latest) if started_at.is_some_and(|seen| seen != latest.started_at) => {
                Err(ApiError::refused(format!(
                    "{stack} has been taken down and deployed anew, so this is another rollout {rollout}"
                )))
            }
            // The daemon lets `resume` join a rollout that has ended, to learn its outcome.
            Some(latest) if *verb == Verb::Resume && latest.state.is_final() => {
                Err(ApiError::refused(format!("rollout {rollout} has ended")).hint(latest.summary))
            }
            _ => Ok(()),
        }
    }
}
