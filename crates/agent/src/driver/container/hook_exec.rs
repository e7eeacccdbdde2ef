//! Runs a hook as an exec in an instance's container.
//!
//! The exec is recorded before anything may start it. A process under the supervisor then starts it and
//! stays attached. If that one is cut off, only the container's processes tell whether the hook still runs.

#[cfg(test)]
mod format_1;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use docker::attach::{self, DETACHED};
use docker::exec::{self, BROKEN, Exec};
use docker::{Engine, EngineError};
use model::hook::Hook;
use model::instance::Exit;
use model::{InstanceId, Millis, Timestamp};
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::ContainerDriver;
use super::body::fields_of;
use super::exec::in_time;
use super::inspect::{KILLED, ends_soon};
use super::tree::Tree;
use crate::RETRY;
use crate::driver::hooks::{End, RUN_VARIABLE, variables_of};
use crate::resolver::{HookExit, HookOrder};

const RECORD: &str = "exec";
const LOOK_AGAIN: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Record {
    instance: InstanceId,
    container: String,
    exec: String,
    user: Option<String>,
}

impl ContainerDriver {
    /// Returns the arguments of the process that starts it.
    pub(in crate::driver) async fn create_exec(
        self: &Arc<Self>,
        order: &HookOrder,
        instance: &InstanceId,
        hook: &Hook,
    ) -> Result<Vec<String>, HookExit> {
        let spec =
            order.launch.container().ok_or_else(|| HookExit::CouldNotStart("it has no image".into()))?;
        let owner = self.connected().await.owner;
        let fields = fields_of(instance, spec, &owner, &self.machine);
        let variables = variables_of(order, hook);
        let variables = variables.iter().map(|(name, value)| format!("{name}={}", fields.expand(value)));
        let body = &json!({
            "Cmd": hook.command.iter().chain(&order.arguments).collect::<Vec<_>>(),
            "Env": variables.collect::<Vec<_>>(),
            "User": hook.user,
            "WorkingDir": hook.working_dir,
            "Privileged": hook.privileged,
        });
        self.persist(&order.id, |engine| async move {
            if let Some(record) = self.exec_record(&order.id) {
                return Ok(Ok(attach::arguments(&engine, &record.exec)));
            }
            let container = self.ledger().started(instance).map(|entry| entry.container.id.clone());
            let Some(container) = container else { return Ok(Err(HookExit::Lost)) };
            let exec = match exec::create(&engine, &container, body.clone()).await {
                Err(error) if error.is_unknown() => return Err(error),
                Err(_) if ends_soon(&engine, &container).await => return Ok(Err(HookExit::Lost)),
                Err(error) => return Ok(Err(HookExit::CouldNotStart(error.to_string()))),
                Ok(exec) => exec,
            };
            let arguments = attach::arguments(&engine, &exec);
            let record = Record { instance: instance.clone(), container, exec, user: hook.user.clone() };
            let recorded = self.files.set_note(&order.id, RECORD, &record).map(|()| arguments);
            Ok(recorded.map_err(|error| HookExit::CouldNotStart(format!("cannot record it: {error}"))))
        })
        .await
    }

    /// `attached` is the end of the process that started the exec, if that is known.
    pub(in crate::driver) async fn end_of_exec(
        self: &Arc<Self>,
        id: &InstanceId,
        attached: Option<(Exit, Timestamp)>,
    ) -> End {
        let Some(record) = &self.exec_record(id) else { return End::Lost };
        let seen = match attached {
            Some((Exit::Code(code), at)) if code != DETACHED => Some((code, at)),
            _ => None,
        };
        if let Some((code, at)) = seen.filter(|(code, _)| ![BROKEN, KILLED].contains(code)) {
            return End::Exited(Exit::Code(code), at);
        }
        self.persist(id, |engine| async move {
            let (code, at) = match seen {
                Some(seen) => seen,
                None => match self.outlast(&engine, id, record).await? {
                    Some(code) => (code, Timestamp::now()),
                    None => return Ok(End::Lost),
                },
            };
            let never_ran = state(&engine, record).await?.is_some_and(|exec| exec.pid == 0);
            Ok(if (never_ran || code == KILLED) && ends_soon(&engine, &record.container).await {
                End::Lost
            } else if never_ran {
                End::Refused
            } else {
                End::Exited(Exit::Code(code), at)
            })
        })
        .await
    }

    /// Waits for an exec that nothing is attached to. Returns its code, if the engine's can be believed.
    async fn outlast(
        &self,
        engine: &Engine,
        id: &InstanceId,
        record: &Record,
    ) -> Result<Option<i32>, EngineError> {
        let mut backoff = RETRY;
        loop {
            let exec = state(engine, record).await?;
            if let Some(code) = exec.and_then(|exec| exec.code()).filter(|code| *code != BROKEN) {
                return Ok(Some(code));
            }
            if !exec.is_some_and(|exec| exec.running)
                && !self.tree(id, record, exec).signal(engine, None).await?
            {
                return Ok(None);
            }
            sleep(backoff.after_failure()).await;
        }
    }

    /// Signals the exec and what it has started, until they are gone and `attached` has ended.
    pub(in crate::driver) async fn halt_exec(
        self: &Arc<Self>,
        id: &InstanceId,
        grace: Millis,
        attached: impl Future,
    ) {
        let Some(record) = &self.exec_record(id) else { return };
        let (mut attached, mut is_attached) = (pin!(attached), true);
        let mut kill_at = self.files.kill_at(id);
        loop {
            if is_attached {
                is_attached = timeout(LOOK_AGAIN, &mut attached).await.is_err();
            } else {
                sleep(LOOK_AGAIN).await;
            }
            let signal = match kill_at {
                None => Some(Signal::TERM),
                Some(at) => (at <= Timestamp::now()).then_some(Signal::KILL),
            };
            let step = |engine| async move {
                let exec = state(&engine, record).await?;
                // What a hook leaves behind when it ends by itself belongs to the container.
                let has_ended = exec.and_then(|exec| exec.code()).is_some_and(|code| code != BROKEN);
                let is_untouched = has_ended && kill_at.is_none();
                let has_launched = exec.is_none_or(|exec| exec.pid != 0);
                let is_due = has_launched && !is_untouched;
                let is_found = is_due && self.tree(id, record, exec).signal(&engine, signal).await?;
                Ok((is_due, is_found || exec.is_some_and(|exec| exec.running)))
            };
            let (is_signalled, is_alive) = self.persist(id, step).await;
            if !is_alive && !is_attached {
                return;
            }
            if is_signalled
                && kill_at.is_none()
                && let Err(error) = self.files.set_kill_at(id, *kill_at.insert(Timestamp::now() + grace))
            {
                tracing::warn!("cannot record when to kill {id}: {error}");
            }
        }
    }

    fn exec_record(&self, id: &InstanceId) -> Option<Record> {
        self.files.note(id, RECORD)
    }

    fn tree(&self, id: &InstanceId, record: &Record, exec: Option<Exec>) -> Tree {
        Tree {
            container: record.container.clone(),
            container_pid: self.ledger().started(&record.instance).and_then(|entry| entry.container.pid()),
            session: exec.map(|exec| exec.pid).filter(|pid| *pid != 0),
            mark: format!("{RUN_VARIABLE}={id}"),
            user: record.user.clone(),
        }
    }
}

/// `None` once the engine has forgotten it.
async fn state(engine: &Engine, record: &Record) -> Result<Option<Exec>, EngineError> {
    match in_time(engine, Exec::of(engine, &record.exec)).await {
        Err(error) if error.is_not_found() => Ok(None),
        found => found.map(Some),
    }
}
