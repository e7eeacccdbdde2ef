//! A node's end of its link, to a leader on another machine or in this very daemon.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use manager::Node;
use model::Timestamp;
use model::api::ApiError;
use model::node::{Report, ToAgent};
use tokio::sync::{mpsc, oneshot};

use super::frames::{self, Lines, Unpacker, Up};
use super::search::{self, Found};
use super::{
    CALL, CERTIFICATE, CLOCK, LINK_WINDOW, MOST_REQUESTS, PING_AFTER, PONG_WITHIN, REQUEST_WINDOW, STREAM,
    calls,
};
use crate::REDIAL;
use crate::http::{self, failure, root_cause};
use crate::office::Office;
use crate::wire::Cutter;
use crate::{LinkState, Member, renewal};

/// A link that ends sooner counts as a failure to link.
const LASTING: Duration = Duration::from_secs(1);
const CERTIFICATES_BYTES: usize = 64 << 10;

type Reports<'a> = &'a (dyn Fn() -> mpsc::Receiver<Report> + Send + Sync);

pub(crate) async fn run(member: &Member, node: &Arc<dyn Node>, reports: Reports<'_>) {
    let mut seat = member.0.seat.subscribe();
    loop {
        match member.office() {
            Some(office) => tokio::select! {
                () = stay_attached(member, &office, node, reports) => {}
                () = office.ended() => {}
            },
            None => tokio::select! {
                biased;
                () = async { drop(seat.wait_for(|seat| seat.office.is_some()).await) } => {}
                () = stay_linked(member, node, reports) => {}
            },
        }
        member.enter(LinkState::Searching { problem: None });
    }
}

async fn stay_attached(member: &Member, office: &Office, node: &Arc<dyn Node>, reports: Reports<'_>) {
    member.enter(LinkState::Leading);
    let (id, manager) = (member.0.id, &office.manager);
    let pass_reports = async {
        let mut backoff = REDIAL;
        loop {
            // They pass through here so that it shows when the manager ends the link.
            let (onward, received) = mpsc::channel(1);
            if manager.attach(id, node.clone(), received).await.is_ok() {
                let mut reports = reports();
                while let Some(report) =
                    tokio::select! { next = reports.recv() => next, () = onward.closed() => None }
                {
                    let _ = onward.send(report).await;
                }
            }
            drop(onward);
            tokio::time::sleep(backoff.after_failure()).await;
        }
    };
    let pass_facts = async {
        let mut facts = member.0.facts.subscribe();
        loop {
            let latest = facts.borrow_and_update().clone();
            if let Some(latest) = latest
                && let Err(error) = manager.set_facts(id, latest).await
            {
                tracing::warn!("cannot store what this node says of itself: {error}");
            }
            let Ok(()) = facts.changed().await else { break };
        }
    };
    let learn_managers = async {
        let mut peers = manager.peers();
        loop {
            member.learn(&peers.borrow_and_update().clone(), None);
            let Ok(()) = peers.changed().await else { break };
        }
    };
    tokio::join!(pass_reports, pass_facts, learn_managers);
}

async fn stay_linked(member: &Member, node: &Arc<dyn Node>, reports: Reports<'_>) {
    let (mut last_leader, mut backoff, mut unpacker) = (None, REDIAL, Unpacker::default());
    loop {
        let known_peers = unpacker.peers.as_ref().map(|known| &known.digest);
        let found = search::find(member, last_leader.as_deref(), known_peers).await;
        let (leader, began) = (found.leader.clone(), Instant::now());
        member.enter(LinkState::Linked { leader: leader.clone() });
        let Err(why) = serve(member, node, reports, found, &mut unpacker).await;
        member
            .enter(LinkState::Searching { problem: Some(format!("the link to {leader} has ended: {why}")) });
        last_leader = Some(leader);
        match began.elapsed() < LASTING {
            true => tokio::time::sleep(backoff.after_failure()).await,
            false => backoff = REDIAL,
        }
    }
}

/// Requests that are under way hold the connection too.
struct CutOnDrop(Cutter);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.cut();
    }
}

/// The request that lasts as long as the link, and the way to answer it.
type Opening = (Body, oneshot::Sender<Response>);

async fn serve(
    member: &Member,
    node: &Arc<dyn Node>,
    reports: Reports<'_>,
    found: Found,
    unpacker: &mut Unpacker,
) -> Result<Infallible, String> {
    let Found { leader, connection, cutter } = found;
    let _cut = CutOnDrop(cutter);
    let (open, opened) = oneshot::channel::<Opening>();
    let (own, served, open) = (member.clone(), node.clone(), Mutex::new(Some(open)));
    let service = service_fn(move |request: Request<Incoming>| {
        let is_stream = request.uri().path() == STREAM;
        let open = open.lock().unwrap_or_else(PoisonError::into_inner).take_if(|_| is_stream);
        let answer = answer(own.clone(), served.clone(), open, request.map(Body::new));
        async { Ok::<_, Infallible>(answer.await.unwrap_or_else(failure)) }
    });
    let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PONG_WITHIN)
        .max_concurrent_streams(MOST_REQUESTS)
        .max_pending_accept_reset_streams(MOST_REQUESTS as usize)
        .initial_stream_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .serve_connection(connection, service);
    let obey = async {
        let (down, reply) = opened.await.map_err(|_| "the leader closed it")?;
        let _ = reply.send(upward(member, reports()).into_response());
        let mut lines = Lines::new(down);
        loop {
            let message =
                unpacker.unpack(lines.next().await?).ok_or("a message builds on one that never came")?;
            if let ToAgent::Peers(peers) = &message {
                member.learn(peers, Some(&leader));
            }
            node.send(message);
        }
    };
    tokio::select! {
        biased;
        ended = connection => Err(ended.map_or_else(|error| root_cause(&error), |()| "the leader closed it".to_owned())),
        ended = obey => ended,
    }
}

async fn answer(
    member: Member,
    node: Arc<dyn Node>,
    open: Option<oneshot::Sender<Opening>>,
    request: Request,
) -> Result<Response, ApiError> {
    match (open, request.uri().path()) {
        (Some(open), _) => {
            let (reply, response) = oneshot::channel();
            let _ = open.send((request.into_body(), reply));
            response.await.map_err(ApiError::internal)
        }
        (None, CLOCK) => Ok(Json(Timestamp::now()).into_response()),
        (None, CERTIFICATE) => {
            renewal::install(&member, http::read(request.into_body(), CERTIFICATES_BYTES).await?).await;
            Ok(().into_response())
        }
        (None, CALL) => calls::answer(&*node, request.into_body()).await,
        (None, _) => node.call(request).await,
    }
}

/// A report is taken only when the leader has room for it. Until then the agent gathers its changes.
fn upward(member: &Member, reports: mpsc::Receiver<Report>) -> Body {
    let (mut facts, mut wants) = (member.0.facts.subscribe(), member.0.wants_certificate.subscribe());
    facts.mark_changed();
    wants.mark_changed();
    frames::body(stream::unfold((reports, facts, wants), async |(mut reports, mut facts, mut wants)| {
        let mut up = Up::default();
        tokio::select! {
            biased;
            Ok(()) = facts.changed() => up.facts.clone_from(&facts.borrow_and_update()),
            Ok(()) = wants.changed() => up.wants_certificate = *wants.borrow_and_update(),
            report = reports.recv() => up.report = Some(report?),
        }
        up.sent_at = Timestamp::now();
        Some((vec![up], (reports, facts, wants)))
    }))
}
