//! Serves HTTP to callers that nobody has vouched for, with a bound on connections and on how long one may say nothing.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

const CONNECTIONS: usize = 256;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Kubernetes drops an idle connection to a webhook after 90 s. Were we first, a review could be lost on the way.
const IDLE: Duration = Duration::from_secs(120);
const HEAD_BYTES: usize = 64 << 10;

/// Dropping it closes the connections too.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router) {
    let room = Arc::new(Semaphore::new(CONNECTIONS));
    let mut connections = JoinSet::new();
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        let (tls, router) = (tls.clone(), router.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let _place = place;
            let Some(tls) = tls else { return converse(stream, router).await };
            if let Ok(Ok(stream)) = timeout(HANDSHAKE, tls.accept(stream)).await {
                converse(stream, router).await;
            }
        });
    }
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(HEAD_BYTES);
    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await.ok();
}
