//! `node drain`: has a node's slots move away, and waits until none is left that will.

use std::collections::BTreeSet;

use model::NodeName;
use model::api::{Drain, RemainingSlot};
use model::cluster::Availability;

use super::change;
use crate::client::{ClientError, Outage, RECONNECTING};
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

/// So many slots get a line each time, and the rest are counted.
const NAMED: usize = 20;

pub async fn run(
    name: &NodeName,
    no_wait: bool,
    move_stateful: bool,
    target: &Target,
    out: &Output,
) -> Result<Exit, Error> {
    let node = change::set_availability(name, Availability::Drain, move_stateful, target, out).await?;
    // The drain may be waiting for that very hook.
    if no_wait || target.is_called_by_hook {
        return change::conclude(&node, format!("node {name} is being drained"), out);
    }
    let last = follow(name, target, out).await?;
    let (exit, outcome) = outcome(&last);
    if out.is_json() {
        out.document(&last);
        return Ok(exit);
    }
    if exit == Exit::FAILED {
        out.say_all(last.remaining.iter().take(NAMED).map(|slot| describe(slot).into()));
        if !move_stateful && last.remaining.iter().any(|slot| slot.is_stateful) {
            let command = target.command(None, &format!("node drain {name} --move-stateful"));
            let hint = format!("`{command}` starts stateful slots elsewhere, without their data");
            out.say(Line::styled(Style::Strong, "hint: ").plain(hint));
        }
    }
    out.say(Line::styled(if exit == Exit::SUCCESS { Style::Good } else { Style::Bad }, outcome));
    Ok(exit)
}

async fn follow(name: &NodeName, target: &Target, out: &Output) -> Result<Drain, ClientError> {
    let (mut outage, mut told) = (Outage::default(), BTreeSet::new());
    loop {
        let read = async {
            let mut lines = target.client.lines::<Drain>(&format!("/v1/nodes/{name}/drain")).await?;
            while let Some(drain) = lines.next().await? {
                if drain.is_over() {
                    return Ok(drain);
                }
                outage.end();
                let moving = drain.remaining.iter().filter(|slot| !slot.is_stuck && !out.is_json());
                let now: BTreeSet<_> = moving.take(NAMED).map(describe).collect();
                out.say_all(now.difference(&told).map(|line: &String| line.as_str().into()));
                told = now;
            }
            Err(ClientError::ended_early())
        };
        match read.await {
            Ok(last) => return Ok(last),
            Err(error) => outage.bear(error, || out.note(RECONNECTING)).await?,
        }
    }
}

fn describe(slot: &RemainingSlot) -> String {
    format!("{}: {}", slot.stack, slot.why)
}

fn outcome(Drain { node, availability, state, remaining }: &Drain) -> (Exit, String) {
    let count = words::count(u32::try_from(remaining.len()).unwrap_or(u32::MAX), "slot");
    let named = words::list(remaining.iter().take(NAMED).map(|each| format!("{}.{}", each.stack, each.slot)));
    let more = if remaining.len() > NAMED { ", and more" } else { "" };
    match remaining.is_empty() {
        _ if *availability != Availability::Drain => {
            (Exit::SUPERSEDED, format!("the drain of node {node} was called off"))
        }
        true if state.is_ready() => (Exit::SUCCESS, format!("node {node} is drained")),
        true => (
            Exit::SUCCESS,
            format!("node {node} is drained; it is {state}, and stops what it still runs when it returns"),
        ),
        false => (Exit::FAILED, format!("node {node} is not drained, as it keeps {count}: {named}{more}")),
    }
}
