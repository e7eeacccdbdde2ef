//! `logs`: what the instances and their hooks have written.

use model::api::{LogItem, Seen};
use model::words::log_source;
use model::{StackName, Timestamp};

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
    seen: Seen,
    connected: bool,
}

impl<'a> LogPrinter<'a> {
    fn new(stack: &'a StackName, args: &'a Logs, began: Timestamp) -> Self {
        Self { stack, args, began, width: 0, seen: Seen::default(), connected: false }
    }
}

impl Printer for LogPrinter<'_> {
    type Value = LogItem;

    fn path(&mut self) -> String {
        let mut path = format!("/v1/stacks/{}/logs?gaps=true&follow={}", self.stack, self.args.follow);
        if !self.args.services.is_empty() {
            let names: Vec<&str> = self.args.services.iter().map(|name| name.as_str()).collect();
            path += &format!("&services={}", names.join(","));
        }
        let filters = [
            self.args.since.map(|at| format!("&since={at}")),
            self.args.until.map(|at| format!("&until={at}")),
            self.args.slot.map(|slot| format!("&slot={slot}")),
        ];
        path.extend(filters.into_iter().flatten());
        // With nothing printed yet, a tail that does not follow can simply be asked for again.
        if std::mem::replace(&mut self.connected, true) && (self.args.follow || !self.seen.is_empty()) {
            // What `--tail` left out stays out.
            self.seen.start_again(self.args.tail.0.map_or(Timestamp(0), |_| self.began));
        } else if let Some(tail) = self.args.tail.0 {
            path += &format!("&tail={tail}");
        }
        path
    }

    fn is_complete(&self) -> bool {
        self.args.until.is_some_and(|until| until <= Timestamp::now())
    }

    fn print(&mut self, item: LogItem, out: &Output) -> bool {
        let entry = match item {
            LogItem::Entry(entry) => entry,
            LogItem::Gap { unreachable } => {
                let until = if self.args.follow { " until it is back" } else { "" };
                out.warn(&format!("node {unreachable} cannot be reached, so its lines are missing{until}"));
                return false;
            }
        };
        if !self.seen.is_new(&entry.line) {
            return false;
        }
        if out.is_json() {
            out.record(&entry);
            return true;
        }
        let (source, line) = (log_source(&entry), entry.line);
        // A hook's name is long and rare, so it moves no other line.
        if line.instance.hook_number().is_none() {
            self.width = self.width.max(source.len());
        }
        let time = if self.args.timestamps { format!("{} ", line.at) } else { String::new() };
        let prefix = if self.args.no_log_prefix {
            time
        } else {
            format!("{source:width$} | {time}", width = self.width)
        };
        out.say(
            Line::styled(if self.args.no_color { Style::Plain } else { Style::Faint }, prefix)
                .plain(line.text),
        );
        true
    }
}

#[cfg(test)]
mod tests {
    use model::api::{LogLine, Stream};

    use super::*;
    use crate::args::Tail;

    /// The times of the lines that get printed from each connection's `(slot, time)` lines.
    fn printed(tail: Option<usize>, connections: &[&[(u32, u64)]]) -> Vec<u64> {
        let stack = "shop".parse().unwrap();
        let args = Logs { follow: true, tail: Tail(tail), ..Logs::default() };
        let (mut printer, mut times) = (LogPrinter::new(&stack, &args, Timestamp(100)), Vec::new());
        for lines in connections {
            printer.path();
            for &(slot, at) in *lines {
                let instance = format!("shop.web.{slot}.1").parse().unwrap();
                let line =
                    LogLine { at: Timestamp(at), instance, stream: Stream::Stdout, text: String::new() };
                times.extend(printer.seen.is_new(&line).then_some(at));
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
