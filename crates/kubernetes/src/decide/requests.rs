//! Answers what a person asks of a rollout.

use planner::course::{self, Course};

use super::drive::{Drive, turn_back};
use super::pass::{Need, Pass};
use super::progress::{Halt, Kind, State};
use super::settings::Settings;
use super::{Answer, REQUEST, Request, Verb, view};

const IDLE: &str = "no rollout is under way";
const ID_BYTES: usize = 200;

/// Removes the request, and gives it unless it has been answered or cannot be read.
pub fn take(pass: &mut Pass) -> Option<Request> {
    let text = view::annotation(pass.set, REQUEST)?;
    pass.annotations.insert(REQUEST.to_owned(), None);
    let request = serde_json::from_str::<Request>(text).map_err(|error| error.to_string());
    match request {
        Ok(request) if pass.progress.answer.as_ref().is_some_and(|answer| answer.id == request.id) => None,
        Ok(request) if request.id.len() <= ID_BYTES => Some(request),
        refused => {
            let cause = refused.err().unwrap_or_else(|| "its id is too long".to_owned());
            pass.warn("BadAnnotation", format!("the annotation {REQUEST} is refused, and removed: {cause}"));
            None
        }
    }
}

pub fn answer(pass: &mut Pass, settings: &Settings, current: &str) -> Result<(), Need> {
    let Some(Request { id, verb }) = take(pass) else { return Ok(()) };
    let outcome = match verb {
        Verb::Rollback => roll_back(pass)?,
        Verb::Pause => pause(pass),
        Verb::Resume => resume(pass),
        Verb::Promote | Verb::PromoteAll => promote(pass, settings, current, verb == Verb::PromoteAll),
    };
    pass.progress.answer = Some(Answer { id, refusal: outcome.err() });
    Ok(())
}

fn pause(pass: &mut Pass) -> Result<(), String> {
    let rollout = pass.progress.rollout.as_mut().ok_or(IDLE)?;
    if rollout.kind != Kind::Update {
        return Err("only an update can be paused, not a first start or a rollback".to_owned());
    }
    if rollout.halt.is_none() {
        rollout.halt = Some(Halt::Asked);
        pass.tell("Paused", "the rollout was paused on request".to_owned());
    }
    Ok(())
}

/// With nothing to resume it is granted, so that the asker learns the outcome.
fn resume(pass: &mut Pass) -> Result<(), String> {
    if let Some(fault) = &pass.progress.fault {
        return Err(fault.clone());
    }
    let Some(rollout) = &mut pass.progress.rollout else { return Ok(()) };
    let Some(halt) = rollout.halt.take() else { return Ok(()) };
    if halt != Halt::Asked {
        rollout.course = Course { step: rollout.course.step, ..course::begin(pass.now) };
        (rollout.began_at, rollout.paused_since) = (pass.now, None);
        let (places, target) = (&pass.places, pass.progress.target.as_deref().unwrap_or_default());
        for ordinal in std::mem::take(&mut rollout.watches).into_keys() {
            super::watch::begin(rollout, places, ordinal.saturating_sub(places.start), target, pass.now);
        }
    }
    pass.tell("Resumed", "the rollout was resumed on request".to_owned());
    Ok(())
}

fn promote(pass: &mut Pass, settings: &Settings, current: &str, all: bool) -> Result<(), String> {
    let rollout = pass.progress.rollout.take().ok_or(IDLE)?;
    let mut drive = Drive::new(pass, settings, rollout, current);
    let outcome = match drive.standstill() {
        Some(status) if status.state == State::Paused => Err(format!("it is paused: {}", status.reason)),
        Some(status) => Err(format!("it has failed: {}", status.reason)),
        None => drive.promote(all),
    };
    pass.progress.rollout = Some(drive.rollout);
    outcome
}

fn roll_back(pass: &mut Pass) -> Result<Result<(), String>, Need> {
    let progress = &pass.progress;
    let to = match &progress.rollout {
        Some(rollout) if rollout.goes_back() => return Ok(Ok(())),
        Some(_) => progress.good.clone().filter(|good| Some(good) != progress.target.as_ref()),
        None => progress.previous.clone(),
    };
    let Some(to) = to else { return Ok(Err("it has no earlier good revision".to_owned())) };
    let Some(template) = pass.template_of(&to)? else {
        return Ok(Err(format!("the template of revision {to} is gone")));
    };
    pass.progress.previous.take_if(|previous| *previous == to);
    pass.progress.number = pass.progress.number.saturating_add(1);
    turn_back(pass, to, template, None);
    Ok(Ok(()))
}
