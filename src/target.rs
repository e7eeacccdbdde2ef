//! Which daemon a command talks to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ipc::DataDir;
use model::StackName;
use model::api::{ApiError, Plan, UpRequest};

use crate::args::Common;
use crate::client::{Client, Managers, Transport};
use crate::error::Error;
use crate::https;
use crate::output::words::shell_word;
use crate::remote::{self, Remote};

/// Set in the environment of every hook and action.
pub const HOOK_RUN_VARIABLE: &str = "ROLLWRIGHT_HOOK_RUN";

pub struct Target {
    pub client: Client,
    /// `None` under `--server`: that folder is not ours to look into.
    pub data_dir: Option<DataDir>,
    /// Under `--server ssh://`. It starts the daemon, and knows the data folder.
    pub remote: Option<&'static Remote>,
    /// The daemon may be waiting for this very command, which must therefore wait for none of its work.
    pub is_called_by_hook: bool,
    /// What another command needs to reach the same daemon, each word after a space.
    flags: String,
}

impl Target {
    pub fn locate(common: &Common) -> Result<Self, Error> {
        let is_called_by_hook = variable(HOOK_RUN_VARIABLE).is_some();
        if let Some(remote) = remote::current() {
            let (client, flags) = (Client::new(remote.api_socket()), remote.flags());
            return Ok(Self { client, data_dir: None, remote: Some(remote), is_called_by_hook, flags });
        }
        let Some(server) = server(common) else {
            let local = Self::local(data_dir(common)?);
            return Ok(Self {
                is_called_by_hook,
                flags: common.caller_flags.clone().unwrap_or(local.flags),
                ..local
            });
        };
        let flag = |name: &str, value: &str| format!(" --{name} {}", shell_word(value));
        let (transport, flags) = if let Some(list) = server.to_string_lossy().strip_prefix(https::SCHEME) {
            let addresses = https::addresses(list)?;
            let token = https::token(common)?.ok_or_else(|| {
                Error::refused("an https:// server needs a token, in ROLLWRIGHT_TOKEN or --token-file")
                    .hint("make one on a manager with `rollwright cluster token create --role deploy`")
            })?;
            let transport = Transport::Https(Managers::new(addresses, &token));
            let file = common.token_file.as_ref().and_then(|file| std::path::absolute(file).ok());
            let file = file.map(|file| flag("token-file", &file.to_string_lossy()));
            let flags = flag("server", &transport.to_string()) + &file.unwrap_or_default();
            (transport, flags)
        } else {
            let socket = server_socket(&server)?;
            let flags = flag("server", &format!("unix://{}", socket.display()));
            (Transport::Socket(socket), flags)
        };
        Ok(Self { client: Client { transport }, data_dir: None, remote: None, is_called_by_hook, flags })
    }

    /// The daemon is then on another machine, and nothing but its API is in reach.
    pub fn is_https(&self) -> bool {
        matches!(self.client.transport, Transport::Https(_))
    }

    /// Whether the daemon is part of a cluster. It is asked only under `--server unix://`, where nothing else tells.
    pub fn is_cluster(&self) -> bool {
        match (self.remote, &self.data_dir, &self.client.transport) {
            (Some(remote), ..) => remote.facts.is_cluster,
            (_, Some(folder), _) => folder.membership().exists(),
            (.., Transport::Https(_)) => true,
            (.., Transport::Socket(socket)) => says_it_is_a_node(Client::new(socket.clone())),
        }
    }

    pub fn local(data_dir: DataDir) -> Self {
        let flags = if default_data_dir().as_deref() == Some(data_dir.root()) {
            String::new()
        } else {
            format!(" --data-dir {}", shell_word(&data_dir.root().to_string_lossy()))
        };
        Self {
            client: Client::new(data_dir.api_socket()),
            data_dir: Some(data_dir),
            remote: None,
            is_called_by_hook: false,
            flags,
        }
    }

    /// Whether no daemon has ever run in the data folder. Workloads may outlive a store that was moved away.
    pub fn is_unused(&self) -> bool {
        if let Some(remote) = self.remote {
            return remote.is_unused();
        }
        self.data_dir.as_ref().is_some_and(|folder| {
            let traces = [
                folder.manager_store(),
                folder.agent_store(),
                folder.membership(),
                folder.supervisor_socket(),
            ];
            traces.iter().all(|path| matches!(path.try_exists(), Ok(false)))
        })
    }

    /// The plan for a data folder that [is unused](Self::is_unused). Ports are tried on its machine.
    pub async fn plan_first_deploy(&self, stack: &StackName, request: &UpRequest) -> Result<Plan, ApiError> {
        match self.remote {
            Some(remote) => remote.plan_first_deploy(stack, request),
            None => crate::verbs::adopt::plan_first_deploy(stack, request).await,
        }
    }

    /// A command for the user to paste, which works from any folder.
    pub fn command(&self, stack: Option<&StackName>, verb: &str) -> String {
        let project = stack.map(|stack| format!(" -p {stack}")).unwrap_or_default();
        format!("rollwright{project}{} {verb}", self.flags)
    }

    pub fn no_daemon(&self) -> Error {
        let folder = self.data_dir.as_ref().map(|folder| folder.root().display().to_string());
        match folder.or_else(|| self.remote.map(Remote::place)) {
            Some(folder) => Error::unknown(format!("no daemon is running for {folder}"))
                .hint(format!("start it with: {}", self.command(None, "daemon start"))),
            None => Error::unknown(format!("no daemon is running at {}", self.client.transport)).hint(
                "with --server or ROLLWRIGHT_SERVER, no daemon is started for you at a unix:// address",
            ),
        }
    }
}

/// On a thread of its own, as the caller may be in a runtime. The verb itself reports a daemon that does not answer.
fn says_it_is_a_node(client: Client) -> bool {
    let ask = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().ok()?;
        runtime.block_on(client.daemon()).ok()?.node
    };
    std::thread::Builder::new().spawn(ask).is_ok_and(|thread| matches!(thread.join(), Ok(Some(_))))
}

/// A command that came over ssh has arrived, whatever its words or this machine's variables say.
pub fn server(common: &Common) -> Option<OsString> {
    let given = common.server.clone().map(OsString::from).or_else(|| variable("ROLLWRIGHT_SERVER"));
    given.filter(|_| common.caller_flags.is_none())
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
        // What comes before an `@` may hold a password.
        let server = server.to_string_lossy();
        let shown = server.rsplit_once('@').map_or(server.to_string(), |(_, place)| format!("...@{place}"));
        Error::refused(format!(
            "cannot use the server {shown:?}: only https://HOST:PORT, ssh://[USER@]HOST and unix://PATH are supported"
        ))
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
        for server in ["unix://", "/run/api.sock", "http://localhost:1", ""] {
            assert_eq!(server_socket(server.as_ref()).unwrap_err().exit, Exit::REFUSED, "{server}");
        }
        assert!(!server_socket("http://me:hunter2@prod".as_ref()).unwrap_err().message.contains("hunter2"));
    }

    #[test]
    fn a_suggested_command_names_the_stack_and_the_data_folder() {
        let target = Target::local(DataDir::new(Path::new("/srv/my data")).unwrap());
        let command = target.command(Some(&"shop".parse().unwrap()), "wait");
        assert_eq!(command, "rollwright -p shop --data-dir '/srv/my data' wait");
    }
}
