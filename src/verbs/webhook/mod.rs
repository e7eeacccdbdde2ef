//! `webhook`: who is told of rollouts.

mod input;

use std::collections::BTreeSet;

use model::names::WebhookName;
use model::webhook::{WebhookAttempt, WebhookEvent, WebhookSummary};
use model::{Millis, Timestamp};
use serde_json::json;

use crate::args::Common;
use crate::args::webhook::{Add, WebhookVerb};
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::launch;
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

const ALL: &str = "/v1/webhooks";

pub async fn run(common: &Common, verb: WebhookVerb, target: &Target, out: &Output) -> Result<Exit, Error> {
    match verb {
        WebhookVerb::Add(args) => add(common, &args, target, out).await,
        WebhookVerb::Ls { quiet } => list(quiet, target, out).await,
        WebhookVerb::Rm { name } => remove(&name, target, out).await,
        WebhookVerb::Test { name } => test(&name, target, out).await,
    }
}

async fn add(common: &Common, args: &Add, target: &Target, out: &Output) -> Result<Exit, Error> {
    // The receiver would hear of stacks that it was not meant to.
    if let Some(name) = common.project_name.as_ref().filter(|_| args.stacks.is_empty()) {
        return Err(Error::refused("-p does not choose a webhook's stacks")
            .hint(format!("write `--stack {name}` for only that one, or leave -p out for every stack")));
    }
    let (path, request) = (format!("{ALL}/{}", args.name), input::request(args, out)?);
    launch::ci::ensure_daemon(target, out).await?;
    let made: WebhookSummary = retry(out, async || target.client.post(&path, &request).await).await?;
    if out.is_json() {
        out.document(&made);
        return Ok(Exit::SUCCESS);
    }
    let events = events(&made.events).map_or("every event".to_owned(), |some| format!("the events {some}"));
    let stacks = if made.stacks.is_empty() { "every stack".to_owned() } else { words::list(&made.stacks) };
    let signed = if made.signed { ", signed" } else { "" };
    out.say(format!("webhook {} sends {events} of {stacks} to {}{signed}", made.name, made.receiver));
    Ok(Exit::SUCCESS)
}

/// As `--on` takes them. `None` is all.
fn events(chosen: &BTreeSet<WebhookEvent>) -> Option<String> {
    let has_all_endings = WebhookEvent::ALL.iter().all(|event| !event.is_ending() || chosen.contains(event));
    let named = chosen.iter().filter(|event| !(has_all_endings && event.is_ending()));
    let words: Vec<_> = named.map(|event| event.as_str()).chain(has_all_endings.then_some("ended")).collect();
    (!words.is_empty()).then(|| words.join(","))
}

async fn list(quiet: bool, target: &Target, out: &Output) -> Result<Exit, Error> {
    let all: Vec<WebhookSummary> = match launch::find(target).await? {
        Some(_) => retry(out, async || target.client.get(ALL).await).await?,
        None if target.is_unused() => Vec::new(),
        None => return Err(target.no_daemon()),
    };
    if out.is_json() {
        out.document(&all);
    } else if quiet {
        out.say_all(all.iter().map(|one| one.name.as_str().into()));
    } else {
        let header = ["NAME", "URL", "STACKS", "EVENTS", "DELIVERED", "PENDING", "DROPPED", "LAST ATTEMPT"];
        out.say_all(table(&header, all.iter().map(row)));
    }
    Ok(Exit::SUCCESS)
}

fn row(one: &WebhookSummary) -> Vec<Line> {
    let stacks: Vec<_> = one.stacks.iter().map(|stack| stack.as_str()).collect();
    let count = |count: u64, style| Line::styled(if count > 0 { style } else { Style::Plain }, count);
    let last = one.last_attempt.as_ref().map_or("-".into(), |attempt| {
        let style = if attempt.delivered { Style::Good } else { Style::Bad };
        Line::styled(style, &attempt.result).plain(format!(", {}", words::ago(attempt.at)))
    });
    let wait = one.retry_at.map(|at| at.since(Timestamp::now())).filter(|wait| *wait > Millis::ZERO);
    let next = wait.map(|wait| format!("; again in {}", Millis::seconds(wait.0.div_ceil(1000))));
    vec![
        one.name.as_str().into(),
        one.receiver.as_str().into(),
        if stacks.is_empty() { "all".into() } else { stacks.join(",").into() },
        events(&one.events).as_deref().unwrap_or("all").into(),
        count(one.delivered, Style::Plain),
        count(one.pending, Style::Warning),
        count(one.dropped, Style::Bad),
        last.plain(next.unwrap_or_default()),
    ]
}

/// The path of a webhook, once there is a daemon to ask about it.
async fn existing(name: &WebhookName, target: &Target) -> Result<String, Error> {
    match super::ensure_unless_unused(target).await? {
        true => Ok(format!("{ALL}/{name}")),
        false => Err(Error::refused(format!("there is no webhook {name}"))),
    }
}

async fn remove(name: &WebhookName, target: &Target, out: &Output) -> Result<Exit, Error> {
    let (path, mut may_have_acted) = (existing(name, target).await?, false);
    let request = async || match target.client.delete::<WebhookSummary>(&path).await {
        Ok(gone) => Ok(gone.pending),
        Err(error) if error.is_not_found() && may_have_acted => Ok(0),
        Err(error) => {
            may_have_acted |= matches!(error, ClientError::Lost(_));
            Err(error)
        }
    };
    let pending = retry(out, request).await?;
    if out.is_json() {
        out.document(&json!({"name": name, "discarded": pending}));
    } else if pending > 0 {
        let events = words::count(u32::try_from(pending).unwrap_or(u32::MAX), "event");
        out.say(format!("removed the webhook {name}, and the {events} that it had yet to deliver"));
    } else {
        out.say(format!("removed the webhook {name}"));
    }
    Ok(Exit::SUCCESS)
}

async fn test(name: &WebhookName, target: &Target, out: &Output) -> Result<Exit, Error> {
    let path = format!("{}/test", existing(name, target).await?);
    let attempt: WebhookAttempt = retry(out, async || target.client.post(&path, &json!({})).await).await?;
    if out.is_json() {
        out.document(&attempt);
    } else if attempt.delivered {
        out.say(Line::styled(Style::Good, format!("{name} took the test message: {}", attempt.result)));
    } else {
        out.say(Line::styled(
            Style::Bad,
            format!("{name} did not take the test message: {}", attempt.result),
        ));
    }
    Ok(if attempt.delivered { Exit::SUCCESS } else { Exit::FAILED })
}
