//! A canary beside its baseline.

use super::Style;
use crate::api::{CanaryStatus, CheckState, RolloutStatus, ServiceProgress, SideStatus, Verdict};
use crate::canary::Share;
use crate::rollout::RolloutState;

/// The service's trial, unless it is a single step that has seen no request and has no check.
pub fn worth_showing(service: &ServiceProgress) -> Option<&CanaryStatus> {
    let has_news = |trial: &&CanaryStatus| {
        has_requests(trial) || !trial.checks.is_empty() || trial.steps > 1 || trial.held
    };
    service.canary.as_ref().filter(has_news)
}

pub fn has_failed(trial: &CanaryStatus) -> bool {
    trial.verdict == Verdict::Worse
        || trial.checks.iter().any(|check| matches!(check.state, CheckState::Failed | CheckState::NoAnswer))
}

/// A step, a share and ready instances mean something only while this holds.
pub fn is_open(trial: &CanaryStatus, rollout: &RolloutStatus) -> bool {
    matches!(rollout.state, RolloutState::Running | RolloutState::Paused) && trial.baseline.ready > 0
}

pub fn has_requests(trial: &CanaryStatus) -> bool {
    trial.baseline.requests > 0 || trial.canary.requests > 0
}

pub fn position(trial: &CanaryStatus) -> String {
    let share = format!("the canary gets {} of the traffic", Share::of(trial.traffic));
    match trial.step {
        Some(step) if trial.steps > 1 => format!("step {step} of {}: {share}", trial.steps),
        _ => share,
    }
}

pub fn latency(ms: f64) -> String {
    match ms {
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        _ => format!("{:.1} s", ms / 1000.0),
    }
}

/// Some of a side's requests: "7 (50%)".
pub fn part(count: u64, side: &SideStatus) -> String {
    match count {
        0 => "0".to_owned(),
        _ => format!("{count} ({})", Share::of(count as f64 / side.requests as f64)),
    }
}

pub fn verdict(verdict: Verdict) -> (Style, &'static str) {
    match verdict {
        Verdict::Worse => (Style::Bad, "worse"),
        Verdict::Suspicious => (Style::Warning, "suspicious"),
        Verdict::NoHarmSeen => (Style::Good, "no harm seen"),
        Verdict::NotEnoughEvidence => (Style::Plain, "not enough evidence"),
    }
}

/// Follows the check's name.
pub fn check_state(state: CheckState) -> (Style, &'static str) {
    match state {
        CheckState::Pending => (Style::Faint, "is pending"),
        CheckState::Passed => (Style::Good, "passed"),
        CheckState::Failed => (Style::Bad, "failed"),
        CheckState::NoAnswer => (Style::Warning, "gave no answer"),
    }
}
