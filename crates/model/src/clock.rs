//! How far one machine's clock is from another's, and how messages pass between the two.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::activity::{Activity, Hindrance};
use crate::instance::Reload;
use crate::node::{PinState, Report, SlotReport, ToAgent};
use crate::{Millis, Timestamp};

/// How many milliseconds a clock is ahead of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ClockOffset")]
pub struct Offset(pub i64);

impl Offset {
    pub const ZERO: Self = Self(0);
    /// A measurement that is no further off than this is taken for jitter.
    pub const TOLERANCE: Millis = Millis(100);

    /// What the clock that is ahead shows when the other shows `time`.
    pub fn apply(self, time: Timestamp) -> Timestamp {
        Timestamp(time.0.saturating_add_signed(self.0))
    }

    pub fn reversed(self) -> Self {
        Self(self.0.saturating_neg())
    }

    /// Against a third clock, of which the other is ahead by `further`.
    pub fn plus(self, further: Self) -> Self {
        Self(self.0.saturating_add(further.0))
    }

    /// The offset to go on with. An instance that is reported twice must not seem to have started twice.
    pub fn steadied(self, measured: Self) -> Self {
        if self.0.abs_diff(measured.0) > Self::TOLERANCE.0 { measured } else { self }
    }

    /// Puts the report of a node with this offset into the cluster's time, which is `now`.
    pub fn shift_report(self, report: &mut Report, now: Timestamp) {
        let shift = |time: &mut Timestamp| *time = self.reversed().apply(*time);
        shift(&mut report.probing_since);
        report.trials.iter_mut().for_each(|trial| shift(&mut trial.at));
        report.slots.iter_mut().flat_map(times).for_each(shift);
        // A clock that has jumped since it was measured must not make deadlines pass.
        report.as_of = report.as_of.map(|as_of| self.reversed().apply(as_of).min(now));
    }

    /// Puts a message into the time of a node with this offset. The time in a trial's id is only a name.
    pub fn shift_message(self, message: &mut ToAgent) {
        if let ToAgent::Assign(assignments) = message {
            let holds = assignments.iter_mut().filter_map(|assignment| assignment.hold_until.as_mut());
            holds.for_each(|until| *until = self.apply(*until));
        }
    }
}

fn times(slot: &mut SlotReport) -> Vec<&mut Timestamp> {
    let mut times: Vec<_> = slot.resumed_at.iter_mut().chain(&mut slot.hooks.free_since).collect();
    if let Activity::Waiting(Hindrance::Restart { at } | Hindrance::Retry { at: Some(at), .. }) =
        &mut slot.activity
    {
        times.push(at);
    }
    for pin in &mut slot.pins {
        if let PinState::Restarting { at } = &mut pin.state {
            times.push(at);
        }
    }
    for instance in &mut slot.instances {
        times.push(&mut instance.created_at);
        times.extend(
            instance.started_at.iter_mut().chain(&mut instance.ready_at).chain(&mut instance.unhealthy_at),
        );
        times.extend(instance.end.as_mut().map(|end| &mut end.at));
        if let Some(Reload::Done { at }) = &mut instance.reload {
            times.push(at);
        }
    }
    for run in &mut slot.hooks.runs {
        times.push(&mut run.started_at);
        times.extend(run.end.as_mut().map(|end| &mut end.at));
    }
    if let Some(failed) = &mut slot.hooks.failed {
        times.push(&mut failed.at);
        times.extend(&mut failed.retry_at);
    }
    times
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::InstanceId;

    /// With `at` in every place that holds a time.
    fn report(at: Timestamp) -> Report {
        let key = "shop.web.1.1".parse::<InstanceId>().unwrap().key;
        let instance = json!({
            "number": 1, "pin": 1, "attempt": 1, "revision": 1, "state": "ended", "ready": false, "ports": {},
            "created_at": at, "started_at": at, "ready_at": at, "unhealthy_at": at, "reload": {"done": {"at": at}},
            "end": {"sequence": 1, "at": at, "cause": "lost"},
        });
        let hooks = json!({
            "runs": [{"number": 1, "hook": "install", "pin": 1, "revision": 1, "started_at": at,
                      "end": {"at": at, "result": "passed"}}],
            "failed": {"run": 1, "hook": "install", "pin": 1, "at": at, "fault": {"timed_out": 1}, "failures": 1,
                       "retry_at": at},
            "free_since": at,
        });
        let slot = json!({
            "key": key, "generation": 1, "pins": [{"id": 1, "state": {"restarting": {"at": at}}}],
            "instances": [instance], "activity": {"waiting": {"restart": {"at": at}}}, "hooks": hooks, "resumed_at": at,
        });
        let slots = vec![serde_json::from_value(slot).unwrap()];
        Report { as_of: Some(at), probing_since: at, slots, ..Report::default() }
    }

    #[test]
    fn every_time_of_a_report_is_shifted_and_it_never_vouches_for_the_future() {
        let mut shifted = report(Timestamp(9_000));
        Offset(4_000).shift_report(&mut shifted, Timestamp(6_000));
        assert_eq!(shifted, report(Timestamp(5_000)));
        Offset(-4_000).shift_report(&mut shifted, Timestamp(6_000));
        assert_eq!(shifted, Report { as_of: Some(Timestamp(6_000)), ..report(Timestamp(9_000)) });
    }

    #[test]
    fn jitter_changes_no_offset_and_a_jump_does() {
        assert_eq!([910, 1_100, 1_101].map(|ms| Offset(1_000).steadied(Offset(ms)).0), [1_000, 1_000, 1_101]);
    }
}
