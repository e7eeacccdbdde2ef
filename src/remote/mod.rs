//! `--server ssh://`: a daemon and an engine on another machine, reached through the user's own `ssh`.
//!
//! Most verbs run here, through a `tunnel` that `serve` answers. Those that are about the machine go there
//! whole, by `relay`. Either way a `login` starts rollwright on the server with an `errand`.

mod address;
mod errand;
mod login;
mod question;
mod relay;
pub mod serve;
mod server;
mod sockets;
mod tunnel;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use bytes::Bytes;
use compose::Entry;
use model::api::{ApiError, DaemonStatus, Plan, UpRequest};
use model::{Digest, StackName};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

pub use self::errand::Errand;
use self::question::{Facts, Failure, Question, Socket};
use self::server::Server;
use self::tunnel::{Link, Tunnel};
use crate::args::{Common, DaemonVerb, Verb};
use crate::error::{Error, Exit};
use crate::launch::Ensured;
use crate::output::Output;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A command has one server, as it has one environment.
static CURRENT: OnceLock<Arc<Remote>> = OnceLock::new();

/// The server that this command is logged in to, if any.
pub fn current() -> Option<&'static Arc<Remote>> {
    CURRENT.get()
}

enum Place {
    /// It has nothing to do with a server.
    Caller,
    Tunnel,
    Server,
}

fn place_of(verb: &Verb) -> Place {
    match verb {
        Verb::Config(_) | Verb::Kube(_) | Verb::Demo | Verb::Helper(_) | Verb::Daemon(DaemonVerb::Run) => {
            Place::Caller
        }
        Verb::Completions(_) | Verb::Man(_) | Verb::Schema(_) => Place::Caller,
        Verb::Daemon(_) | Verb::Doctor | Verb::Exec(_) => Place::Server,
        Verb::Cluster(verb) if verb.is_about_the_machine() => Place::Server,
        Verb::Node(verb) if verb.is_about_the_machine() => Place::Server,
        _ => Place::Tunnel,
    }
}

/// Has the verb run where it belongs. `here` runs it in this process.
pub fn dispatch(
    common: &Common,
    verb: Verb,
    out: &Output,
    here: impl FnOnce(Verb) -> Result<Exit, Error>,
) -> Result<Exit, Error> {
    let place = place_of(&verb);
    let server = if matches!(place, Place::Caller) { None } else { Server::named(common)? };
    let Some(server) = server else { return here(verb) };
    if matches!(place, Place::Server) {
        return crate::block_on(relay::run(&server, common, &verb));
    }
    let (_tunnel, link) = Tunnel::open(&server)?;
    let mut remote = Remote { server, link, facts: Facts::default(), unanswered: Mutex::default() };
    remote.facts = remote.ask_blocking(&Question::Facts)?;
    if remote.link.version != VERSION {
        out.warn(&format!(
            "{} has rollwright {}, and this is {VERSION}",
            remote.server.address, remote.link.version
        ));
    }
    let remote = CURRENT.get_or_init(|| Arc::new(remote));
    here(verb).map_err(|error| match remote.link.outage() {
        Some(why) if error.exit == Exit::UNKNOWN && !error.message.contains(&why) => {
            let message = format!("{}\n{why}", error.message);
            error.hint.into_iter().fold(Error::unknown(message), Error::hint)
        }
        _ => error,
    })
}

pub struct Remote {
    server: Server,
    link: Link,
    pub facts: Facts,
    /// The first question that failed where no error could be returned.
    unanswered: Mutex<Option<Error>>,
}

impl Remote {
    pub fn flags(&self) -> String {
        self.server.flags()
    }

    pub fn host(&self) -> &str {
        self.server.address.host()
    }

    /// The data folder, for people.
    pub fn place(&self) -> String {
        format!("{} on {}", self.facts.data_dir.display(), self.host())
    }

    /// Why the server is out of reach, if it is.
    pub fn outage(&self) -> Option<String> {
        self.link.outage()
    }

    pub fn api_socket(&self) -> PathBuf {
        self.link.socket(Socket::Api)
    }

    /// The socket here that leads to the server's engine.
    pub fn engine_socket(&self) -> PathBuf {
        self.link.socket(Socket::Engine)
    }

    /// The path by which the server knows its engine. Fails if that does not run.
    pub fn engine_there(&self) -> Result<PathBuf, Error> {
        self.ask_blocking(&Question::Engine)
    }

    pub async fn find_daemon(&self) -> Result<Option<DaemonStatus>, Error> {
        self.ask(&Question::FindDaemon).await
    }

    pub async fn start_daemon(&self) -> Result<Ensured, Error> {
        self.ask(&Question::StartDaemon).await.map(|(status, started)| Ensured { status, started })
    }

    pub fn is_unused(&self) -> bool {
        self.ask_blocking(&Question::IsUnused).unwrap_or(false)
    }

    pub fn plan_first_deploy(&self, stack: &StackName, request: &UpRequest) -> Result<Plan, ApiError> {
        let question = Question::PlanFirstDeploy(stack.clone(), Box::new(request.clone()));
        self.ask_blocking(&question).map_err(|error| ApiError::internal(error.message))?
    }

    /// The machine that a project's host paths are on.
    pub fn machine(self: &Arc<Self>) -> compose::Server {
        let Facts { home, hostname, architecture, .. } = &self.facts;
        let home = home.clone().unwrap_or_else(|| "/".into());
        compose::Server {
            project_folder: self.server.directory.as_ref().map(|folder| home.join(folder)),
            home,
            hostname: hostname.clone(),
            architecture: architecture.clone(),
            files: self.clone(),
        }
    }

    /// Refuses to send a stack to an older release, which would drop the settings that it does not know.
    pub fn check_version(&self) -> Result<(), Error> {
        let (runs, address) = (self.facts.daemon_version.as_ref(), &self.server.address);
        let version = runs.unwrap_or(&self.link.version);
        if !is_older(version, VERSION) {
            return Ok(());
        }
        let upgrade = runs.map(|_| format!(" and run `rollwright{} daemon upgrade`", self.flags()));
        Err(Error::refused(format!(
            "{address} runs rollwright {version}, which is older than this {VERSION}"
        ))
        .hint(format!("install {VERSION} there{}, or use {version} here", upgrade.unwrap_or_default())))
    }

    /// Fails if a stack was resolved without all that it needed to know of the server's files.
    pub fn check_answered(&self) -> Result<(), Error> {
        self.unanswered.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }

    fn ask_for_loader<T: DeserializeOwned>(&self, question: &Question) -> Option<T> {
        let mut unanswered = self.unanswered.lock().unwrap_or_else(PoisonError::into_inner);
        if unanswered.is_some() {
            return None;
        }
        self.ask_blocking(question).map_err(|error| *unanswered = Some(error)).ok()
    }

    async fn ask<T: DeserializeOwned>(&self, question: &Question) -> Result<T, Error> {
        let (deliver, answer) = oneshot::channel();
        self.link.post(encode(question)?, |answer| drop(deliver.send(answer)));
        self.decode(answer.await.map_err(Error::unknown)?)
    }

    fn ask_blocking<T: DeserializeOwned>(&self, question: &Question) -> Result<T, Error> {
        let (deliver, answer) = mpsc::channel();
        self.link.post(encode(question)?, move |answer| drop(deliver.send(answer)));
        self.decode(answer.recv().map_err(Error::unknown)?)
    }

    fn decode<T: DeserializeOwned>(&self, answer: Result<Bytes, String>) -> Result<T, Error> {
        let host = self.host();
        let answer: Result<T, Failure> =
            serde_json::from_slice(&answer.map_err(Error::unknown)?).map_err(|cause| {
                Error::unknown(format!(
                    "cannot understand rollwright {} on {host}: {cause}",
                    self.link.version
                ))
                .hint("use one version on both machines")
            })?;
        answer.map_err(|failure| failure.on(host))
    }
}

impl compose::ServerFiles for Remote {
    fn entry(&self, path: &Path) -> Entry {
        self.ask_for_loader(&Question::Entry(path.to_owned())).unwrap_or(Entry::Unknown)
    }

    fn digest(&self, path: &Path) -> Option<Digest> {
        self.ask_for_loader(&Question::Digest(path.to_owned()))?
    }

    fn text(&self, path: &Path) -> Option<String> {
        self.ask_for_loader(&Question::Text(path.to_owned()))?
    }
}

fn encode(question: &Question) -> Result<Bytes, Error> {
    serde_json::to_vec(question)
        .map(Bytes::from)
        .map_err(|cause| Error::refused(format!("cannot send this: {cause}")))
}

fn is_older(version: &str, than: &str) -> bool {
    let numbers =
        |text: &str| text.split(['.', '-', '+']).map_while(|part| part.parse().ok()).collect::<Vec<u64>>();
    numbers(version) < numbers(than)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_their_numbers() {
        assert!(is_older("0.9.3", "0.10.0") && is_older("nonsense", "0.1.0"));
        assert!(!is_older("0.10.0", "0.9.3") && !is_older("1.0.0", "1.0.0"));
    }
}
