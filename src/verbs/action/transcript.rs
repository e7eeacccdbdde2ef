//! An action's output: each line once, on the stream that it was written to.

use std::convert::Infallible;

use model::api::{ApiError, ErrorKind, LogItem, LogLine, Seen, Stream};
use model::{InstanceId, Timestamp};
use serde::Serialize;

use crate::client::{ClientError, Outage, retry};
use crate::output::Output;
use crate::target::Target;

/// A log drops nothing before it holds 5 MiB, and a reader that has missed lines has seen that much.
const SURELY_WHOLE_BYTES: usize = 4 << 20;
/// What a log adds to each line.
const STAMP_BYTES: usize = 17;

/// Filled only for JSON output.
#[derive(Default, Serialize)]
pub struct Captured {
    stdout: String,
    stderr: String,
    may_be_incomplete: bool,
}

pub struct Transcript<'a> {
    run: InstanceId,
    target: &'a Target,
    out: &'a Output,
    seen: Seen,
    logged_bytes: usize,
    captured: Captured,
}

impl<'a> Transcript<'a> {
    pub fn new(run: InstanceId, target: &'a Target, out: &'a Output) -> Self {
        Self { run, target, out, seen: Seen::default(), logged_bytes: 0, captured: Captured::default() }
    }

    /// Shows lines as they come, until it is dropped. What it misses is left to `finish`.
    pub async fn follow(&mut self) -> Infallible {
        let mut outage = Outage::default();
        // JSON takes only what the log keeps, which bounds it.
        while !self.out.is_json() {
            let error = self.read(true).await.err().unwrap_or_else(ClientError::ended_early);
            if outage.bear(error, || ()).await.is_err() {
                break;
            }
        }
        std::future::pending().await
    }

    /// Call once the run has ended. Its result is known by then, and a log that cannot be read does not change it.
    pub async fn finish(mut self) -> Captured {
        let out = self.out;
        if let Err(cause) = retry(out, async || self.read(false).await).await {
            out.warn(&format!("the end of the action's output cannot be read: {cause}"));
            self.captured.may_be_incomplete = true;
        } else if self.logged_bytes > SURELY_WHOLE_BYTES {
            out.warn("the action wrote more than its log is sure to keep, so lines may be missing; have it write to a file");
            self.captured.may_be_incomplete = true;
        }
        self.captured
    }

    async fn read(&mut self, follow: bool) -> Result<(), ClientError> {
        let path =
            format!("/v1/stacks/{}/logs?gaps=true&instance={}&follow={follow}", self.run.key.stack, self.run);
        let mut lines = self.target.client.lines::<LogItem>(&path).await?;
        self.seen.start_again(Timestamp(0));
        while let Some(item) = lines.next().await? {
            match item {
                LogItem::Entry(entry) if self.seen.is_new(&entry.line) => self.take(entry.line),
                LogItem::Gap { unreachable } if !follow => {
                    let message = format!("node {unreachable} cannot be reached");
                    return Err(ClientError::Api(ApiError::new(ErrorKind::Unavailable, message)));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, LogLine { stream, text, .. }: LogLine) {
        self.logged_bytes += text.len() + STAMP_BYTES;
        match (stream, self.out.is_json()) {
            (Stream::Stdout, false) => self.out.say(text),
            (Stream::Stderr, false) => self.out.note(text),
            (Stream::Stdout, true) => self.captured.stdout += &(text + "\n"),
            (Stream::Stderr, true) => self.captured.stderr += &(text + "\n"),
        }
    }
}
