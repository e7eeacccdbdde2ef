//! What a person can do to a rollout now, and what each would bring about.

use maud::{Markup, Render, html};
use model::api::{History, RevisionSummary, RolloutStatus, ServiceProgress};
use model::rollout::{RolloutKind, RolloutState};
use model::wait::Wait;
use model::words::{self, Style, canary};
use model::{RevisionNumber, StackName};

use crate::order::{Order, Verb};

/// It opens the dialog, which asks `title` and explains with `text`.
pub struct Button {
    id: String,
    label: String,
    look: Look,
    order: Order,
    title: String,
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Plain,
    /// What the rollout waits for.
    Primary,
    Danger,
}

impl Render for Button {
    fn render(&self) -> Markup {
        html! {
            button.primary[self.look == Look::Primary] id=(self.id) type="button" aria-haspopup="dialog"
                data-order=(self.order) data-title=(self.title) data-text=(self.text) data-ok=(self.label)
                data-danger[self.look == Look::Danger] { (self.label) }
        }
    }
}

fn order(stack: &StackName, rollout: &RolloutStatus, verb: Verb) -> Order {
    Order { stack: stack.clone(), rollout: rollout.id, started_at: Some(rollout.started_at), verb }
}

pub fn of_rollout(history: &History, rollout: &RolloutStatus) -> Vec<Button> {
    let steer = |verb, label: &str, look, text: &str| Button {
        id: label.to_lowercase(),
        label: label.to_owned(),
        look,
        order: order(&history.stack, rollout, verb),
        title: format!("{label} rollout {} of {}?", rollout.id, history.stack),
        text: text.to_owned(),
    };
    let mut buttons = Vec::new();
    if rollout.state.is_moving() {
        let text = "No further slot changes until you resume. What runs keeps serving, \
                    and the time counts toward no deadline.";
        buttons.push(steer(Verb::Pause, "Pause", Look::Plain, text));
    }
    // A hold is passed by `promote` alone.
    if rollout.state == RolloutState::Paused && rollout.awaits.is_empty() {
        let (look, text) = match words::rollout_style(rollout) {
            Style::Bad => (Look::Plain, "The slots that failed are tried again, and the rollout goes on."),
            _ => (Look::Primary, "The rollout goes on from where it was paused."),
        };
        buttons.push(steer(Verb::Resume, "Resume", look, text));
    }
    // While a rollout only scales, going back to its own revision would undo nothing.
    let undoes_nothing = |to| to == rollout.to && rollout.from == Some(to);
    let way_back = history.rollback_to.filter(|&to| !is_going_back(rollout) && !undoes_nothing(to));
    buttons.extend(way_back.map(|to| rollback("rollback".to_owned(), history, rollout, to)));
    if !rollout.state.is_final() {
        let text = match rollout.from {
            Some(_) => {
                "The rollout ends now and cannot be resumed. Nothing is rolled back: every slot stays as it \
                 is, so the stack may be left on two revisions."
            }
            None => {
                "The first deploy ends now and cannot be resumed. What has started keeps running, \
                 unless it is an adoption, which goes back to Docker Compose."
            }
        };
        buttons.push(steer(Verb::Abort, "Abort", Look::Danger, text));
    }
    buttons
}

fn is_going_back(rollout: &RolloutStatus) -> bool {
    rollout.state == RolloutState::RollingBack
        || rollout.kind == RolloutKind::Rollback && !rollout.state.is_final()
}

/// For a row of the history.
pub fn back_to(history: &History, revision: &RevisionSummary) -> Option<Button> {
    let latest = history.rollouts.last().filter(|_| !revision.current)?;
    Some(rollback(format!("rollback-{}", revision.revision), history, latest, revision.revision))
}

fn rollback(id: String, history: &History, latest: &RolloutStatus, to: RevisionNumber) -> Button {
    let mut text = format!(
        "A new rollout moves the slots that differ to revision {to}, at the current scale, \
         and removes any service that is not in it. Data and migrations are not undone."
    );
    if !latest.state.is_final() {
        text += &format!(" It supersedes rollout {}.", latest.id);
    }
    if !history.revisions.iter().any(|kept| kept.revision == to && kept.good) {
        text += &format!(" Revision {to} is not known to be good.");
    }
    Button {
        id,
        label: format!("Roll back to {to}"),
        look: Look::Danger,
        order: order(&history.stack, latest, Verb::Rollback { revision: Some(to) }),
        title: format!("Roll {} back to revision {to}?", history.stack),
        text,
    }
}

/// To pass the step of a canary that is ready and has not failed, or all of its steps.
pub fn of_service(stack: &StackName, rollout: &RolloutStatus, service: &ServiceProgress) -> Vec<Button> {
    let is_judged = rollout.state == RolloutState::Running || !rollout.awaits.is_empty();
    let is_starting = service.waits.iter().any(|wait| matches!(wait, Wait::Ready { .. }));
    let trial = service.canary.as_ref().filter(|trial| trial.canary.ready > 0 && !canary::has_failed(trial));
    let Some((trial, step)) = trial.and_then(|trial| Some((trial, trial.step?))) else { return Vec::new() };
    if !is_judged || is_starting {
        return Vec::new();
    }
    let (name, revision) = (&service.name, trial.canary.revision);
    let promote = |all: bool| {
        let next = match step < trial.steps {
            true if !all => format!("Step {} of {} begins.", step + 1, trial.steps),
            true => {
                format!("The other steps are skipped, and every slot of {name} moves to revision {revision}.")
            }
            false => format!("The canary ends, and every slot of {name} moves to revision {revision}."),
        };
        Button {
            id: format!("{}-{name}", if all { "skip" } else { "promote" }),
            label: if all { "Promote fully" } else { "Promote" }.to_owned(),
            look: if trial.held && !all { Look::Primary } else { Look::Plain },
            order: order(
                stack,
                rollout,
                Verb::Promote { service: Some(name.clone()), step: Some(step), all },
            ),
            title: format!("Promote {name}{}?", if all { " past all its steps" } else { "" }),
            text: format!("{next} The verdict so far: {}.", canary::verdict(trial.verdict).1),
        }
    };
    std::iter::once(promote(false)).chain((step < trial.steps).then(|| promote(true))).collect()
}
