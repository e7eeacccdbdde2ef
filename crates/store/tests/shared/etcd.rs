//! The client, against an etcd that fails, asks for credentials or fills up.

use std::fs;
use std::time::Duration;

use model::Millis;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rollwright_store::*;
use rustix::process::Signal;
use serde_json::json;

use crate::relay::{ANSWERS, REQUESTS, Relay};
use crate::servers::{Server, Site, base64, eventually, keys, put, txn};

fn creation(key: &str) -> Txn {
    Txn { compares: vec![Compare { key: key.into(), version: None }], ops: vec![put(key, "")] }
}

#[track_caller]
fn assert_refused(site: &Site, why: &str) {
    let error = site.begin("us").err().expect("it was let in").to_string();
    assert!(error.contains(why) && !error.contains("horse"), "{error}");
}

#[test]
#[ignore = "needs etcd and S3"]
fn work_goes_on_when_the_member_in_use_is_frozen_and_when_the_next_is_killed() {
    let site = Site::on(Server::etcd(3, "http", &[]));
    let mut term = site.imported().lead(1);
    // On a slow machine etcd's own election may outlast a call.
    let mut create = |key| {
        eventually("it is stored", || match term.store.commit(&creation(key)) {
            Err(StoreError::Unavailable { .. }) => keys(&mut *term.store, key) == [key],
            answer => answer.map(|_| true).unwrap(),
        });
    };
    site.etcd[0].signal(Signal::STOP);
    create("a");
    site.etcd[0].signal(Signal::CONT);
    site.etcd[1].signal(Signal::KILL);
    create("b");
    assert_eq!(keys(&mut *term.store, ""), ["a", "b"]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_write_whose_answer_is_lost_counts_once() {
    let mut site = Site::new();
    let relay = Relay::to(site.etcd[0].port);
    site.settings.etcd.endpoints = vec![format!("http://127.0.0.1:{}", relay.port)];
    let mut term = site.imported().lead(1);
    let writes = |key: &str| {
        let found = site.etcd[0].ask("kv/range", json!({"key": base64(&format!("/rollwright/data/{key}"))}));
        found["kvs"][0]["version"].clone()
    };
    for (key, txn) in [("a", creation("a")), ("b", txn([put("b", "")]))] {
        relay.hold(ANSWERS, true);
        let version = term.store.commit(&txn).unwrap();
        assert_eq!((writes(key), term.store.range(key).unwrap()[0].version), (json!("1"), version));
    }
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_write_that_was_given_up_cannot_land_after_the_next_read() {
    let mut site = Site::new();
    let relay = Relay::to(site.etcd[0].port);
    site.settings.etcd.endpoints = vec![format!("http://127.0.0.1:{}", relay.port)];
    let mut term = site.imported().lead(1);
    let head = || site.etcd[0].ask("kv/range", json!({"key": base64("/rollwright/commit")}))["kvs"].clone();
    let before = head();
    relay.close(true);
    relay.hold(REQUESTS, true);
    assert!(matches!(term.store.commit(&creation("late")), Err(StoreError::Unavailable { .. })));

    relay.close(false);
    assert_eq!(keys(&mut *term.store, ""), [""; 0]);
    assert_ne!(head(), before, "the late write would still pass its compares");
    relay.hold(REQUESTS, false);
    term.store.commit(&creation("next")).unwrap();
    assert_eq!(keys(&mut *term.store, ""), ["next"]);
}

/// A CA's certificate, and a certificate of it for the loopback address with its key.
fn certificates(name: &str) -> (String, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, name);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    (authority.pem(), own.pem() + &key.serialize_pem())
}

#[test]
#[ignore = "needs etcd and S3"]
fn both_ends_of_tls_must_be_trusted() {
    let (folder, (ca, own), (other_ca, other)) =
        (tempfile::tempdir().unwrap(), certificates("a"), certificates("b"));
    let files = [("trusted-ca-file", &ca), ("cert-file", &own), ("key-file", &own)].map(|(flag, pem)| {
        fs::write(folder.path().join(flag), pem).unwrap();
        format!("--{flag}={}", folder.path().join(flag).display())
    });
    let mut site = Site::on(Server::etcd(1, "https", &[&files[..], &["--client-cert-auth".into()]].concat()));
    (site.settings.etcd.ca, site.settings.etcd.identity) = (Some(other_ca), Some(Hidden(own.clone())));
    assert_refused(&site, "is not https");
    site.settings.etcd.endpoints = vec![format!("https://127.0.0.1:{}", site.etcd[0].port)];
    assert_refused(&site, "UnknownIssuer");
    site.settings.etcd.ca = Some(ca);
    for identity in [None, Some(Hidden(other))] {
        site.settings.etcd.identity = identity;
        assert_refused(&site, "certificate");
    }
    site.settings.etcd.identity = Some(Hidden(own));
    site.imported().lead(1).store.commit(&creation("a")).unwrap();
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_user_needs_rights_only_on_the_prefix_and_logs_in_again_when_its_token_runs_out() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    fs::write(&path, "signs the tokens").unwrap();
    let tokens = format!("--auth-token=jwt,priv-key={},sign-method=HS256,ttl=2s", path.display());
    let mut site = Site::on(Server::etcd(1, "http", &[tokens]));
    let rights =
        json!({"permType": "READWRITE", "key": base64("/rollwright/"), "range_end": base64("/rollwright0")});
    for (path, request) in [
        ("user/add", json!({"name": "root", "password": "root"})),
        ("user/grant", json!({"user": "root", "role": "root"})),
        ("user/add", json!({"name": "app", "password": "correct horse"})),
        ("role/add", json!({"name": "app"})),
        ("role/grant", json!({"name": "app", "perm": rights})),
        ("user/grant", json!({"user": "app", "role": "app"})),
        ("enable", json!({})),
    ] {
        let answer = site.etcd[0].ask(&format!("auth/{path}"), request);
        assert!(answer["error"].is_null(), "{path}: {answer}");
    }
    assert_refused(&site, "asks for a user");
    (site.settings.etcd.user, site.settings.etcd.password) =
        (Some("app".into()), Hidden("wrong horse".into()));
    assert_refused(&site, "authentication failed");
    (site.settings.etcd.password, site.settings.etcd.prefix) =
        (Hidden("correct horse".into()), "/other".into());
    assert_refused(&site, "permission denied");
    site.settings.etcd.prefix = "/rollwright".into();
    let mut term = site.imported().lead(1);
    // A token's age is the condition.
    std::thread::sleep(Duration::from_secs(3));
    term.store.commit(&creation("a")).unwrap();
    assert!(!format!("{:?}", site.settings).contains("horse"));
}

#[test]
#[ignore = "needs etcd and S3"]
fn history_is_compacted_only_while_etcd_is_ours_alone() {
    let mut site = Site::new();
    site.settings.etcd.history = Millis(20);
    site.imported();
    let (etcd, theirs) = (&site.etcd[0], base64("/rollwright2/key"));
    let is_kept = |Version(revision)| {
        etcd.ask("kv/range", json!({"key": theirs, "revision": revision}))["error"].is_null()
    };
    etcd.set("/rollwright2/key", "theirs");
    let mut term = site.lead(1);
    let first = term.store.commit(&creation("a")).unwrap();
    for _ in 0..20 {
        term.store.commit(&txn([put("b", "")])).unwrap();
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(is_kept(first));
    etcd.ask("kv/deleterange", json!({"key": theirs}));
    eventually("it is compacted", || !is_kept(first));
    assert_eq!(keys(&mut *term.store, ""), ["a", "b"]);
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_full_etcd_is_named_as_such() {
    let site = Site::on(Server::etcd(1, "http", &["--quota-backend-bytes=1000000".into()]));
    let mut term = site.imported().lead(1);
    let error = term.store.commit(&txn([put("a", &"x".repeat(1_100_000))])).unwrap_err();
    assert!(matches!(&error, StoreError::Refused { cause } if cause.contains("quota")), "{error}");
}

#[test]
fn bad_settings_are_refused_without_being_repeated() {
    let good = json!({
        "etcd": {"endpoints": ["http://127.0.0.1:1"], "prefix": "a"},
        "s3": {"url": "http://127.0.0.1:1/b", "region": "r", "access_key": "k", "secret_key": "s"},
        "lease": 2000,
    });
    let check = |settings| serde_json::from_value::<SharedSettings>(settings).unwrap().check();
    check(good.clone()).unwrap();
    for (field, value, why) in [
        ("/lease", json!(1000), "lease"),
        ("/lease", json!(2500), "whole seconds"),
        ("/etcd/endpoints", json!([]), "no etcd endpoint"),
        ("/etcd/endpoints", json!(["127.0.0.1:1"]), "http://HOST:PORT"),
        ("/etcd/endpoints", json!(["http://127.0.0.1:99999"]), "http://HOST:PORT"),
        ("/etcd/endpoints", json!(["http://me:horse@127.0.0.1:1"]), "password"),
        ("/etcd/endpoints", json!(["http://127.0.0.1:1/keys"]), "no path"),
        ("/etcd/prefix", json!("/"), "prefix"),
        ("/s3/url", json!("s3://bucket"), "http://HOST:PORT"),
        ("/s3/url", json!("http://127.0.0.1:1"), "/BUCKET"),
        ("/s3/url", json!("http://127.0.0.1:1/a/../b"), "/BUCKET"),
        ("/s3/region", json!(""), "region"),
    ] {
        let mut bad = good.clone();
        *bad.pointer_mut(field).unwrap() = value;
        let error = check(bad).unwrap_err().to_string();
        assert!(error.contains(why) && !error.contains("horse"), "{field}: {error}");
    }
}
