//! A node on another machine, as the manager holds it. `calls` makes a `Node` of it.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::uri::Scheme;
use axum::http::{Method, Uri, header};
use axum::response::Response;
use hyper::client::conn::http2::SendRequest;
use model::api::ApiError;
use model::{NodeName, Timestamp};
use tokio::sync::Semaphore;

use super::clock::Clock;
use super::queue::Queue;
use super::{CLOCK, MOST_REQUESTS};
use crate::http::{self, root_cause, unavailable};

#[derive(Clone)]
pub(super) struct RemoteNode {
    pub name: NodeName,
    pub queue: Arc<Queue>,
    pub clock: Arc<Clock>,
    /// Logs get only half of the link's requests, or a `read` token could keep every command from the node.
    pub log_places: Arc<Semaphore>,
    requests: SendRequest<Body>,
}

impl RemoteNode {
    pub fn new(name: NodeName, requests: SendRequest<Body>) -> Self {
        let log_places = Arc::new(Semaphore::new(MOST_REQUESTS as usize / 2));
        Self { name, requests, log_places, queue: Arc::default(), clock: Arc::default() }
    }

    /// It has no time limit of its own, but fails with the link.
    pub async fn request(&self, mut request: Request) -> Result<Response, ApiError> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme(Scheme::HTTPS).authority("node").path_and_query(path).build();
        *request.uri_mut() = uri.map_err(ApiError::internal)?;
        request.headers_mut().remove(header::HOST);
        // A client's request may be passed on as it came, and its token is not for nodes.
        request.headers_mut().remove(header::AUTHORIZATION);
        let response = self.requests.clone().send_request(request).await.map_err(|error| {
            unavailable(format!("the link to node {} was lost: {}", self.name, root_cause(&error)))
        })?;
        Ok(response.map(Body::new))
    }

    pub async fn measure(&self) -> Result<(), ApiError> {
        let (request, asked) = (http::request(Method::GET, CLOCK, Body::empty())?, Timestamp::now());
        let there = http::decode(self.request(request).await?).await?;
        self.clock.measured(asked, there, Timestamp::now());
        Ok(())
    }
}
