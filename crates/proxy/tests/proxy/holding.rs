use futures_util::future::select_all;
use model::port::AppProtocol;
use model::{Millis, Timestamp};
use rollwright_proxy::Settings;

use crate::rig::*;
use crate::wire::*;

#[tokio::test]
async fn a_listener_with_no_route_holds_requests_until_it_has_one() {
    let (rig, server) = (Rig::without_proxy(None), Server::new(1));
    rig.start("1", patient()).await;
    let mut client = rig.send(POST).await;
    stays_pending(client.has_more()).await;
    rig.route(&[&server.backend]).await;
    assert_eq!(server.accept().await.answer("ok").await.body, "hi");
    assert_eq!(client.message().await.body, "ok");
}

#[tokio::test]
async fn a_planned_hold_outlasts_the_default_until_it_is_withdrawn() {
    let rig = Rig::new(HTTP, Settings { hold: SHORT, ..patient() }).await;
    rig.route_until(&[], Some(Timestamp::now() + Millis::seconds(600))).await;
    let mut client = rig.send(GET).await;
    stays_pending(client.has_more()).await;
    rig.route(&[]).await;
    assert_eq!(client.message().await.status(), 503);
}

#[tokio::test]
async fn a_planned_hold_ends_at_its_time() {
    let rig = Rig::new(HTTP, Settings { hold: SHORT, ..patient() }).await;
    let until = Timestamp::now() + Millis(300);
    rig.route_until(&[], Some(until)).await;
    assert_eq!(rig.connect().await.call(GET).await.status(), 503);
    assert!(Timestamp::now() >= until);
}

#[tokio::test]
async fn a_request_past_either_bound_gets_503_and_the_rest_are_served() {
    let body = "x".repeat(1_000);
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n{body}");
    for settings in [Settings { held_count: 2, ..patient() }, Settings { held_bytes: 2_900, ..patient() }] {
        let rig = Rig::new(HTTP, settings).await;
        let mut clients = vec![rig.send(&request).await, rig.send(&request).await, rig.send(&request).await];
        let (refusal, index, _) =
            select_all(clients.iter_mut().map(|client| Box::pin(client.message()))).await;
        assert_eq!(refusal.status(), 503);
        clients.remove(index);
        let app = App::new(1, &Journal::default());
        rig.route(&[&app.backend]).await;
        for mut client in clients {
            assert_eq!(client.message().await.status(), 200);
        }
    }
}

#[tokio::test]
async fn a_held_request_whose_client_left_is_not_delivered() {
    let (rig, server) = (Rig::new(HTTP, patient()).await, Server::new(1));
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n1\r\nc\r\n0\r\n\r\n";
    for request in [POST, chunked] {
        stays_pending(rig.send(request).await.has_more()).await;
    }
    rig.route(&[&server.backend]).await;
    stays_pending(server.accept()).await;
}

#[tokio::test]
async fn a_tcp_connection_is_held_with_what_it_sent() {
    let (rig, server) = (Rig::new(Some(AppProtocol::Tcp), patient()).await, Server::new(1));
    let mut client = rig.send("hello").await;
    stays_pending(client.has_more()).await;
    rig.route(&[&server.backend]).await;
    assert_eq!(server.accept().await.until("o").await, "hello");
}

#[tokio::test]
async fn a_held_tcp_connection_is_closed_in_the_end() {
    let rig = Rig::new(Some(AppProtocol::Tcp), Settings { hold: SHORT, ..patient() }).await;
    assert_eq!(rig.connect().await.rest().await, b"");
}
