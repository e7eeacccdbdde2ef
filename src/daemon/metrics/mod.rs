//! The node's metrics: the daemon's own, its proxies', and the cluster's if it leads. So no two nodes count the same.

mod listener;
mod traffic;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use cluster::LinkState;
pub use listener::Listener;
use manager::api::{Draft, Reply};
use prometheus::{Labels, Page, Text};
use proxy::Proxies;
use tokio::time::timeout;

use super::overview;
use super::state::Daemon;

/// A scrape goes on without a proxy or a manager that takes longer. Two in a row fit Prometheus's usual 10 s.
const PATIENCE: Duration = Duration::from_secs(3);

/// The latest page, and when its reading began. It is locked while the next is read.
#[derive(Default)]
pub struct Latest(tokio::sync::Mutex<Option<(Instant, Text)>>);

pub struct Scraped(Text);

impl IntoResponse for Scraped {
    fn into_response(self) -> Response {
        self.0.into_response()
    }
}

impl Reply for Scraped {
    fn describe(draft: &mut Draft) {
        draft.answers_in(&["text/plain"], "Prometheus's text format, version 0.0.4.");
    }
}

/// Those that wait for one reading share the next, so however many scrape, the control loop has one to answer.
pub async fn scrape(State(daemon): State<Arc<Daemon>>) -> Scraped {
    let asked_at = Instant::now();
    let mut latest = daemon.scraped.0.lock().await;
    if let Some((_, text)) = latest.as_ref().filter(|(began, _)| *began > asked_at) {
        return Scraped(text.clone());
    }
    let began = Instant::now();
    let text = read(&daemon).await.into_text();
    *latest = Some((began, text.clone()));
    Scraped(text)
}

async fn read(daemon: &Daemon) -> Page {
    let (manager, proxies) =
        (daemon.manager().ok(), Proxies::new(daemon.data_dir.clone()).with_patience(PATIENCE));
    let of_manager = async { timeout(PATIENCE, manager.as_ref()?.metrics()).await.ok()?.ok() };
    // A proxy that is not running is not missed among those that answer, but the supervisor waits for one.
    let helpers = timeout(PATIENCE, daemon.supervisor.helper_pids());
    let (of_manager, (traffic, have_all_answered), helpers) =
        tokio::join!(of_manager, proxies.traffic(), helpers);

    let mut page = Page::default();
    let version = Labels::of("version", env!("CARGO_PKG_VERSION"));
    page.gauges("build_info", "1, with the daemon's release.", [(version, true)]);
    let started = (Labels::default(), daemon.started_at.0 as f64 / 1000.0);
    page.reals("daemon_start_time_seconds", "When the daemon started, in Unix time.", [started]);
    let problems = of_manager.as_ref().map_or_else(
        || daemon.agent.health().problem.into_iter().collect(),
        |metrics| metrics.problems.clone(),
    );
    let problems = BTreeSet::from_iter(problems.into_iter().chain(overview::own_problems(daemon)));
    page.gauge("daemon_problems", "Problems that `rollwright daemon status` names.", problems.len() as u64);
    page.gauge("leader", "1 if this node leads, or is alone.", manager.is_some());
    let is_linked =
        |member: &cluster::Member| matches!(member.state(), LinkState::Linked { .. } | LinkState::Leading);
    page.gauge(
        "has_leader",
        "1 if this node leads, or is linked to the leader.",
        daemon.member.as_ref().is_none_or(is_linked),
    );
    let sources = [("proxy", have_all_answered), ("supervisor", matches!(helpers, Ok(Ok(_))))]
        .into_iter()
        .chain(manager.map(|_| ("manager", of_manager.is_some())));
    page.gauges(
        "source_up",
        "0 if the source did not answer in time.",
        sources.map(|(source, is_up)| (Labels::of("source", source), is_up)),
    );
    of_manager.iter().for_each(|metrics| metrics.write(&mut page));
    traffic::write(&traffic, &mut page);
    page
}
