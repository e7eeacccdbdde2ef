//! `cluster confirm`: a restored store takes over.

use manager::Confirmed;
use model::StackName;
use model::api::StackSummary;
use serde_json::json;

use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::Output;
use crate::target::Target;

pub async fn run(mut stacks: Vec<StackName>, target: &Target, out: &Output) -> Result<Exit, Error> {
    if target.is_unused() {
        return Err(target.no_daemon());
    }
    launch::ensure(target).await?;
    let is_all = stacks.is_empty();
    if is_all {
        let listed: Vec<StackSummary> = retry(out, async || target.client.get("/v1/stacks").await).await?;
        stacks.extend(listed.into_iter().map(|summary| summary.stack));
    }
    let mut answers = Vec::new();
    for stack in stacks {
        let ask = async || target.client.post(&format!("/v1/cluster/confirm/{stack}"), &json!({})).await;
        let answer: Confirmed = match retry(out, ask).await {
            // A stack that the backup does not know is no reason to leave the others as they are.
            Err(ClientError::Api(error)) if is_all && error.kind == model::api::ErrorKind::Refused => {
                out.warn(&format!("{}; {}", error.message, error.hint.unwrap_or_default()));
                continue;
            }
            answer => answer?,
        };
        if !out.is_json() {
            out.say(match (answer.confirmed, answer.rollout) {
                (false, _) => format!("{stack} has nothing to confirm"),
                (true, None) => format!("{stack} follows the store again, and keeps its instances"),
                (true, Some(id)) => {
                    format!(
                        "{stack} follows the store again; `rollwright -p {stack} wait` follows rollout {id}"
                    )
                }
            });
        }
        answers.push(answer);
    }
    if out.is_json() {
        out.document(&answers);
    }
    Ok(Exit::SUCCESS)
}
