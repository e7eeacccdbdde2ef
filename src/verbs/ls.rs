//! `ls`: every stack of the daemon.

use model::api::StackSummary;

use crate::client::retry;
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, table, words};
use crate::target::Target;

pub async fn run(target: &Target, out: &Output) -> Result<Exit, Error> {
    let stacks: Vec<StackSummary> = match launch::find(target).await? {
        Some(_) => retry(out, async || target.client.get("/v1/stacks").await).await?,
        None if target.is_unused() => Vec::new(),
        None => return Err(target.no_daemon()),
    };
    if out.is_json() {
        out.document(&stacks);
        return Ok(Exit::SUCCESS);
    }
    out.say_all(table(&["STACK", "REVISION", "SERVICES", "READY", "LATEST ROLLOUT"], stacks.iter().map(row)));
    for summary in &stacks {
        summary.problems.iter().for_each(|problem| out.warn(&format!("{}: {problem}", summary.stack)));
    }
    Ok(Exit::SUCCESS)
}

fn row(summary: &StackSummary) -> Vec<Line> {
    vec![
        summary.stack.as_str().into(),
        words::or_dash(summary.revision).into(),
        summary.services.into(),
        words::fraction(summary.ready, summary.replicas),
        summary.state.map_or_else(
            || "-".into(),
            |state| Line::styled(words::state_style(state, summary.exit_code), state),
        ),
    ]
}
