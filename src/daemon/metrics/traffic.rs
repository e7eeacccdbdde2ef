//! The proxies' counts as series.
//!
//! Two proxies run during an upgrade. Their sum would drop when the old one exits, which Prometheus would read as a
//! reset followed by a burst. So each has series of its own, under its pid.

use model::traffic::{LATENCY_BOUNDS_US, ServiceTraffic, Traffic};
use prometheus::{Histogram, Labels, Page};

/// In the order of `RevisionTraffic::requests`.
const CODES: [&str; 6] = ["none", "1xx", "2xx", "3xx", "4xx", "5xx"];

fn seconds(micros: u64) -> f64 {
    micros as f64 / 1e6
}

pub fn write(proxies: &[Traffic], page: &mut Page) {
    let services = || {
        proxies.iter().flat_map(|proxy| {
            proxy.services.iter().map(|traffic| {
                let labels = Labels::of("stack", &traffic.key.stack).and("service", &traffic.key.service);
                (labels.and("pid", proxy.pid), traffic)
            })
        })
    };
    let revisions = || {
        services().flat_map(|(labels, service)| {
            service.revisions.iter().map(move |traffic| {
                let revision = traffic.revision.map_or("none".to_owned(), |number| number.to_string());
                (labels.and("revision", revision), traffic)
            })
        })
    };
    let requests = revisions().flat_map(|(labels, traffic)| {
        CODES.into_iter().zip(traffic.requests).map(move |(code, count)| (labels.and("code", code), count))
    });
    page.counters("proxy_requests", "HTTP requests, by the class of their answer.", requests);
    let latencies = revisions().map(|(labels, traffic)| {
        (
            labels,
            Histogram::new(
                LATENCY_BOUNDS_US.map(seconds),
                &traffic.latencies,
                seconds(traffic.latency_sum_us),
            ),
        )
    });
    page.histograms("proxy_request_duration_seconds", "From a request's head to its answer's.", latencies);
    let relayed = revisions().filter(|(_, traffic)| traffic.revision.is_some());
    page.counters(
        "proxy_tcp_connections",
        "Connections that were passed to an instance as plain TCP.",
        relayed.map(|(labels, traffic)| (labels, traffic.tcp_connections)),
    );

    let each = |count: fn(&ServiceTraffic) -> u64| services().map(move |(labels, it)| (labels, count(it)));
    page.counters("proxy_connections", "Clients' connections, of any protocol.", each(|it| it.connections));
    page.gauges(
        "proxy_open_connections",
        "Clients' connections that are open.",
        each(|it| it.open_connections),
    );
    page.counters(
        "proxy_held",
        "Requests and TCP connections that had to wait for an instance.",
        each(|it| it.held),
    );
    page.gauges(
        "proxy_waiting",
        "Requests and TCP connections that wait for an instance.",
        each(|it| it.held_now),
    );
    page.counters("proxy_retries", "Further tries at requests and TCP connections.", each(|it| it.retried));
    let refused = services().flat_map(|(labels, it)| {
        [("no_instance", it.refused_for_no_instance), ("hold_full", it.refused_for_full_hold)]
            .map(|(reason, count)| (labels.and("reason", reason), count))
    });
    page.counters("proxy_refused", "Requests and TCP connections that got no instance.", refused);
}
