//! What the proxy counts for the metrics.

use model::port::AppProtocol;
use model::routes::Route;
use model::traffic::{ServiceKey, ServiceTraffic};
use rollwright_proxy::Settings;

use crate::mesh_rig::*;
use crate::rig::*;
use crate::wire::*;

fn route_of_web(rig: &Rig) -> Route {
    let service = Some(ServiceKey { stack: "shop".parse().unwrap(), service: "web".parse().unwrap() });
    Route { service, ..Route::new(rig.listen, rig.protocol) }
}

async fn counted(rig: &Rig, holds: impl Fn(&ServiceTraffic) -> bool) -> ServiceTraffic {
    let look = async {
        loop {
            let services = rig.proxies.traffic().await.0.into_iter().flat_map(|proxy| proxy.services);
            if let Some(traffic) = services.into_iter().find(&holds) {
                return traffic;
            }
            tokio::time::sleep(SHORT / 10).await;
        }
    };
    tokio::time::timeout(LONG / 5, look).await.expect("the proxy never counted that")
}

/// Of revision 1, then of those that went to no instance.
fn requests(traffic: &ServiceTraffic) -> Vec<[u64; 6]> {
    traffic.revisions.iter().map(|revision| revision.requests).collect()
}

#[tokio::test]
async fn each_request_counts_once_however_it_ends() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    let mut pooled = server.accept().await;
    pooled.answer("").await;
    client.message().await;

    client.send(GET).await;
    pooled.message().await;
    drop(pooled);
    server.accept().await.message().await;
    assert_eq!(client.message().await.status(), 502);

    assert_eq!(rig.connect().await.call("GET / HTTP/1.1\r\n\r\n").await.status(), 400);

    client.send(GET).await;
    let mut slow = server.accept().await;
    slow.message().await;
    drop(client);
    let traffic = counted(&rig, |traffic| traffic.open_connections == 0).await;
    assert_eq!(requests(&traffic), [[1, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0]]);
    assert_eq!((traffic.connections, traffic.retried, traffic.held), (2, 1, 0));
    assert_eq!(traffic.revisions[0].latencies.iter().sum::<u64>(), 3);
}

#[tokio::test]
async fn those_that_wait_and_those_that_are_refused_are_counted_for_http_and_tcp() {
    for protocol in [AppProtocol::Http, AppProtocol::Tcp] {
        let rig = Rig::new(Some(protocol), Settings { held_count: 1, hold: SHORT, ..patient() }).await;
        let hold_until = Some(model::Timestamp::now() + model::Millis::seconds(600));
        rig.proxies.publish(vec![Route { hold_until, ..route_of_web(&rig) }]).await.unwrap();
        let _first = rig.send(GET).await;
        counted(&rig, |traffic| traffic.held_now == 1).await;
        let _second = rig.send(GET).await;
        counted(&rig, |traffic| traffic.refused_for_full_hold == 1).await;
        rig.proxies.publish(vec![route_of_web(&rig)]).await.unwrap();
        let traffic = counted(&rig, |traffic| traffic.refused_for_no_instance == 1).await;
        assert_eq!((traffic.held, traffic.held_now, traffic.refused_for_full_hold), (1, 0, 1));
        assert_eq!(requests(&traffic), [[0, 0, 0, 0, 0, if protocol == AppProtocol::Http { 2 } else { 0 }]]);
    }
}

#[tokio::test]
async fn what_goes_to_another_node_counts_only_where_it_came_in() {
    for (protocol, http, tcp) in [(AppProtocol::Http, 1, 0), (AppProtocol::Tcp, 0, 1)] {
        let ([near, far], server) = (cluster(Some(protocol), trusting()).await, Server::new(1));
        far.route(&[&server.backend], &[]).await;
        near.publish(Route { remotes: vec![far.remote(1)], ..route_of_web(&near.rig) }, Vec::new()).await;
        let mut client = near.rig.send(GET).await;
        let mut instance = server.accept().await;
        instance.answer("ok").await;
        assert_eq!(client.message().await.body, "ok");
        for (node, expected) in [(&near, (1, http, tcp)), (&far, (0, 0, 0))] {
            let ServiceTraffic { connections, revisions, .. } = counted(&node.rig, |_| true).await;
            assert_eq!((connections, revisions[0].requests[2], revisions[0].tcp_connections), expected);
        }
    }
}
