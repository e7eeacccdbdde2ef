//! Every protocol comes out on another node as it does on this one.

use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Frame;
use model::clients::{ProxyProtocol, Trust};
use model::port::AppProtocol;
use model::routes::{Backend, Route};
use tokio::io::AsyncWriteExt;

use crate::h2;
use crate::mesh_rig::*;
use crate::rig::*;
use crate::wire::*;

#[tokio::test]
async fn requests_and_responses_are_byte_for_byte_those_of_one_machine() {
    const DATED: &str = "Date: today\r\n";
    let exchanges = [
        (
            "GET /a?b=%20 HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 203.0.113.9\r\nX-Two: 1\r\nX-Two: 2\r\nTE: trailers\r\n\r\n",
            "\r\n\r\n",
            format!(
                "HTTP/1.1 200 Fine\r\n{DATED}Set-Cookie: a\r\nSet-Cookie: b\r\nContent-Length: 3\r\n\r\nend"
            ),
            "end",
        ),
        (
            "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n",
            "\r\n\r\n",
            format!("HTTP/1.1 200 OK\r\n{DATED}Content-Length: 9\r\n\r\n"),
            "\r\n\r\n",
        ),
        (
            "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n",
            "\r\n\r\n",
            format!("HTTP/1.1 204 No Content\r\n{DATED}\r\n"),
            "\r\n\r\n",
        ),
        (
            "POST http://b/ HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
            "\r\n0\r\n\r\n",
            format!("HTTP/1.1 500 Oops\r\n{DATED}Transfer-Encoding: chunked\r\n\r\n2\r\nho\r\n0\r\n\r\n"),
            "\r\n0\r\n\r\n",
        ),
        // A body that looks like the proxies' own note of an end.
        (
            "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 13\r\n\r\n\x01\0\0\0\x05\"end\"bye",
            "bye",
            format!("HTTP/1.1 200 OK\r\n{DATED}Content-Length: 13\r\n\r\n\x01\0\0\0\x05\"end\"bye"),
            "bye",
        ),
    ];
    let (near, far, server) = pair(HTTP, trusting()).await;
    for (request, request_end, response, response_end) in exchanges {
        let mut seen = Vec::new();
        for (backends, remotes) in [(&[&server.backend][..], &[][..]), (&[], &[far.remote(1)])] {
            near.route(backends, remotes).await;
            let mut client = near.rig.send(request).await;
            let mut instance = server.accept().await;
            let delivered = instance.until(request_end).await;
            instance.send(response.replacen("\r\n", "\r\nConnection: close\r\n", 1)).await;
            seen.push((delivered, client.until(response_end).await));
        }
        assert_eq!(seen[0], seen[1]);
    }
}

#[tokio::test]
async fn bodies_larger_than_every_window_pass_while_another_client_reads_nothing() {
    let (near, _far, server) = pair(HTTP, trusting()).await;
    let body = String::from_iter((0..150_000).map(|number| format!("{number:08}")));
    let _stalled = near.rig.send(GET).await;
    let mut endless = server.accept().await;
    endless.message().await;
    endless.send("HTTP/1.1 200 OK\r\nContent-Length: 9000000000\r\n\r\n").await;
    let flood = async {
        loop {
            endless.send(&body).await;
        }
    };
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    let mut client = near.rig.connect().await;
    let echo =
        async { tokio::join!(client.call(request), async { server.accept().await.answer(&body).await }) };
    tokio::select! {
        (response, request) = echo => assert!(response.body == body && request.body == body),
        () = flood => {}
    }
}

#[tokio::test]
async fn a_grpc_stream_flows_both_ways_with_trailers_and_holds_up_the_far_drain() {
    for protocol in [None, Some(AppProtocol::H2c)] {
        let ([near, far], backend) = (cluster(protocol, trusting()).await, h2::mirror());
        far.route(&[&backend], &[]).await;
        near.route(&[], &[far.remote(1)]).await;
        let (feed, request) = h2::request();
        let mut response = soon(h2::connect(&near.rig).await.send_request(request)).await.unwrap();
        assert_eq!(
            ["uri", "cookie"].map(|name| &response.headers()[name]),
            ["http://shop.test/a", "a=1; b=2"]
        );
        far.route(&[], &[]).await;
        stays_pending(far.rig.drained(&backend)).await;
        for word in ["one", "two"] {
            feed.send(Frame::data(word.into())).await.unwrap();
            assert_eq!(h2::next(&mut response).await.into_data().unwrap(), word);
        }
        let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
        feed.send(Frame::trailers(trailers.clone())).await.unwrap();
        assert_eq!(h2::next(&mut response).await.into_trailers().unwrap(), trailers);
        assert!(soon(response.frame()).await.is_none());
        far.rig.drained(&backend).await;
    }
}

#[tokio::test]
async fn a_websocket_keeps_its_early_bytes_and_holds_up_the_far_drain() {
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    let (near, far, server) = pair(None, trusting()).await;
    let mut client = near.rig.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{UPGRADE}early")).await;
    let mut instance = server.accept_used().await;
    assert_eq!(instance.message().await.header("upgrade"), Some("websocket"));
    instance.send(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}hello")).await;
    assert_eq!(client.message().await.status(), 101);
    assert_eq!(
        (client.until("hello").await, instance.until("early").await),
        ("hello".into(), "early".into())
    );
    far.route(&[], &[]).await;
    stays_pending(far.rig.drained(&server.backend)).await;
    drop(client);
    assert_eq!(instance.rest().await, b"");
    drop(instance);
    far.rig.drained(&server.backend).await;
}

#[tokio::test]
async fn a_server_may_speak_first_and_a_client_may_close_its_half() {
    for protocol in [None, Some(AppProtocol::Tcp)] {
        let (near, _far, server) = pair(protocol, trusting()).await;
        let mut client = near.rig.connect().await;
        let mut instance = server.accept().await;
        instance.send("220 ready\r\n").await;
        assert_eq!(client.until("\r\n").await, "220 ready\r\n");
        client.send("QUIT").await;
        client.0.shutdown().await.unwrap();
        assert_eq!(instance.rest().await, b"QUIT");
        instance.send("221 bye").await;
        drop(instance);
        assert_eq!(client.rest().await, b"221 bye");
    }
}

#[tokio::test]
async fn a_silent_client_holds_up_no_far_drain_and_loses_nothing() {
    let ((near, far, old), new) = (pair(None, trusting()).await, Server::new(2));
    let mut client = near.rig.connect().await;
    let _probe = old.accept().await;
    far.route(&[&new.backend], &[]).await;
    far.rig.drained(&old.backend).await;
    client.send("\0hello").await;
    assert_eq!(new.accept_used().await.until("hello").await, "\0hello");
}

#[tokio::test]
async fn the_proxy_protocol_names_the_client_and_not_the_near_node() {
    const CLAIM: &str = "PROXY TCP4 203.0.113.9 192.0.2.1 1111 443\r\n";
    for protocol in [HTTP, Some(AppProtocol::Tcp)] {
        let (near, far, server) = pair(protocol, trusting()).await;
        far.route(&[&Backend { proxy_protocol: Some(ProxyProtocol::V1), ..server.backend.clone() }], &[])
            .await;
        let trust = Trust { proxies: Some(vec!["127.0.0.1".parse().unwrap()]), expects_header: true };
        let route = Route { trust, remotes: vec![far.remote(1)], ..Route::new(near.rig.listen, protocol) };
        near.publish(route, Vec::new()).await;
        let mut open = Vec::new();
        for claim in [CLAIM.to_owned(), CLAIM.replace("1111", "2222")] {
            let mut client = near.rig.send(&claim).await;
            client.send(GET).await;
            let mut instance = server.accept().await;
            assert_eq!(instance.until("\r\n").await, claim);
            let request = instance.answer("first").await;
            assert_eq!(
                request.header("x-forwarded-for"),
                protocol.filter(|_| protocol == HTTP).map(|_| "203.0.113.9")
            );
            client.message().await;
            let (response, _) = tokio::join!(client.call(GET), instance.answer("again"));
            assert_eq!(response.body, "again");
            open.push((client, instance));
        }
    }
}

#[tokio::test]
async fn either_side_that_breaks_off_is_seen_by_the_other() {
    let (near, far, server) = pair(HTTP, trusting()).await;
    let mut client = near.rig.send(POST).await;
    server.accept().await.message().await;
    assert_eq!(client.message().await.status(), 502);

    client.send(GET).await;
    let mut instance = server.accept().await;
    instance.message().await;
    instance.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n").await;
    client.until("half\r\n").await;
    drop(instance);
    assert_eq!(client.rest().await, b"", "the body must not look whole");

    for request in [GET, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n"] {
        let client = near.rig.send(request).await;
        let mut instance = server.accept().await;
        instance.until("\r\n\r\n").await;
        drop(client);
        assert!(!instance.rest().await.ends_with(b"0\r\n\r\n"));
    }
    far.route(&[], &[]).await;
    far.rig.drained(&server.backend).await;
}

#[tokio::test]
async fn a_long_conversation_in_single_bytes_arrives_as_it_was_sent() {
    let (near, _far, server) = pair(Some(AppProtocol::Tcp), trusting()).await;
    let mut client = near.rig.connect().await;
    let mut instance = server.accept().await;
    for letter in ('0'..='z').map(String::from) {
        client.send(&letter).await;
        assert_eq!(instance.until(&letter).await, letter);
        instance.send(&letter).await;
        assert_eq!(client.until(&letter).await, letter);
    }
}

#[tokio::test]
async fn a_crowd_that_gives_up_at_once_does_not_cut_off_the_client_who_stays() {
    let (near, _far, server) = pair(HTTP, trusting()).await;
    let mut patient = near.rig.send(POST).await;
    let mut instance = server.accept().await;
    let (mut crowd, mut instances) = (Vec::new(), Vec::new());
    for _ in 0..150 {
        crowd.push(near.rig.send(GET).await);
        instances.push(server.accept().await);
    }
    drop(crowd);
    for mut given_up in instances {
        given_up.rest().await;
    }
    instance.answer("kept").await;
    assert_eq!(patient.message().await.body, "kept");
}
