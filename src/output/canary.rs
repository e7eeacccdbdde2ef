//! A canary beside its baseline, as `status` and the verbs that wait show it.

use model::api::{CanaryStatus, CheckStatus, RolloutStatus, SideStatus};
use model::words::canary::{self as words, has_requests, latency, position};
pub use model::words::canary::{has_failed, worth_showing};

use super::{Line, Style, table};

const HEADER: [&str; 8] = ["", "REVISION", "READY", "REQUESTS", "ERRORS", "SLOW", "P50", "P99"];

/// Indented, to stand under a line that names the service.
pub fn comparison(trial: &CanaryStatus, rollout: &RolloutStatus) -> Vec<Line> {
    describe(trial, words::is_open(trial, rollout), &rollout.summary)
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

fn side(name: &str, side: &SideStatus, is_open: bool) -> Vec<Line> {
    let part =
        |count, style| Line::styled(if count == 0 { Style::Plain } else { style }, words::part(count, side));
    let mut row = vec![name.into(), side.revision.into()];
    row.extend(is_open.then(|| side.ready.into()));
    row.extend([side.requests.into(), part(side.errors, Style::Bad), part(side.slow, Style::Plain)]);
    row.extend([side.p50_ms, side.p99_ms].map(|ms| super::words::or_dash(ms.map(latency)).into()));
    row
}

fn verdict(trial: &CanaryStatus) -> Line {
    let (style, name) = words::verdict(trial.verdict);
    with_detail(Line::styled(style, name), Some(&trial.reason))
}

pub fn check(check: &CheckStatus) -> Line {
    let (style, state) = words::check_state(check.state);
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
    use model::api::ServiceProgress;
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
