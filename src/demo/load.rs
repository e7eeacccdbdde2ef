//! Steady keep-alive load on the demo's app. No request is ever sent again, so every failure counts.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{CONNECTION, HOST};
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub const CONNECTIONS: u32 = 4;
const REQUESTS_PER_CONNECTION: u32 = 100_000;
const PAUSE: Duration = Duration::from_millis(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tally {
    /// By the version that answered.
    pub answered: BTreeMap<String, Answered>,
    /// The app's own 500s among them.
    pub failed: u32,
    /// The first failure that was not the app's own.
    pub first_lost: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Answered {
    pub get: u32,
    pub post: u32,
    /// Answered with 500, and so in neither of the above.
    pub errors: u32,
}

struct Answer {
    version: String,
    is_error: bool,
}

impl Tally {
    pub fn total(&self) -> u32 {
        self.answered.values().map(|answered| answered.get + answered.post).sum::<u32>() + self.failed
    }

    fn count(&mut self, method: &Method, answer: Result<Answer, Failure>) {
        match answer {
            Ok(Answer { version, is_error: true }) => {
                self.failed += 1;
                self.answered.entry(version).or_default().errors += 1;
            }
            Ok(Answer { version, .. }) if method == Method::GET => {
                self.answered.entry(version).or_default().get += 1
            }
            Ok(Answer { version, .. }) => self.answered.entry(version).or_default().post += 1,
            Err(cause) => {
                self.failed += 1;
                self.first_lost.get_or_insert_with(|| format!("{method}: {cause}"));
            }
        }
    }
}

/// Dropping it ends the load.
pub struct Load {
    tally: watch::Sender<Tally>,
    stop: watch::Sender<bool>,
    clients: JoinSet<()>,
}

impl Load {
    pub fn start(port: u16) -> Self {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let (tally, stop) = (watch::Sender::new(Tally::default()), watch::Sender::new(false));
        let clients =
            (0..CONNECTIONS).map(|id| client(id, address, tally.clone(), stop.subscribe())).collect();
        Self { tally, stop, clients }
    }

    /// Returns once so many more requests have ended, or after ten seconds.
    pub async fn let_run(&self, requests: u32) {
        let (goal, mut tally) = (self.tally.borrow().total() + requests, self.tally.subscribe());
        let _ = tokio::time::timeout(Duration::from_secs(10), tally.wait_for(|tally| tally.total() >= goal))
            .await;
    }

    /// Lets the requests in flight end, so that each one sent is counted.
    pub async fn finish(mut self) -> Tally {
        self.stop.send_replace(true);
        while self.clients.join_next().await.is_some() {}
        self.tally.borrow().clone()
    }
}

async fn client(id: u32, address: SocketAddr, tally: watch::Sender<Tally>, stop: watch::Receiver<bool>) {
    let mut connection = None;
    for number in (0..REQUESTS_PER_CONNECTION).take_while(|_| !*stop.borrow()) {
        let (method, body) = match number % 2 {
            0 => (Method::GET, String::new()),
            _ => (Method::POST, format!("order {id}-{number}")),
        };
        let answer = tokio::time::timeout(ANSWER_WITHIN, exchange(&mut connection, address, &method, body));
        let answer = answer.await.unwrap_or_else(|_| Err("no answer in time".into()));
        tally.send_modify(|tally| tally.count(&method, answer));
        tokio::time::sleep(PAUSE).await;
    }
}

/// The connection is put back if it may be used again.
async fn exchange(
    connection: &mut Option<SendRequest<Full<Bytes>>>,
    address: SocketAddr,
    method: &Method,
    body: String,
) -> Result<Answer, Failure> {
    let mut sender = match connection.take() {
        Some(sender) => sender,
        None => {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let (sender, driver) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(driver);
            sender
        }
    };
    let request = Request::builder().method(method).uri("/").header(HOST, address.to_string());
    sender.ready().await?;
    let (head, answer) = sender.send_request(request.body(body.clone().into())?).await?.into_parts();
    let answer = String::from_utf8(answer.collect().await?.to_bytes().into())?;
    if head.headers.get(CONNECTION).is_none_or(|value| value != "close") {
        *connection = Some(sender);
    }
    let is_error = head.status == StatusCode::INTERNAL_SERVER_ERROR;
    match answer.split_once(' ') {
        Some((version, echo)) if (is_error || head.status == StatusCode::OK) && echo == body => {
            Ok(Answer { version: version.to_owned(), is_error })
        }
        _ => Err(format!("answered {} {answer:?}", head.status).into()),
    }
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::routing::get;

    use super::*;

    #[tokio::test]
    async fn good_answers_are_counted_by_version_and_bad_ones_as_failed() {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let app =
            Router::new().route("/", get(async || "v7 ").post(async || (StatusCode::BAD_GATEWAY, "no")));
        tokio::spawn(axum::serve(listener, app).into_future());
        let load = Load::start(port);
        load.tally.subscribe().wait_for(|tally| tally.failed > 0).await.unwrap();
        let tally = load.finish().await;
        assert!(tally.answered["v7"].get > 0 && tally.answered["v7"].post == 0, "{tally:?}");
        assert!(tally.first_lost.unwrap().contains("502"));
    }
}
