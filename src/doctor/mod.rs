//! Looks at the daemon's machine for whatever keeps its stacks from running, now or after a reboot. It changes nothing.

mod engine;
pub mod file;
mod machine;
pub mod reboot;
mod stores;

use std::path::Path;
use std::time::Duration;

use docker::Engine;
use ipc::DataDir;
use manager::Holdings;
use model::api::{DaemonStatus, Diagnosis, Level, Topic};

use crate::daemon::Membership;
use crate::error::Error;
use crate::launch::presence;
use crate::output::Output;
use crate::target::{Target, variable};

/// `status` must come even when the engine is slow.
const IMAGES_WITHIN: Duration = Duration::from_secs(2);
/// For those whose init is not systemd, and for machines that are thrown away.
const QUIET_VARIABLE: &str = "ROLLWRIGHT_NO_REBOOT_WARNING";

/// In the daemon, which has checked its stores as it started.
pub async fn as_daemon(
    folder: &DataDir,
    membership: Option<&Membership>,
    daemon: &DaemonStatus,
    stacks: &[Holdings],
) -> Vec<Diagnosis> {
    let mut found = vec![Topic::Daemon.ok(format!("version {} runs as pid {}", daemon.version, daemon.pid))];
    let log = format!(
        "it goes on by itself once that is mended; its log is {}",
        folder.own_log("daemon").display()
    );
    found.extend(daemon.problems.iter().map(|problem| Topic::Daemon.problem(problem, &log)));
    if let (Some(name), Some(leader)) = (&daemon.node, &daemon.leader) {
        found.push(Topic::Daemon.ok(format!("it is the node {name}, and its leader is at {leader}")));
    }
    let mut files = vec![folder.secrets_key()];
    files.extend(membership.is_none_or(Membership::holds_the_store).then(|| folder.manager_store()));
    files.extend(membership.iter().flat_map(|_| [folder.membership(), folder.node_identity()]));
    found.push(match files.iter().all(|file| file.exists()) {
        true => Topic::Store.ok("the stores were whole when the daemon opened them"),
        false => {
            Topic::Store.problem("files in store/ have been removed", "put them back before the daemon stops")
        }
    });
    examine(found, folder, Some(&daemon.binary), daemon.engine.as_deref(), stacks).await
}

pub async fn without_daemon(folder: &DataDir) -> Vec<Diagnosis> {
    let (store, stores::Contents { stacks, engine }) = stores::read(folder);
    let start = format!("run `{}`", Target::local(folder.clone()).command(None, "daemon start"));
    let daemon = match Membership::load(folder) {
        Err(cause) => Topic::Store.problem(cause, "put it back from a backup"),
        Ok(Some(Membership { name, .. })) => Topic::Daemon
            .problem(format!("none runs, so the node {name} is silent, and no instance is restarted"), start),
        Ok(None) if stacks.is_empty() => Topic::Daemon.ok("none runs, and `up` starts one"),
        Ok(None) => Topic::Daemon.problem("none runs, so no instance is probed or restarted", start),
    };
    examine(vec![daemon, store], folder, None, engine.as_deref(), &stacks).await
}

/// A daemon may have the stores open, and a copy of them would then be torn.
pub async fn without_answer(folder: &DataDir, error: &Error) -> Vec<Diagnosis> {
    let fix = error.hint.as_deref().unwrap_or("run this as the daemon's user");
    examine(vec![Topic::Daemon.problem(&error.message, fix)], folder, None, None, &[]).await
}

async fn examine(
    mut found: Vec<Diagnosis>,
    folder: &DataDir,
    binary: Option<&Path>,
    engine: Option<&Path>,
    stacks: &[Holdings],
) -> Vec<Diagnosis> {
    found.extend([machine::rights(folder), machine::low_ports()]);
    // A member's daemon names the ports that it lacks among its problems.
    if !folder.membership().exists() {
        found.extend(machine::ports(stacks, presence::any_helper_lives(folder).await));
    }
    found.extend(machine::disk(folder.root(), "the data folder"));
    found.extend(engine::check(engine, stacks).await);
    found.extend(reboot::check(folder, binary, engine).await);
    found.sort_by_key(|diagnosis| diagnosis.topic);
    found
}

/// For a stack's status.
pub async fn warnings(folder: &DataDir, engine: Option<Engine>, stack: &Holdings) -> Vec<Diagnosis> {
    let (engine, binary) = (engine.filter(|_| !stack.images.is_empty()), std::env::current_exe().ok());
    let mut found = reboot::check(folder, binary.as_deref(), engine.as_ref().map(Engine::socket)).await;
    found.retain(|diagnosis| diagnosis.level != Level::Ok);
    if let Some(engine) = &engine {
        found.extend(engine::missing_images(engine, stack, IMAGES_WITHIN).await.into_iter().flatten());
    }
    found
}

/// A reboot gets one line, however many reasons there are.
pub fn show_warnings(warnings: &[Diagnosis], out: &Output) {
    let (reboot, others): (Vec<_>, Vec<_>) =
        warnings.iter().partition(|warning| warning.topic == Topic::Reboot);
    let reboot = reboot.into_iter().next().filter(|_| variable(QUIET_VARIABLE).is_none());
    others.into_iter().chain(reboot).for_each(|warning| out.warn(&warning.to_string()));
}
