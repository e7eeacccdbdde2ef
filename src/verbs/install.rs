//! `daemon install` and `daemon uninstall`: the systemd unit that starts the daemon at boot.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use ipc::DataDir;
use model::api::Level;
use serde_json::json;

use crate::args::Install;
use crate::error::{Error, Exit};
use crate::output::words::shell_word;
use crate::output::{Line, Output, Style};
use crate::systemd::text::{self, Settings};
use crate::systemd::{self, Scope, Unit};
use crate::target::Target;
use crate::{doctor, launch};

const INHERITED: [&str; 3] = ["PATH", "HOME", "LANG"];
/// No `up` tells a cluster's node which engine to use.
const FOR_MEMBERS: [&str; 2] = ["DOCKER_HOST", "DOCKER_CONTEXT"];

pub async fn install(args: &Install, target: &Target, out: &Output) -> Result<Exit, Error> {
    let folder = own_folder(target, "install")?;
    let is_root = rustix::process::geteuid().is_root();
    let scope = if args.system || (is_root && !args.user) { Scope::System } else { Scope::User };
    let unit =
        Unit::of(folder, scope).ok_or_else(|| Error::refused("there is no home folder for a user unit"))?;
    let text = compose(folder, scope)?;
    if args.print {
        match out.is_json() {
            true => {
                out.document(&json!({"unit": unit.name, "scope": scope, "path": unit.path, "text": text}))
            }
            false => out.verbatim(&text),
        }
        return Ok(Exit::SUCCESS);
    }
    check(folder, &unit, target).await?;
    let has_changed = fs::read_to_string(&unit.path).ok().is_none_or(|known| known != text);
    write(&unit.path, &text)
        .map_err(|cause| Error::refused(format!("cannot write {}: {cause}", unit.path.display())))?;
    scope.act(&["daemon-reload"]).await?;
    scope.act(&["enable", &unit.name]).await?;
    if scope == Scope::User && !systemd::lingers().await {
        // If this is not allowed, the warning below says what to do.
        let _ = systemd::enable_lingering().await;
    }
    let started = scope.act(&[if has_changed { "restart" } else { "start" }, &unit.name]).await;
    started.map_err(|error| error.hint(unit.how_to_start()))?;

    let daemon = launch::require(target).await?;
    let mut warnings = doctor::reboot::check(folder, Some(&daemon.binary), daemon.engine.as_deref()).await;
    warnings.retain(|diagnosis| diagnosis.level != Level::Ok);
    if out.is_json() {
        out.document(&json!({"unit": unit.name, "scope": scope, "path": unit.path, "warnings": warnings}));
    } else {
        out.say(Line::styled(Style::Good, format!("installed {}", unit.path.display())));
        out.say(format!("systemd runs the daemon (pid {}) as the {scope} unit {}", daemon.pid, unit.name));
        warnings.iter().for_each(|warning| out.warn(&warning.to_string()));
    }
    Ok(Exit::SUCCESS)
}

pub async fn uninstall(target: &Target, out: &Output) -> Result<Exit, Error> {
    let unit = Unit::installed(own_folder(target, "uninstall")?);
    if let Some(unit) = &unit {
        require_rights(unit, target, "uninstall")?;
        let is_running = unit.scope.is_running().await;
        let words = ["disable", &unit.name, "--now"];
        unit.scope.act(&words[..if is_running { 3 } else { 2 }]).await?;
        fs::remove_file(&unit.path)
            .map_err(|cause| Error::unknown(format!("cannot remove {}: {cause}", unit.path.display())))?;
        if is_running {
            unit.scope.act(&["daemon-reload"]).await?;
        }
    }
    match &unit {
        _ if out.is_json() => out.document(&json!({"removed": unit.map(|unit| unit.path)})),
        None => out.say("no unit is installed for this data folder"),
        Some(unit) => {
            out.say(format!("removed {}, and stopped its daemon", unit.path.display()));
            let start = target.command(None, "daemon start");
            out.say(format!("instances keep serving, but none is probed or restarted until `{start}`"));
        }
    }
    Ok(Exit::SUCCESS)
}

fn own_folder<'a>(target: &'a Target, verb: &str) -> Result<&'a DataDir, Error> {
    target.data_dir.as_ref().ok_or_else(|| {
        Error::refused(format!("`daemon {verb}` works only on the daemon's own machine"))
            .hint("run it there, without --server and ROLLWRIGHT_SERVER")
    })
}

fn compose(folder: &DataDir, scope: Scope) -> Result<String, Error> {
    let binary = std::env::current_exe();
    let binary =
        binary.map_err(|cause| Error::unknown(format!("cannot find this program's path: {cause}")))?;
    let caller = rustix::process::geteuid().as_raw();
    let owner = folder.root().metadata().map_or(caller, |found| found.uid());
    if scope == Scope::User && owner != caller {
        let message = format!("{} belongs to user {owner}", folder.root().display());
        return Err(Error::refused(message).hint("run this as that user, or install a system unit as root"));
    }
    // Under sudo they are root's, and no use to the owner.
    let engine = FOR_MEMBERS.into_iter().filter(|_| folder.membership().exists());
    let inherited = INHERITED.into_iter().chain(engine).filter(|_| owner == caller);
    let settings = Settings {
        scope,
        binary: &binary,
        data_dir: &systemd::real_path(folder.root()),
        user: (scope == Scope::System && owner != 0).then_some(owner),
        variables: inherited.filter_map(|name| Some((name, std::env::var(name).ok()?))).collect(),
    };
    text::render(&settings).map_err(|cause| Error::refused(cause).hint("move it to a plainer path"))
}

async fn check(folder: &DataDir, unit: &Unit, target: &Target) -> Result<(), Error> {
    require_rights(unit, target, "install")?;
    if let Some(other) = Unit::installed(folder).filter(|other| other.scope != unit.scope) {
        let message =
            format!("this data folder has the {} unit {} already", other.scope, other.path.display());
        return Err(Error::refused(message)
            .hint(format!("remove it with: {}", target.command(None, "daemon uninstall"))));
    }
    if unit.scope.is_running().await {
        return Ok(());
    }
    Err(match unit.scope {
        Scope::User if Scope::System.is_running().await => {
            Error::refused("this user's systemd does not answer").hint(format!(
                "log in as this user, not by su or sudo; or run: {}",
                as_root(target, "install --system")
            ))
        }
        _ => Error::refused("systemd does not run on this machine").hint(format!(
            "have its init run `{}` at boot; --print shows the unit",
            Target::local(folder.clone()).command(None, "daemon start")
        )),
    })
}

fn require_rights(unit: &Unit, target: &Target, verb: &str) -> Result<(), Error> {
    if unit.scope == Scope::User || rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(Error::refused(format!("only root may {verb} a system unit"))
        .hint(format!("run: {}", as_root(target, verb))))
}

/// Root has another default folder, so this one is always named.
fn as_root(target: &Target, verb: &str) -> String {
    let folder = target.data_dir.as_ref().map(|folder| folder.root().to_string_lossy()).unwrap_or_default();
    format!("sudo rollwright --data-dir {} daemon {verb}", shell_word(&folder))
}

/// A power cut leaves the old unit or the new, whole.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    fs::File::open(folder)?.sync_all()
}
