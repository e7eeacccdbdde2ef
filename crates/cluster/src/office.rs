//! What a manager has and does only while it leads.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::Method;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use manager::Manager;
use model::NodeId;
use model::api::{ApiError, ErrorKind};
use model::cluster::Peer;
use rcgen::PublicKeyData;
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};
use store::Vault;
use tls::PeerCertificate;
use tokio::sync::{Mutex, watch};

use crate::authority::Authority;
use crate::certificate::PublicKey;
use crate::http::{self, failure, unavailable};
use crate::link::peers::Editions;
use crate::tokens::{self, Tokens};
use crate::{Member, stored, trust};

pub(crate) const LEAVE: &str = "/v1/peer/leave";

pub struct Lead {
    pub manager: Manager,
    pub vault: Vault,
    /// What clients get, as far as their tokens allow. The routes for tokens are added to it.
    pub api: Router,
    /// What nodes get, under `/v1/peer/` or `/v1/supply/`. Its handlers can take the caller as `Extension<NodeId>`.
    pub for_nodes: Router,
    /// Handed to a manager that joins. Without it, none may.
    pub for_managers: Option<serde_json::Value>,
}

/// Dropping it ends the lead, and with it every link, request and stream that was let in meanwhile.
#[must_use]
pub struct Term {
    member: Member,
    office: Arc<Office>,
}

pub(crate) struct Office {
    pub manager: Manager,
    pub authority: Authority,
    pub tokens: Arc<Tokens>,
    pub for_managers: Option<serde_json::Value>,
    pub editions: Arc<Editions>,
    api: Router,
    for_nodes: Router,
    has_ended: watch::Sender<bool>,
    /// When the last transaction began that has passed the fence.
    fenced_at: Mutex<Option<Instant>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Leaving {
    pub force: bool,
}

impl Member {
    /// The error is `NotFound` if this node is no longer the cluster's.
    pub async fn lead(&self, lead: Lead) -> Result<Term, ApiError> {
        let Lead { manager, vault, api, for_nodes, for_managers } = lead;
        // A manager that was removed still has the password of etcd, and may win an election.
        let (identity, peers) = (self.identity()?, manager.peers().borrow().clone());
        if !peers.iter().any(|peer| peer.id == self.0.id && peer.contact.key == identity.own().key) {
            return Err(removed());
        }
        let authority = Authority::load(&manager, &vault).await?.ok_or_else(|| {
            ApiError::internal("the store has no CA, so it is not this cluster's")
                .hint("put it back with `rollwright cluster restore`")
        })?;
        let tokens = Tokens::load(manager.clone(), trust::pin_of(&identity)).await?;
        let office = Arc::new(Office {
            api: api.merge(tokens::router(tokens.clone())),
            manager,
            authority,
            tokens,
            for_managers,
            for_nodes,
            editions: Arc::default(),
            has_ended: watch::Sender::new(false),
            fenced_at: Mutex::default(),
        });
        self.0.seat.send_modify(|seat| seat.office = Some(office.clone()));
        Ok(Term { member: self.clone(), office })
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        let is_this = |office: &mut Arc<Office>| Arc::ptr_eq(office, &self.office);
        self.member.0.seat.send_if_modified(|seat| seat.office.take_if(is_this).is_some());
        self.office.has_ended.send_replace(true);
    }
}

impl Office {
    pub fn ended(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut has_ended = self.has_ended.subscribe();
        async move { drop(has_ended.wait_for(|&has_ended| has_ended).await) }
    }

    pub fn removed(&self, node: NodeId) -> impl Future<Output = ()> + Send + use<> {
        let mut peers = self.manager.peers();
        async move { drop(peers.wait_for(|peers| peers.iter().all(|peer| peer.id != node)).await) }
    }

    /// Proves that this manager led at some time after the call. Calls that wait together share the proof.
    pub async fn prove(&self) -> Result<(), ApiError> {
        let called_at = Instant::now();
        let mut fenced_at = self.fenced_at.lock().await;
        if fenced_at.is_none_or(|at| at < called_at) {
            let began_at = Instant::now();
            stored::write(&self.manager, Vec::new()).await.map_err(unavailable)?;
            *fenced_at = Some(began_at);
        }
        Ok(())
    }

    /// The node that a valid certificate belongs to, unless that was removed.
    pub fn identify(&self, shown: &PeerCertificate) -> Result<Peer, ApiError> {
        self.peer(shown.node).filter(|peer| peer.contact.key == shown.key).ok_or_else(removed)
    }

    fn peer(&self, node: NodeId) -> Option<Peer> {
        self.manager.peers().borrow().iter().find(|peer| peer.id == node).cloned()
    }

    pub async fn serve_client(&self, request: Request) -> Response {
        self.while_it_lasts(http::route(&self.api, request)).await
    }

    pub async fn serve_node(&self, node: NodeId, mut request: Request) -> Response {
        request.extensions_mut().insert(node);
        let answer = async {
            match (request.method(), request.uri().path()) {
                (&Method::POST, LEAVE) => {
                    let Leaving { force } = http::read(request.into_body(), 1024).await?;
                    self.manager.remove_node(node, force).await.map(|_| Json(()).into_response())
                }
                _ => Ok(http::route(&self.for_nodes, request).await),
            }
        };
        self.while_it_lasts(async { answer.await.unwrap_or_else(failure) }).await
    }

    /// The node's new certificate and the CA's, in PEM.
    pub async fn renew(&self, node: NodeId, shown: &CertificateDer<'_>) -> Result<String, ApiError> {
        // A leader that has been deposed unawares may not know that the node was removed.
        self.prove().await?;
        let key = PublicKey::of(shown)?;
        let is_its_key = |peer: &Peer| peer.contact.key == tls::key_digest(&key.subject_public_key_info());
        let peer = self.peer(node).filter(is_its_key).ok_or_else(removed)?;
        self.authority.issue(node, peer.role, &key)
    }

    async fn while_it_lasts(&self, answer: impl Future<Output = Response>) -> Response {
        tokio::select! {
            biased;
            response = answer => response,
            () = self.ended() => failure(unavailable("this manager no longer leads")),
        }
    }
}

fn removed() -> ApiError {
    ApiError::new(ErrorKind::NotFound, "the node was removed from the cluster")
        .hint("run `rollwright node leave` on it, and join it again if it is wanted")
}
