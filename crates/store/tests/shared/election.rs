//! Who leads, and what a former leader can still do.

use model::Millis;
use rollwright_store::*;
use serde_json::json;

use crate::relay::{ANSWERS, REQUESTS, Relay};
use crate::servers::{Site, base64, eventually, keys, put, txn, wait};

fn leader(election: &Election) -> Option<String> {
    election.leader().borrow().clone().map(|leader| leader.address)
}

#[test]
#[ignore = "needs etcd and S3"]
fn one_leads_at_a_time_and_neither_a_resignation_nor_a_restart_waits_for_the_lease() {
    let site = Site::new();
    let (mut first, second) = (site.imported().lead(1), site.stand(2));
    first.store.commit(&txn([put("a", "1")])).unwrap();
    let waiting = second.clone();
    let successor = std::thread::spawn(move || wait(waiting.won()));
    eventually("it hears who leads", || leader(&second).as_deref() == Some("m1:7420"));

    // The earlier process has heard nothing yet, or it may have: its writes fail either way.
    let mut restarted = site.lead(1);
    assert_eq!(first.store.commit(&txn([put("b", "late")])), Err(StoreError::Fenced));
    wait(first.tenure.lost());
    restarted.store.commit(&Txn::default()).unwrap();
    assert!(!successor.is_finished());

    wait(restarted.tenure.resign());
    let mut successor = successor.join().unwrap();
    assert_eq!(restarted.store.commit(&Txn::default()), Err(StoreError::Fenced));
    assert_eq!(keys(&mut *successor.store, ""), ["a"]);
    assert_eq!(leader(&second).as_deref(), Some("m2:7420"));
}

#[test]
#[ignore = "needs etcd and S3"]
fn etcd_itself_refuses_a_leader_that_has_not_heard_of_its_end() {
    let mut site = Site::new();
    site.imported();
    let (direct, relay) = (site.settings.etcd.clone(), Relay::to(site.etcd[0].port));
    for txn in [txn([put("late", "")]), Txn::default()] {
        site.settings.etcd.endpoints = vec![format!("http://127.0.0.1:{}", relay.port)];
        let mut old = site.lead(1);
        // Its watch is on the connection that stalls, and its write goes on to a new one.
        relay.hold(REQUESTS, true);
        relay.hold(ANSWERS, true);
        site.settings.etcd = direct.clone();
        site.etcd[0].ask("kv/deleterange", json!({"key": base64("/rollwright/leader")}));
        assert_eq!(old.store.commit(&txn), Err(StoreError::Fenced));
        let mut new = site.lead(2);
        assert_eq!(keys(&mut *new.store, ""), [""; 0]);
        wait(new.tenure.resign());
    }
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_leader_that_is_cut_off_steps_down_and_follows_its_successor_despite_a_compaction() {
    let mut site = Site::new();
    site.imported();
    let (other, relay) = (site.stand(2), Relay::to(site.etcd[0].port));
    site.settings.lease = Millis::seconds(2);
    site.settings.etcd.endpoints = vec![format!("http://127.0.0.1:{}", relay.port)];
    let election = site.stand(1);
    let old = wait(election.won());

    relay.close(true);
    relay.hold(REQUESTS, true);
    let mut new = wait(other.won());
    wait(old.tenure.lost());
    eventually("it says why", || election.problem().is_some() && leader(&election).is_none());
    let Version(revision) = new.store.commit(&txn([put("a", "")])).unwrap();
    assert!(site.etcd[0].ask("kv/compaction", json!({"revision": revision}))["error"].is_null());

    relay.close(false);
    eventually("it follows", || leader(&election).as_deref() == Some("m2:7420"));
    drop(new);
    wait(election.won()).store.commit(&txn([put("b", "")])).unwrap();
}

#[test]
#[ignore = "needs etcd and S3"]
fn nobody_leads_before_an_import_is_whole_and_none_replaces_what_was_led() {
    let site = Site::new();
    let is_refused = |owner| site.begin(owner).is_err_and(|error| error.to_string().contains("not empty"));
    let entry = |key: &str| Entry { key: key.into(), value: Vec::new(), version: Version(0) };
    let election = site.stand(1);
    let cut_off = site.begin("us").unwrap();
    eventually("it says why", || election.problem().is_some_and(|why| why.contains("holds no state")));
    assert!(is_refused("them"));

    site.begin("us").unwrap().finish(vec![entry("stale")]).unwrap();
    site.begin("us").unwrap().finish(vec![entry("fresh")]).unwrap();
    assert_eq!(cut_off.finish(vec![entry("late")]), Err(StoreError::Fenced));
    assert_eq!(keys(&mut *wait(election.won()).store, ""), ["fresh"]);
    assert!(is_refused("us"));

    site.etcd[0].set("/rollwright/format", "2");
    let newcomer = site.stand(2);
    eventually("it says why", || newcomer.problem().is_some_and(|why| why.contains("format version 2")));
}
