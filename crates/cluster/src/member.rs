//! A daemon's place in its cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::Method;
use axum::response::Response;
use manager::Node;
use model::NodeId;
use model::api::{ApiError, ErrorKind};
use model::cluster::{NodeFacts, Peer, Role};
use model::node::Report;
use tls::{Identity, IdentityFile};
use tokio::sync::{mpsc, watch};

use crate::http::{self, unavailable};
use crate::link::node_end;
use crate::office::{LEAVE, Leaving, Office};
use crate::{Token, dial, renewal, trust};

const LEAVE_WITHIN: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Member(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub id: NodeId,
    pub identity_path: PathBuf,
    identity: IdentityFile,
    pub managers: watch::Sender<Vec<String>>,
    pub facts: watch::Sender<Option<NodeFacts>>,
    pub state: watch::Sender<LinkState>,
    /// Set again and again while the certificate is due.
    pub wants_certificate: watch::Sender<bool>,
    pub seat: watch::Sender<Seat>,
}

/// Who leads, as a manager's daemon has told it.
#[derive(Clone, Default)]
pub(crate) struct Seat {
    /// While this daemon does.
    pub office: Option<Arc<Office>>,
    pub elected: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkState {
    Searching {
        problem: Option<String>,
    },
    Linked {
        leader: String,
    },
    Leading,
    /// Of the kind `NotFound` if the node was removed. It still asks now and then.
    LockedOut(ApiError),
}

impl LinkState {
    /// For `daemon status`.
    pub fn problem(&self) -> Option<String> {
        match self {
            Self::Linked { .. } | Self::Leading => None,
            Self::Searching { problem: None } => Some("this node has no link to a leader".to_owned()),
            Self::Searching { problem: Some(why) } => {
                Some(format!("this node has no link to a leader: {why}"))
            }
            Self::LockedOut(ApiError { message, hint, .. }) => {
                let hint = hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
                Some(format!("this node is locked out: {message}{hint}"))
            }
        }
    }
}

impl Member {
    /// It only reads the identity. `managers` are the addresses to try first.
    pub fn open(id: NodeId, identity: &Path, managers: Vec<String>) -> Result<Self, ApiError> {
        let member = Self(Arc::new(Shared {
            id,
            identity_path: identity.to_owned(),
            identity: IdentityFile::new(identity.to_owned()),
            managers: watch::Sender::new(managers),
            facts: watch::Sender::default(),
            state: watch::Sender::new(LinkState::Searching { problem: None }),
            wants_certificate: watch::Sender::default(),
            seat: watch::Sender::default(),
        }));
        member.identity()?;
        Ok(member)
    }

    /// Keeps `node` linked to whoever leads, this daemon included, and its certificate renewed. Each link
    /// calls `reports` once, and the first of those must hold every slot. It never returns.
    pub async fn run(self, node: Arc<dyn Node>, reports: impl Fn() -> mpsc::Receiver<Report> + Send + Sync) {
        tokio::join!(node_end::run(&self, &node, &reports), renewal::run(&self));
    }

    /// The leader is told of them on each link, and when they change.
    pub fn set_facts(&self, facts: NodeFacts) {
        set(&self.0.facts, Some(facts));
    }

    /// The addresses to give to `open` next time.
    pub fn managers(&self) -> watch::Receiver<Vec<String>> {
        self.0.managers.subscribe()
    }

    pub fn state(&self) -> LinkState {
        self.0.state.borrow().clone()
    }

    /// Whether the token is of this node's cluster.
    pub fn trusts(&self, token: &Token) -> bool {
        self.identity().is_ok_and(|identity| trust::pin_of(&identity) == *token.pin())
    }

    /// On a manager: the address of the one that was elected, if that is another.
    pub fn follow(&self, leader: Option<String>) {
        self.0.seat.send_if_modified(|seat| std::mem::replace(&mut seat.elected, leader) != seat.elected);
    }

    /// Asks the leader, as this node. An answer that is not 2xx is an error.
    pub async fn get(&self, path: &str) -> Result<Response, ApiError> {
        self.send(http::request(Method::GET, path, Body::empty())?).await
    }

    /// As `get`. Both bodies are streamed, and break off with the link.
    pub async fn send(&self, request: Request) -> Result<Response, ApiError> {
        if let Some(office) = self.office() {
            return http::successful(office.serve_node(self.0.id, request).await).await;
        }
        let identity = self.identity()?;
        let mut states = self.0.state.subscribe();
        let state = states.borrow_and_update().clone();
        let LinkState::Linked { leader } = &state else {
            return Err(unavailable(state.problem().unwrap_or_else(|| "the leader is changing".to_owned())));
        };
        let unlinked = async move { drop(states.changed().await) };
        let response = dial::ask_leader(leader, identity.client_config(), request, unlinked).await?;
        if response.status() == axum::http::StatusCode::UNAUTHORIZED {
            // It is no answer to what was asked: its `NotFound` is about the node.
            return Err(unavailable(http::error_of(response).await));
        }
        http::successful(response).await
    }

    /// Has the leader remove this node. It succeeds too if that has happened already.
    pub async fn leave(&self, force: bool) -> Result<(), ApiError> {
        let mut last = ApiError::internal("the leader does not answer");
        let tries = async {
            loop {
                // The removal ends the link, which may be quicker than the answer.
                if let LinkState::LockedOut(why) = self.state() {
                    return if why.kind == ErrorKind::NotFound { Ok(()) } else { Err(why) };
                }
                match self.send(http::post(LEAVE, &Leaving { force })?).await {
                    Err(error) if error.kind == ErrorKind::Unavailable => last = ApiError::internal(error),
                    answer => return answer.map(drop),
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        let left = tokio::time::timeout(LEAVE_WITHIN, tries).await;
        left.unwrap_or(Err(last))
    }

    pub(crate) fn identity(&self) -> Result<Arc<Identity>, ApiError> {
        self.0.identity.current().map_err(ApiError::internal)
    }

    pub(crate) fn office(&self) -> Option<Arc<Office>> {
        self.0.seat.borrow().office.clone()
    }

    /// Only the first failure of a search is logged, and none ends a lockout.
    pub(crate) fn enter(&self, state: LinkState) {
        use LinkState::{Leading, Linked, LockedOut, Searching};
        let before = self.state();
        match (&before, &state) {
            _ if before == state => return,
            (LockedOut(_), Searching { .. }) => return,
            (Searching { problem: Some(_) }, Searching { .. })
            | (_, Leading | Searching { problem: None }) => {}
            (_, Linked { leader }) => tracing::info!("this node is linked to the leader at {leader}"),
            (_, Searching { .. } | LockedOut(_)) => tracing::warn!("{}", state.problem().unwrap_or_default()),
        }
        self.0.state.send_replace(state);
    }

    /// `reached` stays first even if it is not listed: from here it may be the only address that works.
    pub(crate) fn learn(&self, peers: &[Peer], reached: Option<&str>) {
        let mut addresses = manager_addresses(peers);
        if let Some(reached) = reached.filter(|reached| !addresses.iter().any(|listed| listed == reached)) {
            addresses.insert(0, reached.to_owned());
        }
        set(&self.0.managers, addresses);
    }
}

pub(crate) fn manager_addresses(peers: &[Peer]) -> Vec<String> {
    let managers = peers.iter().filter(|peer| peer.role == Role::Manager);
    managers.map(|peer| dial::address(&peer.contact.host, peer.contact.control_port)).collect()
}

fn set<T: PartialEq>(watched: &watch::Sender<T>, value: T) {
    watched.send_if_modified(|held| std::mem::replace(held, value) != *held);
}
