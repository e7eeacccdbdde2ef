//! A set's report, for people.

use kubernetes::decide::Report;
use model::Timestamp;

use super::Subject;
use crate::output::{Line, Output, Style, canary, table, words};

pub fn status(subject: &Subject, report: &Report, out: &Output) {
    if out.is_json() {
        return out.document(report);
    }
    let row = vec![
        Line::from(&report.name),
        Line::styled(style(report), &report.state),
        words::fraction(report.ready, report.replicas),
        format!("{}/{}", report.updated, report.replicas).into(),
        words::or_dash(report.step.map(|step| format!("{step}/{}", report.steps))).into(),
        words::or_dash(report.from.as_ref()).into(),
        words::or_dash(report.to.as_ref()).into(),
    ];
    out.say_all(table(&["NAME", "STATE", "READY", "UPDATED", "STEP", "FROM", "TO"], [row]));
    checks(None, report, out);
    outcome(subject, report, out);
}

/// A line for what has changed.
pub fn progress(before: Option<&Report>, report: &Report, out: &Output) {
    if before.is_none_or(|before| before.summary != report.summary) {
        let time = Line::styled(Style::Faint, words::time_of_day(Timestamp::now()));
        let (updated, replicas) = (report.updated, report.replicas);
        let news = news(before.map_or("", |before| &before.summary), &report.summary);
        out.say(time.plain(format!(" {updated}/{replicas} updated, {news}")));
    }
    checks(before, report, out);
}

/// A rollback's summary starts with its cause every time, and once is enough.
fn news<'a>(before: &str, summary: &'a str) -> &'a str {
    match (before.rsplit_once("; "), summary.rsplit_once("; ")) {
        (Some((told, _)), Some((cause, doing))) if told == cause => doing,
        _ => summary,
    }
}

/// Those whose state has changed.
pub fn checks(before: Option<&Report>, report: &Report, out: &Output) {
    let known = before.map_or(&[][..], |before| &before.checks);
    for check in &report.checks {
        if !known.iter().any(|known| known.name == check.name && known.state == check.state) {
            out.say(Line::from("  ").join(canary::check(check)));
        }
    }
}

/// The last line, and the JSON document.
pub fn outcome(subject: &Subject, report: &Report, out: &Output) {
    out.say_all(way_back(subject, report));
    out.say(Line::styled(style(report), &report.summary));
    if out.is_json() {
        out.document(report);
    }
}

fn way_back(subject: &Subject, report: &Report) -> Option<Line> {
    let can_go_back = report.state == "Paused" && report.updated > 0 && report.updated < report.replicas;
    can_go_back.then(|| Line::styled(Style::Faint, format!("go back with: {}", subject.command("rollback"))))
}

fn style(report: &Report) -> Style {
    match report.exit_code {
        None => Style::Plain,
        Some(0) => Style::Good,
        Some(5 | 6) => Style::Warning,
        Some(_) => Style::Bad,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_is_told_once() {
        let first = "db is RollingBack: db-2 crashed; going back";
        assert_eq!(news("db is Canary: watching", first), first);
        assert_eq!(news(first, "db is RollingBack: db-2 crashed; waiting for db-2"), "waiting for db-2");
    }
}
