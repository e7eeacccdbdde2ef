//! A store that cannot be trusted is refused, left as it is, and stops no workload.

use std::fs;
use std::path::PathBuf;

use ipc::DataDir;

use crate::harness::{Load, Sandbox, Service};

/// Where SQLite's header keeps `user_version`.
const FORMAT_VERSION: std::ops::Range<usize> = 60..64;

/// The store with its write-ahead log folded in, so that the one file holds everything.
fn at_rest(path: &std::path::Path) -> Vec<u8> {
    drop(store::SqliteStore::open(path).unwrap());
    fs::read(path).unwrap()
}

fn survives(store: fn(&DataDir) -> PathBuf, harm: fn(&mut Vec<u8>), complaint: &str) {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    sandbox.up([Service::web("v2").replicas(2)]).exits(0);
    let (before, history) = (sandbox.settles_on(&["web.1=v2", "web.2=v2"]), sandbox.history());
    let (load, path) = (Load::start(&sandbox), store(&sandbox.data));
    sandbox.run("daemon stop").exits(0);
    let sound = at_rest(&path);
    let mut harmed = sound.clone();
    harm(&mut harmed);
    fs::write(&path, &harmed).unwrap();

    sandbox.define([Service::web("v3").replicas(2)]);
    for command in ["daemon start", "up", "down"] {
        sandbox.run(command).exits(1).says(complaint).says(path.to_str().unwrap());
    }
    assert!(fs::read(&path).unwrap() == harmed, "the refused store was changed");
    load.flows();

    fs::write(&path, sound).unwrap();
    sandbox.run("daemon start").exits(0);
    sandbox.wait_for_true_status();
    assert_eq!((sandbox.alive(), sandbox.history().revisions), (before, history.revisions));
    sandbox.run("rollback").exits(0);
    sandbox.settles_on(&["web.1=v1", "web.2=v1"]);
    load.finish();
}

#[test]
fn a_store_with_overwritten_pages_is_refused() {
    survives(DataDir::manager_store, |bytes| bytes[4096..].fill(0x5a), "damaged");
}

#[test]
fn a_store_that_was_emptied_is_not_taken_for_a_new_one() {
    survives(DataDir::manager_store, Vec::clear, "damaged");
}

#[test]
fn an_agent_store_that_was_cut_short_is_refused() {
    survives(DataDir::agent_store, |bytes| bytes.truncate(5000), "damaged");
}

#[test]
fn a_store_records_its_format_and_a_newer_one_is_refused() {
    let raise = |bytes: &mut Vec<u8>| {
        assert_eq!(bytes[FORMAT_VERSION], store::FORMAT.to_be_bytes());
        bytes[FORMAT_VERSION].copy_from_slice(&(store::FORMAT + 1).to_be_bytes());
    };
    survives(DataDir::manager_store, raise, "newer format");
}

/// Moves stores away, as the complaint about a damaged one suggests. Then checks that the daemon starts
/// and disturbs nothing, and that the stack can still be taken down and deployed again.
fn survives_losing(stores: &[fn(&DataDir) -> PathBuf], meanwhile: fn(&Sandbox)) {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    sandbox.run("daemon stop").exits(0);
    for path in stores.iter().map(|store| store(&sandbox.data)) {
        at_rest(&path);
        fs::remove_file(path).unwrap();
    }
    meanwhile(&sandbox);
    load.finish();
    assert_eq!(sandbox.alive(), before);
    sandbox.run("down").exits(0);
    assert_eq!(sandbox.alive(), []);
    sandbox.up([Service::web("v2")]).exits(0);
    assert_eq!(sandbox.get("/"), "v2");
}

#[test]
fn without_the_manager_s_store_nothing_is_stopped_until_a_person_says_down() {
    survives_losing(&[DataDir::manager_store], |sandbox| {
        sandbox.up([Service::web("v2")]).exits(2).says("lost").says("down");
    });
}

#[test]
fn without_either_store_nothing_is_stopped_until_a_person_says_down() {
    let stores = [DataDir::manager_store, DataDir::agent_store];
    survives_losing(&stores, |sandbox| _ = sandbox.run("daemon start").exits(0));
    survives_losing(&stores, |_| ());
}

#[test]
fn without_the_agent_s_store_no_instance_is_leaked() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    sandbox.run("daemon stop").exits(0);
    at_rest(&sandbox.data.agent_store());
    fs::remove_file(sandbox.data.agent_store()).unwrap();
    sandbox.up([Service::web("v2").replicas(2)]).exits(0);
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
    assert_eq!(sandbox.get("/"), "v2");
}

#[test]
fn losing_only_the_agent_s_store_stops_no_workload() {
    survives_losing(&[DataDir::agent_store], |sandbox| {
        sandbox.run("daemon start").exits(0);
        // A plan is answered only after the agent has taken in every assignment.
        sandbox.run("plan").exits(0);
        sandbox.run("status").exits(0).says("no record");
    });
}

#[test]
fn restoring_an_older_copy_of_both_stores_replaces_nothing_until_a_person_says_up() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let stores = [sandbox.data.manager_store(), sandbox.data.agent_store()];
    let at_stop = || {
        sandbox.run("daemon stop").exits(0);
        stores.each_ref().map(|store| at_rest(store))
    };
    let copies = at_stop();
    sandbox.up([Service::web("v2").replicas(2)]).exits(0);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    at_stop();
    for (store, copy) in stores.iter().zip(copies) {
        fs::write(store, copy).unwrap();
        let _ = fs::remove_file(format!("{}-mark", store.display()));
    }
    sandbox.run("daemon start").exits(0);
    sandbox.run("plan").exits(0);
    sandbox.run("status").exits(0).says("no record");
    load.flows();
    assert_eq!(sandbox.alive(), before);

    sandbox.up([Service::web("v3").replicas(2)]).exits(0);
    sandbox.settles_on(&["web.1=v3", "web.2=v3"]);
    load.finish();
}

#[test]
fn a_lost_spec_costs_its_revision_and_stops_the_daemon_only_if_it_is_in_use() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let specs = || {
        let blobs = fs::read_dir(sandbox.data.blobs()).unwrap().map(|entry| entry.unwrap().path());
        blobs.filter(|path| fs::read(path).is_ok_and(|bytes| bytes.starts_with(b"{"))).collect::<Vec<_>>()
    };
    let first = specs().remove(0);
    for version in ["v2", "v3"] {
        sandbox.up([Service::web(version)]).exits(0);
    }
    sandbox.run("daemon stop").exits(0);
    fs::remove_file(first).unwrap();
    sandbox.run("rollback 1").exits(2).says("no revision 1");
    sandbox.run("rollback").exits(0);

    sandbox.run("daemon stop").exits(0);
    let rest: Vec<_> = specs().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    rest.iter().for_each(|(_, path)| fs::remove_file(path).unwrap());
    sandbox.run("daemon start").exits(1).says("is in use").says("backup");
    assert_eq!(sandbox.get("/"), "v2");
    rest.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    sandbox.run("up").exits(0);
}
