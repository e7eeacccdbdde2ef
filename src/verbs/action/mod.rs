//! `action`: run a named action in a service's slots, one after another.

mod transcript;

use std::convert::Infallible;
use std::time::Duration;

use model::api::{ActionRequest, RunState, RunStatus, SlotDetail, StackStatus};
use model::slot_ranges::SlotRanges;
use model::{SlotName, SlotNumber, StackName};
use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::slots::{self, Slot};
use crate::args::Action;
use crate::client::retry;
use crate::error::{Error, Exit};
use crate::follow::request_id;
use crate::interrupt::Interrupt;
use crate::output::{Line, Output, Style};
use crate::target::Target;
use transcript::{Captured, Transcript};

/// A cancellation may come before its action is stored, or die with a daemon.
const CANCEL_EVERY: Duration = Duration::from_millis(500);

/// How the action ended in one slot.
#[derive(Serialize)]
struct Ended {
    slot: SlotNumber,
    #[serde(flatten)]
    run: RunStatus,
    #[serde(flatten)]
    output: Captured,
}

pub async fn run(stack: &StackName, args: &Action, target: &Target, out: &Output) -> Result<Exit, Error> {
    let status: StackStatus = super::look(&format!("/v1/stacks/{stack}"), target, out).await?;
    let service = slots::service(&status, &args.service)?;
    let mut chosen = slots::choose(service, args.slots.as_ref())?;
    chosen.retain(|slot| args.slots.is_some() || !slot.removed);
    if chosen.is_empty() {
        return Err(Error::refused(format!("{} has no slot to run an action in", service.name)));
    }
    let slot = |number| Slot { stack, name: SlotName { service: service.name.clone(), number }, target, out };
    let chosen: Vec<_> = chosen.into_iter().map(|status| slot(status.slot)).collect();

    let mut ended = Vec::new();
    let result = in_each(&chosen, args, &mut ended).await;
    if !out.is_json() || ended.is_empty() {
        return result;
    }
    // What has run is told whatever came after it.
    let error = result.as_ref().err().inspect(|error| error.show(out)).map(|error| &error.message);
    out.document(&json!({"stack": stack, "service": args.service, "action": args.name, "slots": ended, "error": error}));
    Ok(result.unwrap_or_else(|error| error.exit))
}

async fn in_each(slots: &[Slot<'_>], args: &Action, ended: &mut Vec<Ended>) -> Result<Exit, Error> {
    let mut interrupt = Interrupt::listen()?;
    for (index, slot) in slots.iter().enumerate() {
        let request = ActionRequest {
            request: request_id().unwrap_or_default(),
            action: args.name.clone(),
            arguments: args.arguments.clone(),
            at_once: slot.target.is_called_by_hook,
        };
        let errand = Errand { slot, request, is_announced: slots.len() > 1 };
        let (end, was_cancelled) = errand.see_through(&mut interrupt).await?;
        if end.run.state == RunState::Refused {
            let why = end.run.reason.as_deref().unwrap_or("its node refuses it");
            let error = Error::refused(format!("cannot run {} in {}: {why}", end.run.name, slot.name));
            let passed = SlotRanges::of(ended.iter().map(|end| end.slot));
            let hint =
                |passed| format!("it has passed in slots {passed}, and ran in no other; choose with --slots");
            return Err(passed.map(hint).into_iter().fold(error, Error::hint));
        }
        let exit = exit_code(&end.run);
        if exit != Exit::SUCCESS {
            let reason = end.run.reason.as_deref().unwrap_or("failed");
            slot.out.note(Line::styled(Style::Bad, format!("{}: {} {reason}", slot.name, end.run.name)));
        }
        ended.push(end);
        if let Some(next) = slots.get(index + 1).filter(|_| exit != Exit::SUCCESS || was_cancelled) {
            slot.out.note(format!("it did not run in {} or any later slot", next.name));
            return Ok(if exit == Exit::SUCCESS { Exit::UNKNOWN } else { exit });
        }
        if exit != Exit::SUCCESS {
            return Ok(exit);
        }
    }
    Ok(Exit::SUCCESS)
}

/// The action's own code, as a shell would give it.
fn exit_code(run: &RunStatus) -> Exit {
    let own =
        run.exit_code.or(run.signal.map(|signal| 128 + signal)).and_then(|code| u8::try_from(code).ok());
    match run.state {
        RunState::Passed => Exit::SUCCESS,
        _ => own.filter(|&code| code != 0).map_or(Exit::UNKNOWN, Exit),
    }
}

/// The action in one slot.
struct Errand<'a> {
    slot: &'a Slot<'a>,
    request: ActionRequest,
    is_announced: bool,
}

impl Errand<'_> {
    /// Also returns whether a signal came. The first cancels the action, and the second stops the waiting.
    async fn see_through(&self, interrupt: &mut Interrupt) -> Result<(Ended, bool), Error> {
        let work = self.carry_out();
        tokio::pin!(work);
        if let Some(ended) = interrupt.unless(&mut work).await {
            return Ok((ended?, false));
        }
        let what = format!("action {} in {}", self.request.action, self.slot.name);
        self.slot.out.note(format!("cancelling {what}; Ctrl-C again stops waiting for that"));
        let cancelled = async {
            tokio::select! {
                ended = work => ended,
                never = self.cancel() => match never {},
            }
        };
        let left = || Err(Error::interrupted(format!("stopped waiting; {what} may still be running")));
        let mut ended = interrupt.unless(cancelled).await.unwrap_or_else(left)?;
        // The node calls all that never ran refused.
        if ended.run.state == RunState::Refused {
            ended.run.state = RunState::Cancelled;
            ended.run.reason = Some("was cancelled before it started".to_owned());
        }
        Ok((ended, true))
    }

    async fn cancel(&self) -> Infallible {
        let path = self.slot.path(&format!("/actions/{}", self.request.request));
        loop {
            // Whether it worked shows in how the action ends.
            let _ = self.slot.target.client.delete::<IgnoredAny>(&path).await;
            tokio::time::sleep(CANCEL_EVERY).await;
        }
    }

    async fn carry_out(&self) -> Result<Ended, Error> {
        let Slot { name, target, out, .. } = self.slot;
        let path = self.slot.path("/actions");
        let mut run: RunStatus = retry(out, async || target.client.post(&path, &self.request).await).await?;
        // From here on it is never sent again: a node that has forgotten it would run it twice.
        let (mut watch, mut remark) = (self.slot.watch(), None);
        while run.state == RunState::Queued {
            let detail = watch.next(remark).await.map_err(|cause| self.lost(cause))?;
            run = self.own_run(&detail)?;
            remark =
                detail.status.reason.map(|reason| format!("{} is queued, as {name} is {reason}", run.name));
        }
        let Some(id) = run.run.clone() else {
            return Ok(Ended { slot: name.number, run, output: Captured::default() });
        };
        if self.is_announced {
            out.note(Line::styled(Style::Faint, format!("{name}: running {}", run.name)));
        }
        let mut transcript = Transcript::new(id, target, out);
        let end = async {
            while !run.state.is_final() {
                run = self.own_run(&watch.next(None).await.map_err(|cause| self.lost(cause))?)?;
            }
            Ok::<_, Error>(run)
        };
        let run = tokio::select! {
            end = end => end?,
            never = transcript.follow() => match never {},
        };
        Ok(Ended { slot: name.number, run, output: transcript.finish().await })
    }

    fn own_run(&self, detail: &SlotDetail) -> Result<RunStatus, Error> {
        let own = detail.runs.iter().find(|run| run.request.as_ref() == Some(&self.request.request));
        own.cloned().ok_or_else(|| self.lost("its node no longer has a record of it"))
    }

    fn lost(&self, cause: impl std::fmt::Display) -> Error {
        Error::unknown(format!(
            "cannot tell how action {} ended in {}: {cause}",
            self.request.action, self.slot.name
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_exit_code_is_the_actions_own_and_otherwise_1() {
        let code = |state: &str, exit_code: Option<i32>, signal: Option<i32>| {
            let run = json!({"name": "action a", "state": state, "exit_code": exit_code, "signal": signal});
            exit_code_of(run)
        };
        assert_eq!(
            [code("passed", Some(0), None), code("failed", Some(7), None), code("failed", None, Some(9))],
            [0, 7, 137]
        );
        for state in ["failed", "cancelled", "interrupted"] {
            assert_eq!(code(state, None, None), 1, "{state}");
        }
        assert_eq!(code("failed", Some(256), None), 1);
    }

    fn exit_code_of(run: serde_json::Value) -> u8 {
        exit_code(&serde_json::from_value(run).unwrap()).0
    }
}
