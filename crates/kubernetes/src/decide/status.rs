//! The state of a rollout, and its cause in words.

use model::wait::Wait;

use super::drive::Drive;
use super::progress::{Kind, State, Status};

impl Drive<'_, '_> {
    /// Its words change with nothing but what is written anyway, and with a pod's trouble.
    pub fn status(&self, wait: Option<Wait>, outage: Option<u32>) -> Status {
        let (places, rollout) = (&self.pass.places, &self.rollout);
        if let Some(stuck) = &rollout.stuck {
            return Status::new(
                State::Failed,
                match &rollout.kind {
                    Kind::Rollback(Some(cause)) => format!("{cause}; the rollback failed too: {stuck}"),
                    Kind::Rollback(None) => format!("the rollback failed: {stuck}"),
                    Kind::Start => format!("{stuck}, and there is no earlier revision to go back to"),
                    Kind::Update | Kind::Revert => stuck.clone(),
                },
            );
        }
        if rollout.course.hold.is_some() {
            return Status::new(State::Paused, self.hold_words());
        }
        if rollout.ahead_until.is_some() {
            return Status::new(State::Rollout, "each pod follows as soon as the one before is ready");
        }
        let awaited = self.watches().find(|(_, watch)| watch.ready.is_none()).map(|(place, watch)| {
            places.blocker(place, &self.target).filter(|_| watch.since.is_none()).unwrap_or(place)
        });
        let doing = match (awaited.or(outage), wait, self.watches().next()) {
            (Some(place), ..) => format!("waiting for {}", places.awaited(place)),
            (None, Some(Wait::Check { check }), _) => format!("waiting for the check {check}"),
            (None, _, Some(_)) if rollout.course.step.is_some() => format!("watching {}", self.step_name()),
            (None, _, Some((place, _))) => format!("watching {}", places.name(place)),
            (None, _, None) => "waiting for the StatefulSet controller".to_owned(),
        };
        match &rollout.kind {
            Kind::Rollback(Some(cause)) => Status::new(State::RollingBack, format!("{cause}; {doing}")),
            Kind::Rollback(None) => Status::new(State::RollingBack, doing),
            Kind::Start => Status::new(State::CanaryUpscale, doing),
            _ if rollout.course.step.is_none() => Status::new(State::Rollout, doing),
            _ => Status::new(if rollout.is_upscale { State::CanaryUpscale } else { State::Canary }, doing),
        }
    }

    /// Of one that has finished, with the reason of its Event.
    pub fn outcome(&self) -> (&'static str, Status) {
        let target = &self.target;
        let back = format!("its pods are back at revision {target}");
        match (&self.rollout.kind, &self.rollout.overlooked) {
            (Kind::Rollback(Some(cause)), _) => {
                ("RolledBack", Status::new(State::RolledBack, format!("{cause}; {back}")))
            }
            (Kind::Rollback(None), _) => {
                let status = Status::new(State::RolledBack, format!("{back}, as was asked"));
                ("RolledBack", Status { exit_code: Some(Status::SUCCEEDED), ..status })
            }
            (_, Some(cause)) => {
                let reason =
                    format!("{cause}; revision {target} was rolled out, as failure-action is continue");
                ("RolloutEnded", Status::new(State::Failed, reason))
            }
            (_, None) => {
                ("RolloutDone", Status::new(State::Done, format!("every pod is ready at revision {target}")))
            }
        }
    }
}
