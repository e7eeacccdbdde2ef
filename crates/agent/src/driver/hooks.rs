//! Runs hooks and actions where their service runs. Every call is safe to repeat and to drop midway.
//!
//! A process's hook is a child of the supervisor. So is the process that stays attached to an exec, which
//! gives both one start, one log and an exit that outlasts the daemon. A hook's own container has all that
//! from the engine.

use std::collections::BTreeMap;

use model::api::Stream;
use model::hook::{Hook, HookName};
use model::instance::Exit;
use model::limits::HOOK_LINE_BYTES;
use model::spec::{Driver, ProcessSpec};
use model::{InstanceId, Millis, Timestamp};
use rustix::process::Signal;

use super::{Drivers, Target};
use crate::resolver::{HookExit, HookOrder};

/// From SIGTERM to SIGKILL.
const HALT_GRACE: Millis = Millis::seconds(10);
const NO_KILL: Millis = Millis(u64::MAX);
/// A variable: the id of the run, which also marks its processes in a container.
pub(super) const RUN_VARIABLE: &str = "ROLLWRIGHT_HOOK_RUN";

enum Place<'a> {
    Host(&'a ProcessSpec),
    /// An exec in this instance.
    Inside(&'a InstanceId),
    OwnContainer,
}

impl<'a> Place<'a> {
    fn of(order: &'a HookOrder) -> Self {
        match (&order.launch.driver, &order.instance) {
            (Driver::Process(spec), _) => Self::Host(spec),
            (Driver::Docker(_), Some(instance)) => Self::Inside(instance),
            (Driver::Docker(_), None) => Self::OwnContainer,
        }
    }
}

impl Drivers {
    /// Starts the run unless it has started or may not, and waits for its end.
    pub async fn run_hook(&self, order: &HookOrder) -> HookExit {
        if order.may_start
            && let Err(exit) = self.start_hook(order).await
        {
            return exit;
        }
        self.end_of_hook(order).await
    }

    /// Returns once nothing of the run is left. One that had ended already keeps its exit.
    pub async fn halt_hook(&self, order: &HookOrder) -> HookExit {
        let (id, term) = (&order.id, Signal::TERM.as_raw());
        // A check changes nothing, and a stop may be waiting for it.
        let grace = if order.check.is_some() { Millis::ZERO } else { HALT_GRACE };
        match Place::of(order) {
            Place::Host(_) => self.supervised.stop(id, term, grace).await,
            Place::Inside(_) => {
                // This keeps the attached process from starting, and does nothing to one that runs.
                self.supervised.stop(id, Signal::CONT.as_raw(), NO_KILL).await;
                self.containers.halt_exec(id, grace, self.supervised.end(id)).await;
            }
            Place::OwnContainer => drop(self.containers.stop(id, term, grace).await),
        }
        self.end_of_hook(order).await
    }

    /// Call it once the end is stored. Only the run's log stays.
    pub async fn release_hook(&self, order: &HookOrder) {
        match Place::of(order) {
            Place::Host(_) => self.forget(&order.id).await,
            Place::Inside(_) => {
                self.containers.clear(&order.id).await;
                self.forget(&order.id).await;
            }
            Place::OwnContainer => self.containers.release_hook(&order.id).await,
        }
    }

    /// Drops all that is left of a run that has ended, its log included.
    pub async fn clear_hook(&self, id: &InstanceId) {
        self.containers.clear(id).await;
        self.forget(id).await;
        let (data_dir, run) = (self.data_dir.clone(), id.clone());
        let removed = tokio::task::spawn_blocking(move || supervisor::logs::remove(&data_dir, &run)).await;
        if let Ok(Err(error)) = removed {
            tracing::warn!("cannot remove the logs of {id}: {error}");
        }
    }

    pub fn hook_exited(&self, id: InstanceId, exit: Exit, at: Timestamp) {
        self.supervised.exited(id, exit, at);
    }

    /// Call it on every connection to the supervisor, even with none.
    pub fn hooks_listed(&self, processes: Vec<supervisor::Process>) {
        self.supervised.listed(processes);
    }

    async fn start_hook(&self, order: &HookOrder) -> Result<(), HookExit> {
        let undefined = || HookExit::CouldNotStart(format!("its revision has no {}", order.hook));
        let hook = order.definition().ok_or_else(undefined)?;
        let spawn = match Place::of(order) {
            Place::OwnContainer => {
                return self.containers.start_hook(order, hook).await.map_err(HookExit::CouldNotStart);
            }
            _ if self.supervised.find(&order.id).await.is_some() => return Ok(()),
            Place::Host(spec) => {
                self.fetch(&order.id.key, &order.launch).await.map_err(HookExit::CouldNotStart)?;
                self.process.prepare_hook(order, spec, hook).await.map_err(HookExit::CouldNotStart)?
            }
            Place::Inside(instance) => {
                self.process.helper(&order.id, self.containers.create_exec(order, instance, hook).await?)
            }
        };
        self.supervised.start(spawn).await.map_err(HookExit::CouldNotStart)
    }

    async fn end_of_hook(&self, order: &HookOrder) -> HookExit {
        let id = &order.id;
        let end = match Place::of(order) {
            Place::Host(_) => {
                self.supervised.end(id).await.map_or(End::Lost, |(exit, at)| End::Exited(exit, at))
            }
            Place::Inside(_) => self.containers.end_of_exec(id, self.supervised.end(id).await).await,
            Place::OwnContainer => self.containers.end_of_hook(id).await,
        };
        match end {
            End::Exited(exit, at) => {
                let stream = if exit == Exit::Code(0) { Stream::Stdout } else { Stream::Stderr };
                HookExit::Exited { exit, at, line: self.last_line(order, stream).await }
            }
            End::Refused => HookExit::CouldNotStart(
                self.last_line(order, Stream::Stdout)
                    .await
                    .unwrap_or_else(|| "the Docker engine does not say why".into()),
            ),
            End::Lost => HookExit::Lost,
        }
    }

    /// It goes into events and the stores, so it is without the service's secrets.
    async fn last_line(&self, order: &HookOrder, preferred: Stream) -> Option<String> {
        let (data_dir, containers, order) = (self.data_dir.clone(), self.containers.clone(), order.clone());
        let read = move || {
            let mut line = supervisor::logs::last_line(&data_dir, &order.id, preferred)?;
            for secret in order.launch.files().iter().filter(|file| file.is_secret) {
                line = containers.files.with_bytes(secret, |bytes| Ok(masked(&line, bytes))).ok()?;
            }
            Some(one_line(&line))
        };
        tokio::task::spawn_blocking(read).await.ok().flatten()
    }
}

/// How a run has ended. All of its output is in its log by then.
pub(super) enum End {
    Exited(Exit, Timestamp),
    /// The engine could not start the exec, and wrote why in place of its output.
    Refused,
    Lost,
}

/// The run, as if it were an instance.
pub(super) fn target_of(order: &HookOrder) -> Target {
    let HookOrder { id, revision, launch, ports, .. } = order.clone();
    Target { id, revision, launch, ports, address: None }
}

/// What a hook gets on top of its service's environment.
pub(super) fn variables_of(order: &HookOrder, hook: &Hook) -> BTreeMap<String, String> {
    let mut variables = hook.environment.clone();
    let mut set = |name: &str, value: &dyn ToString| drop(variables.insert(name.into(), value.to_string()));
    set(RUN_VARIABLE, &order.id);
    set("ROLLWRIGHT_HOOK", &if order.check.is_some() { "check" } else { order.hook.key() });
    set("ROLLWRIGHT_REVISION", &order.revision);
    if let HookName::Action(action) = &order.hook {
        set(if order.check.is_some() { "ROLLWRIGHT_CHECK" } else { "ROLLWRIGHT_ACTION" }, action);
    }
    if let Some(from) = &order.from {
        set("ROLLWRIGHT_FROM_REVISION", from);
        set("ROLLWRIGHT_TO_REVISION", &order.revision);
    }
    variables
}

fn masked(line: &str, secret: &[u8]) -> String {
    /// Masking a shorter one would garble ordinary words, and so give it away.
    const SHORTEST: usize = 6;
    let secret = String::from_utf8_lossy(secret);
    let parts = secret.lines().map(str::trim).filter(|part| part.len() >= SHORTEST);
    parts.fold(line.to_owned(), |line, part| line.replace(part, "[secret]"))
}

/// Short, and safe in a terminal.
fn one_line(text: &str) -> String {
    let line = text.replace(char::is_control, " ");
    let line = line.trim();
    line[..line.floor_char_boundary(HOOK_LINE_BYTES)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_cut_between_characters_and_has_no_controls() {
        assert_eq!(one_line(" \u{1b}[2Jall\twell\r"), "[2Jall well");
        let long = one_line(&format!("a{}", "é".repeat(HOOK_LINE_BYTES)));
        assert_eq!(long.len(), HOOK_LINE_BYTES - 1);
    }
}
