//! What should be going on for each instance.

use std::net::IpAddr;

use model::instance::{InstanceState, Reload};
use model::spec::{Completion, Launch, ReadyCheck};
use model::{Millis, Timestamp};

use super::{Run, SlotRecord};

/// A level, not a command: it is listed until an observation moves the instance on, is safe to
/// repeat, and is dropped when it is no longer listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Unpack the bundle and pick ports. Observe `Prepared` or `CouldNotStart`.
    Prepare,
    /// Observe `Started` or `CouldNotStart`.
    Start,
    /// Probe. Observe `Ready`, `ProbeFailed`, `NotReady` and `Unhealthy`. An instance with nothing
    /// to probe has no operation while it runs. At `Reload::Probe` begin anew, and observe `Ready`
    /// at the first pass even if it is ready.
    Watch,
    /// Put its launch's configs and secrets in place. Observe `Rewritten` or `CouldNotRewrite`.
    /// Begin anew if another pin takes it over meanwhile.
    Rewrite,
    /// Wait for the proxies to confirm routes without the instance, however long that takes, and then
    /// until nothing is in flight to it or `until` has passed. Then observe `Drained`: `resolve`
    /// does not end a drain by the clock, since it cannot know that the proxies have confirmed.
    Drain { until: Timestamp },
    /// Observe `Exited`, or `Lost` if it never started.
    Stop { signal: i32, grace: Millis },
}

/// What makes an instance of a launch ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness<'a> {
    /// A job.
    Never,
    Check(&'a ReadyCheck),
    Healthcheck,
    /// It accepts a connection on this target.
    Accepts(u16),
    Running,
}

impl<'a> Readiness<'a> {
    /// `address` is the instance's.
    pub fn of(launch: &'a Launch, address: Option<IpAddr>) -> Self {
        // What listens on the ports of a joined container may be another, which waits for this one.
        let is_mute = launch.container().is_some_and(|container| container.is_joined || address.is_none());
        match &launch.ready {
            _ if launch.completion == Completion::Required => Self::Never,
            Some(check) => Self::Check(check),
            None if launch.healthcheck.is_some() => Self::Healthcheck,
            None if is_mute => Self::Running,
            None => launch.tcp_targets().next().map_or(Self::Running, Self::Accepts),
        }
    }
}

impl SlotRecord {
    /// By instance number, at most one each.
    pub fn operations(&self) -> Vec<(u64, Operation)> {
        self.runs.iter().filter_map(|run| Some((run.instance.number, self.operation(run)?))).collect()
    }

    fn operation(&self, run: &Run) -> Option<Operation> {
        let launch = self.launches.get(&run.instance.pin);
        match run.instance.state {
            InstanceState::Preparing | InstanceState::Starting if run.is_deferred => None,
            InstanceState::Preparing => (!run.steps.is_prepared).then_some(Operation::Prepare),
            InstanceState::Starting => Some(Operation::Start),
            InstanceState::Running if self.may_rewrite(run) => Some(Operation::Rewrite),
            InstanceState::Running if run.is_paused || run.steps.post_start.is_some() => None,
            InstanceState::Running => match Readiness::of(launch?, run.instance.address) {
                Readiness::Never | Readiness::Running => None,
                Readiness::Accepts(_) if run.instance.ready && run.instance.reload != Some(Reload::Probe) => {
                    None
                }
                _ => Some(Operation::Watch),
            },
            InstanceState::Draining => Some(Operation::Drain { until: run.drain_until.unwrap_or_default() }),
            InstanceState::Stopping if run.steps.pre_stop.is_some() => None,
            // An adopted process gets Compose's defaults.
            InstanceState::Stopping => Some(Operation::Stop {
                signal: launch.map_or(15, |launch| launch.stop_signal),
                grace: run
                    .stop_grace
                    .or(launch.map(|launch| launch.stop_grace))
                    .unwrap_or(Millis::seconds(10)),
            }),
            InstanceState::Ended => None,
        }
    }
}
