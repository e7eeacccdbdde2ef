use std::time::Duration;

use rollwright_proxy::Settings;

use crate::rig::*;
use crate::wire::*;

/// A client, and the backend's end of the pooled connection that its first request used.
async fn warmed(settings: Settings) -> (Rig, Server, Wire, Wire) {
    let (rig, server) = Rig::serving(HTTP, settings).await;
    let mut client = rig.send(GET).await;
    let mut pooled = server.accept().await;
    pooled.answer("").await;
    client.message().await;
    (rig, server, client, pooled)
}

#[tokio::test]
async fn a_get_is_resent_once_when_its_reused_connection_closes() {
    let (_rig, server, mut client, mut pooled) = warmed(patient()).await;
    client.send(GET).await;
    let first = pooled.message().await;
    drop(pooled);
    assert_eq!(server.accept().await.answer("again").await.head, first.head);
    assert_eq!(client.message().await.body, "again");
}

#[tokio::test]
async fn a_get_is_not_resent_when_a_new_connection_closes() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    server.accept().await.message().await;
    assert_eq!(client.message().await.status(), 502);
}

#[tokio::test]
async fn a_post_that_may_have_been_seen_is_never_resent() {
    let (_rig, server, mut client, mut pooled) = warmed(Settings { brief_idle: LONG, ..patient() }).await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    pooled.message().await;
    drop(pooled);
    assert_eq!(client.message().await.status(), 502);
    stays_pending(server.accept()).await;
}

#[tokio::test]
async fn a_post_does_not_take_a_connection_that_has_been_idle() {
    let settings = Settings { brief_idle: Duration::from_millis(1), ..patient() };
    let (_rig, server, mut client, mut pooled) = warmed(settings).await;
    stays_pending(pooled.has_more()).await;
    client.send(POST).await;
    server.accept().await.answer("new").await;
    assert_eq!(client.message().await.body, "new");
    assert_eq!(pooled.rest().await, b"");
}

#[tokio::test]
async fn an_unused_connection_is_closed_in_time() {
    let (_rig, _server, _client, mut pooled) = warmed(Settings { pool_idle: SHORT, ..patient() }).await;
    assert_eq!(pooled.rest().await, b"");
}

#[tokio::test]
async fn a_refused_post_goes_to_another_backend() {
    let (rig, journal) = (Rig::new(HTTP, patient()).await, Journal::default());
    let ((crashed, _socket), app) = (refusing(1), App::new(2, &journal));
    rig.route(&[&crashed, &app.backend]).await;
    let mut client = rig.connect().await;
    for _ in 0..4 {
        assert_eq!(client.call(POST).await.body, "2");
    }
    assert_eq!(*journal.lock().unwrap(), ["hi"; 4]);
}

#[tokio::test]
async fn a_refused_post_is_held_until_its_backend_listens() {
    let (rig, (backend, socket)) = (Rig::new(HTTP, patient()).await, refusing(1));
    rig.route(&[&backend]).await;
    let mut client = rig.send(POST).await;
    stays_pending(client.has_more()).await;
    let server = Server { backend, listener: socket.listen(1).unwrap() };
    assert_eq!(server.accept().await.answer("back").await.body, "hi");
    assert_eq!(client.message().await.body, "back");
}

#[tokio::test]
async fn a_backend_that_always_refuses_gives_503() {
    let (rig, (backend, _socket)) =
        (Rig::new(HTTP, Settings { hold: SHORT, ..patient() }).await, refusing(1));
    rig.route(&[&backend]).await;
    assert_eq!(rig.connect().await.call(GET).await.status(), 503);
}

#[tokio::test]
async fn a_backend_that_takes_no_connection_in_time_is_passed_over() {
    let rig = Rig::new(HTTP, Settings { connect: SHORT, ..patient() }).await;
    let ((stuck, socket), app) = (refusing(1), App::new(2, &Journal::default()));
    let _listener = socket.listen(0).unwrap();
    let _fills_the_queue = Wire::connect(stuck.address).await;
    rig.route(&[&stuck, &app.backend]).await;
    assert_eq!(rig.connect().await.call(POST).await.body, "2");
}
