//! Each of our own processes can be killed, and comes back by itself.

use model::api::{DaemonStatus, StackStatus};
use model::wait::Wait;
use rustix::process::Signal;

use crate::harness::{FOR_EVER, Load, Sandbox, Service, get, is_free, process};

#[test]
fn traffic_flows_without_the_daemon_and_an_exit_meanwhile_is_known_with_its_code() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2), Service::server("api", "v1")]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    let daemon = sandbox.freeze_daemon();
    before[0].exit(42);
    load.flows();
    process::kill(daemon);

    let ended = sandbox.instance("the exit is known", |instance| instance.ended_at.is_some());
    assert_eq!((ended.id.to_string().as_str(), ended.exit_code), ("shop.api.1.1", Some(42)));
    assert_eq!(sandbox.settles_on(&["api.1=v1", "web.1=v1", "web.2=v1"])[1..], before[1..]);
    assert_eq!(sandbox.starts_after(3), ["api.1=v1"]);
    sandbox.run("events").exits(0).says("exited with code 42");
    load.finish();
}

#[test]
fn a_new_instance_that_dies_while_the_daemon_is_away_fails_the_waiting_up() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let before = sandbox.alive();
    sandbox.define([Service::web("v2").slow_to_restart().update("monitor", FOR_EVER)]);
    let up = sandbox.start("up");
    up.wait_for_output("is ready on revision 2");
    let daemon = sandbox.freeze_daemon();
    sandbox.started("web.1=v2").exit(42);
    process::kill(daemon);
    up.finish().exits(3).concludes("web.1 exited with code 42");
    assert_eq!(sandbox.settles_on(&["web.1=v1"]), before);
}

#[test]
fn a_rollout_keeps_its_deadline_and_its_failure_count_across_a_kill() {
    let web = |version| Service::web(version).replicas(4).slow_to_restart().update("max_failure_ratio", 0.25);
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("EXIT@2", 7).app("EXIT@3", 8).app("GATE@3", "crash")]);
    let up = sandbox.start("up");
    let third_slot = |status: StackStatus| {
        let service = status.rollout?.services.pop()?;
        let is_third = |wait: &&Wait| matches!(wait, Wait::Ready { slot, .. } if slot.number.0 == 3);
        Some((service.waits.iter().find(is_third)?.until(), service.failed))
    };
    let before = sandbox.watch("the third slot is taken up", third_slot);
    assert_eq!(before.1, 1);
    sandbox.kill_daemon();
    assert_eq!(sandbox.watch("the rollout goes on", third_slot), before);
    sandbox.open_gate("crash");
    up.finish().exits(3).concludes("2 of 4");
    assert_eq!(sandbox.starts_after(4), ["web.1=v2", "web.2=v2", "web.3=v2", "web.1=v1"]);
}

#[test]
fn a_waiting_up_says_that_it_reconnects_and_then_reports_the_outcome() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.define([Service::web("v2").app("GATE", "listen")]);
    let up = sandbox.start("up");
    sandbox.started("web.1=v2");
    sandbox.run("daemon stop").exits(0);
    up.wait_for_output("reconnecting");
    sandbox.open_gate("listen");
    sandbox.run("daemon start").exits(0);
    up.finish().exits(0).concludes("succeeded");
    assert_eq!(sandbox.starts_after(1), ["web.1=v2"]);
}

/// Kills the processes that `victims` picks, and checks that everything works as before afterwards.
fn recovers_from_killing(victims: impl Fn(&DaemonStatus) -> Vec<u32>, keeps_traffic: bool) {
    let web = |version| Service::web(version).replicas(2).app("GRANDCHILD", 1);
    let api = Service::worker("api", "v1").set("ports", ["127.0.0.1::8080"]);
    let sandbox = Sandbox::running([web("v1"), api.clone()]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    let random_port = sandbox.status().services[0].ports[0].published;

    let victims = victims(&sandbox.daemon());
    victims.iter().for_each(|&pid| assert!(process::signal(pid, Signal::KILL)));
    sandbox.daemon_that("the killed are replaced", |now| {
        now.helper_pids.len() >= 2
            && victims.iter().all(|pid| *pid != now.pid && !now.helper_pids.contains(pid))
    });
    if keeps_traffic {
        load.finish();
    } else {
        load.finish_despite_failures();
    }
    assert_eq!(get(random_port, "/"), "v1");
    sandbox.wait_for_true_status();
    assert_eq!((sandbox.alive(), sandbox.starts().len()), (before, 3));

    let load = Load::start(&sandbox);
    sandbox.up([web("v2"), api]).exits(0);
    sandbox.settles_on(&["api.1=v1", "web.1=v2", "web.2=v2"]);
    load.finish();
    sandbox.run("down").exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.wait_until_empty();
    assert!(is_free(sandbox.port()));
}

#[test]
fn a_killed_daemon_comes_back_and_no_request_notices() {
    recovers_from_killing(|daemon| vec![daemon.pid], true);
}

#[test]
fn a_killed_proxy_comes_back_on_the_same_ports() {
    recovers_from_killing(|daemon| vec![daemon.helper_pids[1]], false);
}

#[test]
fn a_killed_supervisor_comes_back_with_the_same_ports_and_workloads() {
    recovers_from_killing(|daemon| vec![daemon.helper_pids[0]], true);
}

#[test]
fn both_helpers_killed_at_once_come_back_with_the_same_ports_and_workloads() {
    recovers_from_killing(|daemon| daemon.helper_pids.clone(), false);
}

#[test]
fn an_instance_that_outlived_its_supervisor_is_still_restarted() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let supervisor = sandbox.daemon().helper_pids[0];
    process::kill(supervisor);
    sandbox.daemon_that("the supervisor is back", |now| {
        now.helper_pids.first().is_some_and(|&p| p != supervisor)
    });
    sandbox.started("web.1=v1").exit(1);
    sandbox.instance("it is restarted", |instance| instance.ready && instance.restarts == 1);
    assert_eq!(sandbox.get("/"), "v1");
}

#[test]
fn after_every_process_is_lost_the_daemon_brings_back_servers_and_not_finished_jobs() {
    let job = Service::worker("job", "v1").ours("job", true).app("EXIT", 0);
    let sandbox = Sandbox::running([Service::web("v1"), job]);
    sandbox.kill_everything();
    sandbox.run("daemon start").exits(0);
    sandbox.instance("web is back", |instance| instance.ready && instance.id.number == 2);
    assert_eq!((sandbox.get("/"), sandbox.starts_after(2)), ("v1".into(), vec!["web.1=v1".into()]));
}

#[test]
fn a_monitor_period_that_nobody_watched_does_not_count() {
    let web = |version| Service::web(version).ours("ready", serde_json::json!({"http": "/health"}));
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    sandbox.define([web("v2").update("monitor", "5s")]);
    sandbox.run("up --no-wait").exits(0);
    sandbox.instance("v2 is ready", |instance| instance.revision.0 == 2 && instance.ready);
    let monitor_end = std::time::Instant::now() + std::time::Duration::from_secs(5);
    sandbox.run("daemon stop").exits(0).says("stands still");
    sandbox.started("web.1=v2").get("/sicken");
    crate::harness::wait_until("the period is over", || std::time::Instant::now() > monitor_end);

    sandbox.run("daemon start").exits(0);
    sandbox.run("wait").exits(3).concludes("turned unhealthy");
    assert_eq!(sandbox.alive(), before);
}
