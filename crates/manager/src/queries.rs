//! Asks Prometheus, outside the control loop: before a rollout whether its queries are sound, and during one
//! what they give.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use model::api::{ApiError, CanaryPart};
use model::canary::{CheckProbe, Query};
use model::trial::CheckRun;
use model::{Millis, ServiceName};
use planner::Proposal;
use tokio::sync::Semaphore;

use crate::canaries;
use crate::control::Inbox;
use crate::link::Task;

const AT_ONCE: usize = 16;
/// For all queries of a command together. The command line waits a minute for its answer.
const VALIDATE_WITHIN: Millis = Millis::seconds(30);

pub(crate) struct Querier {
    control: Inbox,
    turns: Arc<Semaphore>,
}

impl Querier {
    pub fn new(control: Inbox) -> Self {
        Self { control, turns: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    /// The result comes to the control loop as a message.
    pub fn ask(&self, run: CheckRun, query: Query) -> Task {
        let (control, turns) = (self.control.clone(), self.turns.clone());
        Task::spawn(async move {
            let _turn = turns.acquire().await;
            let result = prometheus::check(&query).await;
            control.post(move |control| control.answered(run, result)).await;
        })
    }
}

/// A query that a rollout would rely on, as that rollout would ask it.
pub(crate) struct Planned {
    service: ServiceName,
    index: usize,
    name: String,
    query: Query,
}

pub(crate) fn planned(proposal: &Proposal) -> Vec<Planned> {
    let (plan, mut planned) = (&proposal.plan, Vec::new());
    for (service, canary) in canaries::on_trial(proposal) {
        for (index, check) in canary.checks.iter().enumerate() {
            if let CheckProbe::Prometheus(query) = &check.probe {
                let query = query.filled(&plan.stack, service, plan.to, plan.from.unwrap_or(plan.to));
                planned.push(Planned { service: service.clone(), index, name: check.name.clone(), query });
            }
        }
    }
    planned
}

/// Refuses the first that could never pass.
pub(crate) async fn validate(planned: Vec<Planned>) -> Result<(), ApiError> {
    let until = tokio::time::Instant::now() + VALIDATE_WITHIN.into();
    let one = |Planned { service, index, name, query }| async move {
        let validated = tokio::time::timeout_at(until, prometheus::validate(&query)).await;
        let validated = validated.unwrap_or_else(|_| {
            let message = format!("Prometheus did not answer the stack's queries within {VALIDATE_WITHIN}");
            Err(prometheus::Invalid { message, hint: "make them cheaper, such as with recording rules" })
        });
        validated.map_err(|invalid| {
            let error = ApiError::refused(format!("the check {name} of {service} cannot work: {invalid}"));
            error.hint(invalid.hint).about_canary(&service, CanaryPart::Check(index))
        })
    };
    stream::iter(planned).map(one).buffered(AT_ONCE).try_collect().await
}
