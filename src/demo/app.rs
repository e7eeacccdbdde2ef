//! The demo's web app. It handles no signal, so SIGTERM kills it at once, mid-request or not.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use serde::Deserialize;
use tokio::net::TcpListener;

use crate::error::{Error, Exit};
use crate::output::Output;

/// In the bundle, so that it differs from release to release.
pub const SETTINGS_FILE: &str = "settings.json";
/// Keeps requests in flight, so that stopping an instance carelessly would fail some.
const WORK: Duration = Duration::from_millis(3);

#[derive(Deserialize)]
struct Settings {
    version: String,
    /// A bug that `/health` knows nothing of.
    #[serde(default)]
    fails: bool,
}

/// Answers `/` with its version, followed by the request's body.
pub async fn run(out: &Output) -> Result<Exit, Error> {
    out.say(format!("reading {SETTINGS_FILE}"));
    let settings = std::fs::read(SETTINGS_FILE).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?));
    let Settings { version, fails } =
        settings.map_err(|cause| Error::unknown(format!("{SETTINGS_FILE}: {cause}")))?;
    let port = std::env::var("PORT").ok().and_then(|port| port.parse::<u16>().ok());
    let port = port.ok_or_else(|| Error::refused("PORT must hold the port to listen on"))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(Error::unknown)?;
    out.say(format!("{version} is listening on port {port}"));
    let status = if fails { StatusCode::INTERNAL_SERVER_ERROR } else { StatusCode::OK };
    let answer = move |body: String| async move {
        tokio::time::sleep(WORK).await;
        (status, format!("{version} {body}"))
    };
    let app = Router::new().route("/", get(answer.clone()).post(answer)).route("/health", get(async || "ok"));
    axum::serve(listener, app).await.map_err(Error::unknown)?;
    Ok(Exit::SUCCESS)
}
