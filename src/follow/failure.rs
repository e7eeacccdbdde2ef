//! What went wrong in a rollout, with the evidence.

use std::time::Duration;

use model::api::LogLine;
use model::rollout::Failure;
use model::{InstanceId, StackName};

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
        let Some(instance) = &failure.instance else { continue };
        let log = tokio::time::timeout(LOG_WITHIN, last_lines(stack, instance, client)).await;
        match log.unwrap_or(Err(ClientError::NotRunning)) {
            Ok(lines) if lines.is_empty() => out.say("  its log is empty."),
            Ok(lines) => quote("its last log lines:", lines.iter().map(String::as_str), out),
            Err(cause) => out.say(format!("  its log cannot be read: {cause}")),
        }
    }
    if !failures.is_empty() {
        out.say("");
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
    client: &Client,
) -> Result<Vec<String>, ClientError> {
    let path = format!("/v1/stacks/{stack}/logs?instance={instance}&tail={LOG_LINES}");
    let read = async || {
        let (mut lines, mut texts) = (client.lines::<LogLine>(&path).await?, Vec::new());
        while let Some(line) = lines.next().await? {
            texts.push(line.text);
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
