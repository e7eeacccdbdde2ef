//! Following a set's rollout to its outcome.

use kubernetes::decide::Report;
use kubernetes::operate::{News, PATIENCE, Seen, Watch};

use super::silence::Silence;
use super::{Subject, show};
use crate::error::{Error, Exit};
use crate::output::Output;

pub struct Follower<'a> {
    pub subject: &'a Subject<'a>,
    pub out: &'a Output,
    watch: Watch,
    /// Whether the API server is away.
    pub is_lost: bool,
}

impl<'a> Follower<'a> {
    pub fn new(subject: &'a Subject<'a>, out: &'a Output) -> Self {
        Self { subject, out, watch: subject.sets.watch(subject.name), is_lost: false }
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<News, Error> {
        let news = self.watch.next().await?;
        let was_lost = std::mem::replace(&mut self.is_lost, matches!(news, News::Lost));
        if self.is_lost && !was_lost {
            let seconds = PATIENCE.as_secs();
            self.out.note(format!("the API server is not answering; reconnecting for up to {seconds} s"));
        }
        Ok(news)
    }

    /// Starts from `first`, if the watch has been read up to there.
    pub async fn follow(&mut self, mut first: Option<Seen>) -> Result<Exit, Error> {
        let mut silence = Silence::new();
        let mut last: Option<(Seen, Report)> = None;
        let mut rollout = None;
        loop {
            let news = match first.take() {
                Some(seen) => News::Changed(seen),
                None => tokio::select! {
                    news = self.next() => news?,
                    () = silence.tick() => {
                        match &last {
                            Some((_, report)) if !self.is_lost => silence.judge(self.subject, report, self.out).await?,
                            _ => silence.end(),
                        }
                        continue;
                    }
                },
            };
            let before = last.as_ref().map(|(_, report)| report);
            let seen = match news {
                News::Changed(seen) => seen,
                News::Deleted => return Ok(self.cut_short(before, "Deleted", "the StatefulSet was deleted")),
                News::Lost => continue,
            };
            let report = match self.subject.report(&seen) {
                Ok(report) => report,
                Err(error) if last.is_none() => return Err(error),
                Err(_) => return Ok(self.cut_short(before, "Released", "the StatefulSet has opted out")),
            };
            // While a change is pending, only the template tells whether it is a new rollout.
            let is_pending = report.state == "Pending";
            let is_superseded = if is_pending {
                last.as_ref().is_some_and(|(earlier, _)| earlier.template() != seen.template())
            } else {
                *rollout.get_or_insert(report.rollout) != report.rollout
            };
            if is_superseded {
                return Ok(self.cut_short(before, "Superseded", "a newer rollout has superseded this one"));
            }
            if let Some(code) = report.exit_code {
                show::checks(before, &report, self.out);
                show::outcome(self.subject, &report, self.out);
                return Ok(Exit(code));
            }
            if before != Some(&report) {
                silence.end();
                show::progress(before, &report, self.out);
            }
            last = Some((seen, report));
        }
    }

    /// The rollout will have no outcome of its own.
    fn cut_short(&self, last: Option<&Report>, state: &str, reason: &str) -> Exit {
        let summary = format!("the wait for {} is over: {reason}", self.subject.name);
        let Some(last) = last else {
            Error::unknown(summary).report(self.out);
            return Exit::SUPERSEDED;
        };
        let report = Report {
            state: state.to_owned(),
            reason: Some(reason.to_owned()),
            summary,
            exit_code: Some(Exit::SUPERSEDED.0),
            ..last.clone()
        };
        show::outcome(self.subject, &report, self.out);
        Exit::SUPERSEDED
    }
}
