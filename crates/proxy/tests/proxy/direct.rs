//! What is special to the direct path: its sockets, and its pipes.

use futures_util::future::join_all;
use model::port::AppProtocol;
use rollwright_proxy::Settings;
use rustix::net::{SendFlags, send};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;
use crate::wire::*;

const UNUSUAL: &str = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n";

/// Differs for every seed, and wherever it is cut.
fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut block = vec![0; 4_099];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut all = block.repeat(bytes / block.len() + 1);
    all.truncate(bytes);
    all
}

fn head_of(length: usize) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n")
}

#[tokio::test]
async fn one_connection_to_an_instance_serves_both_paths_in_turn() {
    let (rig, server) = Rig::serving(HTTP, Settings { brief_idle: LONG, ..patient() }).await;
    let (mut common, mut unusual) = (rig.send(GET).await, rig.connect().await);
    let mut backend = server.accept().await;
    for _ in 0..3 {
        backend.answer("direct").await;
        assert_eq!(common.message().await.body, "direct");
        unusual.send(UNUSUAL).await;
        backend.until("\r\n0\r\n\r\n").await;
        backend.reply("hyper").await;
        assert_eq!(unusual.message().await.body, "hyper");
        common.send(POST).await;
    }
}

#[tokio::test]
async fn a_connection_keeps_its_order_when_hyper_takes_it_over() {
    let (rig, server) = Rig::serving(HTTP, Settings { brief_idle: LONG, ..patient() }).await;
    let (begun, rest) = POST.split_at(POST.len() - 1);
    let mut client = rig.send(format!("{POST}{GET}{begun}")).await;
    let mut backend = server.accept().await;
    assert_eq!(backend.answer("1").await.body, "hi");
    assert_eq!(backend.answer("2").await.body, "");
    assert_eq!([client.message().await.body, client.message().await.body], ["1", "2"]);
    client.send(format!("{rest}{GET}")).await;
    assert_eq!(backend.answer("3").await.body, "hi");
    assert_eq!(client.message().await.body, "3");
}

#[tokio::test]
async fn a_request_may_come_in_few_pieces_or_in_many() {
    let (rig, server) = Rig::serving(HTTP, Settings { brief_idle: LONG, ..patient() }).await;
    let _first = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.answer("").await;
    for size in 1..POST.len() {
        let mut client = rig.connect().await;
        for piece in POST.as_bytes().chunks(size) {
            client.send(piece).await;
            // The proxy shares this thread, and so gets a turn to read.
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        assert_eq!(backend.answer("whole").await.body, "hi");
        assert_eq!(client.message().await.body, "whole");
    }
}

/// Only hyper gives the connection to the instance a task, which tells the two paths apart.
#[tokio::test]
async fn a_first_request_that_was_whole_before_it_was_accepted_goes_directly() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let _first = rig.send(GET).await;
    let mut first_backend = server.accept().await;
    first_backend.message().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (before, body) = (tasks(), "a".repeat(4_000));
    // These calls block, so the proxy gets no turn until all is sent.
    let mut client = std::net::TcpStream::connect(rig.address).unwrap();
    let request = format!("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    std::io::Write::write_all(&mut client, request.as_bytes()).unwrap();
    let mut backend = server.accept().await;
    assert_eq!(backend.message().await.body, body);
    assert!(tasks() <= before + 1, "{} tasks, after {before}", tasks());
}

#[tokio::test]
async fn a_connection_of_one_request_gets_its_whole_answer_however_large_or_late() {
    for (bytes, is_late) in [(2, false), (2, true), (8 << 20, false)] {
        let (rig, server) = Rig::serving(HTTP, patient()).await;
        let mut client = rig.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n").await;
        let (mut backend, body) = (server.accept().await, noise(1, bytes));
        backend.message().await;
        if is_late {
            stays_pending(client.has_more()).await;
        }
        let answer = [head_of(bytes).as_bytes(), &body].concat();
        let download = async {
            client.until("\r\n\r\n").await;
            client.rest().await
        };
        assert!(tokio::join!(backend.send(&answer), download).1 == body);
    }
}

#[tokio::test]
async fn a_stray_line_end_after_an_empty_body_does_not_reset_the_connection() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let request = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
    // Sent before the proxy gets a turn, so that the socket is never watched.
    let mut stream = std::net::TcpStream::connect(rig.address).unwrap();
    std::io::Write::write_all(&mut stream, request.as_bytes()).unwrap();
    stream.set_nonblocking(true).unwrap();
    let mut client = Wire::new(tokio::net::TcpStream::from_std(stream).unwrap());
    let mut backend = server.accept().await;
    backend.message().await;
    client.send("\r\n").await;
    backend.reply("done").await;
    assert_eq!(client.message().await.body, "done");
    assert!(client.rest().await.is_empty());
    assert!(client.0.get_ref().take_error().unwrap().is_none());
}

#[tokio::test]
async fn bytes_past_an_answer_are_never_taken_for_the_next() {
    for (with_it, later) in [(head_of(0), String::new()), (String::new(), head_of(0))] {
        let (rig, server) = Rig::serving(HTTP, patient()).await;
        let mut client = rig.send(GET).await;
        let mut backend = server.accept().await;
        backend.message().await;
        backend.send(format!("{}hi{with_it}", head_of(2))).await;
        assert_eq!(client.message().await.body, "hi");
        backend.send(later).await;
        assert!(!soon(backend.has_more()).await);
        client.send(GET).await;
        server.accept().await.answer("true").await;
        assert_eq!(client.message().await.body, "true");
    }
}

#[tokio::test]
async fn a_connection_is_reused_only_if_the_instance_keeps_it() {
    let cases =
        [("1.1", "a", true), ("1.1", "Close", false), ("1.0", "a", false), ("1.0", "Keep-Alive", true)];
    for (version, option, is_kept) in cases {
        let (rig, server) = Rig::serving(HTTP, patient()).await;
        let mut client = rig.send(GET.repeat(2)).await;
        let mut backend = server.accept().await;
        backend.message().await;
        backend
            .send(format!("HTTP/{version} 200 OK\r\nConnection: {option}\r\nContent-Length: 0\r\n\r\n"))
            .await;
        assert_eq!(client.message().await.header("connection"), None);
        assert_eq!(soon(backend.has_more()).await, is_kept, "{version}, {option}");
    }
}

#[tokio::test]
async fn an_unused_connection_is_closed_as_soon_as_the_instance_closes_its_half() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.answer("").await;
    client.message().await;
    backend.0.shutdown().await.unwrap();
    assert_eq!(backend.rest().await, b"");
}

#[tokio::test]
async fn an_answer_may_come_in_pieces_but_its_head_is_limited() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let mut client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send(format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(60_000))).await;
    stays_pending(client.has_more()).await;
    backend.send("\r\nContent-Length: 2\r\n\r\nhi").await;
    assert_eq!(client.message().await.body, "hi");
    client.send(GET).await;
    backend.message().await;
    backend.send(format!("HTTP/1.1 200 OK\r\nA: {}", "a".repeat(66_000))).await;
    assert_eq!(client.message().await.status(), 502);
}

#[tokio::test]
async fn a_long_body_that_is_cut_short_ends_its_connection() {
    let (rig, server) = Rig::serving(HTTP, patient()).await;
    let (mut client, body) = (rig.send(GET).await, noise(1, 1 << 20));
    let mut backend = server.accept().await;
    backend.message().await;
    let send = async {
        backend.send([head_of(2 << 20).as_bytes(), &body].concat()).await;
        drop(backend);
    };
    let receive = async { (client.until("\r\n\r\n").await, client.rest().await).1 };
    assert!(tokio::join!(send, receive).1 == body);
}

/// There are more of them than pipes, and some leave with bytes on their way.
#[tokio::test]
async fn slow_clients_each_get_their_own_bytes() {
    const BYTES: usize = 6 << 20;
    for protocol in [HTTP, Some(AppProtocol::Tcp)] {
        let (rig, server) = Rig::serving(protocol, patient()).await;
        let (mut clients, mut backends) = (Vec::new(), tokio::task::JoinSet::new());
        for seed in 0..40 {
            let mut client = rig.send(GET).await;
            let mut backend = server.accept().await;
            backends.spawn(async move {
                backend.message().await;
                backend.send(head_of(BYTES)).await;
                let _ = backend.0.write_all(&noise(seed, BYTES)).await;
            });
            client.until("\r\n\r\n").await;
            clients.push((seed, client));
        }
        clients.retain(|(seed, _)| seed % 4 != 0);
        join_all(clients.into_iter().map(|(seed, mut client)| async move {
            let mut body = vec![0; BYTES];
            soon(client.0.read_exact(&mut body)).await.unwrap();
            assert!(body == noise(seed, BYTES), "{protocol:?}, client {seed}");
        }))
        .await;
        rig.drained(&server.backend).await;
    }
}

#[tokio::test]
async fn a_client_that_stops_reading_a_spliced_body_is_dropped() {
    let (rig, server) = Rig::serving(None, Settings { idle: SHORT, probe_after: LONG, ..patient() }).await;
    let _client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send(head_of(1 << 40)).await;
    let chunk = vec![0; 1 << 20];
    soon(async { while backend.0.write_all(&chunk).await.is_ok() {} }).await;
    rig.drained(&server.backend).await;
}

#[tokio::test]
async fn a_bulk_upload_goes_on_past_urgent_data() {
    let (rig, server) = Rig::serving(Some(AppProtocol::Tcp), patient()).await;
    let (mut client, half) = (rig.connect().await, noise(1, 1 << 20));
    let mut backend = server.accept().await;
    let upload = async {
        client.send(&half).await;
        let socket = client.0.get_ref();
        let urgent = || Ok(send(socket, b"!", SendFlags::OOB)?);
        socket.async_io(tokio::io::Interest::WRITABLE, urgent).await.unwrap();
        client.send(&half).await;
        client.0.shutdown().await.unwrap();
    };
    assert!(tokio::join!(upload, backend.rest()).1 == half.repeat(2));
}
