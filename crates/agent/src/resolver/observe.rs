//! What was seen of an instance, and what it means.

use std::collections::BTreeMap;
use std::net::IpAddr;

use model::Timestamp;
use model::instance::{EndCause, Exit, Instance, InstanceState, Reload};
use model::spec::{Completion, Launch};

use super::{Leaving, Readiness, SlotRecord};

/// One that comes twice or too late changes nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// Answers `Prepare` with the port on the host for each target.
    Prepared {
        ports: BTreeMap<u16, u16>,
    },
    /// Its container, and where the node reaches that, if it does. Give it before `Started`.
    Located {
        container_id: String,
        address: Option<IpAddr>,
    },
    /// Answers `Start`. Give it before `Exited` wherever both are known.
    Started {
        pid: u32,
        at: Timestamp,
    },
    /// Answers `Prepare` or `Start`.
    CouldNotStart(String),
    /// The probe that gates traffic passed.
    Ready,
    /// A probe failed, and that has no consequence yet.
    ProbeFailed {
        output: String,
    },
    /// The `ready` check of a ready instance failed three times in a row.
    NotReady {
        output: String,
    },
    /// The healthcheck used up its retries.
    Unhealthy {
        output: String,
    },
    /// Whether its container is paused.
    Paused(bool),
    /// A container whose namespace it shares has ended.
    Orphaned,
    /// Answers `Rewrite`.
    Rewritten,
    CouldNotRewrite(String),
    /// Answers `Drain`.
    Drained,
    /// Its whole process tree is gone.
    Exited {
        exit: Exit,
        at: Timestamp,
    },
    /// The supervisor or the engine does not know it. For an instance that is starting, that is no news.
    Lost,
}

impl SlotRecord {
    /// Follow it with `resolve`.
    pub fn observe(&mut self, number: u64, observation: Observation, now: Timestamp) {
        use InstanceState::{Draining, Preparing, Running, Starting, Stopping};

        let Some(index) = self.runs.iter().position(|run| run.instance.number == number) else { return };
        let observation = match observation {
            Observation::Exited { exit, .. }
                if self.runs[index].instance.state >= Running
                    && self.went_with_node(&self.runs[index], exit) =>
            {
                Observation::Lost
            }
            other => other,
        };
        let is_rewriting = self.may_rewrite(&self.runs[index]);
        let run = &mut self.runs[index];
        let instance = &mut run.instance;
        let launch = self.launches.get(&instance.pin);
        let readiness = launch
            .filter(|_| run.steps.post_start.is_none())
            .map_or(Readiness::Never, |launch| Readiness::of(launch, instance.address));
        let watched = run.leaving.is_none();
        let stop_cause = run.leaving.as_ref().map(|leaving| leaving.cause.clone());
        match (observation, instance.state) {
            (Observation::Prepared { ports }, Preparing) if !run.steps.is_prepared => {
                (instance.ports, run.steps.is_prepared) = (ports, true)
            }
            (Observation::Located { container_id, address }, Starting | Stopping)
                if instance.container_id.is_none() =>
            {
                locate(instance, launch.map(|launch| &**launch), container_id, address);
            }
            (Observation::Started { pid, at }, Starting) => {
                (instance.pid, instance.started_at, instance.state) = (known(pid), Some(at), Running);
                if readiness == Readiness::Running {
                    make_ready(instance, at);
                }
            }
            (Observation::Started { pid, at }, Stopping) if instance.started_at.is_none() => {
                (instance.pid, instance.started_at) = (known(pid), Some(at));
            }
            (Observation::CouldNotStart(why), Preparing | Starting) => {
                self.end(index, now, EndCause::CouldNotStart(why));
            }
            (Observation::Ready, Running) if watched && !run.is_paused && readiness != Readiness::Never => {
                make_ready(instance, now);
                if instance.reload == Some(Reload::Probe) {
                    run.end_reload(now);
                }
            }
            (Observation::ProbeFailed { output }, Running) if watched => instance.probe_output = Some(output),
            (Observation::NotReady { output }, Running) if watched && instance.ready => {
                make_unhealthy(instance, output, now);
                // It still runs on what it read before, which the reload may be about to mend.
                instance
                    .unhealthy_at
                    .take_if(|_| matches!(instance.reload, Some(Reload::Files | Reload::Hook)));
            }
            (Observation::Unhealthy { output }, Running) if watched => {
                make_unhealthy(instance, output, now);
                run.leaving = Some(Leaving { since: now, cause: EndCause::Unhealthy });
            }
            (Observation::Paused(is_paused), Running) if watched && is_paused != run.is_paused => {
                run.is_paused = is_paused;
                pause(instance, is_paused, readiness, now);
            }
            (Observation::Orphaned, Running) if watched => {
                run.leaving = Some(Leaving { since: now, cause: EndCause::Lost });
            }
            (Observation::Rewritten, Running) if is_rewriting => instance.reload = Some(Reload::Hook),
            (Observation::CouldNotRewrite(cause), Running) if is_rewriting => {
                self.fail_rewrite(index, cause, now)
            }
            (Observation::Drained, Draining) => instance.state = Stopping,
            (Observation::Exited { exit, at }, Starting | Running | Draining | Stopping) => {
                let may_complete = launch.is_some_and(|launch| launch.completion != Completion::Never);
                let cause = match &run.leaving {
                    // An exit from before we decided to stop it is its own, however late we hear of it.
                    Some(leaving) if at >= leaving.since => leaving.cause.clone(),
                    _ if may_complete && exit == Exit::Code(0) => EndCause::Completed,
                    _ => EndCause::Exited(exit),
                };
                self.end(index, at, cause);
                self.put_off_restart(index, now);
            }
            (Observation::Lost, Running | Draining | Stopping) => {
                self.end(index, now, stop_cause.unwrap_or(EndCause::Lost));
            }
            _ => {}
        }
    }
}

/// A container that ended before we saw it has no pid.
fn known(pid: u32) -> Option<u32> {
    (pid != 0).then_some(pid)
}

fn locate(instance: &mut Instance, launch: Option<&Launch>, container_id: String, address: Option<IpAddr>) {
    (instance.container_id, instance.address) = (Some(container_id), address);
    if let Some(launch) = launch.filter(|_| address.is_some()) {
        instance.ports = launch.tcp_targets().chain(launch.named_ports()).map(|port| (port, port)).collect();
    }
}

fn pause(instance: &mut Instance, is_paused: bool, readiness: Readiness, now: Timestamp) {
    let output = is_paused.then(|| "its container is paused".to_owned());
    match output {
        Some(output) if instance.ready => make_unhealthy(instance, output, now),
        output => instance.probe_output = output,
    }
    if !is_paused && readiness == Readiness::Running {
        make_ready(instance, now);
    }
}

pub(super) fn make_ready(instance: &mut Instance, at: Timestamp) {
    if instance.ready_at.is_none() {
        // A refused connection while it was starting would mislead whoever reads of a later crash.
        (instance.ready_at, instance.probe_output) = (Some(at), None);
    }
    instance.ready = true;
}

fn make_unhealthy(instance: &mut Instance, output: String, at: Timestamp) {
    instance.ready = false;
    instance.unhealthy_at.get_or_insert(at);
    instance.probe_output = Some(output);
}
