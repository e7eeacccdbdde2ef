//! Which side of a trial gets a request.

use std::os::fd::AsFd;

use judge::{Side, Verdict};
use model::canary::PreviewHeader;
use model::port::{AppProtocol, Listen};
use model::routes::{ProxyReply, ProxyRequest, Route};
use model::trial::{Split, Trial};
use rollwright_proxy::Settings;

use crate::rig::*;
use crate::trial_rig::*;
use crate::wire::*;

const PREVIEW: &str = "GET / HTTP/1.1\r\nHost: a\r\nX-Preview: token\r\n\r\n";

fn previewed(share: f64, value: Option<&str>) -> Trial {
    let mut trial = trial(share);
    trial.preview.header = Some(PreviewHeader { name: "x-preview".into(), value: value.map(Into::into) });
    trial
}

#[tokio::test]
async fn each_request_is_drawn_a_side_and_balanced_within_it() {
    let (rig, [first, new, second]) = (Rig::new(HTTP, patient()).await, [1, 2, 3].map(app));
    rig.split(&trial(0.2), &[&first.backend, &second.backend], &[&new.backend]).await;
    let answers = rig.answers(GET, 1_000).await;
    assert_share(&answers, '2', 0.2);
    assert!(answers.contains("22"), "they take turns: {answers}");
    assert!(count(&answers, '1').abs_diff(count(&answers, '3')) <= 1, "{answers}");
    assert_eq!(rig.errors_in(Side::Canary, count(&answers, '2')).await, 0);
    assert_eq!(rig.errors_in(Side::Baseline, 1_000 - count(&answers, '2')).await, 0);
}

#[tokio::test]
async fn a_share_is_cut_to_capacity() {
    let (rig, [first, new, second]) = (Rig::new(HTTP, patient()).await, [1, 2, 3].map(app));
    let all = Trial { capacity: 2, ..trial(1.0) };
    rig.split(&all, &[&first.backend, &second.backend], &[&new.backend]).await;
    assert_share(&rig.answers(GET, 300).await, '2', 0.5);
}

#[tokio::test]
async fn a_side_with_no_share_serves_only_when_the_other_cannot() {
    let (rig, [old, new]) = (Rig::new(HTTP, patient()).await, [1, 2].map(app));
    let (refuser, _socket) = refusing(3);
    for trial in [trial(0.0), Trial { split: Split::Withdrawn, ..trial(0.5) }] {
        rig.split(&trial, &[&old.backend], &[&new.backend]).await;
        assert_eq!(rig.answers(POST, 50).await, "1".repeat(50));
        rig.split(&trial, &[&refuser, &old.backend], &[&new.backend]).await;
        assert_eq!(rig.answers(POST, 50).await, "1".repeat(50));
        for baseline in [&[][..], &[&refuser]] {
            rig.split(&trial, baseline, &[&new.backend]).await;
            assert_eq!(rig.answers(POST, 50).await, "2".repeat(50));
        }
    }
    rig.split(&trial(1.0), &[&old.backend], &[&refuser]).await;
    assert_eq!(rig.answers(POST, 50).await, "1".repeat(50));
}

#[tokio::test]
async fn requests_with_no_choice_of_side_are_tallied_and_prove_nothing() {
    let (rig, new, trial) = (Rig::new(HTTP, patient()).await, App::saying(2, FAILING), trial(0.1));
    rig.split(&trial, &[], &[&new.backend]).await;
    rig.answers(GET, 200).await;
    assert_eq!(rig.errors_in(Side::Canary, 200).await, 200);
    let verdict = judge::verdict(&rig.evidence().await, &trial.judge);
    assert!(matches!(verdict, Verdict::NotEnoughEvidence(..)), "{verdict}");
}

#[tokio::test]
async fn tcp_connections_are_split_and_not_counted() {
    let (rig, [old, new]) = (Rig::new(Some(AppProtocol::Tcp), patient()).await, [1, 2].map(app));
    rig.split(&trial(0.2), &[&old.backend], &[&new.backend]).await;
    let mut answers = String::new();
    for _ in 0..300 {
        answers += &rig.answers(GET, 1).await;
    }
    assert_share(&answers, '2', 0.2);
    let evidence = rig.evidence().await;
    assert_eq!([Side::Baseline, Side::Canary].map(|side| evidence.tally(side).requests), [0, 0]);
}

#[tokio::test]
async fn the_preview_header_reaches_only_the_canary_and_is_not_counted() {
    let (rig, [old, new]) = (Rig::new(HTTP, patient()).await, [1, 2].map(app));
    let guess = PREVIEW.replace("token", "toke");
    rig.split(&previewed(0.0, Some("token")), &[&old.backend], &[&new.backend]).await;
    assert_eq!([rig.answers(PREVIEW, 3).await, rig.answers(&guess, 3).await], ["222", "111"]);
    rig.split(&previewed(0.0, None), &[&old.backend], &[&new.backend]).await;
    assert_eq!([rig.answers(&guess, 3).await, rig.answers(GET, 3).await], ["222", "111"]);
    assert_eq!([rig.errors_in(Side::Baseline, 6).await, rig.errors_in(Side::Canary, 0).await], [0, 0]);
    rig.route(&[&old.backend]).await;
    assert_eq!(rig.answers(PREVIEW, 1).await, "1");
}

#[tokio::test]
async fn a_preview_waits_for_a_canary_and_then_gets_503() {
    let (rig, [old, new], trial) = (Rig::new(HTTP, patient()).await, [1, 2].map(app), previewed(0.0, None));
    rig.split(&trial, &[&old.backend], &[]).await;
    let mut client = rig.send(PREVIEW).await;
    stays_pending(client.has_more()).await;
    rig.split(&trial, &[&old.backend], &[&new.backend]).await;
    assert_eq!(client.message().await.body, "2");

    let (rig, (refuser, _socket)) =
        (Rig::new(HTTP, Settings { hold: SHORT, ..patient() }).await, refusing(3));
    rig.split(&trial, &[&old.backend], &[&refuser]).await;
    assert_eq!(rig.connect().await.call(PREVIEW).await.status(), 503);
}

#[tokio::test]
async fn all_ports_of_a_trial_are_counted_together_but_for_its_preview() {
    let (rig, [old, new], trial) = (Rig::without_proxy(HTTP), [1, 2].map(app), trial(0.0));
    let mut proxy = rig.start("1", patient()).await;
    let route = rig.route_of(&trial, &[&old.backend], &[&new.backend]);
    let (mut routes, mut clients) = (vec![route.clone()], vec![rig.connect().await]);
    for is_preview in [false, true] {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap();
        let listen = Listen { ip: Some(address.ip()), port: address.port() };
        proxy.channel.send_with(&ProxyRequest::AddListener(listen), Some(socket.as_fd())).await.unwrap();
        assert_eq!(proxy.channel.receive().await.unwrap(), Some(ProxyReply::Done));
        routes.push(Route { listen, is_preview, ..route.clone() });
        clients.push(Wire::connect(address).await);
    }
    rig.proxies.publish(routes).await.unwrap();
    for (client, answer) in clients.iter_mut().zip(["1", "1", "2"]) {
        assert_eq!(client.call(GET).await.body, answer);
    }
    assert_eq!([rig.errors_in(Side::Baseline, 2).await, rig.errors_in(Side::Canary, 0).await], [0, 0]);
    assert_eq!(rig.proxies.inquire().await.findings.len(), 1);
}
