//! The routes. Every page is the same empty shell, whose script asks for the rest with its key.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{StatusCode, Uri};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use model::api::{ApiError, ErrorKind};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::connections::{self, Trust};
use crate::sign_in::SignIn;
use crate::trends::Trends;
use crate::{Daemon, Order, Place, guard, live, pages};

const BODY_BYTES: usize = 4096;

pub struct Dashboard<D> {
    shared: Arc<Shared<D>>,
    address: SocketAddr,
}

pub(crate) struct Shared<D> {
    pub daemon: D,
    /// Which daemon it is, for people.
    pub server: String,
    pub trends: Trends,
    pub streams: Arc<Semaphore>,
    sign_in: SignIn,
}

impl<D: Daemon> Dashboard<D> {
    /// Takes the port on loopback, or any free one for 0. The future serves until it is dropped.
    pub async fn bind(
        port: u16,
        daemon: D,
        server: String,
    ) -> io::Result<(Self, impl Future<Output = Infallible>)> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let streams = Arc::new(Semaphore::new(live::LASTING_STREAMS));
        let shared =
            Arc::new(Shared { daemon, server, trends: Trends::default(), streams, sign_in: SignIn::new()? });
        Ok((Self { shared: shared.clone(), address: listener.local_addr()? }, serve(listener, shared)))
    }

    /// An address that signs one browser in. Its token is in the fragment, which no request carries.
    pub fn sign_in_url(&self) -> io::Result<String> {
        Ok(format!("http://{}/#sign-in={}", self.address, self.shared.sign_in.issue(Instant::now())?))
    }
}

async fn serve<D: Daemon>(listener: TcpListener, shared: Arc<Shared<D>>) -> Infallible {
    let router = Router::new()
        .route("/live/", get(live::stream))
        .route("/live/{*place}", get(live::stream))
        .route("/order", post(order))
        .route_layer(from_fn_with_state(shared.clone(), require_key))
        .route("/sign-in", post(sign_in))
        .route("/assets/live.js", asset("text/javascript; charset=utf-8", include_str!("../assets/live.js")))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("../assets/style.css")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(get(shell))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(from_fn(guard::guard))
        .with_state(shared.clone());
    tokio::select! {
        never = connections::serve(listener, router) => never,
        never = shared.trends.keep_up(&shared.daemon) => never,
    }
}

fn asset<S: Clone + Send + Sync + 'static>(
    content_type: &'static str,
    text: &'static str,
) -> MethodRouter<S> {
    get(move || async move { ([(CONTENT_TYPE, content_type)], text) })
}

async fn shell(uri: Uri) -> (StatusCode, Html<String>) {
    let status = if uri.path().parse::<Place>().is_ok() { StatusCode::OK } else { StatusCode::NOT_FOUND };
    (status, Html(pages::shell().into_string()))
}

async fn sign_in<D: Daemon>(State(shared): State<Arc<Shared<D>>>, token: String) -> Response {
    match shared.sign_in.redeem(&token, Instant::now()) {
        Some(key) => Json(json!({ "key": key })).into_response(),
        None => unauthorized("this address has been used, or is too old"),
    }
}

async fn require_key<D: Daemon>(
    State(shared): State<Arc<Shared<D>>>,
    Extension(trust): Extension<Trust>,
    request: Request,
    next: Next,
) -> Response {
    let key =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    if key.is_some_and(|key| shared.sign_in.admits(key)) {
        trust.grant();
        next.run(request).await
    } else {
        unauthorized("this browser is not signed in")
    }
}

fn unauthorized(message: &str) -> Response {
    let error = ApiError::refused(message)
        .hint("press Enter in the terminal of `rollwright dashboard` for a new address");
    (StatusCode::UNAUTHORIZED, Json(error)).into_response()
}

async fn order<D: Daemon>(State(shared): State<Arc<Shared<D>>>, body: String) -> Response {
    let done = match serde_json::from_str::<Order>(&body) {
        Ok(order) => order.carry_out(&shared.daemon).await,
        Err(cause) => Err(ApiError::refused(format!("this is not an order: {cause}"))),
    };
    match done {
        Ok(message) => Json(json!({ "message": message })).into_response(),
        Err(error) if error.kind == ErrorKind::Unavailable => {
            let error = error.hint("it may have been carried out; look at the rollout before you try again");
            (StatusCode::SERVICE_UNAVAILABLE, Json(error)).into_response()
        }
        Err(error) if error.kind == ErrorKind::Internal => {
            (StatusCode::BAD_GATEWAY, Json(error)).into_response()
        }
        Err(error) => (StatusCode::CONFLICT, Json(error)).into_response(),
    }
}
