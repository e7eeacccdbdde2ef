//! The link between the leader and a node.
//!
//! The node dials, and the connection is then turned round: the leader is the HTTP/2 client. One request
//! lasts as long as the link, with messages going down and reports coming up. Every other method of `Node`
//! is a request of its own.

mod calls;
mod clock;
mod frames;
pub(crate) mod leader_end;
pub(crate) mod node_end;
pub(crate) mod peers;
mod queue;
mod remote;
pub(crate) mod search;

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use model::api::ApiError;
use serde::{Deserialize, Serialize};

/// On the control port.
pub(crate) const PATH: &str = "/v1/peer/link";
const PROTOCOL: &str = "rollwright-link";
/// The header with which a node says what this manager has told it already.
const KNOWN_LEADER: &str = "rollwright-known-leader";
/// And with this, the digest of the peers that it has.
const KNOWN_PEERS: &str = "rollwright-known-peers";
/// For so long a manager keeps a node waiting for news of a leader, so that no node has to poll.
const HOLD: Duration = Duration::from_secs(5);

const STREAM: &str = "/v1/link/stream";
const CLOCK: &str = "/v1/link/clock";
const CERTIFICATE: &str = "/v1/link/certificate";
const CALL: &str = "/v1/link/call";

const PING_AFTER: Duration = Duration::from_secs(1);
const PONG_WITHIN: Duration = Duration::from_secs(2);
const MOST_REQUESTS: u32 = 1024;
const REQUEST_WINDOW: u32 = 256 << 10;
/// Room for every request at once, so that logs which nobody reads cannot hold up a report.
const LINK_WINDOW: u32 = 2 * MOST_REQUESTS * REQUEST_WINDOW;

/// A follower's answer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pointer {
    leader: String,
}

impl Pointer {
    pub fn to(leader: String) -> Response {
        (StatusCode::MISDIRECTED_REQUEST, Json(Self { leader })).into_response()
    }

    pub async fn of(response: Response) -> Result<String, ApiError> {
        Ok(crate::http::read::<Self>(response.into_body(), 1024).await?.leader)
    }
}
