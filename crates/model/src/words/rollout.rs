//! A rollout, its services and its events.

use super::{Style, ago, whole_seconds};
use crate::Timestamp;
use crate::api::{RolloutStatus, ServiceProgress};
use crate::event::{Event, EventKind};
use crate::rollout::{Phase, RolloutState};
use crate::wait::Wait;

/// The exit code of a rollout that waits for a person by their own wish.
const HELD: u8 = 5;

/// A pause that was asked for is no failure, which only the exit code tells.
pub fn state_style(state: RolloutState, exit_code: Option<u8>) -> Style {
    match state {
        RolloutState::Paused if exit_code == Some(HELD) => Style::Warning,
        RolloutState::Succeeded => Style::Good,
        RolloutState::Running => Style::Plain,
        RolloutState::Failed | RolloutState::Paused => Style::Bad,
        RolloutState::RollingBack
        | RolloutState::RolledBack
        | RolloutState::Aborted
        | RolloutState::Superseded => Style::Warning,
    }
}

pub fn rollout_style(rollout: &RolloutStatus) -> Style {
    state_style(rollout.state, rollout.exit_code)
}

/// "began 3 s ago", or when it came to rest.
pub fn rollout_time(rollout: &RolloutStatus, now: Timestamp) -> String {
    rollout.stopped_at.map_or_else(|| format!("began {}", ago(rollout.started_at, now)), |at| ago(at, now))
}

/// A wait, with the time that it has left.
pub fn describe_wait(wait: &Wait, now: Timestamp) -> String {
    let left = wait.until().filter(|&until| until > now).map(|until| whole_seconds(until.since(now)));
    match (wait, left) {
        (Wait::Ready { .. } | Wait::Completion { .. }, Some(left)) => format!("{wait} (up to {left} more)"),
        (_, Some(left)) => format!("{wait} ({left} left)"),
        (_, None) => wait.to_string(),
    }
}

pub fn is_done(service: &ServiceProgress) -> bool {
    service.phase == Phase::Rolled && service.waits.is_empty()
}

/// Where a service stands while it waits for nothing.
pub fn service_at_rest(service: &ServiceProgress) -> (Style, String) {
    match service.revision {
        _ if service.canary.as_ref().is_some_and(|trial| trial.held) => (Style::Warning, "held".to_owned()),
        Some(revision) => (Style::Faint, format!("on revision {revision}")),
        None if is_done(service) => (Style::Faint, "removed".to_owned()),
        None => (Style::Faint, "to be removed".to_owned()),
    }
}

pub fn event_style(event: &Event) -> Style {
    match event.kind {
        EventKind::SlotFailed | EventKind::HookFailed | EventKind::CanaryFailed => Style::Bad,
        EventKind::RolloutRollingBack | EventKind::RolloutPaused | EventKind::CanaryHeld => Style::Warning,
        _ => Style::Plain,
    }
}
