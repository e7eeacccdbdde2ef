//! A canary beside its baseline, as `status` and the verbs that wait show it.

use model::api::{
    CanaryStatus, CheckState, CheckStatus, RolloutStatus, ServiceProgress, SideStatus, Verdict,
};
use model::canary::Share;
use model::rollout::RolloutState;

use super::{Line, Style, table};

const HEADER: [&str; 8] = ["", "REVISION", "READY", "REQUESTS", "ERRORS", "SLOW", "P50", "P99"];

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

/// Indented, to stand under a line that names the service.
pub fn comparison(trial: &CanaryStatus, rollout: &RolloutStatus) -> Vec<Line> {
    let goes_forward = matches!(rollout.state, RolloutState::Running | RolloutState::Paused);
    describe(trial, goes_forward && trial.baseline.ready > 0, &rollout.summary)
}

/// A step, a share and ready instances mean something only while the trial is open.
/// A verdict that the summary gives is not given twice.
fn describe(trial: &CanaryStatus, is_open: bool, summary: &str) -> Vec<Line> {
    let mut lines: Vec<Line> = is_open.then(|| position(trial).into()).into_iter().collect();
    if has_requests(trial) {
        let rows = [side("baseline", &trial.baseline, is_open), side("canary", &trial.canary, is_open)];
        let header: Vec<_> = HEADER.into_iter().filter(|&title| is_open || title != "READY").collect();
        lines.extend(table(&header, rows));
    }
    let is_news = (is_open || has_requests(trial)) && !summary.contains(&trial.reason);
    lines.extend(is_news.then(|| verdict(trial)));
    lines.extend(trial.checks.iter().map(check));
    lines.into_iter().map(|line| Line::from("    ").join(line)).collect()
}

fn has_requests(trial: &CanaryStatus) -> bool {
    trial.baseline.requests > 0 || trial.canary.requests > 0
}

fn position(trial: &CanaryStatus) -> String {
    let share = format!("the canary gets {} of the traffic", Share::of(trial.traffic));
    match trial.step {
        Some(step) if trial.steps > 1 => format!("step {step} of {}: {share}", trial.steps),
        _ => share,
    }
}

fn side(name: &str, side: &SideStatus, is_open: bool) -> Vec<Line> {
    let part = |count: u64, style| match count {
        0 => Line::from(0),
        _ => Line::styled(style, format!("{count} ({})", Share::of(count as f64 / side.requests as f64))),
    };
    let mut row = vec![name.into(), side.revision.into()];
    row.extend(is_open.then(|| side.ready.into()));
    row.extend([side.requests.into(), part(side.errors, Style::Bad), part(side.slow, Style::Plain)]);
    row.extend([side.p50_ms, side.p99_ms].map(|ms| super::words::or_dash(ms.map(latency)).into()));
    row
}

fn latency(ms: f64) -> String {
    match ms {
        ..9.95 => format!("{ms:.1} ms"),
        ..999.5 => format!("{ms:.0} ms"),
        _ => format!("{:.1} s", ms / 1000.0),
    }
}

fn verdict(trial: &CanaryStatus) -> Line {
    let (style, name) = match trial.verdict {
        Verdict::Worse => (Style::Bad, "worse"),
        Verdict::Suspicious => (Style::Warning, "suspicious"),
        Verdict::NoHarmSeen => (Style::Good, "no harm seen"),
        Verdict::NotEnoughEvidence => (Style::Plain, "not enough evidence"),
    };
    with_detail(Line::styled(style, name), Some(&trial.reason))
}

pub fn check(check: &CheckStatus) -> Line {
    let (style, state) = match check.state {
        CheckState::Pending => (Style::Faint, "is pending"),
        CheckState::Passed => (Style::Good, "passed"),
        CheckState::Failed => (Style::Bad, "failed"),
        CheckState::NoAnswer => (Style::Warning, "gave no answer"),
    };
    with_detail(Line::from(format!("check {} ", check.name)).and(style, state), check.detail.as_deref())
}

fn with_detail(line: Line, detail: Option<&str>) -> Line {
    match detail.filter(|detail| !detail.is_empty()) {
        Some(detail) => line.plain(format!(": {detail}")),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn service(baseline: u64, canary: u64, checks: Value) -> ServiceProgress {
        let side = |revision, requests: u64, errors, p99: f64| {
            json!({"revision": revision, "ready": 1, "requests": requests, "errors": errors, "slow": 0,
                   "p50_ms": (requests > 0).then_some(0.42), "p99_ms": (requests > 0).then_some(p99)})
        };
        let trial = json!({"step": 1, "steps": 1, "held": false, "traffic": 0.25, "checks": checks,
                           "baseline": side(1, baseline, 0, 31.4), "canary": side(2, canary, canary / 2, 1260.0),
                           "verdict": "worse", "reason": "the numbers"});
        let service = json!({"name": "web", "phase": "canary", "revision": 2, "replicas": 1, "ready": 1,
                             "failed": 0, "waits": [], "canary": trial});
        serde_json::from_value(service).unwrap()
    }

    fn shown(service: &ServiceProgress, is_open: bool) -> Vec<String> {
        let lines = worth_showing(service).map(|trial| describe(trial, is_open, "")).unwrap_or_default();
        lines.iter().map(|line| line.render(false)[4..].to_owned()).collect()
    }

    #[test]
    fn both_revisions_stand_side_by_side() {
        assert_eq!(
            shown(&service(310, 14, json!([])), true),
            [
                "the canary gets 25% of the traffic",
                "          REVISION  READY  REQUESTS  ERRORS   SLOW  P50     P99",
                "baseline  1         1      310       0        0     0.4 ms  31 ms",
                "canary    2         1      14        7 (50%)  0     0.4 ms  1.3 s",
                "worse: the numbers",
            ]
        );
    }

    #[test]
    fn the_verdict_is_left_to_a_summary_that_has_it() {
        let trial = service(310, 14, json!([])).canary.unwrap();
        let last = |summary| describe(&trial, false, summary).pop().unwrap().render(false);
        assert_eq!(last("it failed"), "    worse: the numbers");
        assert!(last("it failed: the numbers").starts_with("    canary "));
    }

    #[test]
    fn without_requests_only_checks_are_news_and_their_words_stay_text() {
        assert!(shown(&service(0, 0, json!([])), true).is_empty());
        let checks = json!([{"name": "smoke", "state": "failed", "detail": "no\u{1b}[2J"}]);
        assert_eq!(shown(&service(0, 0, checks), false), [r"check smoke failed: no\u{1b}[2J"]);
    }
}
