//! Published ports, which every node holds.

use std::collections::BTreeSet;

use model::port::{BindCause, Listen};
use serde_json::json;

use super::*;

/// Nothing is really bound to it.
const PORT: u16 = 8080;

fn published(host_ip: Option<&str>, port: Option<u16>) -> ServiceSpec {
    let (mut spec, range) = (web("v1", 1), port.map(|port| json!({"first": port, "last": port})));
    let port =
        json!({"target": 80, "host_ip": host_ip, "published": range, "transport": "tcp", "host_mode": false});
    Arc::make_mut(&mut spec.launch).ports.push(serde_json::from_value(port).unwrap());
    spec
}

fn refuse(node: &Fake, cause: Option<BindCause>) {
    node.inner().refuses = Some(Box::new(move |_| cause.clone()));
}

fn held(node: &Fake) -> Vec<u16> {
    node.inner().listens.iter().map(|listen| listen.port).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_port_in_use_on_one_node_refuses_and_on_one_that_joins_later_is_a_problem() {
    let (cluster, nodes) = Cluster::new().await;
    refuse(&nodes[2], Some(BindCause::InUse));
    let refusal = cluster.submit(published(None, Some(PORT))).await.unwrap_err();
    assert_eq!(refusal.message, "on node c: cannot listen on *:8080: the port is already in use");
    wait_until("the others let go", async || nodes.iter().all(|node| held(node).is_empty())).await;
    assert!(nodes.iter().all(|node| node.assigned().is_empty()));

    refuse(&nodes[2], None);
    cluster.up(published(None, Some(PORT))).await;
    assert!(nodes.iter().all(|node| held(node) == [PORT]));

    let late = cluster.enroll("d").await.unwrap();
    refuse(&late, Some(BindCause::InUse));
    cluster.link(&late).await;
    let problem = "on node d: cannot listen on *:8080: the port is already in use";
    wait_until("it says so", async || cluster.status().await.problems == [problem]).await;
    cluster.up(ServiceSpec { replicas: 2, ..published(None, Some(PORT)) }).await;
    refuse(&late, None);
    wait_until("it binds", async || held(&late) == [PORT] && cluster.status().await.problems.is_empty())
        .await;

    cluster.down(false).await;
    assert!(nodes.iter().chain([&late]).all(|node| held(node).is_empty()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_address_needs_only_one_node_that_has_it() {
    let (cluster, nodes) = Cluster::new().await;
    nodes.iter().for_each(|node| refuse(node, Some(BindCause::NoSuchAddress)));
    let refusal = cluster.submit(published(Some("192.0.2.1"), Some(PORT))).await.unwrap_err();
    assert_eq!(refusal.message, "cannot listen on 192.0.2.1:8080: no node has that address");
    refuse(&nodes[1], None);
    cluster.up(published(Some("192.0.2.1"), Some(PORT))).await;
    assert_eq!(nodes.each_ref().map(|node| held(node).len()), [0, 1, 0]);
    assert!(cluster.status().await.problems.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_random_port_is_picked_again_if_a_node_has_it_in_use() {
    let (cluster, nodes) = Cluster::new().await;
    let first = Arc::new(Mutex::new(None));
    let seen = first.clone();
    let in_use = move |listen: Listen| {
        (*seen.lock().unwrap().get_or_insert(listen.port) == listen.port).then_some(BindCause::InUse)
    };
    nodes[1].inner().refuses = Some(Box::new(in_use));
    cluster.up(published(None, None)).await;
    let port = cluster.status().await.services[0].ports[0].published;
    assert_ne!(port, first.lock().unwrap().unwrap());
    assert_eq!(BTreeSet::from_iter(nodes.iter().map(|node| held(node))), [vec![port]].into());
}
