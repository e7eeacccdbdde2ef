//! `restart`, `start` and `stop`, which are rollouts; and `pause`, `resume` and `abort`, which steer one.

use model::StackName;
use model::api::{Accepted, SlotsRequest, StackStatus};
use model::rollout::RolloutKind;
use serde_json::json;

use crate::args::Slots;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::follow::{Follower, request_id};
use crate::output::Output;
use crate::target::Target;

pub async fn slots(
    kind: RolloutKind,
    stack: &StackName,
    args: &Slots,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let request =
        SlotsRequest { request: request_id(), services: args.services.clone(), slots: args.slots.clone() };
    super::change(Follower { stack, target, out }, &kind.to_string(), &request, args.no_wait).await
}

pub async fn resume(stack: &StackName, no_wait: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    super::change(Follower { stack, target, out }, "resume", &json!({}), no_wait).await
}

/// `pause` or `abort`. Nothing goes on after them, so there is nothing to wait for.
pub async fn halt(verb: &str, stack: &StackName, target: &Target, out: &Output) -> Result<Exit, Error> {
    if !super::ensure_unless_unused(target).await? {
        return Err(super::never_deployed(stack));
    }
    let path = format!("/v1/stacks/{stack}/{verb}");
    retry(out, async || target.client.post::<Accepted>(&path, &json!({})).await).await?;
    let status: StackStatus = retry(out, async || target.client.status(stack, false).await).await?;
    if out.is_json() {
        out.document(&status);
    } else {
        out.say_all(status.rollout.map(|rollout| rollout.summary.into()));
    }
    Ok(Exit::SUCCESS)
}
