//! `down`: stop and remove the stack.

use std::time::Duration;

use model::api::Removed;
use model::{Millis, StackName};
use serde_json::json;

use super::listing::all_one_offs;
use crate::args::Down;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

const MENTION_AFTER: Duration = Duration::from_secs(2);

pub async fn run(stack: &StackName, args: &Down, target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut one_offs = Vec::new();
    let work = async {
        let removal = async {
            if super::ensure_unless_unused(target).await? {
                one_offs.extend(all_one_offs(stack, target).await.into_iter().map(|one| one.name));
            }
            remove(stack, args.volumes, args.timeout.grace, target, out).await
        };
        tokio::pin!(removal);
        if let Ok(removed) = tokio::time::timeout(MENTION_AFTER, &mut removal).await {
            return removed;
        }
        out.say(format!("waiting for the instances of {stack} to drain and stop"));
        removal.await
    };
    let Removed { removed, warnings } = Interrupt::listen()?.unless(work).await.unwrap_or_else(|| {
        let again = target.command(Some(stack), if args.volumes { "down --volumes" } else { "down" });
        Err(Error::interrupted(format!("stopped waiting; once begun, the removal of {stack} keeps running"))
            .hint(format!("follow it with: {again}")))
    })?;
    warnings.iter().for_each(|warning| out.warn(warning));
    if out.is_json() {
        out.document(
            &json!({"stack": stack, "removed": removed, "one_offs": one_offs, "warnings": warnings}),
        );
    } else if removed && target.is_called_by_hook {
        out.say(format!("the removal of {stack} is under way; a hook does not wait for it"));
    } else if removed {
        let data = if args.volumes { " and its data" } else { "; its volumes and any other data are kept" };
        out.say(Line::styled(Style::Good, format!("removed {stack}{data}")));
    } else {
        let data = if args.volumes { ", and no data of it is left" } else { "" };
        out.say(match words::list(&one_offs) {
            names if names.is_empty() => format!("there is no stack named {stack}{data}"),
            names => format!("removed {names}; {stack} had only one-offs{data}"),
        });
    }
    Ok(Exit::SUCCESS)
}

pub async fn remove(
    stack: &StackName,
    volumes: bool,
    stop_grace: Option<Millis>,
    target: &Target,
    out: &Output,
) -> Result<Removed, Error> {
    if !super::ensure_unless_unused(target).await? {
        return Ok(Removed::default());
    }
    let grace = stop_grace.map(|grace| format!("&stop_grace={}", grace.0)).unwrap_or_default();
    let path = format!("/v1/stacks/{stack}?volumes={volumes}{grace}&wait={}", !target.is_called_by_hook);
    // A request that was cut off may have done the work, so that its repeat finds nothing.
    let mut cut_off = false;
    let delete = async || {
        let answer = target.client.delete::<Removed>(&path).await;
        cut_off |= matches!(answer, Err(ClientError::Lost(_)));
        answer
    };
    let answer = retry(out, delete).await?;
    Ok(Removed { removed: answer.removed || cut_off, ..answer })
}
