//! Joining, from both ends. A node is known by its key, so a join that is repeated finds the same node.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use model::api::{ApiError, ErrorKind};
use model::cluster::{Contact, NodeFacts, NodeRecord, Role};
use model::{NodeId, NodeName};
use rcgen::{KeyPair, PublicKeyData};
use rustls::pki_types::DnsName;
use serde::{Deserialize, Serialize};

use crate::REDIAL;
use crate::certificate::{self, PublicKey};
use crate::http::{self, unavailable};
use crate::link::Pointer;
use crate::member::manager_addresses;
use crate::office::Office;
use crate::{DialError, Token, dial, trust};

pub(crate) const PATH: &str = "/v1/peer/join";
pub(crate) const REQUEST_BYTES: usize = 256 << 10;
/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(25);
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

/// Where other machines reach a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub host: String,
    pub control_port: u16,
    pub traffic_port: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub name: NodeName,
    pub labels: BTreeMap<String, String>,
    pub facts: NodeFacts,
    pub listing: Listing,
    /// It has joined before, and has not left.
    #[serde(default)]
    pub is_member: bool,
}

/// It has no `Debug`, as `for_managers` holds secrets.
#[derive(Serialize, Deserialize)]
pub struct Joined {
    pub id: NodeId,
    /// A node that joins again keeps its name and its labels.
    pub name: NodeName,
    pub role: Role,
    pub managers: Vec<String>,
    pub for_managers: Option<serde_json::Value>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Welcome {
    joined: Joined,
    certificates: String,
}

impl Listing {
    pub(crate) fn contact(self, key: &impl PublicKeyData) -> Result<Contact, ApiError> {
        let Self { host, control_port, traffic_port } = self;
        let is_host =
            host.parse::<IpAddr>().map_or(DnsName::try_from(&*host).is_ok(), |ip| !ip.is_unspecified());
        if !is_host {
            let error = ApiError::refused(format!("other machines cannot reach a node at {host:?}"));
            return Err(error.hint("give `--advertise` a name or an address, with no port"));
        }
        Ok(Contact { key: tls::key_digest(&key.subject_public_key_info()), host, control_port, traffic_port })
    }
}

/// Joins through any manager, and writes the node's identity. An identity that is there keeps its key.
pub async fn join(
    address: &str,
    token: &Token,
    identity: &Path,
    request: &JoinRequest,
) -> Result<Joined, ApiError> {
    // The key is on the disk before the cluster hears of it, in case the answer is lost.
    let draft = identity.with_extension("key");
    let key = match certificate::read_key(identity)? {
        Some(key) => key,
        None => certificate::read_key(&draft)?.map_or_else(|| draft_key(&draft), Ok)?,
    };
    let (Welcome { mut joined, certificates }, reached) = ask(address, token, &key, request).await?;
    certificate::save(identity, &key, &certificates).await?;
    let _ = std::fs::remove_file(draft);
    joined.managers.retain(|listed| *listed != reached);
    joined.managers.insert(0, reached);
    Ok(joined)
}

fn draft_key(path: &Path) -> Result<KeyPair, ApiError> {
    let key = certificate::new_key()?;
    store::write_durably(path, key.serialize_pem().as_bytes())
        .map_err(|cause| ApiError::internal(format!("cannot write {}: {cause}", path.display())))?;
    Ok(key)
}

/// Also returns the leader's address.
async fn ask(
    first: &str,
    token: &Token,
    key: &KeyPair,
    wish: &JoinRequest,
) -> Result<(Welcome, String), ApiError> {
    let config = trust::pinned_config(token.pin(), Some(key)).map_err(ApiError::internal)?;
    let (began, mut backoff, mut pointed, mut was_reached) = (Instant::now(), REDIAL, None, false);
    loop {
        let address = pointed.take().unwrap_or_else(|| first.to_owned());
        let mut request = http::post(PATH, wish)?;
        request.headers_mut().insert(AUTHORIZATION, token.authorization());
        let attempt = async {
            let (secured, _) =
                dial::connect(&address, config.clone()).await.map_err(|error| match error {
                    DialError::Unreachable(_) if was_reached => unavailable(error),
                    _ => ApiError::refused(error),
                })?;
            was_reached = true;
            let response = dial::exchange(&address, secured, request).await?;
            if response.status() == StatusCode::MISDIRECTED_REQUEST {
                pointed = Some(Pointer::of(response).await?);
                return Err(unavailable(format!("the manager at {address} does not lead")));
            }
            http::decode(response).await
        };
        let silent = |_| Err(unavailable(format!("the manager at {address} does not answer")));
        match tokio::time::timeout(ANSWER_WITHIN, attempt).await.unwrap_or_else(silent) {
            Err(error) if error.kind != ErrorKind::Unavailable => return Err(error),
            Err(error) if began.elapsed() > PATIENCE => {
                return Err(
                    ApiError::internal(format!("cannot join: {error}")).hint("the command may be repeated")
                );
            }
            Err(_) => tokio::time::sleep(backoff.after_failure()).await,
            Ok(welcome) => return Ok((welcome, address)),
        }
    }
}

impl Office {
    /// `role` is that of the caller's token.
    pub async fn welcome(
        &self,
        role: Role,
        key: PublicKey,
        request: JoinRequest,
    ) -> Result<Welcome, ApiError> {
        let JoinRequest { name, labels, facts, listing, is_member } = request;
        let for_managers = self.for_managers.clone().filter(|_| role == Role::Manager);
        if role == Role::Manager && for_managers.is_none() {
            let error = ApiError::refused("a cluster on SQLite has only one manager");
            return Err(error.hint("move it to etcd first, with `rollwright cluster move`"));
        }
        let contact = listing.contact(&key)?;
        let peers = self.manager.peers().borrow().clone();
        let (id, name) = match peers.iter().find(|peer| peer.contact.key == contact.key) {
            Some(known) if known.role != role => {
                let error =
                    ApiError::refused(format!("this machine is the node {}, in another role", known.name));
                return Err(error.hint("use a token for that role, or run `rollwright node leave` first"));
            }
            Some(known) => {
                self.prove().await?;
                self.manager.set_contact(known.id, contact).await?;
                (known.id, known.name.clone())
            }
            // Under a new id nobody would stop what it still runs, and that would pass for the work of a lost store.
            None if is_member => {
                self.prove().await?;
                let error = ApiError::refused("this machine was a node that the cluster no longer has");
                return Err(error.hint(
                    "run `rollwright node leave --force`, which stops what it still runs, and join again",
                ));
            }
            None => {
                let NodeRecord { id, name, .. } =
                    self.manager.enroll(name, role, labels, facts, contact).await?;
                (id, name)
            }
        };
        let managers = manager_addresses(&self.manager.peers().borrow());
        let certificates = self.authority.issue(id, role, &key)?;
        Ok(Welcome { joined: Joined { id, name, role, managers, for_managers }, certificates })
    }
}
