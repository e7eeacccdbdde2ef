use rollwright_proxy::Settings;

use crate::rig::*;
use crate::wire::*;

#[tokio::test]
async fn hop_by_hop_headers_stop_here_both_ways() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let mut client = rig
        .send(
            "GET /a?b=%20 HTTP/1.1\r\nHost: shop.test\r\nConnection: x-hop, host, x-forwarded-for\r\n\
             X-Hop: 1\r\nKeep-Alive: 5\r\nProxy-Authorization: x\r\nTE: gzip, trailers\r\nX-Kept: 1\r\n\r\n",
        )
        .await;
    let mut backend = server.accept_used().await;
    let request = backend.message().await;
    assert!(request.head.starts_with("GET /a?b=%20 HTTP/1.1\r\n"));
    for name in ["connection", "x-hop", "keep-alive", "proxy-authorization"] {
        assert_eq!(request.header(name), None, "{name}");
    }
    let kept = ["host", "te", "x-kept", "x-forwarded-for"].map(|name| request.header(name).unwrap());
    assert_eq!(kept, ["shop.test", "trailers", "1", "127.0.0.1"]);

    backend.send("HTTP/1.1 204 Fine\r\nConnection: close, x-hop\r\nX-Hop: 1\r\nX-Kept: 2\r\n\r\n").await;
    let response = client.message().await;
    assert_eq!(["connection", "x-hop", "x-kept"].map(|name| response.header(name)), [None, None, Some("2")]);
}

#[tokio::test]
async fn the_backend_is_told_where_a_request_came_from() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let _client =
        rig.send("GET / HTTP/1.1\r\nHost: a:1\r\nX-Forwarded-For: b\r\nX-Forwarded-For: c\r\n\r\n").await;
    let request = server.accept().await.message().await;
    let told =
        ["for", "proto", "host", "port"].map(|name| request.header(&format!("x-forwarded-{name}")).unwrap());
    assert_eq!(told, ["b, c, 127.0.0.1", "http", "a:1", &rig.listen.port.to_string()]);
}

#[tokio::test]
async fn an_absolute_target_overrides_the_host() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let _client = rig.send("GET http://user@shop.test/a HTTP/1.1\r\nHost: other.test\r\n\r\n").await;
    let request = server.accept().await.message().await;
    assert!(request.head.starts_with("GET /a HTTP/1.1\r\n"));
    assert_eq!(request.header("host"), Some("shop.test"));
}

#[tokio::test]
async fn an_http_10_client_gets_an_unchunked_answer_and_a_close() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send("GET / HTTP/1.0\r\n\r\n").await;
    let mut backend = server.accept().await;
    assert_eq!(backend.message().await.header("host"), Some(rig.address.to_string().as_str()));
    backend.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n").await;
    assert_eq!(client.message().await.status(), 200);
    assert_eq!(client.rest().await, b"hi");
}

#[tokio::test]
async fn a_head_answer_keeps_its_length_and_the_connection() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(format!("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n{GET}")).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send("HTTP/1.1 200 OK\r\nContent-Length: 77\r\n\r\n").await;
    assert!(client.until("\r\n\r\n").await.contains("Content-Length: 77\r\n"));
    backend.answer("next").await;
    assert_eq!(client.message().await.body, "next");
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client =
        rig.send("GET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nup\r\n").await;
    let mut backend = server.accept().await;
    backend.until("2\r\nup\r\n").await;
    backend.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").await;
    assert_eq!(client.message().await.status(), 200);
    backend.send("4\r\ndown\r\n").await;
    assert_eq!(client.until("down\r\n").await, "4\r\ndown\r\n");
    client.send("0\r\n\r\n").await;
    assert_eq!(backend.until("\r\n\r\n").await, "0\r\n\r\n");
}

#[tokio::test]
async fn a_large_last_answer_arrives_whole() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await;
    let body = "0123456789abcdef".repeat(1 << 20);
    let mut backend = server.accept().await;
    let (_, response) = tokio::join!(backend.answer(&body), client.message());
    assert!(response.body == body);
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn a_body_that_is_cut_short_is_not_passed_off_as_whole() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n").await;
    client.until("hi\r\n").await;
    drop(backend);
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn a_client_that_expects_100_gets_it() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client =
        rig.send("PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n").await;
    assert_eq!(client.message().await.status(), 100);
    client.send("hi").await;
    assert_eq!(server.accept().await.answer("").await.body, "hi");
    assert_eq!(client.message().await.status(), 200);
}

#[tokio::test]
async fn an_offer_to_upgrade_to_h2c_is_ignored() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let offer = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA";
    let _client = rig.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{offer}\r\n\r\n")).await;
    let request = server.accept().await.message().await;
    assert_eq!([request.header("upgrade"), request.header("http2-settings")], [None, None]);
}

#[tokio::test]
async fn a_request_with_two_framings_is_passed_on_with_one() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let framing = "Content-Length: 3\r\nTransfer-Encoding: chunked";
    let _client =
        rig.send(format!("POST / HTTP/1.1\r\nHost: a\r\n{framing}\r\n\r\n2\r\nhi\r\n0\r\n\r\n")).await;
    let request = server.accept().await.message().await;
    assert_eq!(
        [request.header("content-length"), request.header("transfer-encoding")],
        [None, Some("chunked")]
    );
}

#[tokio::test]
async fn malformed_and_oversized_requests_reach_no_backend() {
    let (rig, server) = Rig::serving(None, patient()).await;
    let cases = [
        ("Host: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n".to_owned(), 400),
        ("Host: a\r\nTransfer-Encoding : chunked\r\n".to_owned(), 400),
        ("Host: a\r\nTransfer-Encoding: gzip, chunked\r\n".to_owned(), 501),
        ("Host: a\r\nHost: b\r\n".to_owned(), 400),
        (String::new(), 400),
        (format!("Host: a\r\nCookie: {}\r\n", "x".repeat(70_000)), 431),
        (format!("Host: a\r\nCookie: {}\r\n", "x".repeat(2_000_000)), 431),
        (format!("Host: a\r\n{}", "A: b\r\n".repeat(100)), 431),
    ];
    for (index, (headers, status)) in cases.iter().enumerate() {
        let mut client = rig.send(format!("POST / HTTP/1.1\r\n{headers}\r\n")).await;
        assert_eq!(client.message().await.status(), *status, "case {index}");
        assert_eq!(client.rest().await, b"");
    }
    stays_pending(server.accept_used()).await;
}

#[tokio::test]
async fn a_malformed_chunk_is_the_clients_fault() {
    let (rig, _server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n").await;
    assert_eq!(client.message().await.status(), 400);
}

#[tokio::test]
async fn an_unfinished_head_times_out_but_an_idle_connection_does_not() {
    let (rig, server) = Rig::serving(HTTP, Settings { header: SHORT, ..patient() }).await;
    let mut client = rig.send(GET).await;
    server.accept().await.answer("").await;
    client.message().await;
    stays_pending(client.has_more()).await;
    client.send("\r\n").await;
    stays_pending(client.has_more()).await;
    client.send("GET / HTTP/1.1\r\nHo").await;
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn an_idle_connection_times_out_but_a_slow_request_does_not() {
    let (rig, server) = Rig::serving(None, Settings { idle: SHORT, probe_after: LONG, ..patient() }).await;
    let mut client = rig.send(GET).await;
    stays_pending(client.has_more()).await;
    server.accept().await.answer("late").await;
    assert_eq!(client.message().await.body, "late");
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn a_client_that_stops_reading_is_dropped() {
    use tokio::io::AsyncWriteExt;
    let (rig, server) = Rig::serving(None, Settings { idle: SHORT, probe_after: LONG, ..patient() }).await;
    let _client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send("HTTP/1.1 200 OK\r\n\r\n").await;
    let chunk = vec![0; 1 << 20];
    soon(async { while backend.0.write_all(&chunk).await.is_ok() {} }).await;
    rig.drained(&server.backend).await;
}

#[tokio::test]
async fn a_backend_that_never_answers_gives_504() {
    let (rig, server) = Rig::serving(HTTP, Settings { response: SHORT, ..patient() }).await;
    assert_eq!(rig.connect().await.call(POST).await.status(), 504);
    rig.drained(&server.backend).await;
}

#[tokio::test]
async fn requests_are_spread_evenly() {
    let rig = Rig::new(HTTP, patient()).await;
    let apps = [1, 2, 3].map(|number| App::new(number, &Journal::default()));
    rig.route(&apps.each_ref().map(|app| &app.backend)).await;
    let (mut client, mut served) = (rig.connect().await, String::new());
    for _ in 0..6 {
        served += &client.call(GET).await.body;
    }
    assert_eq!(served, "123123");
}

#[tokio::test]
async fn a_backend_that_speaks_http_10_from_a_short_queue_serves_a_crowd() {
    let rig = Rig::new(HTTP, patient()).await;
    let (backend, socket) = refusing(1);
    let server = Server { backend, listener: socket.listen(5).unwrap() };
    rig.route(&[&server.backend]).await;
    let clients = futures_util::future::join_all((0..60).map(|_| async {
        let mut client = rig.connect().await;
        for _ in 0..5 {
            assert_eq!(client.call(POST).await.body, "ok");
        }
    }));
    let serve = async {
        for _ in 0..300 {
            let mut wire = server.accept_used().await;
            assert_eq!(wire.message().await.body, "hi");
            wire.send("HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok").await;
        }
    };
    tokio::join!(clients, serve);
}
