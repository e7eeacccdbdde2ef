//! What counts against a side of a trial.

use std::time::Duration;

use judge::Side;
use model::trial::Trial;
use rollwright_proxy::Settings;

use crate::rig::*;
use crate::trial_rig::*;
use crate::wire::*;

const HALF_A_POST: &str = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nhi";
const CHUNKED: &str =
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: grpc-status\r\n\r\n1\r\na\r\n";

async fn on_trial(trial: &Trial, settings: Settings) -> (Rig, Server) {
    let (rig, server) = (Rig::new(HTTP, settings).await, Server::new(2));
    rig.split(trial, &[], &[&server.backend]).await;
    (rig, server)
}

#[tokio::test]
async fn a_fault_of_the_server_is_bad_and_no_other_answer_is() {
    let empty = |head| format!("HTTP/1.1 {head}\r\nContent-Length: 0\r\n\r\n");
    let answers = [
        (empty("200 OK"), 0),
        (empty("404 Not Found"), 0),
        (empty("429 Too Many Requests"), 0),
        (empty("503 Service Unavailable"), 1),
        (empty("200 OK\r\nGrpc-Status: 5"), 0),
        (empty("200 OK\r\nGrpc-Status: 14"), 1),
        (format!("{CHUNKED}0\r\nGrpc-Status: 0\r\n\r\n"), 0),
        (format!("{CHUNKED}0\r\nGrpc-Status: 13\r\n\r\n"), 1),
        (CHUNKED.into(), 1),
        ("nonsense\r\n\r\n".into(), 1),
        (String::new(), 1),
    ];
    for (answer, errors) in answers {
        let (rig, server) = on_trial(&trial(0.5), patient()).await;
        let _client = rig.send(GET).await;
        let mut backend = server.accept().await;
        backend.message().await;
        backend.send(&answer).await;
        drop(backend);
        assert_eq!(rig.errors_in(Side::Canary, 1).await, errors, "{answer}");
    }
}

#[tokio::test]
async fn a_500_and_an_upgrade_count_before_they_end() {
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    let exchanges = [
        (GET.to_owned(), "HTTP/1.1 500 Oops\r\nContent-Length: 9\r\n\r\n".to_owned(), 1),
        (format!("GET / HTTP/1.1\r\nHost: a\r\n{upgrade}"), format!("HTTP/1.1 101 Go\r\n{upgrade}"), 0),
    ];
    for (request, answer, errors) in exchanges {
        let (rig, server) = on_trial(&trial(0.5), patient()).await;
        let _client = rig.send(request).await;
        let mut backend = server.accept().await;
        backend.message().await;
        backend.send(answer).await;
        assert_eq!(rig.errors_in(Side::Canary, 1).await, errors);
    }
}

#[tokio::test]
async fn a_timeout_is_bad_unless_the_instance_was_waiting_for_the_client() {
    for (request, errors) in [(GET, 1), (POST, 1), (HALF_A_POST, 0)] {
        let (rig, _server) = on_trial(&trial(0.5), Settings { response: SHORT, ..patient() }).await;
        assert_eq!(rig.connect().await.call(request).await.status(), 504);
        assert_eq!(rig.errors_in(Side::Canary, 1).await, errors, "{request}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_or_sends_nonsense_is_not_held_against_the_instance() {
    let chunked = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n";
    for answer in ["", CHUNKED] {
        for (request, nonsense) in [(GET, None), (HALF_A_POST, None), (chunked, Some("zz\r\n"))] {
            let (rig, server) = on_trial(&trial(0.5), patient()).await;
            let mut client = Some(rig.send(request).await);
            let mut backend = server.accept().await;
            backend.until("\r\n\r\n").await;
            if !answer.is_empty() {
                backend.send(answer).await;
                client.as_mut().unwrap().until("\r\na\r\n").await;
            }
            match nonsense {
                Some(nonsense) => client.as_mut().unwrap().send(nonsense).await,
                None => client = None,
            }
            backend.rest().await;
            drop(backend);
            assert_eq!(rig.errors_in(Side::Canary, 1).await, 0, "{request} {answer}");
            drop(client);
        }
    }
}

#[tokio::test]
async fn a_stream_that_outlasts_the_drain_is_no_fault() {
    let (rig, server) = on_trial(&trial(0.5), patient()).await;
    let mut client = rig.send(GET).await;
    let mut backend = server.accept().await;
    backend.message().await;
    backend.send(CHUNKED).await;
    client.until("\r\na\r\n").await;
    rig.split(&trial(0.5), &[], &[]).await;
    drop(backend);
    assert_eq!(rig.errors_in(Side::Canary, 1).await, 0);
}

#[tokio::test]
async fn an_idle_connection_that_closes_is_no_fault_and_its_request_counts_once() {
    let (rig, server) = on_trial(&trial(0.5), patient()).await;
    let mut client = rig.send(GET).await;
    let mut pooled = server.accept().await;
    pooled.answer("").await;
    client.message().await;
    for (requests, answer, errors) in [(2, "HTTP/1.1 204 Fine\r\n\r\n", 0), (3, FAILING, 1)] {
        client.send(GET).await;
        pooled.message().await;
        drop(pooled);
        pooled = server.accept().await;
        pooled.message().await;
        pooled.send(answer).await;
        client.message().await;
        assert_eq!(rig.errors_in(Side::Canary, requests).await, errors);
    }
}

#[tokio::test]
async fn a_refused_request_is_bad_for_its_first_choice_and_served_by_the_other() {
    let (rig, old, (refuser, _socket)) = (Rig::new(HTTP, patient()).await, app(1), refusing(2));
    rig.split(&trial(1.0), &[&old.backend], &[&refuser]).await;
    assert_eq!(rig.answers(POST, 1).await, "1");
    assert_eq!([rig.errors_in(Side::Canary, 1).await, rig.errors_in(Side::Baseline, 0).await], [1, 0]);
}

#[tokio::test]
async fn a_slow_upload_is_not_the_instances_slowness_but_a_slow_answer_is() {
    const LIMIT: Duration = Duration::from_secs(1);
    let mut trial = trial(0.5);
    (trial.judge.slow_after_ms, trial.judge.warm_up_ms) = (Some(LIMIT.as_millis() as u64), 0);
    let (rig, server) = on_trial(&trial, patient()).await;
    let mut uploader = rig.send(HALF_A_POST).await;
    let mut reader = server.accept().await;
    let _waiter = rig.send(POST).await;
    // Once this one is past the limit, so is the upload, which began before it.
    soon(async {
        while rig.evidence().await.tally(Side::Canary).slow == 0 {
            tokio::time::sleep(SHORT).await;
        }
    })
    .await;
    uploader.send("ho").await;
    reader.answer("").await;
    assert_eq!(rig.errors_in(Side::Canary, 2).await, 0);
    assert_eq!(rig.evidence().await.tally(Side::Canary).slow, 1);
}
