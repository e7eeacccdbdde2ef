//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use prometheus::{Page, Text};

#[derive(Default)]
pub struct Number(AtomicU64);

impl Number {
    /// Returns the new count.
    pub fn add(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    pub fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub fn set(&self, value: bool) {
        self.0.store(value, Relaxed);
    }

    fn get(&self) -> bool {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Metrics {
    pub is_leader: Flag,
    /// It has read the Lease, which is another's.
    pub is_standing_by: Flag,
    pub is_watching: Flag,
    pub lacks_certificate: Flag,
    pub sets: Number,
    pub decisions: Number,
    pub writes: Number,
    pub deletions: Number,
    pub conflicts: Number,
    pub failures: Number,
    pub watch_failures: Number,
    pub checks: Number,
    pub lost_events: Number,
    pub admissions: Number,
}

pub fn router(metrics: Arc<Metrics>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(exposition))
        .with_state(metrics)
}

/// A replica that stands by is ready too: it serves the webhook, and its Deployment must be able to roll.
async fn readiness(State(metrics): State<Arc<Metrics>>) -> (StatusCode, &'static str) {
    let lack = if metrics.lacks_certificate.get() {
        "the webhook's certificate is not in place\n"
    } else if metrics.is_watching.get() || metrics.is_standing_by.get() {
        return (StatusCode::OK, "ok\n");
    } else if metrics.is_leader.get() {
        "StatefulSets and pods are not being watched\n"
    } else {
        "the Lease cannot be read or taken\n"
    };
    (StatusCode::SERVICE_UNAVAILABLE, lack)
}

async fn exposition(State(metrics): State<Arc<Metrics>>) -> Text {
    let mut page = Page::default();
    page.gauge("kube_leader", "Whether this replica leads.", metrics.is_leader.get());
    page.gauge("kube_watching", "Whether it leads and its watches are whole.", metrics.is_watching.get());
    page.gauge("kube_sets", "StatefulSets that it drives.", metrics.sets.get());
    page.counter("kube_decisions", "Decisions about a set.", metrics.decisions.get());
    page.counter("kube_writes", "Writes to a set.", metrics.writes.get());
    page.counter("kube_pod_deletions", "Stuck pods that it deleted.", metrics.deletions.get());
    page.counter("kube_conflicts", "Decisions that a change to the set overtook.", metrics.conflicts.get());
    page.counter("kube_failures", "Decisions that could not be carried out.", metrics.failures.get());
    page.counter("kube_watch_failures", "Lists and watches that failed.", metrics.watch_failures.get());
    page.counter("kube_checks", "Prometheus checks that it ran.", metrics.checks.get());
    page.counter("kube_lost_events", "Events that could not be recorded.", metrics.lost_events.get());
    page.counter("kube_admissions", "Writes that the webhook reviewed.", metrics.admissions.get());
    page.into_text()
}
