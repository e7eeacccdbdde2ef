//! `down`: stop and remove the stack.

use std::time::Duration;

use model::StackName;
use serde::Deserialize;
use serde_json::json;

use crate::args::Down;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::target::Target;

const MENTION_AFTER: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Answer {
    removed: bool,
}

pub async fn run(stack: &StackName, args: &Down, target: &Target, out: &Output) -> Result<Exit, Error> {
    let work = async {
        let removal = remove(stack, args.volumes, target, out);
        tokio::pin!(removal);
        if let Ok(removed) = tokio::time::timeout(MENTION_AFTER, &mut removal).await {
            return removed;
        }
        out.say(format!("waiting for the instances of {stack} to drain and stop"));
        removal.await
    };
    let removed = Interrupt::listen()?.unless(work).await.unwrap_or_else(|| {
        let again = target.command(Some(stack), if args.volumes { "down --volumes" } else { "down" });
        Err(Error::interrupted(format!("stopped waiting; once begun, the removal of {stack} keeps running"))
            .hint(format!("follow it with: {again}")))
    })?;
    if out.is_json() {
        out.document(&json!({"stack": stack, "removed": removed}));
    } else if removed {
        let data = if args.volumes { " and its data" } else { "; its volumes and any other data are kept" };
        out.say(Line::styled(Style::Good, format!("removed {stack}{data}")));
    } else {
        let data = if args.volumes { ", and no data of it is left" } else { "" };
        out.say(format!("there is no stack named {stack}{data}"));
    }
    Ok(Exit::SUCCESS)
}

/// Whether there was a stack to remove.
pub async fn remove(stack: &StackName, volumes: bool, target: &Target, out: &Output) -> Result<bool, Error> {
    if !super::ensure_unless_unused(target).await? {
        return Ok(false);
    }
    let path = format!("/v1/stacks/{stack}?volumes={volumes}");
    // A request that was cut off may have done the work, so that its repeat finds nothing.
    let mut cut_off = false;
    let delete = async || {
        let answer = target.client.delete::<Answer>(&path).await;
        cut_off |= matches!(answer, Err(ClientError::Lost(_)));
        answer
    };
    Ok(retry(out, delete).await?.removed || cut_off)
}
