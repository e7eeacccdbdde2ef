//! The leader's end of a link: lets a node in, and attaches it to the manager for as long as it answers.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{CONNECTION, UPGRADE};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use model::api::ApiError;
use model::cluster::Peer;
use model::{NodeId, Timestamp};
use rustls::pki_types::CertificateDer;
use tls::PeerCertificate;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::frames::{self, Lines, Packer, Up};
use super::remote::RemoteNode;
use super::{
    CERTIFICATE, HOLD, KNOWN_LEADER, KNOWN_PEERS, LINK_WINDOW, PING_AFTER, PONG_WITHIN, PROTOCOL, Pointer,
    REQUEST_WINDOW, STREAM,
};
use crate::Member;
use crate::forward::no_leader;
use crate::http::{self, failure, root_cause, unauthorized};
use crate::member::Seat;
use crate::office::Office;
use crate::wire::Cutter;

const OPEN_WITHIN: Duration = Duration::from_secs(15);
const MEASURE_EVERY: Duration = Duration::from_secs(5);
/// Beyond these, the node gathers its changes into its next report.
const UNREAD_REPORTS: usize = 4;

/// Answers a node that asks for a link, once this manager leads or knows of a leader that is news to it.
pub(crate) async fn admit(
    member: &Member,
    shown: CertificateDer<'static>,
    cutter: Cutter,
    mut request: Request,
) -> Response {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != PROTOCOL) {
        return failure(ApiError::refused(format!("a link is an upgrade to {PROTOCOL}")));
    }
    let known = request.headers().get(KNOWN_LEADER).and_then(|known| known.to_str().ok()).map(str::to_owned);
    let has_news = |seat: &Seat| seat.office.is_some() || (seat.elected.is_some() && seat.elected != known);
    let mut seats = member.0.seat.subscribe();
    let _ = timeout(HOLD, seats.wait_for(has_news)).await.map(drop);
    let Seat { office, elected } = seats.borrow().clone();
    let Some(office) = office else { return elected.map_or_else(|| failure(no_leader()), Pointer::to) };
    let identify = |()| office.identify(&PeerCertificate::parse(&shown).map_err(ApiError::refused)?);
    // First, so that a deposed leader neither wins a node back nor tells a new one that it was removed.
    let node = match office.prove().await.and_then(identify) {
        Ok(node) => node,
        Err(error) => return unauthorized(error),
    };
    let peers = office.editions.of(office.manager.peers().borrow().clone());
    let has_them = request.headers().get(KNOWN_PEERS).is_some_and(|known| known == peers.digest.as_str());
    let packer = Packer::new(office.editions.clone(), has_them.then_some(peers));
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move {
        tokio::select! {
            Err(why) = run(&office, &node, &shown, upgrade, packer) => {
                tracing::info!("the link to node {} has ended: {why}", node.name);
            }
            () = office.ended() => {}
        }
        cutter.cut();
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)]).into_response()
}

type Never = Result<std::convert::Infallible, String>;

async fn run(
    office: &Office,
    node: &Peer,
    shown: &CertificateDer<'_>,
    upgrade: OnUpgrade,
    packer: Packer,
) -> Never {
    let opened = timeout(OPEN_WITHIN, open(node, upgrade, packer)).await;
    let (Closing(remote), lines) = &mut opened.map_err(|_| "the node did not answer")??;
    let (reports, received) = mpsc::channel(UNREAD_REPORTS);
    office.manager.attach(node.id, remote.clone(), received).await.map_err(|error| error.message)?;
    let is_due = Notify::new();
    tokio::select! {
        ended = hear(office, node.id, remote, lines, &reports, &is_due) => ended,
        ended = keep_renewing(office, node.id, shown, remote, &is_due) => ended,
        ended = keep_measuring(remote) => ended,
        () = reports.closed() => Err("the manager has let go of it".to_owned()),
        () = remote.queue.overflowed.notified() => Err("the node reads too slowly".to_owned()),
    }
}

/// The manager's clones of a node may outlive its link. They then keep nothing for it.
struct Closing(Arc<RemoteNode>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.queue.close();
    }
}

async fn open(node: &Peer, upgrade: OnUpgrade, packer: Packer) -> Result<(Closing, Lines), String> {
    let connection = upgrade.await.map_err(|error| root_cause(&error))?;
    let (requests, connection) = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(PONG_WITHIN)
        .keep_alive_while_idle(true)
        .initial_stream_window_size(REQUEST_WINDOW)
        .initial_connection_window_size(LINK_WINDOW)
        .handshake(connection)
        .await
        .map_err(|error| root_cause(&error))?;
    tokio::spawn(connection);
    let remote = Closing(Arc::new(RemoteNode::new(node.name.clone(), requests)));
    let batches = stream::unfold((remote.0.queue.clone(), packer), async |(queue, mut packer)| {
        let batch = queue.take().await?.into_iter().map(|message| packer.pack(message)).collect::<Vec<_>>();
        Some((batch, (queue, packer)))
    });
    let opened = async {
        // The first answer is slowed by the handshake.
        remote.0.measure().await?;
        remote.0.measure().await?;
        http::successful(remote.0.request(http::request(Method::POST, STREAM, frames::body(batches))?).await?)
            .await
    };
    let response = opened.await.map_err(|error| error.message)?;
    Ok((remote, Lines::new(response.into_body())))
}

async fn hear(
    office: &Office,
    id: NodeId,
    remote: &RemoteNode,
    lines: &mut Lines,
    reports: &mpsc::Sender<model::node::Report>,
    is_due: &Notify,
) -> Never {
    loop {
        let Up { sent_at, report, facts, wants_certificate } = lines.next().await?;
        remote.clock.received(sent_at, Timestamp::now());
        if wants_certificate {
            is_due.notify_one();
        }
        if let Some(facts) = facts
            && let Err(error) = office.manager.set_facts(id, facts).await
        {
            tracing::warn!("cannot store what node {} says of itself: {error}", remote.name);
        }
        if let Some(report) = report {
            reports.send(report).await.map_err(|_| "the manager has let go of it")?;
        }
    }
}

async fn keep_renewing(
    office: &Office,
    id: NodeId,
    shown: &CertificateDer<'_>,
    remote: &RemoteNode,
    is_due: &Notify,
) -> Never {
    loop {
        is_due.notified().await;
        let issued = office.renew(id, shown).await;
        let sent = async { remote.request(http::post(CERTIFICATE, &issued)?).await };
        sent.await.map_err(|error| error.message)?;
    }
}

async fn keep_measuring(remote: &RemoteNode) -> Never {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        remote.measure().await.map_err(|error| error.message)?;
    }
}
