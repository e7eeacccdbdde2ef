//! Steps an adoption: Compose's containers stop, the first rollout runs, and a failure undoes both.

mod plan;
mod volumes;

use model::adoption::{Adoption, AdoptionPhase, ComposeProject, Handover};
use model::api::{ApiError, Steer};
use model::event::EventKind;
use model::instance::StopReason;
use model::rollout::{Direction, Phase, RolloutState, ServiceRollout};
use model::wait::Wait;

pub(crate) use plan::plan;

use crate::journal::Journal;
use crate::{Change, Command, StackState, ending, hold, removal};

fn phase(state: &StackState) -> Option<AdoptionPhase> {
    state.stack.adoption.as_ref().map(|adoption| adoption.phase)
}

pub(crate) fn is_under_way(state: &StackState) -> bool {
    state.stack.adoption.as_ref().is_some_and(Adoption::is_under_way)
}

/// The stack then holds no port, and has no anchor to answer to a name.
pub(crate) fn is_handing_over(state: &StackState) -> bool {
    state.stack.adoption.as_ref().is_some_and(Adoption::is_handing_over)
}

/// Whether the data of a vacated slot may be Compose's to go on with, so that no `remove` hook may touch it.
pub(crate) fn shares_data(state: &StackState) -> bool {
    state.stack.adoption.is_some() || state.stack.removal.is_some_and(|removal| removal.ejects)
}

/// Refuses what would leave the project running under neither.
pub(crate) fn admit(state: &StackState, command: &Command) -> Result<(), ApiError> {
    match command {
        Command::Up(_) | Command::Steer(Steer::Abort | Steer::Resume) => Ok(()),
        _ if is_under_way(state) => Err(busy(state)),
        _ => Ok(()),
    }
}

fn busy(state: &StackState) -> ApiError {
    let name = &state.stack.name;
    match phase(state) {
        Some(AdoptionPhase::Withdrawing | AdoptionPhase::Restoring) => {
            ApiError::refused(format!("{name} is being handed back to Docker Compose"))
                .hint("wait for that with `rollwright wait`")
        }
        _ => ApiError::refused(format!("{name} is being adopted from Docker Compose"))
            .hint("wait for that with `rollwright wait`, or hand it back with `rollwright abort`"),
    }
}

/// In the step that stores the first rollout.
pub(crate) fn begin(journal: &mut Journal, project: ComposeProject) {
    let running = project.running().count();
    let adoption = Adoption { phase: AdoptionPhase::Stopping, project, is_aborted: false };
    journal.change_stack(|stack| stack.adoption = Some(adoption));
    if running > 0 {
        journal
            .stack_event(EventKind::Handover, format!("stopping {} of Docker Compose", containers(running)));
    }
}

/// Takes one step, if one is due. Returns whether the adoption leaves the stack to the ordinary pass.
pub(crate) fn step(journal: &mut Journal) -> bool {
    let Some(adoption) = journal.state.stack.adoption.clone() else { return true };
    let outcome =
        |wanted| journal.heard.handover.clone().filter(|(done, _)| *done == wanted).map(|(_, it)| it);
    match adoption.phase {
        // Even an aborted one runs to its end: the engine goes on with a stop, and would undo a start.
        AdoptionPhase::Stopping => match outcome(Handover::Take) {
            None => ask(journal, Handover::Take, Wait::ComposeStop),
            Some(_) if adoption.is_aborted => enter(journal, AdoptionPhase::Withdrawing),
            Some(Ok(())) => {
                let message = "the containers of Docker Compose are stopped, and kept".to_owned();
                journal.stack_event(EventKind::Handover, message);
                enter(journal, AdoptionPhase::Binding);
            }
            Some(Err(why)) => fail(journal, why),
        },
        AdoptionPhase::Binding => match journal.heard.binding.clone() {
            None => journal.wake(journal.now),
            Some(Ok(())) => enter(journal, AdoptionPhase::Rolling),
            Some(Err(why)) => fail(journal, why),
        },
        AdoptionPhase::Rolling | AdoptionPhase::Returned => return true,
        AdoptionPhase::Withdrawing => {
            let names = journal.state.services_with_slots();
            if removal::stop_services(journal, &names, StopReason::RolledBack) {
                let running = adoption.project.running().count();
                if running > 0 {
                    let message = format!("starting {} of Docker Compose again", containers(running));
                    journal.stack_event(EventKind::Handover, message);
                }
                enter(journal, AdoptionPhase::Restoring);
            }
        }
        AdoptionPhase::Restoring => match outcome(Handover::GiveBack) {
            None => ask(journal, Handover::GiveBack, Wait::ComposeStart),
            Some(result) => end(journal, &adoption, result),
        },
    }
    journal.end_step();
    false
}

/// Steps it as far as it goes, for a stack that has no rollout to do that.
pub(crate) fn settle(journal: &mut Journal) -> bool {
    loop {
        let steps = journal.step_count();
        journal.clear_waits();
        let is_settled = step(journal);
        if is_settled || journal.step_count() == steps {
            return is_settled;
        }
    }
}

fn ask(journal: &mut Journal, handover: Handover, wait: Wait) {
    journal.want_handover(handover);
    let first = journal.state.unfinished_rollout().and_then(|rollout| rollout.services.first());
    if let Some(name) = first.map(|service| service.name.clone()) {
        journal.wait(&name, wait);
    }
}

fn change(journal: &mut Journal, change: impl FnOnce(&mut Adoption)) {
    journal.change_stack(|stack| stack.adoption.iter_mut().next().map_or((), change));
}

fn enter(journal: &mut Journal, phase: AdoptionPhase) {
    change(journal, |adoption| adoption.phase = phase);
}

/// Whatever the file's failure action: half a stack must not stand in the way of a whole project.
pub(crate) fn fail(journal: &mut Journal, why: String) {
    turn_back(journal, why);
    enter(journal, AdoptionPhase::Withdrawing);
    journal.end_step();
}

/// For `abort` and `down`. One that is already on its way back stays as it is.
pub(crate) fn abort(journal: &mut Journal) {
    let Some(adoption) = journal.state.stack.adoption.as_ref().filter(|it| !it.is_aborted) else { return };
    let next = match adoption.phase {
        AdoptionPhase::Stopping => AdoptionPhase::Stopping,
        AdoptionPhase::Binding | AdoptionPhase::Rolling => AdoptionPhase::Withdrawing,
        _ => return,
    };
    turn_back(journal, "it was aborted".to_owned());
    change(journal, |adoption| (adoption.phase, adoption.is_aborted) = (next, true));
}

fn turn_back(journal: &mut Journal, why: String) {
    journal.change_stack(|stack| stack.targets.clear());
    let Some(rollout) = journal.state.unfinished_rollout().cloned() else { return };
    let mut rollout = hold::released(rollout);
    (rollout.state, rollout.direction) = (RolloutState::RollingBack, Direction::Back);
    rollout.reason = Some(why);
    let leaving = |service: ServiceRollout| ServiceRollout {
        target: None,
        after: Vec::new(),
        phase: Phase::Waiting,
        began_at: None,
        breach: None,
        ..service
    };
    rollout.services = rollout.services.into_iter().rev().map(leaving).collect();
    journal.stack_event(EventKind::RolloutRollingBack, ending::summary(&rollout));
    journal.put(Change::Rollout(rollout));
}

fn end(journal: &mut Journal, adoption: &Adoption, result: Result<(), String>) {
    change(journal, |adoption| {
        (adoption.phase, adoption.project) = (AdoptionPhase::Returned, ComposeProject::default())
    });
    let Some(mut rollout) = journal.state.unfinished_rollout().cloned() else { return };
    rollout.services.iter_mut().for_each(|service| service.phase = Phase::Rolled);
    let back = match adoption.project.running().count() {
        0 => "Compose's containers are stopped, as they were".to_owned(),
        1 => "Compose's container runs again".to_owned(),
        count => format!("Compose's {count} containers run again"),
    };
    let why = rollout.reason.clone().unwrap_or_default();
    let (state, reason) = match result {
        Ok(()) if adoption.is_aborted => (RolloutState::Aborted, back),
        Ok(()) => (RolloutState::RolledBack, format!("{why}; {back}")),
        Err(cause) => (
            RolloutState::Failed,
            format!("{why}; going back to Docker Compose failed too, so run `docker compose up -d`: {cause}"),
        ),
    };
    ending::end(journal, rollout, state, Some(reason));
}

/// In the step that stores a rollout's success.
pub(crate) fn complete(journal: &mut Journal) {
    let Some(adoption) = journal.state.stack.adoption.clone() else { return };
    journal.change_stack(|stack| stack.adoption = None);
    if adoption.is_under_way() {
        let names =
            adoption.project.containers.iter().map(|old| old.renamed_to.as_deref().unwrap_or(&old.name));
        let message = format!(
            "{} is adopted; to remove Compose's old containers and keep their volumes, run: docker rm {}",
            journal.state.stack.name,
            Vec::from_iter(names).join(" ")
        );
        journal.stack_event(EventKind::Handover, message);
    }
}

fn containers(count: usize) -> String {
    format!("{count} container{}", if count == 1 { "" } else { "s" })
}
