//! `webhook`: what receivers are told, and that none of them can hold anything up.

use std::fs;
use std::net::Ipv4Addr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use model::webhook::{WebhookAttempt, WebhookSummary};
use rustls::pki_types::PrivateKeyDer;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::{Call, Port, Receiver, Running, Sandbox, Service, wait_for};

const KEY: &[u8; 32] = b"a signing key of thirty-two byte";

fn web(version: &str) -> Service {
    Service::web(version).slow_to_restart()
}

#[track_caller]
fn add(sandbox: &Sandbox, name: &str, receiver: &Receiver, flags: &str) {
    sandbox.run(&format!("webhook add {name} {} {flags}", receiver.url())).exits(0);
}

#[track_caller]
fn listed(sandbox: &Sandbox, name: &str, matches: impl Fn(&WebhookSummary) -> bool) -> WebhookSummary {
    wait_for(&format!("`webhook ls` to agree on {name}"), || {
        let all: Vec<WebhookSummary> = sandbox.run("webhook ls --format json").exits(0).json();
        all.into_iter().find(|one| one.name.as_str() == name).filter(&matches)
    })
}

/// HMAC by its definition, and not by the crate that signs.
fn is_signed(call: &Call) -> bool {
    let padded =
        |pad: u8| Sha256::new_with_prefix(Vec::from_iter((0..64).map(|at| KEY.get(at).unwrap_or(&0) ^ pad)));
    let content =
        format!("{}.{}.{}", call.headers["webhook-id"], call.headers["webhook-timestamp"], call.body);
    let mac = padded(0x5c).chain_update(padded(0x36).chain_update(content).finalize()).finalize();
    call.headers["webhook-signature"] == format!("v1,{}", BASE64_STANDARD.encode(mac))
}

#[test]
fn every_turn_of_a_rollout_is_told_in_order_to_those_who_asked_for_it() {
    let (sandbox, [all, outcomes, others]) =
        (Sandbox::new(), [(); 3].map(|()| Receiver::answering("200 OK")));
    add(&sandbox, "outcomes", &outcomes, "--stack shop --on ended,paused");
    add(&sandbox, "others", &others, "--stack blog");
    sandbox.up([web("v1")]).exits(0);
    sandbox.up([web("v2").steps(json!([{"hold": true}]))]).exits(5);
    // It hears only of what follows, and no rollback takes it away.
    add(&sandbox, "all", &all, "");
    sandbox.run("promote").exits(0);
    sandbox.run("rollback").exits(0);
    sandbox.up([web("v3").app("EXIT", 7)]).exits(3);
    sandbox.up([web("v4").app("EXIT", 7).update("failure_action", "pause")]).exits(4);
    sandbox.up([web("v5").steps(json!([{"hold": true}]))]).exits(5);
    sandbox.run("down").exits(0);
    sandbox.up([web("v6").app("EXIT", 7)]).exits(4);

    let story = "2 resumed,2 succeeded,3 started,3 succeeded,4 started,4 rolling_back,4 rolled_back,\
        5 started,5 paused,5 superseded,6 started,6 held,6 aborted,1 started,1 failed";
    let endings =
        "1 succeeded,2 succeeded,3 succeeded,4 rolled_back,5 paused,5 superseded,6 aborted,1 failed";
    for (receiver, story) in [(&all, story), (&outcomes, endings)] {
        let labels: Vec<_> = story.split(',').map(|turn| format!("shop {turn}")).collect();
        receiver.is_told(&labels.iter().map(String::as_str).collect::<Vec<_>>());
    }
    assert_eq!(listed(&sandbox, "all", |all| all.pending == 0).delivered, 15);
    assert!(others.calls().is_empty() && listed(&sandbox, "others", |_| true).pending == 0);

    let told = |label| all.calls().into_iter().find(|call| call.label() == label).unwrap();
    let (call, held) = (told("shop 4 rolled_back"), told("shop 6 held").json());
    let (body, reason) = (call.json(), call.json()["rollout"]["reason"].as_str().unwrap().to_owned());
    assert!(reason.contains("web.1 exited with code 7"), "{body}");
    let expected = json!({
        "id": call.headers["webhook-id"],
        "event": "rollout.rolled_back",
        "timestamp": serde_json::from_value::<model::Timestamp>(body["timestamp"].clone()).unwrap(),
        "stack": "shop",
        "rollout": {
            "id": 4, "kind": "update", "from": 1, "to": 3, "state": "rolled_back",
            "reason": reason, "exit_code": 3, "awaits": [],
        },
        "text": format!("`shop`: rollout 4 failed and was rolled back to revision 1: `{reason}`"),
    });
    assert_eq!((body, call.headers["content-type"].as_str()), (expected, "application/json"));
    assert_eq!((&held["rollout"]["exit_code"], &held["rollout"]["awaits"]), (&json!(5), &json!(["web"])));
}

#[test]
fn a_receiver_that_hangs_holds_nothing_up_and_misses_nothing() {
    let (sandbox, hung, quick) = (Sandbox::new(), Receiver::holding(), Receiver::answering("204 No Content"));
    let (closed, story) =
        (Port::reserve(), ["shop 1 started", "shop 1 succeeded", "shop 2 started", "shop 2 held"]);
    add(&sandbox, "hung", &hung, "");
    add(&sandbox, "quick", &quick, "");
    sandbox.run(&format!("webhook add closed http://127.0.0.1:{}/", closed.number)).exits(0);
    sandbox.up([web("v1")]).exits(0);
    sandbox.define([web("v2")]);
    sandbox.run("up --paused").exits(5);
    quick.is_told(&story);
    hung.is_told(&story[..1]);
    listed(&sandbox, "closed", |closed| closed.failed_attempts > 0);
    sandbox.run("webhook ls").exits(0).says("Connection refused");

    // Each new daemon sends the first again, and makes no news of the rollout that it finds.
    sandbox.kill_daemon();
    hung.wait_for_calls(2);
    sandbox.run("resume").exits(0);
    sandbox.run("down").exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
    assert_eq!(hung.labels(), story[..1]);

    sandbox.run("daemon start").exits(0);
    assert_eq!(listed(&sandbox, "hung", |_| true).pending, 6);
    hung.answer("200 OK");
    let story = [&story[..], &["shop 2 resumed", "shop 2 succeeded"]].concat();
    hung.is_told(&story);
    quick.is_told(&story);
    let done = listed(&sandbox, "hung", |hung| hung.pending == 0);
    assert_eq!((done.delivered, done.dropped), (6, 0));

    // A corrected URL gets what the wrong one missed.
    let late = Receiver::answering("200 OK");
    add(&sandbox, "closed", &late, "--replace");
    late.is_told(&story);
}

#[test]
fn failures_are_tried_again_and_giving_up_shows() {
    let (sandbox, elsewhere) = (Sandbox::new(), Receiver::answering("200 OK"));
    let moved = Receiver::answering(&format!("307 Temporary Redirect\r\nLocation: {}", elsewhere.url()));
    let (busy, gone) = (Receiver::answering("503 Service Unavailable"), Receiver::answering("410 Gone"));
    add(&sandbox, "moved", &moved, "");
    add(&sandbox, "busy", &busy, "");
    add(&sandbox, "gone", &gone, "--on started");
    sandbox.up([web("v1")]).exits(0);
    busy.wait_for_calls(2);
    assert_eq!(busy.labels(), ["shop 1 started"]);
    busy.answer("200 OK");
    busy.is_told(&["shop 1 started", "shop 1 succeeded"]);

    let given_up = listed(&sandbox, "gone", |gone| gone.dropped == 1);
    assert_eq!((given_up.pending, given_up.delivered, given_up.failed_attempts), (0, 0, 3));
    sandbox.run("webhook ls").exits(0).says("410 Gone").says("307 Temporary Redirect, which is not followed");
    sandbox.run("webhook test gone").exits(4).says("410 Gone");
    sandbox.run("webhook rm moved").exits(0).says("2 events");
    assert_eq!(sandbox.run("webhook ls -q").exits(0).stdout, "busy\ngone\n");
    assert!(elsewhere.calls().is_empty());
    sandbox.run("daemon stop").exits(0);
    let log = fs::read_to_string(sandbox.data.own_log("daemon")).unwrap();
    assert!(log.contains("webhook gone: gave up msg_") && !log.contains("/hook"), "{log}");
}

#[test]
fn its_secrets_reach_only_a_trusted_receiver_and_come_back_with_a_backup() {
    let certified = |host: &str| rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let own = certified("127.0.0.1");
    let config = rustls::ServerConfig::builder_with_provider(tls::provider());
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let receiver = Receiver::holding_at(Ipv4Addr::LOCALHOST, Some(Arc::new(config)));
    receiver.answer("200 OK");

    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("SSL_CERT_FILE", sandbox.project.join("roots.pem").display().to_string());
    sandbox.write("roots.pem", &certified("another.example").cert.pem());
    let secret = BASE64_STANDARD.encode(KEY);
    sandbox.write("key", &format!("whsec_{secret}\n"));
    sandbox.write("headers", "Authorization: Bearer hush-header\n\nX-Team: a: b\r\n");
    let add = "webhook add chat - --signing-secret-file key --headers-file headers";
    let url = format!("https://{}/hush-path?key=hush-query\n", receiver.address);
    let added = Running::with_input(&mut sandbox.command(&Vec::from_iter(add.split(' '))), &url).finish();
    added.exits(0).says("signed").never_says("hush");
    sandbox.run("webhook test chat").exits(4).says("invalid peer certificate").never_says("hush");
    assert!(receiver.calls().is_empty());

    sandbox.up([web("v1")]).exits(0);
    sandbox.run("down").exits(0);
    for line in ["webhook ls", "webhook ls --format json"] {
        sandbox.run(line).exits(0).says("chat").never_says("hush").never_says(&secret);
    }
    sandbox.run("cluster backup saved").exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
    let mut search = sandbox.command_of("grep", &["-rlF", "-e", "hush", "-e", &secret, "saved"]);
    Running::start(search.arg(sandbox.data.root())).finish().exits(1);

    fs::rename(sandbox.data.root(), sandbox.root.join("lost")).unwrap();
    sandbox.write("roots.pem", &own.cert.pem());
    sandbox.run("cluster restore saved").exits(0);
    receiver.is_told(&["shop 1 started", "shop 1 succeeded"]);
    let attempt: WebhookAttempt = sandbox.run("webhook test chat --format json").exits(0).json();
    let calls = receiver.calls();
    let test = calls.last().unwrap().json();
    assert_eq!((&test["id"], &test["event"]), (&json!(attempt.id), &json!("webhook.test")));
    for call in calls {
        assert_eq!(call.line, "POST /hush-path?key=hush-query HTTP/1.1");
        assert_eq!([&call.headers["authorization"], &call.headers["x-team"]], ["Bearer hush-header", "a: b"]);
        assert!(is_signed(&call), "{call:?}");
    }
}

#[test]
fn bad_input_is_refused_without_being_repeated() {
    let (sandbox, receiver) = (Sandbox::new(), Receiver::holding());
    assert_eq!(sandbox.run("webhook ls --format json").exits(0).stdout.trim(), "[]");
    sandbox.run("webhook rm chat").exits(2).says("no webhook chat");
    assert!(sandbox.processes().is_empty());
    let (url, address) = (receiver.url(), receiver.address);
    for (content, words, why) in [
        ("", format!("ftp://{address}/hush"), "`http://` or `https://`"),
        ("", format!("http://me:hush@{address}/"), "`Authorization` header"),
        ("", "http://127.0.0.1:70000/hush".to_owned(), "host or port"),
        ("", format!("{url}#hush"), "fragment"),
        (&format!("{url}\nhush"), "--url-file given".to_owned(), "path is not valid"),
        ("\n", "--url-file given".to_owned(), "empty"),
        ("", "- --headers-file -".to_owned(), "only one"),
        ("", format!("{url} -p shop"), "`--stack shop`"),
        ("", format!("{url} --on finished"), "rolled_back"),
        ("", format!("{url} --signing-secret-file whsec_hush"), "No such file"),
        ("whsec_hush", format!("{url} --signing-secret-file given"), "24 to 64 bytes"),
        ("A: b\nBearer hush", format!("{url} --headers-file given"), "line 2"),
        ("A: b\na: hush", format!("{url} --headers-file given"), "repeats"),
        ("Bearer hush: b", format!("{url} --headers-file given"), "its name"),
        ("A: hush\u{7}", format!("{url} --headers-file given"), "the header A"),
        ("Host: hush", format!("{url} --headers-file given"), "HTTP itself"),
        ("Webhook-Id: hush", format!("{url} --headers-file given"), "sets it itself"),
    ] {
        sandbox.write("given", content);
        sandbox.run(&format!("webhook add chat {words}")).exits(2).says(why).never_says("hush");
    }
    sandbox.run("webhook test chat").exits(2).says("no webhook chat");
    (1..=16).for_each(|number| add(&sandbox, &format!("w{number}"), &receiver, ""));
    sandbox.run(&format!("webhook add w1 {url}")).exits(2).says("--replace");
    sandbox.run(&format!("webhook add w17 {url}")).exits(2).says("16 webhooks at most");
    add(&sandbox, "w1", &receiver, "--replace --on ended");
    assert_eq!(listed(&sandbox, "w1", |_| true).events.len(), 5);
}
