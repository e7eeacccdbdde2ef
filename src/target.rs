//! Which daemon a command talks to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ipc::DataDir;
use model::StackName;

use crate::args::Common;
use crate::client::Client;
use crate::error::Error;
use crate::output::words::shell_word;

pub struct Target {
    pub client: Client,
    /// `None` under `--server`: that daemon is not ours to start.
    pub data_dir: Option<DataDir>,
    /// What another command needs to reach the same daemon, each word after a space.
    flags: String,
}

impl Target {
    pub fn locate(common: &Common) -> Result<Self, Error> {
        let server = common.server.clone().map(OsString::from).or_else(|| variable("ROLLWRIGHT_SERVER"));
        let Some(server) = server else { return data_dir(common).map(Self::local) };
        let socket = server_socket(&server)?;
        let flags = format!(" --server {}", shell_word(&format!("unix://{}", socket.display())));
        Ok(Self { client: Client::new(socket), data_dir: None, flags })
    }

    pub fn local(data_dir: DataDir) -> Self {
        let flags = if default_data_dir().as_deref() == Some(data_dir.root()) {
            String::new()
        } else {
            format!(" --data-dir {}", shell_word(&data_dir.root().to_string_lossy()))
        };
        Self { client: Client::new(data_dir.api_socket()), data_dir: Some(data_dir), flags }
    }

    /// Whether no daemon has ever run in the data folder. Workloads may outlive a store that was moved away.
    pub fn is_unused(&self) -> bool {
        self.data_dir.as_ref().is_some_and(|folder| {
            let traces = [folder.manager_store(), folder.agent_store(), folder.supervisor_socket()];
            traces.iter().all(|path| matches!(path.try_exists(), Ok(false)))
        })
    }

    /// A command for the user to paste, which works from any folder.
    pub fn command(&self, stack: Option<&StackName>, verb: &str) -> String {
        let project = stack.map(|stack| format!(" -p {stack}")).unwrap_or_default();
        format!("rollwright{project}{} {verb}", self.flags)
    }

    pub fn no_daemon(&self) -> Error {
        match &self.data_dir {
            Some(folder) => Error::unknown(format!("no daemon is running for {}", folder.root().display()))
                .hint(format!("start it with: {}", self.command(None, "daemon start"))),
            None => Error::unknown(format!("no daemon is running at {}", self.client.socket().display()))
                .hint("with --server or ROLLWRIGHT_SERVER, no daemon is started for you"),
        }
    }
}

pub fn data_dir(common: &Common) -> Result<DataDir, Error> {
    let given = common.data_dir.clone().or_else(|| variable("ROLLWRIGHT_DATA_DIR").map(PathBuf::from));
    let root = given.or_else(default_data_dir).ok_or_else(|| {
        Error::refused("there is no home folder to keep the data in")
            .hint("give --data-dir, or set ROLLWRIGHT_DATA_DIR")
    })?;
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::refused(format!("cannot use {} as the data folder: {cause}", root.display()))
    };
    if root.metadata().is_ok_and(|found| !found.is_dir()) {
        return Err(unusable(&"it is not a folder"));
    }
    DataDir::new(&root).map_err(|cause| unusable(&cause))
}

fn default_data_dir() -> Option<PathBuf> {
    // The XDG specification has relative paths ignored.
    let state = variable("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let home = || std::env::home_dir().filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(home()?.join(".local/state")))?.join("rollwright"))
}

fn server_socket(server: &std::ffi::OsStr) -> Result<PathBuf, Error> {
    let path = server.as_bytes().strip_prefix(b"unix://").map(std::ffi::OsStr::from_bytes);
    path.and_then(|path| std::path::absolute(Path::new(path)).ok()).ok_or_else(|| {
        Error::refused(format!("cannot use the server {server:?}: only unix://PATH is supported"))
            .hint("check --server and ROLLWRIGHT_SERVER; a daemon listens on run/api.sock in its data folder")
    })
}

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Exit;

    #[test]
    fn only_a_unix_socket_is_taken_as_a_server() {
        assert_eq!(server_socket("unix:///run/a b.sock".as_ref()).unwrap(), Path::new("/run/a b.sock"));
        for server in ["unix://", "/run/api.sock", "https://localhost:1", ""] {
            assert_eq!(server_socket(server.as_ref()).unwrap_err().exit, Exit::REFUSED, "{server}");
        }
    }

    #[test]
    fn a_suggested_command_names_the_stack_and_the_data_folder() {
        let target = Target::local(DataDir::new(Path::new("/srv/my data")).unwrap());
        let command = target.command(Some(&"shop".parse().unwrap()), "wait");
        assert_eq!(command, "rollwright -p shop --data-dir '/srv/my data' wait");
    }
}
