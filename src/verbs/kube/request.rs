//! Asking the controller for something, through an annotation of the set.

use std::time::Duration;

use kubernetes::decide::{Request, Verb};
use kubernetes::operate::{self, News, Seen};
use tokio::time::{Instant, timeout};

use super::follow::Follower;
use super::silence::IS_IT_RUNNING;
use crate::error::{Error, Exit};
use crate::follow::request_id;
use crate::interrupt::Interrupt;

/// Long enough for another replica to take over a Lease of the default duration.
const ANSWER_WITHIN: Duration = Duration::from_secs(25);
const MENTION_AFTER: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);

/// Returns the set with the controller's consent in it. A request that nobody takes is withdrawn,
/// or a controller that starts next week would act on it.
pub async fn ask(follower: &mut Follower<'_>, verb: Verb, interrupt: &mut Interrupt) -> Result<Seen, Error> {
    let subject = follower.subject;
    let request = Request { id: request_id().unwrap_or_default(), verb };
    let mut may_be_placed = false;
    let mut error = match interrupt.unless(await_answer(follower, &request, &mut may_be_placed)).await {
        Some(Ok(seen)) => return consent(seen, &request, subject.name),
        Some(Err(error)) => error,
        None => Error::interrupted("stopped before the controller answered"),
    };
    if !may_be_placed {
        return Err(error);
    }
    let fate = match subject.sets.withdraw(subject.name, &request).await {
        Ok(true) => "the request is withdrawn".to_owned(),
        Ok(false) | Err(operate::Error::NoSuchSet { .. }) => {
            let answered =
                subject.sets.get(subject.name).await.ok().filter(|seen| is_answered(seen, &request));
            let Some(seen) = answered else { return Err(error) };
            // The watch is behind what has just been read.
            *follower = Follower::new(subject, follower.out);
            return consent(seen, &request, subject.name);
        }
        Err(cause) => format!("the request may still be carried out, as it could not be withdrawn: {cause}"),
    };
    error.message = format!("{}; {fate}", error.message);
    Err(error)
}

async fn await_answer(
    follower: &mut Follower<'_>,
    request: &Request,
    may_be_placed: &mut bool,
) -> Result<Seen, Error> {
    let subject = follower.subject;
    let (mut latest, mut is_placed) = (None, false);
    let (mut since, mut is_mentioned) = (Instant::now(), false);
    loop {
        match timeout(TICK, follower.next()).await.ok().transpose()? {
            Some(News::Changed(seen)) if is_answered(&seen, request) => return Ok(seen),
            Some(News::Changed(seen)) => {
                subject.report(&seen)?;
                let is_there = seen.request().as_ref() == Some(request);
                if is_placed && !is_there {
                    let hint = format!("see what became of it with: {}", subject.command("status"));
                    return Err(Error::unknown("the request was removed, and no answer was seen").hint(hint));
                }
                is_placed = is_there;
                latest = Some(seen);
            }
            Some(News::Deleted) => {
                let mut error = Error::unknown(format!("the StatefulSet {} was deleted", subject.name));
                error.exit = Exit::SUPERSEDED;
                return Err(error);
            }
            Some(News::Lost) | None => {}
        }
        let Some(seen) = latest.as_ref().filter(|_| !follower.is_lost) else {
            since = Instant::now();
            continue;
        };
        // Another's request has its turn first.
        if !is_placed && seen.request().is_none() {
            *may_be_placed = true;
            match subject.sets.ask(seen, request).await {
                Ok(()) => is_placed = true,
                Err(operate::Error::Conflict | operate::Error::Unavailable(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        if since.elapsed() >= ANSWER_WITHIN {
            let message = format!("no controller answered within {} s", ANSWER_WITHIN.as_secs());
            return Err(Error::unknown(message).hint(IS_IT_RUNNING));
        }
        if since.elapsed() >= MENTION_AFTER && !std::mem::replace(&mut is_mentioned, true) {
            follower.out.note(format!("waiting up to {} s for a controller", ANSWER_WITHIN.as_secs()));
        }
    }
}

fn is_answered(seen: &Seen, request: &Request) -> bool {
    seen.report().and_then(|report| report.answer).is_some_and(|answer| answer.id == request.id)
}

fn consent(seen: Seen, request: &Request, name: &str) -> Result<Seen, Error> {
    let verb = match request.verb {
        Verb::Promote | Verb::PromoteAll => "promote",
        Verb::Pause => "pause",
        Verb::Resume => "resume",
        Verb::Rollback => "roll back",
    };
    let answer = seen.report().and_then(|report| report.answer).filter(|answer| answer.id == request.id);
    match answer.and_then(|answer| answer.refusal) {
        Some(refusal) => Err(Error::refused(format!("cannot {verb} {name}: {refusal}"))),
        None => Ok(seen),
    }
}
