//! A file for each verb.

pub mod action;
pub mod adopt;
pub mod cluster;
pub mod completions;
pub mod config;
pub mod cp;
mod cp_relay;
pub mod daemon;
pub mod daemon_set;
pub mod dashboard;
pub mod diff;
pub mod doctor;
pub mod down;
pub mod eject;
pub mod events;
pub mod exec;
mod exec_stream;
pub mod externals;
mod foresee;
pub mod history;
pub mod images;
pub mod install;
pub mod kube;
pub mod listing;
pub mod logs;
pub mod ls;
pub mod man;
pub mod node;
pub mod operate;
pub mod plan;
pub mod port;
pub mod resolved;
pub mod rollback;
pub mod run;
pub mod scale;
pub mod schema;
mod slots;
pub mod status;
mod stream;
pub mod up;
pub mod wait;
pub mod webhook;

use model::StackName;
use model::api::Accepted;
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
    Ok(follower.submit(no_wait, ask(stack, verb, request, target, out)).await?.conclude(out))
}

/// Sends a command to a stack that exists.
async fn ask(
    stack: &StackName,
    verb: &str,
    request: &impl Serialize,
    target: &Target,
    out: &Output,
) -> Result<Accepted, Error> {
    if !ensure_unless_unused(target).await? {
        return Err(never_deployed(stack));
    }
    let path = format!("/v1/stacks/{stack}/{verb}");
    Ok(retry(out, async || target.client.post(&path, request).await).await?)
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
