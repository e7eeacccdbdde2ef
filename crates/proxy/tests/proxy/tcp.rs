use model::port::AppProtocol;
use rollwright_proxy::Settings;
use tokio::io::AsyncWriteExt;

use crate::rig::*;
use crate::wire::*;

#[tokio::test]
async fn a_half_closed_connection_carries_a_large_answer_and_holds_up_the_drain() {
    let (rig, server) = Rig::serving(Some(AppProtocol::Tcp), patient()).await;
    let mut client = rig.send(GET).await;
    client.0.shutdown().await.unwrap();
    let mut backend = server.accept().await;
    assert_eq!(backend.rest().await, GET.as_bytes());
    rig.route(&[]).await;
    stays_pending(rig.drained(&server.backend)).await;
    let answer: Vec<u8> = (0..=250).cycle().take(12 << 20).collect();
    let send = async {
        backend.send(&answer).await;
        drop(backend);
    };
    assert!(tokio::join!(send, client.rest()).1 == answer);
    rig.drained(&server.backend).await;
}

#[tokio::test]
async fn what_is_not_http_passes_untouched() {
    let (rig, server) = Rig::serving(None, patient()).await;
    for opening in [&b"GET key\r\n"[..], b"\x16\x03\x01\x02\x00", b"PING", b"hello"] {
        let mut client = rig.send(opening).await;
        let mut backend = server.accept_used().await;
        client.0.shutdown().await.unwrap();
        assert_eq!(backend.rest().await, opening);
    }
}

#[tokio::test]
async fn a_request_line_in_pieces_is_still_http() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let mut client = rig.send("GET /a HT").await;
    stays_pending(server.accept_used()).await;
    client.send("TP/1.1\r\nHost: a\r\n\r\n").await;
    assert_eq!(server.accept_used().await.message().await.header("x-forwarded-proto"), Some("http"));
}

#[tokio::test]
async fn a_server_that_speaks_first_is_heard() {
    let (rig, server) = Rig::serving(None, patient()).await;
    for _ in 0..2 {
        let mut client = rig.connect().await;
        let mut backend = server.accept().await;
        backend.send("220 ready\r\n").await;
        assert_eq!(client.until("\n").await, "220 ready\r\n");
        client.send(GET).await;
        assert_eq!(backend.until("\r\n\r\n").await, GET);
        stays_pending(rig.drained(&server.backend)).await;
    }
}

#[tokio::test]
async fn a_silent_client_hears_a_server_that_is_routed_later() {
    let (rig, server) = (Rig::new(None, patient()).await, Server::new(1));
    let mut client = rig.connect().await;
    stays_pending(client.has_more()).await;
    rig.route(&[&server.backend]).await;
    server.accept().await.send("hello\n").await;
    assert_eq!(client.until("\n").await, "hello\n");
}

#[tokio::test]
async fn a_late_tcp_client_gets_the_connection_that_was_opened_for_it() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let mut client = rig.connect().await;
    let mut backend = server.accept().await;
    client.send("ping\n").await;
    assert_eq!(backend.until("\n").await, "ping\n");
}

#[tokio::test]
async fn an_early_http_client_holds_up_no_drain_and_is_served_after_the_update() {
    let ((rig, old), new) = (Rig::serving(None, patient()).await, Server::new(2));
    let mut client = rig.connect().await;
    let mut probe = old.accept().await;
    rig.route(&[&new.backend]).await;
    rig.drained(&old.backend).await;
    assert_eq!(probe.rest().await, b"");
    client.send(POST).await;
    assert_eq!(new.accept_used().await.answer("new").await.header("x-forwarded-proto"), Some("http"));
    assert_eq!(client.message().await.body, "new");
}

#[tokio::test]
async fn an_http_server_that_speaks_first_is_not_taken_for_tcp() {
    for greeting in [&b"HTTP/1.1 408 Request Timeout\r\n\r\n"[..], &[0, 0, 0, 4, 0, 0, 0, 0, 0]] {
        let (rig, server) = Rig::serving(None, patient()).await;
        let mut client = rig.connect().await;
        let mut probe = server.accept().await;
        probe.send(greeting).await;
        assert_eq!(probe.rest().await, b"");
        client.send(GET).await;
        server.accept_used().await.answer("ok").await;
        assert_eq!(client.message().await.body, "ok");
    }
}

#[tokio::test]
async fn a_silent_client_does_not_block_a_server_that_takes_one_connection_at_a_time() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let _silent = rig.connect().await;
    let mut probe = server.accept().await;
    let _client = rig.send(GET).await;
    assert_eq!(probe.rest().await, b"");
}

#[tokio::test]
async fn a_connection_on_which_nobody_speaks_is_closed_in_the_end() {
    let (rig, _server) = Rig::serving(None, Settings { silent: SHORT, ..patient() }).await;
    assert_eq!(rig.connect().await.rest().await, b"");
}
