//! What the command line does to a cluster: look at a set, ask its controller for something, and release it.

mod watch;

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::client;
use crate::decide::{self, REQUEST, Report, Request, Write};
pub use watch::{News, PATIENCE, Watch};

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// Of a write that meets conflicts.
const TRIES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Connect(#[from] client::Error),
    #[error("there is no StatefulSet named {name} in the namespace {namespace}")]
    NoSuchSet { namespace: String, name: String },
    #[error("the API server refused: {0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("the StatefulSet kept changing while it was being written")]
    Conflict,
}

/// The StatefulSets of one namespace.
#[derive(Clone)]
pub struct Sets {
    client: Client,
    namespace: String,
}

/// One version of a set.
pub struct Seen(Box<StatefulSet>);

impl Seen {
    pub fn report(&self) -> Option<Report> {
        decide::report(&self.0)
    }

    pub fn template(&self) -> Option<&PodTemplateSpec> {
        self.0.spec.as_ref().map(|spec| &spec.template)
    }

    /// The one that the controller has yet to answer.
    pub fn request(&self) -> Option<Request> {
        serde_json::from_str(self.0.annotations().get(REQUEST)?).ok()
    }
}

impl Sets {
    /// The namespace defaults to the kubeconfig's.
    pub async fn connect(
        kubeconfig: Option<PathBuf>,
        context: Option<String>,
        namespace: Option<String>,
    ) -> Result<Self, Error> {
        let client = client::connect(kubeconfig, context).await?;
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().to_owned());
        Ok(Self { client, namespace })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    fn api(&self) -> Api<StatefulSet> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn no_such_set(&self, name: &str) -> Error {
        Error::NoSuchSet { namespace: self.namespace.clone(), name: name.to_owned() }
    }

    pub async fn get(&self, name: &str) -> Result<Seen, Error> {
        let set = call(self.api().get_opt(name)).await?;
        set.map(|set| Seen(Box::new(set))).ok_or_else(|| self.no_such_set(name))
    }

    /// The names of those that have opted in, or still bear what must be given back.
    pub async fn managed(&self) -> Result<Vec<String>, Error> {
        let sets = call(self.api().list(&ListParams::default())).await?;
        Ok(sets.iter().filter(|set| decide::is_managed(set)).map(ResourceExt::name_any).collect())
    }

    /// Leaves a request on the set, if that is still as it was seen.
    pub async fn ask(&self, seen: &Seen, request: &Request) -> Result<(), Error> {
        self.write(&seen.0, &request_write(Some(json!(request).to_string()))).await
    }

    /// Takes a request back. Returns false if it was no longer there.
    pub async fn withdraw(&self, name: &str, request: &Request) -> Result<bool, Error> {
        self.change(name, |seen| (seen.request().as_ref() == Some(request)).then(|| request_write(None)))
            .await
    }

    /// Opts the set out and gives its partition back. Returns false if there was nothing to do.
    pub async fn release(&self, name: &str) -> Result<bool, Error> {
        self.change(name, |seen| decide::release(&seen.0)).await
    }

    async fn change(&self, name: &str, decide: impl Fn(&Seen) -> Option<Write>) -> Result<bool, Error> {
        for _ in 0..TRIES {
            let seen = self.get(name).await?;
            let Some(write) = decide(&seen) else { return Ok(false) };
            match self.write(&seen.0, &write).await {
                Err(Error::Conflict) => {}
                written => return written.map(|()| true),
            }
        }
        Err(Error::Conflict)
    }

    async fn write(&self, set: &StatefulSet, write: &Write) -> Result<(), Error> {
        call(client::apply(&self.client, set, write)).await.map(drop)
    }

    /// Something that changes while any controller renews its Lease. `None` if we may not look.
    pub async fn heartbeat(&self) -> Option<Heartbeat> {
        let ours = ListParams::default().fields("metadata.name=rollwright");
        let leases = call(Api::<Lease>::all(self.client.clone()).list(&ours)).await.ok()?;
        let seconds = leases.iter().filter_map(|lease| lease.spec.as_ref()?.lease_duration_seconds).max();
        Some(Heartbeat {
            versions: leases.iter().filter_map(ResourceExt::resource_version).collect(),
            lasts: Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into()),
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Heartbeat {
    versions: Vec<String>,
    /// How long it may stay the same although a controller runs.
    pub lasts: Duration,
}

fn request_write(request: Option<String>) -> Write {
    Write { annotations: [(REQUEST.to_owned(), request)].into(), ..Write::default() }
}

async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let late =
        |_| Error::Unavailable(format!("the API server did not answer within {} s", CALL_TIMEOUT.as_secs()));
    Ok(tokio::time::timeout(CALL_TIMEOUT, request).await.map_err(late)??)
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let message = client::describe(&error);
        match client::status_code(&error) {
            Some(409) => Self::Conflict,
            None | Some(410 | 429 | 500..) => Self::Unavailable(message),
            Some(_) => Self::Refused(message),
        }
    }
}
