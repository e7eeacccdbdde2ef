//! How a node finds the leader. It asks every manager that it knows of, and each answers once it has news.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{HeaderValue, Method, StatusCode};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::upgrade::Upgraded;
use model::api::ApiError;
use model::{Backoff, Digest};

use super::{HOLD, KNOWN_LEADER, KNOWN_PEERS, PATH, PROTOCOL, Pointer};
use crate::REDIAL;
use crate::http::{self, root_cause, unavailable};
use crate::wire::Cutter;
use crate::{DialError, LinkState, Member, dial};

/// Most often the last leader still leads, and the others need not be troubled.
const HEAD_START: Duration = Duration::from_millis(100);
/// After a refusal that only a person or a renewal can mend.
const REFUSED_PAUSE: Duration = Duration::from_secs(3);
const MOST_MANAGERS: usize = 64;

pub(super) struct Found {
    pub leader: String,
    pub connection: Upgraded,
    pub cutter: Cutter,
}

/// One manager, as far as this search has come with it.
struct Asking {
    address: String,
    pause: Duration,
    backoff: Backoff,
    known_leader: Option<String>,
}

enum Reply {
    Admitted(Box<Found>),
    Points(String),
    LockedOut(ApiError),
    Untrusted(String),
}

/// No request outlives its search, so a leader that admits the node has led since the last link ended.
pub(super) async fn find(member: &Member, last_leader: Option<&str>, known_peers: Option<&Digest>) -> Found {
    let (mut seat, mut managers) = (member.0.seat.subscribe(), member.managers());
    let (mut asked, mut waiting) = (BTreeSet::new(), FuturesUnordered::new());
    let mut likely = last_leader.map(str::to_owned);
    loop {
        let elected = seat.borrow_and_update().elected.clone();
        let listed = managers.borrow_and_update().clone();
        for address in elected.into_iter().chain(likely.take()).chain(listed) {
            let pause = if asked.is_empty() { Duration::ZERO } else { HEAD_START };
            if asked.len() < MOST_MANAGERS && asked.insert(address.clone()) {
                waiting.push(
                    Asking { address, pause, backoff: REDIAL, known_leader: None }.turn(member, known_peers),
                );
            }
        }
        let (mut asking, reply) = tokio::select! {
            Some(turn) = waiting.next() => turn,
            _ = seat.changed() => continue,
            _ = managers.changed() => continue,
        };
        asking.pause = asking.backoff.after_failure();
        match reply {
            Ok(Reply::Admitted(found)) => return *found,
            Ok(Reply::Points(leader)) => (likely, asking.known_leader) = (Some(leader.clone()), Some(leader)),
            Ok(Reply::LockedOut(why)) => {
                member.enter(LinkState::LockedOut(why));
                asking.pause = REFUSED_PAUSE;
            }
            Ok(Reply::Untrusted(why)) => {
                member.enter(LinkState::Searching { problem: Some(why) });
                asking.pause += asking.pause;
            }
            Err(error) => member.enter(LinkState::Searching { problem: Some(error.message) }),
        }
        waiting.push(asking.turn(member, known_peers));
    }
}

impl Asking {
    async fn turn(
        mut self,
        member: &Member,
        known_peers: Option<&Digest>,
    ) -> (Self, Result<Reply, ApiError>) {
        tokio::time::sleep(self.pause).await;
        let began = Instant::now();
        // Boxed, or every linked node would keep room for a handshake.
        let reply = Box::pin(self.ask(member, known_peers)).await;
        if began.elapsed() >= HOLD {
            self.backoff = REDIAL;
        }
        (self, reply)
    }

    async fn ask(&self, member: &Member, known_peers: Option<&Digest>) -> Result<Reply, ApiError> {
        let address = &self.address;
        let mut request = http::request(Method::GET, PATH, Body::empty())?;
        let headers = request.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static(PROTOCOL));
        let known =
            [(KNOWN_LEADER, self.known_leader.as_deref()), (KNOWN_PEERS, known_peers.map(Digest::as_str))];
        for (name, value) in known {
            if let Some(value) = value.and_then(|value| value.parse().ok()) {
                headers.insert(name, value);
            }
        }
        let (secured, cutter) = match dial::connect(address, member.identity()?.client_config()).await {
            Err(error @ DialError::Untrusted(_)) => return Ok(Reply::Untrusted(error.to_string())),
            dialled => dialled?,
        };
        let reply = async {
            let response = dial::exchange(address, secured, request).await?;
            match response.status() {
                StatusCode::SWITCHING_PROTOCOLS => {
                    let connection = hyper::upgrade::on(response).await;
                    let connection = connection.map_err(|error| unavailable(root_cause(&error)))?;
                    Ok(Reply::Admitted(Box::new(Found { leader: address.clone(), connection, cutter })))
                }
                StatusCode::MISDIRECTED_REQUEST => Pointer::of(response).await.map(Reply::Points),
                StatusCode::UNAUTHORIZED => Ok(Reply::LockedOut(http::error_of(response).await)),
                _ => Err(http::error_of(response).await),
            }
        };
        let silent = |_| Err(unavailable(format!("the manager at {address} does not answer")));
        tokio::time::timeout(2 * HOLD, reply).await.unwrap_or_else(silent)
    }
}
