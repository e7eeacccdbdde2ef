//! `diff`: what sets two kept revisions apart.

use model::api::{Change, Difference};
use model::{RevisionNumber, StackName};

use crate::args::Diff;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style};
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Diff, target: &Target, out: &Output) -> Result<Exit, Error> {
    let pair = |key, number: Option<RevisionNumber>| number.map(|number| format!("{key}={number}"));
    let query: Vec<_> = [pair("from", args.from), pair("to", args.to)].into_iter().flatten().collect();
    let path = format!("/v1/stacks/{stack}/diff?{}", query.join("&"));
    let difference: Difference = super::look(&path, target, out).await?;
    if out.is_json() {
        out.document(&difference);
    } else {
        out.say_all(describe(&difference, args.from.is_some()));
    }
    Ok(Exit::SUCCESS)
}

fn describe(difference: &Difference, is_from_given: bool) -> Vec<Line> {
    let Difference { stack, from, to, services, differences } = difference;
    if from == to && !is_from_given {
        return vec![format!("{stack} keeps no revision before {to}").into()];
    }
    if services.is_empty() && differences.is_empty() {
        return vec![format!("revisions {from} and {to} of {stack} are the same").into()];
    }
    let mut lines = vec![Line::styled(Style::Strong, format!("{stack}: from revision {from} to {to}"))];
    lines.extend(differences.iter().map(|each| format!("  {each}").into()));
    for service in services {
        let (style, word) = match service.change {
            Change::Added => (Style::Good, "added"),
            Change::Removed => (Style::Bad, "removed"),
            Change::Changed => (Style::Warning, "changed"),
        };
        lines.push(Line::styled(style, format!("{}: {word}", service.name)));
        lines.extend(service.differences.iter().map(|each| format!("  {each}").into()));
    }
    lines
}
