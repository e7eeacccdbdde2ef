//! Progress as lines that are never redrawn, for CI and for pipes.

use std::collections::BTreeMap;

use model::api::{Progress, RolloutStatus};
use model::event::{Event, EventKind};
use model::rollout::Phase;
use model::wait::Wait;
use model::words::{describe_wait, event_style};
use model::{Millis, Timestamp};

use super::{Past, Probes, View};
use crate::output::{Line, Output, Style, canary, words};

const FIRST_REMINDER: Millis = Millis::seconds(3);
const LONGEST_SILENCE: Millis = Millis::seconds(60);

pub struct Plain<'a> {
    out: &'a Output,
    latest: Option<Progress>,
    /// What came before the latest `promote` or `resume` was shown by an earlier command.
    skips_past: bool,
    waits: Reminders,
    problems: Reminders,
}

impl<'a> Plain<'a> {
    pub fn new(out: &'a Output, past: Past) -> Self {
        Self {
            out,
            latest: None,
            skips_past: past == Past::Skip,
            waits: Reminders::default(),
            problems: Reminders::default(),
        }
    }
}

impl View for Plain<'_> {
    fn update(&mut self, progress: Progress) {
        let events = &progress.events;
        let old = if std::mem::take(&mut self.skips_past) { latest_stretch(events) } else { 0 };
        for (index, event) in events.iter().enumerate().skip(old) {
            if !is_told_again(event, &events[index + 1..], &progress.rollout) {
                self.out.say(stamp(event.at).and(event_style(event), &event.message));
            }
        }
        self.latest = Some(progress);
    }

    fn latest(&self) -> Option<&Progress> {
        self.latest.as_ref()
    }

    fn tick(&mut self, probes: &Probes) {
        let Some(progress) = &self.latest else { return };
        let now = Timestamp::now();
        // A service that waits for another has no news of its own.
        let is_own = |wait: &&Wait| !matches!(wait, Wait::Service { .. } | Wait::Turn { .. } | Wait::Rest);
        let waits = progress.rollout.services.iter().filter_map(|service| {
            let wait = service.waits.iter().find(is_own)?;
            Some((format!("{}: {wait}", service.name), (service, wait)))
        });
        for (service, wait) in self.waits.due(waits, now) {
            let (name, ready, replicas) = (&service.name, service.ready, service.replicas);
            // The other slots may well be serving, on the old revision.
            let on = service.revision.map(|revision| format!(" on revision {revision}")).unwrap_or_default();
            let line = format!("{name}: {ready}/{replicas} ready{on}, {}", describe_wait(wait, now));
            self.out.say(stamp(now).plain(line).plain(probes.remark(wait)));
            let trial = canary::worth_showing(service).filter(|_| service.phase == Phase::Canary);
            self.out
                .say_all(trial.into_iter().flat_map(|trial| canary::comparison(trial, &progress.rollout)));
        }
        for problem in self.problems.due(progress.problems.iter().map(|text| (text.clone(), text)), now) {
            self.out.warn(problem);
        }
    }

    fn note(&mut self, text: &str) {
        // What was last heard may no longer hold.
        self.latest = None;
        self.out.note(text);
    }

    fn finish(&mut self) {
        let Some(Progress { rollout, .. }) = &self.latest else { return };
        for service in &rollout.services {
            let comparison = canary::worth_showing(service).map(|trial| canary::comparison(trial, rollout));
            if let Some(comparison) = comparison.filter(|lines| !lines.is_empty()) {
                self.out.say(format!("{}:", service.name));
                self.out.say_all(comparison);
            }
        }
    }
}

/// Whether the event after it, or the last line, tells the same.
fn is_told_again(event: &Event, later: &[Event], rollout: &RolloutStatus) -> bool {
    match event.kind {
        EventKind::RolloutEnded => true,
        EventKind::RolloutPaused => event.message == rollout.summary,
        EventKind::CanaryFailed => later.iter().any(|later| later.message.contains(&event.message)),
        _ => false,
    }
}

/// Where the events of the latest `promote` or `resume` begin.
fn latest_stretch(events: &[Event]) -> usize {
    let goes_on = |event: &Event| matches!(event.kind, EventKind::CanaryPromoted | EventKind::RolloutResumed);
    let latest = events.iter().rfind(|event| goes_on(event)).map(|event| event.at);
    events.iter().position(|event| goes_on(event) && Some(event.at) == latest).unwrap_or(0)
}

fn stamp(at: Timestamp) -> Line {
    Line::styled(Style::Faint, words::time_of_day(at)).plain(" ")
}

/// Picks out conditions that have lasted a while, ever less often.
#[derive(Default)]
struct Reminders(BTreeMap<String, Reminder>);

#[derive(Clone, Copy)]
struct Reminder {
    since: Timestamp,
    gap: Millis,
}

impl Reminders {
    /// Of the conditions that hold now, each under a key, those to mention.
    fn due<T>(&mut self, holding: impl Iterator<Item = (String, T)>, now: Timestamp) -> Vec<T> {
        let known = std::mem::take(&mut self.0);
        let mut due = Vec::new();
        for (key, condition) in holding {
            let mut reminder =
                known.get(&key).copied().unwrap_or(Reminder { since: now, gap: FIRST_REMINDER });
            if now.since(reminder.since) >= reminder.gap {
                reminder = Reminder { since: now, gap: Millis(reminder.gap.0 * 3).min(LONGEST_SILENCE) };
                due.push(condition);
            }
            self.0.insert(key, reminder);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mentions(holds: impl Fn(u64) -> bool) -> Vec<u64> {
        let mut reminders = Reminders::default();
        let mut at = |second: u64| {
            let holding = holds(second).then(|| ("wait".to_owned(), second));
            reminders.due(holding.into_iter(), Timestamp(second * 1000))
        };
        (0..200).flat_map(&mut at).collect()
    }

    #[test]
    fn a_lasting_wait_is_mentioned_ever_less_often_but_at_least_once_a_minute() {
        assert_eq!(mentions(|_| true), [3, 12, 39, 99, 159]);
    }

    #[test]
    fn short_waits_are_never_mentioned() {
        assert!(mentions(|second| second % 3 != 0).is_empty());
    }
}
