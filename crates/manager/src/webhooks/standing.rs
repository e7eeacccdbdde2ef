//! Which writes of a rollout's record are news. Most only note its progress.

use model::rollout::{Direction, Rollout, RolloutState};
use model::webhook::WebhookEvent;
use model::{RolloutId, ServiceName};

/// Where a stack's latest rollout stood when it was last stored.
pub(super) struct Standing {
    id: RolloutId,
    /// `Resumed` while it runs forward.
    event: WebhookEvent,
    direction: Direction,
    awaits: Vec<ServiceName>,
}

impl Standing {
    pub fn of(rollout: &Rollout) -> Self {
        let event = match rollout.state {
            RolloutState::Running => WebhookEvent::Resumed,
            RolloutState::Paused if rollout.held => WebhookEvent::Held,
            RolloutState::Paused => WebhookEvent::Paused,
            RolloutState::RollingBack => WebhookEvent::RollingBack,
            RolloutState::Succeeded => WebhookEvent::Succeeded,
            RolloutState::RolledBack => WebhookEvent::RolledBack,
            RolloutState::Failed => WebhookEvent::Failed,
            RolloutState::Aborted => WebhookEvent::Aborted,
            RolloutState::Superseded => WebhookEvent::Superseded,
        };
        Self { id: rollout.id, event, direction: rollout.direction, awaits: rollout.awaits.clone() }
    }

    /// Moves on to `rollout`, and tells what has happened. `later` are the records that are stored with it.
    pub fn advance<'a>(
        &mut self,
        rollout: &Rollout,
        mut later: impl Iterator<Item = &'a Rollout>,
    ) -> Option<WebhookEvent> {
        // The planner lets go of a hold for each change that it makes, and then takes it again.
        let is_passing = !self.awaits.is_empty()
            && rollout.state == RolloutState::Running
            && later.any(|next| next.id == self.id && next.state != RolloutState::Running);
        if rollout.id < self.id || is_passing {
            return None;
        }
        let before = std::mem::replace(self, Self::of(rollout));
        match self.event {
            _ if self.id != before.id => Some(WebhookEvent::Started),
            event if event == before.event && self.awaits == before.awaits => None,
            WebhookEvent::RollingBack if before.direction == Direction::Back => Some(WebhookEvent::Resumed),
            event => Some(event),
        }
    }
}

/// Of a stack that has had no rollout. Their ids count from 1.
impl Default for Standing {
    fn default() -> Self {
        let (event, direction) = (WebhookEvent::Succeeded, Direction::Forward);
        Self { id: RolloutId(0), event, direction, awaits: Vec::new() }
    }
}
