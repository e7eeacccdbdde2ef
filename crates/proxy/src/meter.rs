//! Counts traffic for the metrics. Each backend holds its meter, so a request looks nothing up.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::StatusCode;
use model::RevisionNumber;
use model::traffic::{LATENCY_BOUNDS_US, RevisionTraffic, ServiceKey, ServiceTraffic};
use tokio::time::Instant;

use crate::gauge::{Gauge, Ticket};
use crate::lock;

/// A bad canary may come and go between two scrapes, so the counts of a revision outlast its backends.
const LINGER: Duration = Duration::from_secs(300);
/// Per service. The oldest go first.
const LINGERING: usize = 8;

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Things that last: how many there have been, and how many there are.
#[derive(Default)]
pub struct Stays {
    total: Counter,
    present: Arc<Gauge>,
}

impl Stays {
    pub fn enter(&self) -> Ticket {
        self.total.count();
        self.present.enter()
    }
}

#[derive(Default)]
pub struct RevisionMeter {
    requests: [Counter; 6],
    latencies: [Counter; LATENCY_BOUNDS_US.len() + 1],
    latency_sum_us: Counter,
    pub tcp_connections: Counter,
}

impl RevisionMeter {
    /// With no status, the client has left before the answer.
    pub fn request(&self, status: Option<StatusCode>, latency: Duration) {
        // HTTP has clients treat a status past 599 as a server's error.
        self.requests[status.map_or(0, |status| usize::from(status.as_u16() / 100).min(5))].count();
        let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
        self.latencies[LATENCY_BOUNDS_US.partition_point(|&bound| bound < micros)].count();
        self.latency_sum_us.0.fetch_add(micros, Relaxed);
    }

    fn read(&self, revision: Option<RevisionNumber>) -> RevisionTraffic {
        RevisionTraffic {
            revision,
            requests: self.requests.each_ref().map(Counter::get),
            latencies: self.latencies.each_ref().map(Counter::get),
            latency_sum_us: self.latency_sum_us.get(),
            tcp_connections: self.tcp_connections.get(),
        }
    }
}

#[derive(Default)]
pub struct ServiceMeter {
    pub connections: Stays,
    pub held: Stays,
    pub retried: Counter,
    pub refused_for_no_instance: Counter,
    pub refused_for_full_hold: Counter,
    /// For requests that went to no instance.
    pub undelivered: RevisionMeter,
    revisions: Mutex<BTreeMap<RevisionNumber, Kept>>,
}

#[derive(Default)]
struct Kept {
    meter: Arc<RevisionMeter>,
    unused_since: Option<Instant>,
}

impl ServiceMeter {
    pub fn of(&self, revision: RevisionNumber) -> Arc<RevisionMeter> {
        let mut revisions = lock(&self.revisions);
        let kept = revisions.entry(revision).or_default();
        kept.unused_since = None;
        kept.meter.clone()
    }

    fn forget_unused(&self, now: Instant) {
        let mut revisions = lock(&self.revisions);
        let mut unused = Vec::new();
        for (&revision, kept) in revisions.iter_mut().filter(|(_, kept)| Arc::strong_count(&kept.meter) == 1)
        {
            unused.push((*kept.unused_since.get_or_insert(now), revision));
        }
        unused.sort_unstable();
        for (younger, (since, revision)) in unused.into_iter().rev().enumerate() {
            if younger >= LINGERING || now >= since + LINGER {
                revisions.remove(&revision);
            }
        }
    }

    fn read(&self, key: ServiceKey) -> ServiceTraffic {
        let revisions = lock(&self.revisions);
        let delivered = revisions.iter().map(|(&revision, kept)| kept.meter.read(Some(revision)));
        ServiceTraffic {
            key,
            connections: self.connections.total.get(),
            open_connections: self.connections.present.count() as u64,
            held: self.held.total.get(),
            held_now: self.held.present.count() as u64,
            retried: self.retried.get(),
            refused_for_no_instance: self.refused_for_no_instance.get(),
            refused_for_full_hold: self.refused_for_full_hold.get(),
            revisions: delivered.chain([self.undelivered.read(None)]).collect(),
        }
    }
}

#[derive(Default)]
pub struct Meters(BTreeMap<ServiceKey, Arc<ServiceMeter>>);

impl Meters {
    pub fn of(&mut self, key: &ServiceKey) -> Arc<ServiceMeter> {
        self.0.entry(key.clone()).or_default().clone()
    }

    /// A service goes with the last of its ports.
    pub fn forget_unused(&mut self, now: Instant) {
        self.0.retain(|_, meter| Arc::strong_count(meter) > 1);
        self.0.values().for_each(|meter| meter.forget_unused(now));
    }

    pub fn read(&self) -> Vec<ServiceTraffic> {
        self.0.iter().map(|(key, meter)| meter.read(key.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_counts_under_its_class_and_in_the_first_bucket_that_holds_it() {
        let meter = RevisionMeter::default();
        for (status, micros) in [(200, 1_000), (204, 1_001), (503, 60_000_001), (999, 0), (0, 5)] {
            meter.request(StatusCode::from_u16(status).ok(), Duration::from_micros(micros));
        }
        let read = meter.read(None);
        assert_eq!(read.requests, [1, 0, 2, 0, 0, 2]);
        assert_eq!(read.latencies, [3, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1]);
        assert_eq!(read.latency_sum_us, 60_002_007);
    }

    #[test]
    fn a_few_old_revisions_linger_for_a_while_and_a_service_goes_with_its_ports() {
        let (mut meters, start) = (Meters::default(), Instant::now());
        let service = meters.of(&ServiceKey { stack: "a".parse().unwrap(), service: "b".parse().unwrap() });
        let mut kept_at = |now| {
            meters.forget_unused(now);
            let revisions = meters.read().into_iter().flat_map(|service| service.revisions);
            Vec::from_iter(revisions.filter_map(|traffic| Some(traffic.revision?.0)))
        };
        let _in_use = service.of(RevisionNumber(1));
        (2..=12).for_each(|revision| drop(service.of(RevisionNumber(revision))));
        assert_eq!(kept_at(start), [1, 5, 6, 7, 8, 9, 10, 11, 12]);
        drop(service.of(RevisionNumber(5)));
        assert_eq!(kept_at(start + LINGER), [1, 5]);
        assert_eq!(kept_at(start + 2 * LINGER), [1]);
        drop(service);
        assert!(kept_at(start + 2 * LINGER).is_empty());
    }
}
