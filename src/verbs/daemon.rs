//! `daemon run|start|status|stop|upgrade`.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ipc::DataDir;
use model::api::{ApiError, DaemonStatus, ErrorKind, StackSummary, UpgradeRequest};
use model::cluster::Role;
use model::rollout::RolloutState;
use rustix::fs::Access;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::client::{ClientError, retry};
use crate::daemon::requests::{Changed, ClusterStatus, StoreKind};
use crate::daemon::{self, DaemonError};
use crate::error::{Error, Exit};
use crate::launch::presence::{self, Process};
use crate::launch::{self, StartupReport};
use crate::output::{Line, Output, Style, table, words};
use crate::target::Target;

const LINK_WITHIN: Duration = Duration::from_secs(2);
const EXIT_WITHIN: Duration = Duration::from_secs(30);
/// A daemon that is killed as it stops is restarted by the supervisor, and must be asked again.
const STOP_TRIES: u32 = 5;

/// Call before any thread is started.
pub fn run(data_dir: DataDir) -> Result<Exit, Error> {
    // SAFETY: `main` comes here straight from parsing its arguments, with one thread.
    let report = unsafe { StartupReport::take() };
    match (daemon::run(data_dir), report) {
        // The command that started this daemon is content with any other.
        (Ok(()), _) | (Err(DaemonError::AlreadyRunning), Some(_)) => Ok(Exit::SUCCESS),
        (Err(error), report) => {
            if let Some(report) = report {
                report.send(&error.to_string());
            }
            Err(Error::unknown(error))
        }
    }
}

pub async fn start(target: &Target, out: &Output) -> Result<Exit, Error> {
    let mut daemon = launch::ensure(target).await?;
    if daemon.started {
        daemon.status = once_linked(daemon.status, target).await;
    }
    let news = if daemon.started { "started the daemon" } else { "the daemon is already running" };
    Ok(conclude(&daemon.status, [format!("{news} (pid {})", daemon.status.pid).into()], out))
}

pub async fn status(target: &Target, out: &Output) -> Result<Exit, Error> {
    let status = launch::require(target).await?;
    let started = format!("{} ({})", words::date_and_time(status.started_at), words::ago(status.started_at));
    let facts = [
        ("pid", status.pid.to_string()),
        ("helpers", words::list(&status.helper_pids)),
        ("version", status.version.clone()),
        ("binary", status.binary.display().to_string()),
        ("data folder", status.data_dir.display().to_string()),
        ("engine", words::or_dash(status.engine.as_deref().map(Path::display))),
        ("started", started),
        ("stacks", status.stacks.to_string()),
    ];
    let membership = status.node.iter().flat_map(|name| {
        let role = if status.role == Some(Role::Manager) { "manager" } else { "agent" };
        [("node", format!("{name} ({role})")), ("leader", words::or_dash(status.leader.as_ref()))]
    });
    let rows = facts
        .into_iter()
        .chain(super::daemon_set::facts(&status.settings))
        .chain(membership)
        .map(|(label, value)| vec![Line::styled(Style::Faint, label), value.into()]);
    Ok(conclude(&status, table(&[], rows), out))
}

pub async fn stop(target: &Target, out: &Output) -> Result<Exit, Error> {
    let consequences = consequences_of_stopping(target).await;
    let Stopped { was_running, stacks } = shut_down(target).await?;
    consequences.iter().for_each(|warning| out.warn(warning));
    if out.is_json() {
        out.document(&json!({"stopped": was_running, "stacks": stacks}));
        return Ok(Exit::SUCCESS);
    }
    out.say(if was_running { "stopped the daemon" } else { "no daemon was running" });
    if stacks > 0 {
        let stacks = words::count(stacks, "stack");
        out.say(format!(
            "the instances of {stacks} keep serving, but none is probed or restarted until the daemon is back"
        ));
    }
    Ok(Exit::SUCCESS)
}

async fn consequences_of_stopping(target: &Target) -> Vec<String> {
    let Ok(DaemonStatus { node: Some(name), role, .. }) = target.client.daemon().await else {
        return unfinished_rollouts(target).await;
    };
    let Ok(cluster) = target.client.get::<ClusterStatus>("/v1/cluster").await else { return Vec::new() };
    let Some(timeout) = cluster.node_timeout else { return Vec::new() };
    if role == Some(Role::Agent) || (cluster.store == Some(StoreKind::Etcd) && cluster.managers.len() > 1) {
        return vec![format!(
            "{name} counts as down after {timeout}, and its stateless slots are then replaced elsewhere"
        )];
    }
    let mut warnings = unfinished_rollouts(target).await;
    if cluster.nodes > Some(1) {
        warnings.push(
            "the cluster has no other manager: its nodes keep serving, but nothing can be changed".to_owned(),
        );
    }
    warnings
}

/// What stopping the daemon leaves half done.
async fn unfinished_rollouts(target: &Target) -> Vec<String> {
    let stacks: Vec<StackSummary> = target.client.get("/v1/stacks").await.unwrap_or_default();
    let moving = stacks.into_iter().filter(|stack| stack.state.is_some_and(RolloutState::is_moving));
    let warning = |StackSummary { stack, ready, replicas, .. }| {
        format!(
            "the rollout of {stack} stands still until `rollwright daemon start`, with {ready} of {replicas} \
             slots ready; a service that was between two instances serves nothing meanwhile"
        )
    };
    moving.map(warning).collect()
}

pub struct Stopped {
    was_running: bool,
    stacks: u32,
}

/// Returns once the daemon is gone, and with it the helpers that have nothing left to do.
pub async fn shut_down(target: &Target) -> Result<Stopped, Error> {
    let mut stopped = Stopped { was_running: false, stacks: 0 };
    for _ in 0..STOP_TRIES {
        let found = launch::find(target).await?;
        stopped.was_running |= found.is_some();
        let status = match (found, &target.data_dir) {
            (Some(status), _) => status,
            // Only a daemon can tell the helpers whether they are still needed.
            (None, Some(folder)) if presence::any_helper_lives(folder).await => {
                launch::spawn(target, folder).await?.status
            }
            (None, _) => return Ok(stopped),
        };
        stopped.stacks = status.stacks;
        let process = Process::find(status.pid);
        match target.client.post::<IgnoredAny>("/v1/daemon/stop", &json!({})).await {
            Ok(_) if process.ends_within(EXIT_WITHIN).await => return Ok(stopped),
            Ok(_) => return Err(Error::unknown(format!("the daemon (pid {}) has not exited", status.pid))),
            Err(error) if error.is_transient() => drop(process.ends_within(Duration::from_secs(1)).await),
            Err(error) => return Err(error.into()),
        }
    }
    Err(Error::unknown(format!("the daemon did not stop, though asked {STOP_TRIES} times")))
}

pub async fn upgrade(binary: Option<&Path>, target: &Target, out: &Output) -> Result<Exit, Error> {
    let request = UpgradeRequest { binary: executable(binary)? };
    launch::require(target).await?;
    // If the daemon is killed midway, the whole upgrade is asked of the one that replaces it.
    let ask = async || {
        let before = target.client.daemon().await?;
        target.client.post::<IgnoredAny>("/v1/daemon/upgrade", &request).await.map(|_| before)
    };
    let before = retry(out, ask).await?;
    let status = once_linked(restarted(&before, target, out).await?, target).await;
    let news = format!("upgraded the daemon to {} ({})", status.version, status.binary.display());
    Ok(conclude(&status, [Line::styled(Style::Good, news)], out))
}

/// Gives a member that has just started a moment to find its leader, so that only a real lack of one is warned of.
async fn once_linked(mut status: DaemonStatus, target: &Target) -> DaemonStatus {
    let began = Instant::now();
    while status.node.is_some() && status.leader.is_none() && began.elapsed() < LINK_WITHIN {
        launch::pause(began).await;
        status = target.client.daemon().await.unwrap_or(status);
    }
    status
}

/// Waits for the daemon that follows this one.
pub async fn restarted(before: &DaemonStatus, target: &Target, out: &Output) -> Result<DaemonStatus, Error> {
    let renewed = async || match target.client.daemon().await? {
        status if status.started_at != before.started_at => Ok(status),
        _ => Err(ClientError::Api(ApiError::new(ErrorKind::Unavailable, "it has not started again"))),
    };
    Ok(retry(out, renewed).await?)
}

/// Asks the daemon, started if need be, for another role, and waits until it has that. Also returns what it was.
pub async fn change_role(
    ask: impl AsyncFnMut() -> Result<Changed, ClientError>,
    target: &Target,
    out: &Output,
) -> Result<(Changed, DaemonStatus), Error> {
    let launch::Ensured { status: before, started } = launch::ensure(target).await?;
    let changed = match retry(out, ask).await {
        Ok(changed) => changed,
        Err(error) => {
            let is_refused = matches!(&error, ClientError::Api(error) if error.kind == ErrorKind::Refused);
            if is_refused && started && before.node.is_none() && before.stacks == 0 {
                let _ = shut_down(target).await;
            }
            return Err(error.into());
        }
    };
    changed.warnings.iter().for_each(|warning| out.warn(warning));
    if changed.restarts {
        restarted(&before, target, out).await?;
    }
    Ok((changed, before))
}

fn executable(given: Option<&Path>) -> Result<PathBuf, Error> {
    let path = given.map_or_else(std::env::current_exe, std::path::absolute);
    let path = path.map_err(|cause| Error::refused(format!("cannot find the new binary: {cause}")))?;
    let unusable = |cause: String| Error::refused(format!("cannot upgrade to {}: {cause}", path.display()));
    if !path.metadata().map_err(|cause| unusable(cause.to_string()))?.is_file() {
        return Err(unusable("it is not a file".to_owned()));
    }
    rustix::fs::access(&path, Access::EXEC_OK).map_err(|_| unusable("it is not executable".to_owned()))?;
    Ok(path)
}

fn conclude(status: &DaemonStatus, text: impl IntoIterator<Item = Line>, out: &Output) -> Exit {
    if out.is_json() {
        out.document(status);
    } else {
        out.say_all(text);
        status.problems.iter().for_each(|problem| out.warn(problem));
    }
    Exit::SUCCESS
}
