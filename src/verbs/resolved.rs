//! `resolved`: run a failed hook again now, or skip it.

use model::api::{FailedHookStatus, ResolveRequest, RunState, SlotDetail, StackStatus};
use model::{InstanceId, SlotName, StackName};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::slots::{self, Slot};
use crate::args::Resolved;
use crate::client::{ClientError, retry};
use crate::error::{Error, Exit};
use crate::follow::show_log;
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::target::Target;

/// The node's own retries may replace a failure just as it is being resolved.
const MOST_ORDERS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Passed,
    Skipped,
    Failed,
    /// What it had failed for has left the slot.
    Dropped,
    /// Not waited for.
    Requested,
}

pub async fn run(stack: &StackName, args: &Resolved, target: &Target, out: &Output) -> Result<Exit, Error> {
    let status: StackStatus = super::look(&format!("/v1/stacks/{stack}"), target, out).await?;
    let chosen = slots::choose(slots::service(&status, &args.service)?, args.slots.as_ref())?;
    let cases = chosen.into_iter().filter_map(|status| {
        let slot = Slot {
            stack,
            name: SlotName { service: args.service.clone(), number: status.slot },
            target,
            out,
        };
        Some(Case {
            slot,
            failed: status.failed_hook.clone()?,
            no_retry: args.no_retry,
            is_overtaken: false,
            next: None,
        })
    });
    let mut cases: Vec<_> = cases.collect();
    if cases.is_empty() {
        let place = if args.slots.is_some() { " in those slots" } else { "" };
        out.say(format!("nothing to do: no hook of {} has failed{place}", args.service));
    }
    let work = async {
        for case in &mut cases {
            case.begin().await?;
        }
        let mut outcomes = Vec::new();
        for case in &mut cases {
            let outcome = if target.is_called_by_hook { Outcome::Requested } else { case.wait().await? };
            case.tell(outcome).await;
            outcomes.push(outcome);
        }
        Ok::<_, Error>(outcomes)
    };
    let outcomes = Interrupt::listen()?.unless(work).await.unwrap_or_else(|| {
        let error = Error::interrupted("stopped waiting; a hook that was started keeps running");
        Err(error.hint(format!("see how it ends with: {}", target.command(Some(stack), "status"))))
    })?;
    if out.is_json() {
        let slot = |(case, outcome): (&Case, _)| json!({"slot": case.slot.name.number, "hook": case.failed.hook, "outcome": outcome, "failed_hook": case.next});
        let slots: Vec<_> = cases.iter().zip(&outcomes).map(slot).collect();
        out.document(&json!({"stack": stack, "service": args.service, "slots": slots}));
    }
    Ok(if outcomes.contains(&Outcome::Failed) { Exit::FAILED } else { Exit::SUCCESS })
}

/// One slot's failed hook.
struct Case<'a> {
    slot: Slot<'a>,
    failed: FailedHookStatus,
    no_retry: bool,
    /// Whether the hook had already been started again, so that its next failure says nothing of the person's remedy.
    is_overtaken: bool,
    /// The failure that stands afterwards.
    next: Option<FailedHookStatus>,
}

impl Case<'_> {
    async fn begin(&mut self) -> Result<(), ClientError> {
        let detail = self.slot.watch().next(None).await?;
        self.is_overtaken = later_run(&detail, &self.failed.name, &self.failed.run).is_some();
        self.order().await
    }

    async fn order(&self) -> Result<(), ClientError> {
        let (path, request) = (
            self.slot.path("/resolve"),
            ResolveRequest { run: self.failed.run.clone(), no_retry: self.no_retry },
        );
        retry(self.slot.out, async || self.slot.target.client.post::<IgnoredAny>(&path, &request).await)
            .await
            .map(drop)
    }

    async fn wait(&mut self) -> Result<Outcome, Error> {
        let slot = self.slot.clone();
        let unknown =
            |cause| Error::unknown(format!("cannot tell what became of the hook of {}: {cause}", slot.name));
        let (mut watch, mut remark, mut orders) = (slot.watch(), None, 1);
        loop {
            let detail = watch.next(remark).await.map_err(unknown)?;
            remark = detail.status.reason.as_ref().map(|reason| format!("{} is {reason}", slot.name));
            match (judge(&detail, &self.failed, self.no_retry), detail.status.failed_hook) {
                (Some(Outcome::Failed), Some(newer))
                    if (self.is_overtaken || self.no_retry) && orders < MOST_ORDERS =>
                {
                    (self.failed, self.is_overtaken, orders) = (newer, false, orders + 1);
                    self.order().await.map_err(unknown)?;
                }
                (Some(outcome), next) => {
                    self.next = next;
                    return Ok(outcome);
                }
                (None, _) if std::mem::take(&mut watch.was_cut_off) => self.order().await.map_err(unknown)?,
                (None, _) => {}
            }
        }
    }

    async fn tell(&self, outcome: Outcome) {
        let (Slot { stack, name: slot, target, out }, hook) = (&self.slot, &self.failed.name);
        match outcome {
            Outcome::Passed => out.say(Line::styled(Style::Good, format!("{slot} passed its {hook}"))),
            Outcome::Skipped => out.say(format!("{slot} skipped its {hook}, which counts as passed")),
            Outcome::Dropped => out.say(format!("{slot} no longer needs its {hook}")),
            Outcome::Requested => {
                let order = if self.no_retry { "skip" } else { "retry" };
                out.say(format!("{slot} is told to {order} its {hook}; a hook does not wait for that"));
            }
            Outcome::Failed => {}
        }
        if let Some(FailedHookStatus { name, reason, run, .. }) = &self.next {
            let which = if outcome == Outcome::Failed { "again" } else { "further on" };
            out.say(Line::styled(Style::Bad, format!("{slot} failed {which}: its {name} {reason}")));
            show_log(stack, run, None, &target.client, out).await;
        }
    }
}

/// The state of the hook's latest run, if that came after `run`.
fn later_run(detail: &SlotDetail, name: &str, run: &InstanceId) -> Option<RunState> {
    let later = detail.runs.iter().filter(|later| later.name == name && later.run.as_ref() > Some(run));
    later.map(|later| later.state).next_back()
}

/// `None` while the failure stands.
fn judge(detail: &SlotDetail, failed: &FailedHookStatus, no_retry: bool) -> Option<Outcome> {
    if let Some(standing) = detail.status.failed_hook.as_ref().filter(|standing| standing.name == failed.name)
    {
        return (standing.run != failed.run).then_some(Outcome::Failed);
    }
    Some(match later_run(detail, &failed.name, &failed.run) {
        Some(RunState::Passed) => Outcome::Passed,
        _ if no_retry => Outcome::Skipped,
        _ => Outcome::Dropped,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn failure(name: &str, run: u32) -> Value {
        json!({"hook": "", "name": name, "reason": "", "failures": 1, "run": format!("shop.web.1.h{run}")})
    }

    /// For a failure of run 3 of `install`.
    fn judged(standing: Value, latest: (u32, &str), no_retry: bool) -> Option<Outcome> {
        let runs =
            [json!({"name": "install", "run": format!("shop.web.1.h{}", latest.0), "state": latest.1})];
        let detail = json!({"slot": 1, "activity": "idle", "failed_hook": standing, "runs": runs});
        let failed = serde_json::from_value(failure("install", 3)).unwrap();
        judge(&serde_json::from_value(detail).unwrap(), &failed, no_retry)
    }

    #[test]
    fn a_failure_stands_until_another_run_has_ended() {
        assert_eq!(judged(failure("install", 3), (4, "running"), false), None);
        assert_eq!(judged(failure("install", 4), (4, "failed"), false), Some(Outcome::Failed));
        assert_eq!(judged(Value::Null, (10, "passed"), false), Some(Outcome::Passed));
    }

    #[test]
    fn the_failure_of_the_next_hook_is_not_this_ones() {
        assert_eq!(judged(failure("post_start", 5), (4, "passed"), false), Some(Outcome::Passed));
    }

    #[test]
    fn a_failure_that_merely_went_away_is_not_called_a_pass() {
        assert_eq!(judged(Value::Null, (4, "cancelled"), false), Some(Outcome::Dropped));
        assert_eq!(judged(Value::Null, (3, "failed"), true), Some(Outcome::Skipped));
    }
}
