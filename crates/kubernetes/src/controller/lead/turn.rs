//! One set's turn: a decision, its calls, and what follows from how they went.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures_util::FutureExt;
use kube::ResourceExt;
use model::Timestamp;

use super::Leader;
use crate::controller::act::{Outcome, Templates};
use crate::controller::call::Failure;
use crate::controller::checks::Checks;
use crate::controller::tracked::Turn;
use crate::controller::watch::Watched;
use crate::decide::{self, CheckOrder, Event, Situation};

/// Decisions go by the wall clock, which may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

pub struct Acted {
    uid: String,
    /// Of the set that was decided on.
    version: String,
    outcome: Outcome,
    sequel: Sequel,
}

/// The part of a decision that holds once its calls have succeeded.
#[derive(Default)]
struct Sequel {
    checks: Vec<CheckOrder>,
    wake_at: Option<Timestamp>,
}

impl Leader {
    pub(super) fn decide(&mut self, uid: String) {
        let Some(tracked) = self.sets.get_mut(&uid).filter(|tracked| tracked.turn == Turn::Queued) else {
            return;
        };
        self.actor.context.metrics.decisions.add();
        let situation = Situation {
            set: &tracked.set,
            pods: self.pods.of(&uid),
            templates: &tracked.templates.typed,
            results: &tracked.checks.results,
            prometheus_url: self.actor.context.prometheus_url.as_deref(),
            now: Timestamp::now(),
        };
        // One set must not take the rollouts of all others down with it.
        let Ok(mut decision) = catch_unwind(AssertUnwindSafe(|| decide::decide(&situation))) else {
            return self.back_off(&uid, Failure::Other("deciding failed, which is a bug".to_owned()));
        };
        if let Some(left) = tracked.give_way(decision.write.as_ref(), self.pods.of(&uid)) {
            tracked.turn = Turn::Resting;
            return self.set_timer(&uid, Some(left));
        }
        let sequel = Sequel { checks: std::mem::take(&mut decision.checks), wake_at: decision.wake_at };
        if decision.needs.is_empty() && decision.write.is_none() && decision.delete.is_empty() {
            return self.rest(&uid, sequel);
        }
        tracked.turn = Turn::Acting { has_news: false };
        let template = decision.write.as_ref().and_then(|write| write.template.as_ref());
        let whole = template.and_then(|template| tracked.templates.whole(template));
        let (actor, set) = (self.actor.clone(), tracked.set.clone());
        self.acting.spawn(async move {
            let outcome = AssertUnwindSafe(actor.carry_out(&set, decision, whole)).catch_unwind().await;
            let failure = Some(Failure::Other("acting failed, which is a bug".to_owned()));
            let outcome = outcome.unwrap_or(Outcome { failure, ..Outcome::default() });
            Acted { uid, version: set.version().to_owned(), outcome, sequel }
        });
    }

    pub(super) fn conclude(&mut self, Acted { uid, version, mut outcome, sequel }: Acted) {
        let Some(tracked) = self.sets.get_mut(&uid) else { return };
        // Otherwise it opted out and in again meanwhile.
        let Turn::Acting { has_news } = tracked.turn else { return };
        let is_overtaken = tracked.set.version() != version;
        let has_written = outcome.written.is_some();
        let goes_on = outcome.fetched.is_some() || has_written;
        tracked.turn = Turn::Resting;
        tracked.templates.extend(outcome.fetched.unwrap_or_default());
        let has_news = tracked.take_answer(&version, outcome.written.take()) || has_news;
        if has_written {
            tracked.checks.order(&uid, sequel.checks.clone(), &self.querier);
            if !decide::is_managed(&tracked.set) {
                return self.forget(&uid);
            }
        }
        match outcome.failure {
            Some(Failure::Conflict) if is_overtaken => _ = self.actor.context.metrics.conflicts.add(),
            Some(failure) => return self.back_off(&uid, failure),
            None if goes_on => {
                if tracked.is_fought_over(has_news) {
                    return self.back_off(&uid, Failure::Other("the set does not settle".to_owned()));
                }
            }
            None => {
                self.rest(&uid, sequel);
                if !has_news {
                    return;
                }
            }
        }
        self.stir(&uid);
    }

    fn rest(&mut self, uid: &str, Sequel { checks, wake_at }: Sequel) {
        let Some(tracked) = self.sets.get_mut(uid) else { return };
        (tracked.turn, tracked.streak) = (Turn::Resting, 0);
        tracked.backoff.reset();
        tracked.complaint.withdraw();
        if wake_at.is_none() && checks.is_empty() {
            (tracked.templates, tracked.checks) = (Templates::default(), Checks::default());
        }
        tracked.templates.forget_absent();
        tracked.checks.order(uid, checks, &self.querier);
        let after = wake_at.map(|at| Duration::from(at.since(Timestamp::now())));
        self.set_timer(uid, after.map(|after| after.clamp(Duration::from_millis(1), LONGEST_SLEEP)));
    }

    fn back_off(&mut self, uid: &str, failure: Failure) {
        let Some(tracked) = self.sets.get_mut(uid) else { return };
        let (set, metrics) = (&tracked.set, &self.actor.context.metrics);
        match &failure {
            // The watch is about to bring the change, or the deletion.
            Failure::Conflict | Failure::NotFound(_) => _ = metrics.conflicts.add(),
            Failure::Refused(cause) | Failure::Other(cause) => {
                metrics.failures.add();
                let name = format!("{}/{}", set.namespace().unwrap_or_default(), set.name_any());
                let is_new = tracked.complaint.make(format!("cannot drive {name}: {cause}"));
                if is_new && matches!(failure, Failure::Refused(_)) {
                    let event = Event { is_warning: true, reason: "Refused", message: cause.clone() };
                    self.actor.recorder.record(set, event);
                }
            }
        }
        tracked.turn = Turn::BackingOff;
        let pause = tracked.backoff.after_failure();
        self.set_timer(uid, Some(pause));
    }
}
