//! Carries out what [`crate::decide`] decides, for every set that has opted in.

mod act;
mod call;
mod certificate;
mod checks;
mod events;
mod health;
mod lead;
mod lease;
mod owned;
mod pods;
mod tracked;
mod watch;
mod webhook;

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use self::certificate::{Address, Keeper, Served};
use self::events::Recorder;
use self::health::Metrics;
use self::lease::Candidate;
use crate::client;

const LEASE_DURATIONS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(3600);
const LAST_EVENTS_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Options {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The one to watch. `None` is all.
    pub namespace: Option<String>,
    pub prometheus_url: Option<String>,
    /// For health and metrics.
    pub listen: SocketAddr,
    /// `None` serves no webhook.
    pub webhook_listen: Option<SocketAddr>,
    /// Where the API server reaches the webhook, if not through its Service.
    pub webhook_url: Option<String>,
    /// Of the Lease, and of the webhook's Secret and Service. `None` is the pod's own, or else `rollwright`.
    pub lease_namespace: Option<String>,
    pub lease_duration: Duration,
}

/// Why the controller cannot start. Once it runs, it outlasts every failure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error(transparent)]
    Connect(#[from] client::Error),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("cannot handle signals: {0}")]
    Signals(std::io::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(rustls::Error),
}

/// What all parts of the controller share.
struct Context {
    client: kube::Client,
    namespace: Option<String>,
    prometheus_url: Option<String>,
    metrics: Arc<Metrics>,
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> Result<(), Error> {
    let address = vet(&options)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(Error::Signals)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(Error::Signals)?;
    let client = client::connect(options.kubeconfig, options.context).await?;
    let home = options.lease_namespace.unwrap_or_else(|| {
        if client::is_in_cluster() { client.default_namespace() } else { "rollwright" }.to_owned()
    });
    let metrics = Arc::new(Metrics::default());
    let context = Arc::new(Context {
        client: client.clone(),
        namespace: options.namespace,
        prometheus_url: options.prometheus_url,
        metrics: metrics.clone(),
    });

    let mut servers = JoinSet::new();
    if let Some(at) = options.webhook_listen {
        metrics.lacks_certificate.set(true);
        let served = Arc::new(Served::default());
        let tls = served.clone().acceptor().map_err(Error::Tls)?;
        let listener = listen(at, "the webhook").await?;
        servers.spawn(prometheus::serve(listener, Some(tls), webhook::router(context.clone())));
        servers.spawn(Keeper::new(&client, &home, address, served).keep(context.clone()));
    }
    let listener = listen(options.listen, "health and metrics").await?;
    servers.spawn(prometheus::serve(listener, None, health::router(metrics.clone())));

    let (recorder, recording) = Recorder::start(client.clone(), metrics);
    let mut candidate = Candidate::new(client, &home, options.lease_duration);
    tokio::select! {
        () = campaign(&context, &mut candidate, recorder) => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    candidate.hand_over().await;
    tokio::time::timeout(LAST_EVENTS_LIMIT, recording).await.ok();
    Ok(())
}

fn vet(options: &Options) -> Result<Option<Address>, Error> {
    let usage = |text: &str| Error::Usage(text.to_owned());
    if !LEASE_DURATIONS.contains(&options.lease_duration) {
        return Err(usage("--lease-duration must be from 1s to 1h"));
    }
    let Some(url) = &options.webhook_url else { return Ok(None) };
    if options.webhook_listen.is_none() {
        return Err(usage("--webhook-url needs --webhook-listen"));
    }
    let malformed = || usage("--webhook-url must be an https:// address with no user, query or fragment");
    Address::parse(url).map(Some).ok_or_else(malformed)
}

async fn listen(at: SocketAddr, purpose: &str) -> Result<TcpListener, Error> {
    let listener = TcpListener::bind(at).await.map_err(|cause| Error::Listen(at, cause))?;
    tracing::info!("serving {purpose} on {}", listener.local_addr().unwrap_or(at));
    Ok(listener)
}

/// Only the leader watches. Each term starts from fresh lists, and all its work is dropped at its end.
async fn campaign(context: &Arc<Context>, candidate: &mut Candidate, recorder: Recorder) {
    let metrics = &context.metrics;
    loop {
        candidate.win(metrics).await;
        metrics.is_leader.set(true);
        let actor =
            act::Actor { context: context.clone(), term: candidate.term(), recorder: recorder.clone() };
        tokio::select! {
            biased;
            () = candidate.hold() => {}
            () = lead::lead(actor) => {}
        }
        metrics.is_leader.set(false);
        metrics.is_watching.set(false);
        metrics.sets.set(0);
    }
}
