//! `restart`, `start` and `stop`, which are rollouts; and `pause`, `resume`, `promote` and `abort`, which steer one.

use model::StackName;
use model::api::{PromoteRequest, SlotsRequest, StackStatus};
use model::rollout::RolloutKind;
use serde::Serialize;
use serde_json::json;

use crate::args::{Promote, Slots};
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::follow::{Follower, request_id};
use crate::output::{Line, Output, Style};
use crate::target::Target;

pub async fn slots(
    kind: RolloutKind,
    stack: &StackName,
    args: &Slots,
    stop_grace: Option<model::Millis>,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let request = SlotsRequest {
        request: request_id(),
        services: args.services.clone(),
        slots: args.slots.clone(),
        stop_grace,
    };
    super::change(Follower { stack, target, out }, &kind.to_string(), &request, args.no_wait).await
}

pub async fn resume(stack: &StackName, no_wait: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    go_on(Follower { stack, target, out }, "resume", &json!({}), no_wait).await
}

pub async fn promote(
    stack: &StackName,
    args: &Promote,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let request =
        PromoteRequest { request: request_id(), services: args.services.clone(), all: args.all, step: None };
    go_on(Follower { stack, target, out }, "promote", &request, args.no_wait).await
}

/// Lets the rollout go on, and follows it.
async fn go_on(
    follower: Follower<'_>,
    verb: &str,
    request: &impl Serialize,
    no_wait: bool,
) -> Result<Exit, Error> {
    let Follower { stack, target, out } = follower;
    let submit = async {
        let mut accepted = super::ask(stack, verb, request, target, out).await?;
        // The plan's heading would name the revision that the rollout set out for, also on its way back.
        accepted.plan.changes = false;
        match (accepted.plan.joins.take(), accepted.rollout) {
            (Some(id), _) => out.say(Line::styled(Style::Strong, format!("{stack}: {verb} rollout {id}"))),
            (None, Some(id)) => out.say(format!("nothing to {verb}: rollout {id} has already ended")),
            (None, None) => {}
        }
        Ok(accepted)
    };
    Ok(follower.submit(no_wait, submit).await?.conclude(out))
}

/// `pause` or `abort`. Nothing goes on after them, so there is nothing to wait for.
pub async fn halt(verb: &str, stack: &StackName, target: &Target, out: &Output) -> Result<Exit, Error> {
    super::ask(stack, verb, &json!({}), target, out).await?;
    let status: StackStatus = retry(out, async || target.client.status(stack, false).await).await?;
    if out.is_json() {
        out.document(&status);
    } else {
        out.say_all(status.rollout.map(|rollout| rollout.summary.into()));
    }
    Ok(Exit::SUCCESS)
}
