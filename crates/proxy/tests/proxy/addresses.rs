//! The PROXY protocol, in both directions.

use model::clients::{ProxyProtocol, Trust};
use model::routes::{Backend, Route};

use crate::rig::{HTTP, Rig, Server, patient};
use crate::wire::{GET, Wire, soon};

const CLAIM: &str = "PROXY TCP4 203.0.113.9 192.0.2.1 1111 443\r\n";

fn told(server: &Server) -> Backend {
    Backend { proxy_protocol: Some(ProxyProtocol::V1), ..server.backend.clone() }
}

fn header_of(client: &Wire, rig: &Rig) -> String {
    let from = client.0.get_ref().local_addr().unwrap().port();
    format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {}\r\n", rig.address.port())
}

async fn accept_from(rig: &Rig, proxies: &str, backend: Backend) {
    let trust = Trust { proxies: Some(vec![proxies.parse().unwrap()]), expects_header: true };
    let route = Route { trust, backends: vec![backend], ..Route::new(rig.listen, rig.protocol) };
    soon(rig.proxies.publish(vec![route])).await.unwrap();
}

#[tokio::test]
async fn a_connection_is_reused_only_by_its_own_client_and_closes_with_it_or_the_route() {
    let (rig, server) = (Rig::new(HTTP, patient()).await, Server::new(1));
    rig.route(&[&told(&server)]).await;
    let mut pairs = Vec::new();
    for _ in 0..2 {
        let mut client = rig.send(GET).await;
        let mut instance = server.accept().await;
        assert_eq!(instance.until("\r\n").await, header_of(&client, &rig));
        instance.answer("new").await;
        client.message().await;
        pairs.push((client, instance));
    }
    for (client, instance) in &mut pairs {
        client.send(GET).await;
        assert!(instance.answer("again").await.head.starts_with("GET /"));
        assert_eq!(client.message().await.body, "again");
    }
    let (client, mut instance) = pairs.remove(0);
    drop(client);
    assert_eq!(instance.rest().await, b"");
    rig.route(&[]).await;
    assert_eq!(pairs[0].1.rest().await, b"");
}

#[tokio::test]
async fn a_server_that_speaks_first_gets_the_load_balancer_s_client_before_it_does() {
    let (rig, server) = (Rig::new(None, patient()).await, Server::new(1));
    accept_from(&rig, "127.0.0.0/8", told(&server)).await;
    let mut client = rig.send(CLAIM).await;
    let mut instance = server.accept().await;
    assert_eq!(instance.until("\r\n").await, CLAIM);
    instance.send("220 ready\r\n").await;
    assert_eq!(client.until("\r\n").await, "220 ready\r\n");
}

#[tokio::test]
async fn a_trusted_peer_must_send_a_header_and_no_other_is_believed() {
    let (rig, server) = (Rig::new(HTTP, patient()).await, Server::new(1));
    accept_from(&rig, "127.0.0.1", server.backend.clone()).await;
    assert!(!soon(rig.send(GET).await.has_more()).await);
    let _client = rig.send(format!("{CLAIM}{GET}")).await;
    let mut instance = server.accept().await;
    let request = instance.message().await;
    assert_eq!(request.header("x-forwarded-for"), Some("203.0.113.9"));
    assert_eq!(request.header("x-forwarded-port"), Some("443"));

    accept_from(&rig, "192.0.2.0/24", server.backend.clone()).await;
    assert_eq!(rig.connect().await.call(format!("{CLAIM}{GET}")).await.status(), 400);
    let _client = rig.send("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 203.0.113.9\r\n\r\n").await;
    assert_eq!(server.accept().await.message().await.header("x-forwarded-for"), Some("127.0.0.1"));
}
