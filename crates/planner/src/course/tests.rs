//! The course on its own, as a driver with no slots would use it.

use model::canary::{Amount, Check, CheckProbe, Step};
use model::hook::Hook;

use super::*;

struct Driver {
    canary: Canary,
    course: Course,
    verdict: Verdict,
    ready_since: Option<u64>,
    /// How old the evidence is.
    lag: u64,
    answer: Option<CheckResult>,
}

fn at(seconds: u64) -> Timestamp {
    Timestamp(seconds * 1000)
}

fn shape(members: u32, overlaps: bool) -> Shape {
    Shape { members, first_batch: 1, monitor: Millis::seconds(5), overlaps }
}

impl Driver {
    fn new(canary: Canary) -> Self {
        let verdict = Verdict::NoHarmSeen;
        Self { canary, course: begin(at(0)), verdict, ready_since: Some(0), lag: 0, answer: None }
    }

    fn with<T>(&mut self, now: u64, act: impl FnOnce(&mut Course, &Terms, &Facts) -> T) -> T {
        let goals = goals(&self.canary, shape(4, true));
        let facts = Facts {
            now: at(now),
            as_of: at(now),
            paused_since: None,
            ready_since: self.ready_since.map(at),
            watched_since: Some(at(0)),
            finding: &Finding { verdict: self.verdict, reason: "numbers".to_owned() },
            found_at: at(now - self.lag),
            result: &|_, _| self.answer.clone(),
        };
        act(&mut self.course, &Terms { canary: &self.canary, goals: &goals, is_judged: true }, &facts)
    }

    /// The first decision from that second on, and when it came.
    fn decides(&mut self, from: u64) -> Option<(u64, Decision)> {
        (from..from + 1000).find_map(|now| Some((now, self.with(now, advance).decision?)))
    }
}

fn checked() -> Canary {
    let probe = CheckProbe::Command(Hook::new(vec!["true".to_owned()], Millis::seconds(1)));
    let check = Check { name: "smoke".to_owned(), probe, interval: Millis::seconds(10) };
    Canary { checks: vec![check], ..Canary::default() }
}

#[test]
fn steps_get_their_defaults_and_no_more_traffic_than_their_members_carry() {
    let step =
        |slots, traffic: Option<f64>| Step { slots, traffic: traffic.map(Share::of), ..Step::default() };
    let percent = |fraction| Some(Amount::Share(Share::of(fraction)));
    let steps = vec![
        step(None, Some(0.5)),
        step(percent(0.07), None),
        step(Some(Amount::Count(2)), Some(0.0)),
        step(percent(0.801), None),
        step(Some(Amount::Count(500)), None),
    ];
    let shown = |canary: &Canary, shape| {
        let each = goals(canary, shape).into_iter().map(|goal| format!("{}:{}", goal.members, goal.traffic));
        each.collect::<Vec<_>>().join(" ")
    };
    let canary = Canary { steps, ..Canary::default() };
    assert_eq!(shown(&canary, shape(100, true)), "1:1% 7:7% 7:0% 81:81% 100:81%");
    assert_eq!(shown(&canary, shape(100, false)), "1:1% 7:7% 7:7% 81:81% 100:100%");
    assert_eq!([1, 9].map(|count| shown(&Canary::default(), shape(count, true))), ["1:25%", "1:10%"]);
}

#[test]
fn a_step_passes_only_on_evidence_from_the_end_of_its_observation() {
    let mut driver = Driver { lag: 3, ..Driver::new(Canary::default()) };
    assert_eq!(driver.with(5, advance).wait, Some(Wait::Proxy));
    assert_eq!(driver.decides(5), Some((8, Decision::Passed)));
}

#[test]
fn a_suspicion_extends_the_observation_and_then_counts_as_no_evidence() {
    let canary = Canary { on_no_evidence: OnNoEvidence::Hold, ..Canary::default() };
    let mut driver = Driver { verdict: Verdict::Suspicious, ..Driver::new(canary.clone()) };
    assert_eq!(driver.decides(0), Some((60, Decision::Held)));
    assert_eq!(driver.course.hold.and_then(|hold| hold.lack), Some(Lack::Evidence));

    let mut driver = Driver { verdict: Verdict::Suspicious, ..Driver::new(canary) };
    assert_eq!(driver.with(20, advance).wait, Some(Wait::Suspicion { until: at(60) }));
    driver.verdict = Verdict::NoHarmSeen;
    assert_eq!(driver.decides(21), Some((21, Decision::Passed)));
}

#[test]
fn a_check_that_passed_during_the_observation_runs_once_more() {
    let mut driver = Driver { answer: Some(CheckResult::Passed(String::new())), ..Driver::new(checked()) };
    assert_eq!([0, 1, 5].map(|now| driver.with(now, advance).runs), [vec![(0, 1)], vec![], vec![(0, 2)]]);
    driver.answer = Some(CheckResult::NoAnswer("empty".to_owned()));
    assert_eq!(driver.decides(6), Some((60, Decision::Failed)));
}

#[test]
fn a_hold_stops_the_deadline_and_ends_when_a_member_goes_down() {
    let steps = vec![Step { hold: true, ..Step::default() }];
    let mut driver = Driver::new(Canary { steps, deadline: Some(Millis::seconds(10)), ..Canary::default() });
    assert_eq!((driver.decides(4), driver.decides(5)), (Some((4, Decision::Held)), None));
    driver.ready_since = None;
    assert_eq!(driver.with(2000, |c, t, f| promote(c, t, f, false)), Err(Refusal::NotReady));
    assert_eq!(driver.decides(2000), Some((2006, Decision::Failed)));
}

#[test]
fn a_worse_canary_cannot_be_promoted() {
    let mut driver = Driver { verdict: Verdict::Worse, ..Driver::new(Canary::default()) };
    let refusal = Refusal::Failed(CourseFailure::Worse("numbers".to_owned()));
    assert_eq!(driver.with(1, |c, t, f| promote(c, t, f, true)), Err(refusal));
}
