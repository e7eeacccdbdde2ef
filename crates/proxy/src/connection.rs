//! Serves one client connection from its first byte to its last.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep, timeout};

use crate::body::{RequestBody, ResponseBody};
use crate::client::Client;
use crate::direct::{self, Parting};
use crate::forward::{Session, forward};
use crate::headers::Origin;
use crate::listener::Lifecycle;
use crate::outlet::Outlet;
use crate::pool::OwnPools;
use crate::port::{Applicant, Port};
use crate::preamble::{self, Ends, Received};
use crate::settings::{BUFFER_BYTES, HEAD_BYTES};
use crate::sniff::{Spoken, sniff};
use crate::splitter::Ask;
use crate::{lock, mesh};

const LINGER: Duration = Duration::from_secs(2);
/// For so long, the client of a connection's first request may leave unnoticed.
const UNWATCHED_FOR: Duration = Duration::from_millis(100);
const H2_STREAMS: u32 = 250;
const H2_STREAM_WINDOW: u32 = BUFFER_BYTES as u32;
/// Room for every stream's window, so that one stalled upload does not stall the others.
const H2_CONNECTION_WINDOW: u32 = H2_STREAM_WINDOW * H2_STREAMS;

type Answer = Pin<Box<dyn Future<Output = Result<Response<ResponseBody>, Infallible>> + Send>>;

/// Each stage is boxed, so that a connection holds the memory of its current stage alone.
pub async fn serve(
    stream: std::net::TcpStream,
    peer: SocketAddr,
    is_by_name: bool,
    port: Arc<Port>,
    lifecycle: Arc<Lifecycle>,
) {
    if let Some(mesh) = port.mesh() {
        let Ok(stream) = TcpStream::from_std(stream) else { return };
        return Box::pin(mesh::serve(stream, mesh, lifecycle)).await;
    }
    let _open = port.meter().connections.enter();
    let mut client = Client::new(stream);
    let Ok(mut ends) = client.local_address().map(|local| Ends::new(peer, local)) else { return };
    let trust = port.trust();
    if trust.expects_header && trust.covers(peer.ip()) {
        let Some(told) = Box::pin(hear_ends(&mut client, &port, ends)).await else { return };
        ends = told;
    }
    let h2 = match Box::pin(sniff(&mut client, &port, ends)).await {
        Some(Spoken::Tcp(probe)) => return Box::pin(serve_tcp(client, &port, ends, probe)).await,
        Some(Spoken::Http1) => false,
        Some(Spoken::Http2) => true,
        None => return,
    };
    let Some(origin) = Origin::new(ends, &trust, is_by_name) else { return };
    let session = Arc::new(Session {
        client,
        origin,
        port,
        lifecycle,
        upgraded: Mutex::default(),
        pools: OwnPools::default(),
    });
    if h2 {
        return Box::pin(serve_h2(session)).await;
    }
    let parting = match session.port.settings.direct {
        true => until_timed_out(&session, &mut Box::pin(direct::serve(&session))).await,
        false => Some(Parting::Unusual),
    };
    match parting {
        Some(Parting::Unusual) if Box::pin(serve_h1(&session)).await => {}
        Some(Parting::Closing) => {}
        _ => return,
    }
    let upgraded = lock(&session.upgraded).take();
    if let Some(upgrade) = upgraded {
        Box::pin(upgrade.relay(session.client.clone())).await;
    } else {
        Box::pin(linger(session.client.clone())).await;
    }
}

/// The ends that a trusted proxy's header names. `None` means that the connection is to be closed.
async fn hear_ends(client: &mut Client, port: &Port, own: Ends) -> Option<Ends> {
    match timeout(port.settings.header, preamble::receive(client)).await {
        Ok(Received::Header(ends, rest)) => {
            client.unread(rest.into());
            // The header is no part of a request's head, so it must not start that clock.
            drop(client.busy());
            Some(ends.unwrap_or(own))
        }
        Ok(Received::Closed) => None,
        Ok(Received::SomethingElse) | Err(_) => {
            if port.note_lack_of_header() {
                let (peer, address) = (own.source.ip(), own.destination);
                tracing::warn!(
                    "closing connections to {address} from {peer}: a trusted proxy must begin with a PROXY header"
                );
            }
            None
        }
    }
}

fn answer(session: &Arc<Session>, request: Request<Incoming>) -> Answer {
    let (session, busy) = (session.clone(), session.client.busy());
    let mut request = request.map(|body| RequestBody::new(body, &session.client));
    Box::pin(async move { Ok(forward(&session, &mut request, busy).await) })
}

/// Returns false if the client timed out.
async fn serve_h1(session: &Arc<Session>) -> bool {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .title_case_headers(true)
        .max_header_size(HEAD_BYTES as usize)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(
            TokioIo::new(session.client.clone()),
            service_fn(|request| answer(session, request)),
        );
    let ended = until_timed_out(session, &mut connection).await.is_some();
    // What followed an upgrade's request belongs to the new protocol.
    session.client.unread(connection.into_parts().read_buf.to_vec().into());
    ended
}

/// `None` if the HTTP/1 client timed out.
async fn until_timed_out<T>(session: &Session, serving: &mut (impl Future<Output = T> + Unpin)) -> Option<T> {
    let Session { client, port, .. } = session;
    let mut timer = pin!(sleep(if client.is_unwatched() { UNWATCHED_FOR } else { port.settings.idle }));
    poll_fn(|cx| match serving.poll_unpin(cx) {
        Poll::Ready(ended) => Poll::Ready(Some(ended)),
        Poll::Pending if client.is_unwatched() => {
            ready!(timer.as_mut().poll(cx));
            client.watch();
            cx.waker().wake_by_ref();
            Poll::Pending
        }
        Poll::Pending => poll_timed_out(cx, timer.as_mut(), session, false).map(|()| None),
    })
    .await
}

async fn serve_h2(session: Arc<Session>) {
    let asked = AtomicBool::new(false);
    let service = service_fn(|request| {
        asked.store(true, Relaxed);
        answer(&session, request)
    });
    let connection = http2::Builder::new(TokioExecutor::new())
        .max_concurrent_streams(H2_STREAMS)
        .initial_stream_window_size(H2_STREAM_WINDOW)
        .initial_connection_window_size(H2_CONNECTION_WINDOW)
        .max_header_list_size(HEAD_BYTES)
        .max_send_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(session.client.clone()), service);
    let mut connection = pin!(connection);
    let mut timer = pin!(sleep(session.port.settings.idle));
    // The first pass runs until a GOAWAY is due, and the second until the client has heeded it.
    for leaving in [false, true] {
        let ended = poll_fn(|cx| {
            if connection.as_mut().poll(cx).is_ready() {
                Poll::Ready(true)
            } else if !leaving && asked.swap(false, Relaxed) && session.lifecycle.is_retiring() {
                Poll::Ready(false)
            } else {
                poll_timed_out(cx, timer.as_mut(), &session, true).map(|()| false)
            }
        });
        if ended.await || leaving {
            return;
        }
        connection.as_mut().graceful_shutdown();
        // Starts the idle clock again.
        drop(session.client.busy());
    }
}

/// The timer is moved only when it fires or would fire too late, so a request does not touch it.
fn poll_timed_out(cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>, session: &Session, h2: bool) -> Poll<()> {
    let settings = &session.port.settings;
    let deadline = session.client.deadline(settings, h2);
    if let Some(sooner) = deadline.filter(|&deadline| deadline < timer.deadline()) {
        timer.as_mut().reset(sooner);
    }
    while timer.as_mut().poll(cx).is_ready() {
        if deadline.is_some_and(|deadline| deadline <= timer.deadline()) {
            return Poll::Ready(());
        }
        timer.as_mut().reset(deadline.unwrap_or_else(|| Instant::now() + settings.idle));
    }
    Poll::Pending
}

/// Closing over unread bytes sends a reset, which can destroy an answer that the client has yet to read.
async fn linger(mut client: Client) {
    // After an error hyper has not done this, and the client would wait for the rest of its answer.
    let _ = client.shutdown().await;
    let discard = async {
        let mut space = Vec::with_capacity(16 << 10);
        while let Ok(1..) = client.read_buf(&mut space).await {
            space.clear();
        }
    };
    let _ = timeout(LINGER, discard).await;
}

async fn serve_tcp(client: Client, port: &Port, ends: Ends, probe: Option<Outlet>) {
    let opened = match probe {
        Some(probe) => Some(probe),
        None => Box::pin(connect(&client, port, ends)).await,
    };
    if let Some(outlet) = opened {
        outlet.relay(client, port).await;
    }
}

async fn connect(client: &Client, port: &Port, ends: Ends) -> Option<Outlet> {
    let caller = Caller { client, arrived: Instant::now() };
    let mut again = false;
    loop {
        let admission = port.admit(&caller, Ask::Connection, again).await.ok()?;
        if let Some(outlet) = Outlet::open(admission, ends, false).await {
            return Some(outlet);
        }
        again = true;
    }
}

/// A TCP connection that wants a backend.
struct Caller<'a> {
    client: &'a Client,
    arrived: Instant,
}

impl Applicant for Caller<'_> {
    fn arrived(&self) -> Instant {
        self.arrived
    }

    /// What it sends waits in the kernel.
    fn bytes(&self) -> usize {
        0
    }

    /// One that has only closed its half still wants its bytes delivered.
    fn has_left(&self) -> bool {
        self.client.was_reset()
    }
}
