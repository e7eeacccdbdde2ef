//! A file for each verb.

pub mod config;
pub mod daemon;
pub mod down;
pub mod events;
pub mod exec;
pub mod history;
pub mod logs;
pub mod ls;
pub mod operate;
pub mod plan;
pub mod rollback;
pub mod scale;
pub mod status;
mod stream;
pub mod up;
pub mod wait;

use model::StackName;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::retry;
use crate::error::{Error, Exit};
use crate::follow::Follower;
use crate::launch;
use crate::output::Output;
use crate::target::Target;

/// Asks a running daemon one question.
async fn look<T: DeserializeOwned>(path: &str, target: &Target, out: &Output) -> Result<T, Error> {
    launch::require(target).await?;
    Ok(retry(out, async || target.client.get(path).await).await?)
}

/// Asks for a rollout of a stack that exists, and follows it.
async fn change(
    follower: Follower<'_>,
    verb: &str,
    request: &impl Serialize,
    no_wait: bool,
) -> Result<Exit, Error> {
    let Follower { stack, target, out } = follower;
    let submit = async {
        if !ensure_unless_unused(target).await? {
            return Err(never_deployed(stack));
        }
        let path = format!("/v1/stacks/{stack}/{verb}");
        Ok(retry(out, async || target.client.post(&path, request).await).await?)
    };
    Ok(follower.submit(no_wait, submit).await?.conclude(out))
}

/// Whether a daemon runs now. None is started for a data folder that can hold no stack.
async fn ensure_unless_unused(target: &Target) -> Result<bool, Error> {
    if launch::find(target).await?.is_none() {
        if target.is_unused() {
            return Ok(false);
        }
        launch::start(target).await?;
    }
    Ok(true)
}

fn never_deployed(stack: &StackName) -> Error {
    Error::refused(format!(
        "there is no stack named {stack}: nothing has been deployed with this data folder"
    ))
    .hint("deploy it with `rollwright up`, or check --data-dir")
}
