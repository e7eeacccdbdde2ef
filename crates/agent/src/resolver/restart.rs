//! What follows the end of a pin's instance.

use model::instance::{EndCause, Exit};
use model::policy::{RestartCondition, RestartPolicy};
use model::{Millis, Timestamp};
use serde::{Deserialize, Serialize};

const FIRST_BACKOFF: Millis = Millis(100);
const LONGEST_BACKOFF: Millis = Millis::seconds(30);
/// An instance that lived this long was not in a crash loop.
const STABLE: Millis = Millis::seconds(10);
/// Bounds the record when `max_attempts` is huge and has a window.
const REMEMBERED: usize = 10_000;

/// What a pin does once it has no live instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Next {
    First,
    Restart { at: Timestamp, delay: Millis },
    Completed,
    GaveUp,
}

impl Next {
    /// The engine can take longer than the first back-off to tell of an exit. A release that has failed
    /// would then start again before the manager could withdraw it.
    pub fn leave_time_to_answer(&mut self, heard_at: Timestamp) {
        if let Self::Restart { at, delay } = self {
            *at = (*at).max(heard_at + FIRST_BACKOFF.min(*delay));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Restarts {
    total: u32,
    /// When the failures that were restarted happened, as far as the window reaches.
    recent: Vec<Timestamp>,
    /// The last delay that backing off chose.
    backoff: Millis,
}

impl Restarts {
    pub fn after(
        &mut self,
        policy: &RestartPolicy,
        cause: &EndCause,
        at: Timestamp,
        lifetime: Millis,
    ) -> Next {
        let wanted = match cause {
            EndCause::Completed => return Next::Completed,
            // None is the instance's doing. A failed hook has its own back-off.
            EndCause::Lost | EndCause::Stopped(_) | EndCause::HookFailed { .. } => {
                return Next::Restart { at, delay: Millis::ZERO };
            }
            EndCause::Exited(Exit::Code(0)) => policy.condition == RestartCondition::Any,
            EndCause::Exited(_) | EndCause::CouldNotStart(_) | EndCause::Unhealthy => {
                policy.condition != RestartCondition::None
            }
        };
        if !wanted || !self.spend(policy, at) {
            return Next::GaveUp;
        }
        let doubled =
            if lifetime >= STABLE { Millis::ZERO } else { Millis(self.backoff.0.saturating_mul(2)) };
        self.backoff = doubled.clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        let delay = policy.delay.unwrap_or(self.backoff);
        Next::Restart { at: at + delay, delay }
    }

    /// Counts a restart, if the policy has one left.
    fn spend(&mut self, policy: &RestartPolicy, at: Timestamp) -> bool {
        let allowed = match policy.window.filter(|window| *window > Millis::ZERO) {
            _ if policy.max_attempts == 0 => true,
            None => self.total < policy.max_attempts,
            Some(window) => {
                self.recent.retain(|restart| at.since(*restart) < window);
                let allowed = self.recent.len() < policy.max_attempts as usize;
                if allowed && self.recent.len() < REMEMBERED {
                    self.recent.push(at);
                }
                allowed
            }
        };
        self.total = self.total.saturating_add(allowed.into());
        allowed
    }
}
