//! Checks that are commands, and what the daemon does about a canary before and around its trial.

use std::fs;
use std::net::TcpListener;
use std::thread;
use std::time::{Duration, Instant};

use model::api::{CheckState, Progress};
use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec};
use serde_json::json;

use crate::harness::{FOR_EVER, Paced, Port, Sandbox, Service, process, wait_until};

/// A worker with no port. Its check notes where it runs in the file `runs`, and then runs `script`.
fn checked(sandbox: &Sandbox, version: &str, script: &str) -> Service {
    let note = r#"echo "$ROLLWRIGHT_HOOK $ROLLWRIGHT_REVISION $(head -1 settings)" >>"$1/runs""#;
    sandbox.write("mail/smoke", &format!("{note}\n{script}\n"));
    let check = json!({"name": "smoke", "command": ["sh", "smoke", "${CONTROL}"], "interval": FOR_EVER});
    Service::worker("mail", version).replicas(2).canary(json!({"checks": [check]}))
}

fn runs(sandbox: &Sandbox) -> Vec<String> {
    let runs = fs::read_to_string(sandbox.control().join("runs")).unwrap_or_default();
    runs.lines().map(str::to_owned).collect()
}

#[test]
fn a_command_that_passes_in_the_canary_lets_a_worker_with_no_port_go_on() {
    let sandbox = Sandbox::new();
    sandbox.up([checked(&sandbox, "v1", "true")]).exits(0);
    assert!(runs(&sandbox).is_empty(), "a first deploy has no canary");
    sandbox.up([checked(&sandbox, "v2", "echo all is well")]).exits(0);
    sandbox.settles_on(&["mail.1=v2", "mail.2=v2"]);
    let runs = runs(&sandbox);
    assert!(!runs.is_empty() && runs.iter().all(|run| run == "check 2 VERSION=v2"), "{runs:?}");
    let check = sandbox.rollout().services.remove(0).canary.unwrap().checks.remove(0);
    assert_eq!(
        (check.state, check.detail.unwrap()),
        (CheckState::Passed, "exited with code 0: all is well".into())
    );
}

#[test]
fn a_command_that_fails_or_cannot_start_takes_the_canary_back() {
    let sandbox = Sandbox::running([Service::worker("mail", "v1").replicas(2)]);
    let failing = checked(&sandbox, "v2", "echo no such table; exit 7");
    sandbox.up([failing.clone()]).exits(3).concludes("smoke").concludes("exited with code 7: no such table");
    sandbox
        .up([failing.canary(json!({"checks": [{"command": "./absent"}]}))])
        .exits(3)
        .concludes("could not start");
    sandbox.settles_on(&["mail.1=v1", "mail.2=v1"]);
    assert_eq!(sandbox.starts().iter().filter(|start| start.label() == "mail.2=v2").count(), 0);
}

#[test]
fn a_command_runs_once_and_its_result_counts_when_the_daemon_is_killed_during_it() {
    let sandbox = Sandbox::running([Service::worker("mail", "v1").replicas(2)]);
    let script = r#"until [ -e "$1/go" ]; do sleep 0.02; done; echo too late; exit 9"#;
    sandbox.define([checked(&sandbox, "v2", script)]);
    let up = sandbox.start("up");
    wait_until("the check runs", || !runs(&sandbox).is_empty());
    let killed = sandbox.daemon().pid;
    process::kill(killed);
    sandbox.daemon_that("another daemon runs", |daemon| daemon.pid != killed);
    // It is answered only after a pass, which has ordered whatever the new daemon would.
    sandbox.run("plan").exits(0);
    fs::write(sandbox.control().join("go"), "").unwrap();
    up.finish().exits(3).concludes("exited with code 9: too late");
    assert_eq!(runs(&sandbox), ["check 2 VERSION=v2"]);
}

#[test]
fn a_command_that_hangs_is_no_answer_and_does_not_outlive_its_rollout() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let hanging = |timeout| {
        let command = ["sh", "-c", "echo $$$$ >\"$$0/pid\"; exec sleep 1000", "${CONTROL}"];
        Service::web("v2").canary(json!({"checks": [{"command": command, "timeout": timeout}]}))
    };
    sandbox.define([hanging(FOR_EVER)]);
    sandbox.run("up --no-wait").exits(0);
    let pid = || fs::read_to_string(sandbox.control().join("pid")).ok()?.trim().parse().ok();
    wait_until("the check runs", || pid().is_some());
    sandbox.run("rollback").exits(0);
    wait_until("the check has ended", || !process::is_alive(pid().unwrap()));

    sandbox.define([hanging("50ms")]);
    sandbox.run("up --no-wait").exits(0);
    let trial = sandbox.trial_that("it times out", |trial| trial.checks[0].state == CheckState::NoAnswer);
    assert_eq!(trial.checks[0].detail.as_deref(), Some("timed out after 50 ms"));
}

#[test]
fn a_preview_port_that_is_taken_is_refused_before_anything_changes() {
    let (sandbox, other) = (Sandbox::running([Service::web("v1")]), Port::reserve());
    let previewed = |port: u16| Service::web("v2").canary(json!({"preview": {"port": port}}));
    let taken = TcpListener::bind(("127.0.0.1", other.number)).unwrap();
    sandbox.define([previewed(other.number)]);
    for verb in ["plan", "up"] {
        sandbox.run(verb).exits(2).says("already in use").says(&format!("\"port\": {}", other.number));
    }
    drop(taken);
    // The old instance serves on the port that the new revision gives up.
    let moved = previewed(sandbox.port()).set("ports", [format!("127.0.0.1:{}:8080", other.number)]);
    sandbox.up([moved]).exits(2).says("the stack already uses port");
    assert_eq!((sandbox.history().revisions.len(), sandbox.starts().len()), (1, 1));
}

#[test]
fn odd_settings_that_bypass_the_loader_are_refused() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let pid = sandbox.daemon().pid;
    let process =
        ProcessSpec { command: vec!["true".into()], bundle: None, working_dir: "/".into(), files: vec![] };
    let mut service = json!(ServiceSpec::new(Launch::new(Driver::Process(process))));
    for canary in [
        json!({"steps": [{"slots": {"share": u32::MAX}, "observe": u64::MAX}]}),
        json!({"judge": {"false_alarms": 0, "error_ratio": -1}}),
        json!({"preview": {"header": {"name": "x", "value": "s3cret\r\n"}}}),
    ] {
        service["canary"] = canary;
        let request = json!({"spec": {"services": {"web": service}, "stop_first_parallelism": 1}});
        for route in ["POST /v1/stacks/shop/plan", "POST /v1/stacks/shop/up"] {
            let answer: String = sandbox.call(route, &request).collect();
            assert!(
                answer.contains("the canary of web is not valid") && !answer.contains("s3cret"),
                "{answer}"
            );
        }
    }
    assert_eq!((sandbox.daemon().pid, sandbox.history().revisions.len()), (pid, 1));
}

#[test]
fn the_progress_stream_carries_numbers_four_times_a_second_at_most() {
    const LINES: u32 = 6;
    let sandbox = Sandbox::running([Service::web("v1")]);
    let _load = Paced::start(&sandbox, 200);
    sandbox.define([Service::web("v2").steps(json!([{"traffic": "0%", "observe": FOR_EVER}]))]);
    sandbox.run("up --no-wait").exits(0);
    sandbox.trial_that("the canary is ready", |trial| trial.canary.ready == 1);

    let (route, began) =
        (format!("GET /v1/stacks/shop/rollouts/{}/progress", sandbox.rollout().id), Instant::now());
    let lines = sandbox.call(&route, &json!({}));
    let reader = thread::spawn(move || {
        let progress = lines.map(|line| serde_json::from_str::<Progress>(&line).unwrap());
        let trials =
            progress.filter(|line| line.events.is_empty()).map(|mut line| line.rollout.services.remove(0));
        let mut counts: Vec<u64> = Vec::new();
        for count in trials.map(|service| service.canary.unwrap().baseline.requests) {
            counts.extend(Some(count).filter(|count| counts.last() < Some(count)));
            if counts.len() == LINES as usize {
                break;
            }
        }
        (counts, began.elapsed())
    });
    // Each command has the proxy asked for its numbers.
    wait_until("enough lines have come", || {
        sandbox.call("POST /v1/stacks/shop/promote", &json!({"services": ["nobody"]})).for_each(drop);
        reader.is_finished()
    });
    let (counts, took) = reader.join().unwrap();
    // One line may have come early, for a change of what the rollout waits for.
    assert!(
        counts.len() == LINES as usize && took >= Duration::from_millis(250) * (LINES - 2),
        "{counts:?} in {took:?}"
    );
}
