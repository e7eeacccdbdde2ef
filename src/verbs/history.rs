//! `history`: the revisions that are kept, and the rollouts between them.

use model::StackName;
use model::api::{History, RevisionSummary, RolloutStatus};

use crate::error::{Error, Exit};
use crate::output::{Line, Output, table, words};
use crate::target::Target;

pub async fn run(stack: &StackName, target: &Target, out: &Output) -> Result<Exit, Error> {
    let history: History = super::look(&format!("/v1/stacks/{stack}/history"), target, out).await?;
    if out.is_json() {
        out.document(&history);
    } else {
        let revisions = history.revisions.iter().map(revision_row);
        out.say_all(table(&["REVISION", "CREATED", "STANDING", "CHANGED"], revisions));
        out.say("");
        let header = ["ROLLOUT", "STARTED", "KIND", "REVISIONS", "STATE", "TOOK", "REASON"];
        out.say_all(table(&header, history.rollouts.iter().map(rollout_row)));
    }
    Ok(Exit::SUCCESS)
}

fn revision_row(revision: &RevisionSummary) -> Vec<Line> {
    let (style, standing) = model::words::standing(revision);
    let created = words::date_and_time(revision.created_at);
    vec![
        revision.revision.into(),
        created.into(),
        Line::styled(style, standing),
        words::list(&revision.changed).into(),
    ]
}

fn rollout_row(rollout: &RolloutStatus) -> Vec<Line> {
    let from = rollout.from.filter(|&from| from != rollout.to).map(|from| format!("{from} -> "));
    vec![
        rollout.id.into(),
        words::date_and_time(rollout.started_at).into(),
        rollout.kind.into(),
        format!("{}{}", from.unwrap_or_default(), rollout.to).into(),
        Line::styled(words::state_style(rollout.state, rollout.exit_code), rollout.state),
        words::or_dash(rollout.stopped_at.map(|at| at.since(rollout.started_at))).into(),
        rollout.reason.as_deref().unwrap_or_default().into(),
    ]
}
