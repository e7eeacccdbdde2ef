//! `wait`: follow the latest rollout, whoever started it.

use model::StackName;
use model::api::StackStatus;

use crate::error::{Error, Exit};
use crate::follow::Follower;
use crate::output::Output;
use crate::target::Target;

pub async fn run(stack: &StackName, target: &Target, out: &Output) -> Result<Exit, Error> {
    if target.is_called_by_hook {
        return Err(Error::refused("a hook cannot wait for a rollout, which may be waiting for the hook")
            .hint("`rollwright status` tells how far it is"));
    }
    let status: StackStatus = super::look(&format!("/v1/stacks/{stack}"), target, out).await?;
    let rollout =
        status.rollout.ok_or_else(|| Error::refused(format!("{stack} has no rollout to wait for")))?;
    Ok(Follower { stack, target, out }.wait(rollout.id).await?.conclude(out))
}
