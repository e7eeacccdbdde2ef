//! `logs`: what the instances have written.

use std::collections::BTreeMap;

use model::api::LogLine;
use model::{InstanceId, StackName, Timestamp};

use super::stream::{self, Printer};
use crate::args::Logs;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style};
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Logs, target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut printer = LogPrinter::new(stack, args, Timestamp::now());
    // Only for alignment: the stream reports whatever is wrong.
    if let Ok(status) = target.client.status(stack, false).await {
        let shown = status
            .services
            .iter()
            .filter(|one| args.services.is_empty() || args.services.contains(&one.name));
        printer.width = shown.map(|one| format!("{}.{}", one.name, one.replicas).len()).max().unwrap_or(0);
    }
    stream::run(printer, args.follow, target, out).await
}

struct LogPrinter<'a> {
    stack: &'a StackName,
    args: &'a Logs,
    began: Timestamp,
    /// Of the widest slot name so far.
    width: usize,
    printed: BTreeMap<InstanceId, Position>,
    /// Log lines have no numbers, so a new connection reads from the start and skips up to here.
    skip: Option<BTreeMap<InstanceId, Position>>,
    connected: bool,
}

/// A place in an instance's log: after so many lines with this time.
#[derive(Clone, Copy, Default)]
struct Position {
    at: Timestamp,
    lines: usize,
}

impl<'a> LogPrinter<'a> {
    fn new(stack: &'a StackName, args: &'a Logs, began: Timestamp) -> Self {
        Self { stack, args, began, width: 0, printed: BTreeMap::new(), skip: None, connected: false }
    }

    fn is_new(&mut self, line: &LogLine) -> bool {
        if let Some(skip) = &mut self.skip {
            // What `--tail` left out stays out.
            let start = Position { at: self.args.tail.0.map_or(Timestamp(0), |_| self.began), lines: 0 };
            let skip = skip.entry(line.instance.clone()).or_insert(start);
            if line.at < skip.at {
                return false;
            }
            if line.at == skip.at && skip.lines > 0 {
                skip.lines -= 1;
                return false;
            }
        }
        let printed = self.printed.entry(line.instance.clone()).or_default();
        *printed = Position { at: line.at, lines: if printed.at == line.at { printed.lines + 1 } else { 1 } };
        true
    }
}

impl Printer for LogPrinter<'_> {
    type Value = LogLine;

    fn path(&mut self) -> String {
        let mut path = format!("/v1/stacks/{}/logs?follow={}", self.stack, self.args.follow);
        if !self.args.services.is_empty() {
            let names: Vec<&str> = self.args.services.iter().map(|name| name.as_str()).collect();
            path += &format!("&services={}", names.join(","));
        }
        // With nothing printed yet, a tail that does not follow can simply be asked for again.
        if std::mem::replace(&mut self.connected, true) && (self.args.follow || !self.printed.is_empty()) {
            self.skip = Some(self.printed.clone());
        } else if let Some(tail) = self.args.tail.0 {
            path += &format!("&tail={tail}");
        }
        path
    }

    fn print(&mut self, line: LogLine, out: &Output) -> bool {
        if !self.is_new(&line) {
            return false;
        }
        if out.is_json() {
            out.record(&line);
            return true;
        }
        let slot = line.instance.key.slot.to_string();
        self.width = self.width.max(slot.len());
        let time = if self.args.timestamps { format!("{} ", line.at) } else { String::new() };
        out.say(
            Line::styled(Style::Faint, format!("{slot:width$} | {time}", width = self.width))
                .plain(line.text),
        );
        true
    }
}

#[cfg(test)]
mod tests {
    use model::api::Stream;

    use super::*;
    use crate::args::Tail;

    /// The times of the lines that get printed from each connection's `(slot, time)` lines.
    fn printed(tail: Option<usize>, connections: &[&[(u32, u64)]]) -> Vec<u64> {
        let stack = "shop".parse().unwrap();
        let args = Logs { services: Vec::new(), follow: true, tail: Tail(tail), timestamps: false };
        let (mut printer, mut times) = (LogPrinter::new(&stack, &args, Timestamp(100)), Vec::new());
        for lines in connections {
            printer.path();
            for &(slot, at) in *lines {
                let instance = format!("shop.web.{slot}.1").parse().unwrap();
                let line =
                    LogLine { at: Timestamp(at), instance, stream: Stream::Stdout, text: String::new() };
                times.extend(printer.is_new(&line).then_some(at));
            }
        }
        times
    }

    #[test]
    fn reconnecting_repeats_no_line_and_loses_none() {
        let log = [(1, 5), (1, 7), (1, 7), (2, 6), (1, 7), (1, 9)];
        assert_eq!(printed(None, &[&log[..3], &log[..2], &log[..5], &log]), [5, 7, 7, 6, 7, 9]);
    }

    #[test]
    fn lines_that_the_tail_left_out_stay_out_after_reconnecting() {
        assert_eq!(printed(Some(0), &[&[], &[(1, 5), (1, 101), (2, 102)]]), [101, 102]);
    }
}
