use std::cell::Cell;

use futures_util::future::join_all;
use model::port::Listen;
use model::routes::{ProxyReply, ProxyRequest, Route};
use tokio::sync::Semaphore;

use crate::rig::*;
use crate::wire::*;

#[tokio::test]
async fn a_drain_waits_for_the_end_of_the_body() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\na").await;
    client.until("\r\n\r\na").await;
    rig.route(&[]).await;
    stays_pending(rig.drained(&server.backend)).await;
    backend.send("b").await;
    assert_eq!(client.until("b").await, "b");
    rig.drained(&server.backend).await;
    assert_eq!(backend.rest().await, b"");
}

#[tokio::test]
async fn a_backend_that_leaves_loses_its_idle_connections_and_gets_nothing_new() {
    let ((rig, old), new) = (Rig::serving(HTTP, patient()).await, App::new(2, &Journal::default()));
    let mut client = rig.send(GET).await;
    let mut pooled = old.accept().await;
    pooled.answer("1").await;
    client.message().await;
    rig.route(&[&new.backend]).await;
    assert_eq!(client.call(GET).await.body, "2");
    assert_eq!(pooled.rest().await, b"");
}

#[tokio::test]
async fn an_instance_keeps_its_count_when_it_comes_back_on_another_port() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let client = rig.send(GET).await;
    let _backend = server.accept_used().await;
    rig.proxies.publish(Vec::new()).await.unwrap();
    let listen = Listen { ip: None, port: 1 };
    let route = Route {
        service: None,
        trust: Default::default(),
        remotes: Vec::new(),
        is_preview: false,
        trial: None,
        listen,
        protocol: None,
        hold_until: None,
        backends: vec![server.backend.clone()],
    };
    rig.proxies.publish(vec![route]).await.unwrap();
    stays_pending(rig.drained(&server.backend)).await;
    drop(client);
    rig.drained(&server.backend).await;
}

#[tokio::test]
async fn a_websocket_outlives_its_route_and_holds_up_the_drain() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let upgrade = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = rig.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}early.")).await;
    let mut backend = server.accept_used().await;
    let request = backend.message().await;
    assert_eq!(
        [request.header("connection"), request.header("upgrade")],
        [Some("Upgrade"), Some("websocket")]
    );
    backend.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}first.")).await;
    let response = client.message().await;
    assert_eq!((response.status(), response.header("upgrade")), (101, Some("websocket")));
    assert_eq!([client.until(".").await, backend.until(".").await], ["first.", "early."]);

    rig.route(&[]).await;
    stays_pending(rig.drained(&server.backend)).await;
    client.send("still.").await;
    assert_eq!(backend.until(".").await, "still.");
    drop(backend);
    assert_eq!(client.rest().await, b"");
    drop(client);
    rig.drained(&server.backend).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn load_survives_replacements_and_upgrades_with_no_failure_and_no_duplicate() {
    let (rig, journal) = (Rig::without_proxy(None), Journal::default());
    let mut proxy = rig.start("0", patient()).await;
    let (stop, answered) = (Cell::new(false), Semaphore::new(0));
    let load = join_all((0..12).map(async |worker| {
        let (mut client, mut posted) = (rig.connect().await, Vec::new());
        while !stop.get() {
            let id = format!("{worker}-{}", posted.len());
            let post = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{id}", id.len());
            for request in [GET, &post] {
                let response = client.call(request).await;
                assert_eq!(response.status(), 200);
                if response.header("connection") == Some("close") {
                    client = rig.connect().await;
                }
            }
            posted.push(id);
            answered.add_permits(1);
        }
        posted
    }));
    let changes = async {
        let mut app = App::new(0, &journal);
        for number in 1..=90 {
            let next = App::new(number, &journal);
            let meanwhile = if number % 2 == 0 { vec![&next.backend] } else { Vec::new() };
            rig.route(&meanwhile).await;
            rig.drained(&app.backend).await;
            app = next;
            rig.route(&[&app.backend]).await;
            if number % 10 == 0 {
                let next = rig.start(&number.to_string(), patient()).await;
                assert_eq!(proxy.call(ProxyRequest::Retire).await, ProxyReply::Done);
                proxy = next;
            }
            answered.forget_permits(usize::MAX);
            soon(answered.acquire_many(20)).await.unwrap().forget();
        }
        stop.set(true);
        app
    };
    let (posted, _app) = tokio::join!(load, changes);
    let (mut posted, mut seen) = (posted.concat(), journal.lock().unwrap().clone());
    seen.retain(|body| !body.is_empty());
    posted.sort();
    seen.sort();
    assert_eq!(seen, posted);
}
