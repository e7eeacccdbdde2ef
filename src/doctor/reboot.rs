//! Whether a data folder's stacks would come back after a reboot.

use std::fs;
use std::path::Path;

use ipc::DataDir;
use model::api::{Diagnosis, Topic::Reboot};

use crate::systemd::{self, Scope, Unit, real_path, text};
use crate::target::Target;

const TMPFS: u64 = 0x0102_1994;
const RAMFS: u64 = 0x8584_58f6;

/// The gravest first. `binary` is the running daemon's, and `engine` the socket that containers need.
pub async fn check(folder: &DataDir, binary: Option<&Path>, engine: Option<&Path>) -> Vec<Diagnosis> {
    let mut found = Vec::from_iter(volatility(folder.root()));
    let install = format!("run `{}`", Target::local(folder.clone()).command(None, "daemon install"));
    let Some(unit) = Unit::installed(folder) else {
        found.push(Reboot.warning("nothing starts the daemon after a reboot", install));
        return found;
    };
    let name = &unit.name;
    if unit.scope.is_enabled(name).await == Some(false) {
        let enable = unit.scope.command(&format!("enable {name}"));
        found.push(
            Reboot.warning(format!("{name} would not start after a reboot"), format!("run `{enable}`")),
        );
    }
    if unit.scope == Scope::User && !systemd::lingers().await {
        let fix = format!("run `sudo loginctl enable-linger {}`", systemd::own_user());
        found.push(Reboot.warning("after a reboot the daemon would wait for its user to log in", fix));
    }
    let started = fs::read_to_string(&unit.path).ok().and_then(|unit| text::binary_of(&unit));
    let is_stale =
        |started: &Path| binary.is_some_and(|now| now.is_file() && real_path(now) != real_path(started));
    if let Some(started) = started.filter(|started| !started.is_file() || is_stale(started)) {
        let which = if started.is_file() { "is not the daemon's binary" } else { "is gone" };
        let message = format!("after a reboot {name} would run {}, which {which}", started.display());
        found.push(Reboot.warning(message, install));
    }
    if let Some(engine) = engine {
        found.extend(engine_at_boot(engine).await);
    }
    if found.is_empty() {
        found.push(Reboot.ok(format!("the {} unit {name} starts the daemon at boot", unit.scope)));
    }
    found
}

fn volatility(root: &Path) -> Option<Diagnosis> {
    let real = real_path(root);
    let kind = real.ancestors().find_map(|path| rustix::fs::statfs(path).ok())?.f_type;
    let place = match u64::try_from(kind) {
        Ok(TMPFS | RAMFS) => "in memory",
        _ if real.starts_with("/tmp") => "under /tmp",
        _ => return None,
    };
    Some(Reboot.warning(
        format!("a reboot may erase the data folder, which is {place}"),
        "choose another with --data-dir",
    ))
}

/// Says nothing of an engine that Docker's own units do not run.
async fn engine_at_boot(socket: &Path) -> Option<Diagnosis> {
    let scope = match real_path(socket) {
        real if real == real_path(Path::new("/var/run/docker.sock")) => Scope::System,
        real if real == Path::new(&format!("/run/user/{}/docker.sock", systemd::own_user())) => Scope::User,
        _ => return None,
    };
    // Our first call starts an engine whose socket is enabled.
    if scope.is_enabled("docker.service").await? || scope.is_enabled("docker.socket").await == Some(true) {
        return None;
    }
    let fix = format!("run `{}`", scope.command("enable docker.service"));
    Some(Reboot.warning("the Docker engine would not start after a reboot", fix))
}
