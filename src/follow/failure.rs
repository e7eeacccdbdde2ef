//! What went wrong in a rollout, with the evidence.

use std::time::Duration;

use model::api::{ApiError, LogItem};
use model::rollout::Failure;
use model::{InstanceId, NodeId, StackName};

use crate::client::{Client, ClientError, Outage};
use crate::output::{Line, Output, Style};

/// Further failures mostly repeat these, and get a line each.
const IN_FULL: usize = 3;
const LOG_LINES: usize = 15;
const LOG_LINE_CHARACTERS: usize = 500;
/// The outcome is known by now, so it does not wait long for a daemon that has gone.
const LOG_WITHIN: Duration = Duration::from_secs(10);

pub async fn show(failures: &[Failure], stack: &StackName, client: &Client, out: &Output) {
    for (index, failure) in failures.iter().enumerate() {
        if index <= IN_FULL {
            out.say("");
        }
        out.say(Line::styled(Style::Bad, failure));
        if index >= IN_FULL {
            continue;
        }
        if let Some(probe) = failure.probe_output.as_deref().filter(|probe| !probe.trim().is_empty()) {
            quote("its last probe said:", probe.lines().take(LOG_LINES), out);
        }
        if let Some(instance) = &failure.instance {
            show_log(stack, instance, Some(failure.node), client, out).await;
        }
    }
    if !failures.is_empty() {
        out.say("");
    }
}

/// The last lines of an instance, or of a hook's run. A run is on its slot's node unless `node` says otherwise.
pub async fn show_log(
    stack: &StackName,
    id: &InstanceId,
    node: Option<NodeId>,
    client: &Client,
    out: &Output,
) {
    let (title, nothing) = match id.hook_number() {
        Some(_) => ("the hook's last lines:", "  the hook wrote nothing, or its log is no longer kept."),
        None => ("its last log lines:", "  its log is empty."),
    };
    let log = tokio::time::timeout(LOG_WITHIN, last_lines(stack, id, node, client)).await;
    match log.unwrap_or(Err(ClientError::NotRunning)) {
        Ok(lines) if lines.is_empty() => out.say(nothing),
        Ok(lines) => quote(title, lines.iter().map(String::as_str), out),
        Err(cause) => out.say(format!("  its log cannot be read: {cause}")),
    }
}

fn quote<'a>(title: &str, lines: impl Iterator<Item = &'a str>, out: &Output) {
    out.say(format!("  {title}"));
    for text in lines {
        let cut = if text.chars().count() > LOG_LINE_CHARACTERS { "..." } else { "" };
        let text: String = text.chars().take(LOG_LINE_CHARACTERS).collect();
        out.say(Line::styled(Style::Faint, "  | ").plain(text).and(Style::Faint, cut));
    }
}

async fn last_lines(
    stack: &StackName,
    instance: &InstanceId,
    node: Option<NodeId>,
    client: &Client,
) -> Result<Vec<String>, ClientError> {
    let node = node.map(|node| format!("&node={}", node.0)).unwrap_or_default();
    let path = format!("/v1/stacks/{stack}/logs?gaps=true&instance={instance}&tail={LOG_LINES}{node}");
    let read = async || {
        let (mut lines, mut texts) = (client.lines::<LogItem>(&path).await?, Vec::new());
        while let Some(item) = lines.next().await? {
            match item {
                LogItem::Entry(entry) => texts.push(entry.line.text),
                LogItem::Gap { unreachable } => {
                    return Err(ClientError::Api(ApiError::internal(format!(
                        "node {unreachable} cannot be reached"
                    ))));
                }
            }
        }
        Ok(texts)
    };
    let mut outage = Outage::default();
    loop {
        match read().await {
            Ok(texts) => return Ok(texts),
            Err(error) => outage.bear(error, || ()).await?,
        }
    }
}
