//! The user's Docker engine and `docker` command, found as that command finds them.

pub mod config;
pub mod credentials;

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use docker::Engine;

use crate::error::Error;
use crate::remote;
use crate::target::variable;
use config::Config;

const DEFAULT_SOCKET: &str = "/var/run/docker.sock";

/// An engine's socket, and what chose it.
#[derive(Debug, PartialEq, Eq)]
struct Location {
    socket: PathBuf,
    chosen_by: Option<String>,
}

/// The engine that the user's `docker` command would use, or the server's, once it has accepted a connection.
pub async fn connect() -> Result<Engine, Error> {
    if let Some(remote) = remote::current() {
        return remote.engine_there().map(|_| Engine::new(remote.engine_socket()));
    }
    let location = locate(variable("DOCKER_HOST"), variable("DOCKER_CONTEXT"), config::folder().as_deref())?;
    match ipc::connect(&location.socket).await {
        Ok(_) => Ok(Engine::new(location.socket)),
        Err(cause) => Err(location.unreachable(&cause)),
    }
}

/// For a daemon that no client chooses an engine for.
pub fn own_socket() -> PathBuf {
    let location = locate(variable("DOCKER_HOST"), variable("DOCKER_CONTEXT"), config::folder().as_deref());
    location.map_or_else(|_| DEFAULT_SOCKET.into(), |location| location.socket)
}

fn locate(
    host: Option<OsString>,
    context: Option<OsString>,
    folder: Option<&Path>,
) -> Result<Location, Error> {
    if let Some(host) = host {
        return Location::parse(&host, "DOCKER_HOST".to_owned());
    }
    let context = match context {
        Some(name) => name.to_string_lossy().into_owned(),
        None => Config::read(folder).map_err(Error::refused)?.current_context.unwrap_or_default(),
    };
    if context.is_empty() || context == "default" {
        return Ok(Location { socket: DEFAULT_SOCKET.into(), chosen_by: None });
    }
    let host = config::context_host(folder, &context).map_err(|cause| {
        Error::refused(format!("cannot use the Docker context {context:?}: {cause}"))
            .hint("pick one from `docker context ls`, or set DOCKER_HOST")
    })?;
    Location::parse(host.as_ref(), format!("the Docker context {context:?}"))
}

impl Location {
    fn parse(host: &OsStr, chosen_by: String) -> Result<Self, Error> {
        let Some(path) = host.as_bytes().trim_ascii().strip_prefix(b"unix://") else {
            let message = format!(
                "{chosen_by} names the engine {host:?}, but only a local one at unix://PATH will do: \
                 the proxy and the bind mounts must be on the engine's machine"
            );
            return Err(Error::refused(message)
                .hint("deploy to that machine with --server ssh://HOST, or set DOCKER_HOST to a local engine's socket"));
        };
        let path = Path::new(if path.is_empty() { DEFAULT_SOCKET.as_ref() } else { OsStr::from_bytes(path) });
        let socket = std::path::absolute(path)
            .map_err(|cause| Error::refused(format!("cannot use {host:?} from {chosen_by}: {cause}")))?;
        Ok(Self { socket, chosen_by: Some(chosen_by) })
    }

    fn unreachable(&self, cause: &io::Error) -> Error {
        let chosen_by = self.chosen_by.as_ref().map(|by| format!(" (from {by})")).unwrap_or_default();
        let place = format!("{}{chosen_by}", self.socket.display());
        match cause.kind() {
            io::ErrorKind::PermissionDenied => {
                Error::refused(format!("you have no permission to use the Docker engine at {place}"))
                    .hint("join the socket's group (usually `docker`) and log in again, or run as root")
            }
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                Error::refused(format!("no Docker engine is running at {place}")).hint(
                    "start Docker, or set DOCKER_HOST to its socket; a service with \
                     `x-rollwright: {driver: process}` needs none",
                )
            }
            _ => Error::refused(format!("cannot connect to the Docker engine at {place}: {cause}")),
        }
    }
}

/// Where this command reaches the engine that the daemon names.
pub fn reach(socket: &Path) -> PathBuf {
    remote::current().map_or_else(|| socket.to_owned(), |remote| remote.engine_socket())
}

/// The user's `docker` command, pointed at this engine whatever its own settings say.
pub fn command(socket: &Path) -> Command {
    command_here(&reach(socket))
}

/// The same, for a socket of this machine.
pub fn command_here(socket: &Path) -> Command {
    let mut host = OsString::from("--host=unix://");
    host.push(socket);
    let mut command = Command::new("docker");
    command.arg(host);
    for name in ["DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_TLS", "DOCKER_TLS_VERIFY"] {
        command.env_remove(name);
    }
    command
}

pub fn cannot_run(cause: &io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::NotFound => "the `docker` command is not in PATH".to_owned(),
        _ => format!("cannot run `docker`: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::json;
    use tempfile::TempDir;

    use super::*;
    use crate::error::Exit;

    fn folder(current: &str) -> TempDir {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), json!({"currentContext": current}).to_string()).unwrap();
        for (name, host) in
            [("a", "unix:///run/a.sock"), ("b", "unix:///run/b.sock"), ("far", "ssh://far.invalid")]
        {
            let path = config::context_file(folder.path(), name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, json!({"Name": name, "Endpoints": {"docker": {"Host": host}}}).to_string())
                .unwrap();
        }
        folder
    }

    fn socket(host: Option<&str>, context: Option<&str>, folder: &TempDir) -> Result<String, Error> {
        let location = locate(host.map(Into::into), context.map(Into::into), Some(folder.path()))?;
        Ok(location.socket.display().to_string())
    }

    #[test]
    fn the_host_wins_over_the_context_variable_and_that_over_the_config() {
        let folder = folder("a");
        assert_eq!(socket(Some("unix:///run/my engine"), Some("b"), &folder).unwrap(), "/run/my engine");
        assert_eq!(socket(None, Some("b"), &folder).unwrap(), "/run/b.sock");
        assert_eq!(socket(None, None, &folder).unwrap(), "/run/a.sock");
        assert_eq!(socket(None, Some("default"), &folder).unwrap(), DEFAULT_SOCKET);
        assert_eq!(socket(Some("unix://"), None, &folder).unwrap(), DEFAULT_SOCKET);
        assert_eq!(socket(None, None, &tempfile::tempdir().unwrap()).unwrap(), DEFAULT_SOCKET);
    }

    #[test]
    fn a_remote_engine_is_refused_with_the_reason_and_what_named_it() {
        let folder = folder("far");
        for (host, origin) in [(Some("tcp://far.invalid:2375"), "DOCKER_HOST"), (None, "context \"far\"")] {
            let error = socket(host, None, &folder).unwrap_err();
            assert_eq!(error.exit, Exit::REFUSED);
            assert!(error.message.contains(origin) && error.message.contains("bind mounts"), "{error:?}");
        }
    }

    #[test]
    fn a_context_that_cannot_be_read_is_not_taken_for_the_default() {
        let folder = folder("gone");
        assert!(socket(None, None, &folder).unwrap_err().message.contains("\"gone\": there is no such"));
        fs::write(folder.path().join("config.json"), "{").unwrap();
        assert!(socket(None, None, &folder).unwrap_err().message.contains("config.json"));
    }

    #[test]
    fn a_missing_engine_and_a_missing_permission_each_get_their_hint() {
        let location = Location::parse("unix:///run/a.sock".as_ref(), "DOCKER_HOST".into()).unwrap();
        let error = location.unreachable(&io::ErrorKind::NotFound.into());
        assert_eq!(error.message, "no Docker engine is running at /run/a.sock (from DOCKER_HOST)");
        assert!(error.hint.unwrap().contains("start Docker"));
        assert!(
            location.unreachable(&io::ErrorKind::PermissionDenied.into()).hint.unwrap().contains("group")
        );
    }
}
