//! Any user of the machine can connect. Until a connection has shown the key it is a stranger, of which
//! there are only so many, and each only for so long.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

const STRANGERS: usize = 256;
const STRANGER_STAYS: Duration = Duration::from_secs(8);
/// For the request that a stranger is then in the middle of.
const GRACE: Duration = Duration::from_secs(4);
const HEAD_BYTES: usize = 64 << 10;

/// Whether a connection has shown the key. Each of its requests carries this.
#[derive(Clone, Default)]
pub(crate) struct Trust(Arc<AtomicBool>);

impl Trust {
    pub fn grant(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Dropping it closes the connections too.
pub(crate) async fn serve(listener: TcpListener, router: Router) -> Infallible {
    let mut connections = JoinSet::new();
    let mut strangers = VecDeque::<(Trust, AbortHandle)>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        strangers.retain(|(trust, task)| !trust.is_granted() && !task.is_finished());
        // Turning the newest away would let idle connections lock the owner out.
        if strangers.len() == STRANGERS
            && let Some((_, oldest)) = strangers.pop_front()
        {
            oldest.abort();
        }
        let trust = Trust::default();
        strangers.push_back((trust.clone(), connections.spawn(converse(stream, router.clone(), trust))));
    }
}

async fn converse(stream: TcpStream, router: Router, trust: Trust) {
    stream.set_nodelay(true).ok();
    let service = TowerToHyperService::new(router.layer(Extension(trust.clone())));
    let mut talk =
        pin!(http1::Builder::new().max_buf_size(HEAD_BYTES).serve_connection(TokioIo::new(stream), service));
    if timeout(STRANGER_STAYS, &mut talk).await.is_ok() {
        return;
    }
    if !trust.is_granted() {
        talk.as_mut().graceful_shutdown();
        if timeout(GRACE, &mut talk).await.is_ok() || !trust.is_granted() {
            return;
        }
    }
    talk.await.ok();
}
