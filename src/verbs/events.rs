//! `events`: the stack's record of what happened.

use model::StackName;
use model::event::Event;
use model::words::event_style;

use super::stream::{self, Printer};
use crate::args::Events;
use crate::error::{Error, Exit};
use crate::output::{Line, Output, Style, words};
use crate::target::Target;

pub async fn run(stack: &StackName, args: &Events, target: &Target, out: &Output) -> Result<Exit, Error> {
    stream::run(EventPrinter { stack, follow: args.follow, after: 0 }, args.follow, target, out).await
}

struct EventPrinter<'a> {
    stack: &'a StackName,
    follow: bool,
    after: u64,
}

impl Printer for EventPrinter<'_> {
    type Value = Event;

    fn path(&mut self) -> String {
        format!("/v1/stacks/{}/events?after={}&follow={}", self.stack, self.after, self.follow)
    }

    fn print(&mut self, event: Event, out: &Output) -> bool {
        self.after = event.sequence;
        if out.is_json() {
            out.record(&event);
        } else {
            let time = Line::styled(Style::Faint, words::date_and_time(event.at));
            out.say(time.plain("  ").and(event_style(&event), &event.message));
        }
        true
    }
}
