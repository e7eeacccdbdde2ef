//! `doctor`, and the warnings of `up` and `status`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use model::api::{Diagnosis, Level, Topic};
use serde_json::Value;

use crate::harness::{Port, Sandbox, Service};

const UNWELL: i32 = 11;

/// With no engine.
fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("DOCKER_HOST", format!("unix://{}/none.sock", sandbox.root.display()));
    sandbox
}

impl Sandbox {
    /// What it finds at that level, but for the disk, which is the machine's affair.
    #[track_caller]
    pub fn doctor_finds(&self, level: Level) -> Vec<Diagnosis> {
        let outcome = self.run("doctor --format json");
        let report: Value = outcome.json();
        outcome.exits(if report["problems"] == 0 { 0 } else { UNWELL });
        let checks: Vec<Diagnosis> = serde_json::from_value(report["checks"].clone()).unwrap();
        assert!(checks.iter().all(|check| check.fix.is_some() == (check.level != Level::Ok)), "{outcome}");
        checks.into_iter().filter(|check| check.level == level && check.topic != Topic::Disk).collect()
    }
}

fn topics(found: &[Diagnosis]) -> Vec<Topic> {
    let mut topics: Vec<_> = found.iter().map(|each| each.topic).collect();
    topics.dedup();
    topics
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn doctor_needs_no_daemon_and_no_file_and_changes_nothing() {
    let sandbox = sandbox();
    assert_eq!(sandbox.doctor_finds(Level::Problem), []);
    assert_eq!(topics(&sandbox.doctor_finds(Level::Warning)), [Topic::Engine, Topic::Reboot]);
    assert!(!sandbox.data.root().exists());

    sandbox.up([Service::web("v1")]).exits(0);
    assert_eq!(sandbox.doctor_finds(Level::Problem), []);
    sandbox
        .run("doctor")
        .says(&format!("shop listens on 127.0.0.1:{}", sandbox.port()))
        .says("daemon install");

    sandbox.power_off();
    let (store, squatter) = (
        sandbox.data.root().join("store"),
        std::net::TcpListener::bind(("127.0.0.1", sandbox.port())).unwrap(),
    );
    let before = contents(&store);
    assert_eq!(topics(&sandbox.doctor_finds(Level::Problem)), [Topic::Daemon, Topic::Ports]);
    assert!(contents(&store) == before && sandbox.processes().is_empty());
    drop(squatter);

    fs::write(sandbox.data.agent_store(), "garbage").unwrap();
    let damaged = format!("the store {} is damaged", sandbox.data.agent_store().display());
    sandbox.run("doctor").exits(UNWELL).says(&damaged);
    assert_eq!(fs::read(sandbox.data.agent_store()).unwrap(), b"garbage");
}

#[test]
fn doctor_tries_the_ports_of_the_file_at_hand_and_knows_a_folder_in_memory() {
    let sandbox = sandbox();
    let about_ports = || {
        let found = sandbox.doctor_finds(Level::Warning).into_iter();
        found.filter(|each| each.topic == Topic::Ports).map(|each| each.message).collect::<String>()
    };
    sandbox.define([Service::web("v1")]);
    sandbox.run("doctor").says("`up` can have the ports in the file of shop");
    let taken = Port::reserve();
    let _squatter = taken.occupy();
    sandbox.define([Service::web("v1").set("ports", [format!("127.0.0.1:{}:8080", taken.number)])]);
    assert!(about_ports().contains(&taken.number.to_string()));
    sandbox.write("compose.yaml", "services: [");
    assert!(about_ports().starts_with("cannot check"));
    assert!(!sandbox.data.root().exists());

    sandbox.run("doctor --data-dir /dev/shm/rollwright-never-made").says("which is in memory");
}

#[test]
fn up_and_status_say_in_one_line_that_a_reboot_would_not_be_survived() {
    let mut sandbox = sandbox();
    sandbox.variables.remove("ROLLWRIGHT_NO_REBOOT_WARNING");
    for outcome in [sandbox.up([Service::web("v1")]), sandbox.run("up"), sandbox.run("status")] {
        let warnings = outcome.exits(0).stderr.lines().filter(|line| line.contains("reboot"));
        assert_eq!(warnings.filter(|line| line.starts_with("warning: ")).count(), 1, "{outcome}");
    }
    let warnings = sandbox.status().warnings;
    assert!(warnings.iter().any(|warning| warning.to_string().ends_with("daemon install`")), "{warnings:?}");
}
