//! A bad release is caught, the outcome is told truthfully, and the old code comes back.

use model::api::StackStatus;
use model::rollout::RolloutState;
use model::wait::Wait;

use crate::harness::{FOR_EVER, Load, Outcome, Sandbox, Service};

fn web(version: &str) -> Service {
    Service::web(version).replicas(3).slow_to_restart()
}

/// Rolls out a version that never serves, and checks that no old instance and no request noticed.
fn never_gets_in(bad: Service) -> Outcome {
    let sandbox = Sandbox::running([web("v1")]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    let outcome = sandbox.up([bad]);
    outcome.exits(3).concludes("rolled back").concludes("web.1");
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]), before);
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1"]);
    assert!(sandbox.starts_after(3).iter().all(|label| label == "web.1=v2"), "{:?}", sandbox.starts());
    let status = sandbox.status();
    assert_eq!((status.revision.unwrap().0, status.rollout.unwrap().state), (1, RolloutState::RolledBack));
    sandbox.run("wait").exits(3).concludes("rolled back");
    outcome
}

#[test]
fn a_version_that_crashes_at_start_is_rolled_back_and_its_last_words_are_shown() {
    never_gets_in(web("v2").app("EXIT", 7)).concludes("exited with code 7").says("v2 is leaving with code 7");
}

#[test]
fn a_server_that_exits_with_code_0_has_failed() {
    never_gets_in(web("v2").app("EXIT", 0)).concludes("exited with code 0");
}

#[test]
fn a_version_that_never_listens_is_rolled_back_at_its_deadline() {
    never_gets_in(web("v2").app("NEVER_LISTEN", 1).ours("ready_deadline", "1s"))
        .concludes("not ready within 1 s");
}

#[test]
fn a_command_that_does_not_exist_is_rolled_back() {
    never_gets_in(web("v2").set("command", ["./no-such-program"])).concludes("no-such-program");
}

#[test]
fn a_service_that_misses_its_own_deadline_is_rolled_back() {
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    sandbox.up([web("v2").app("NEVER_LISTEN", 1).ours("deadline", "1s")]).exits(3).concludes("within 1 s");
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]), before);
}

#[test]
fn a_version_that_turns_unhealthy_is_rolled_back_and_the_probe_is_quoted() {
    let check =
        serde_json::json!({"test": "echo the cache is cold; false", "interval": "100ms", "retries": 2});
    never_gets_in(web("v2").set("healthcheck", check)).says("the cache is cold");
}

#[test]
fn a_first_batch_that_dies_within_monitor_takes_no_old_instance_with_it() {
    let sandbox = Sandbox::running([web("v1")]);
    let before = sandbox.alive();
    let bad = web("v2").app("DIE_AFTER_MS", 500).update("monitor", FOR_EVER);
    sandbox.up([bad]).exits(3).concludes("web.1 exited with code 5");
    assert_eq!(sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]), before);
    assert_eq!(sandbox.starts_after(3), ["web.1=v2"]);
}

#[test]
fn without_a_canary_a_death_within_monitor_takes_every_slot_back() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").update("monitor", FOR_EVER).ours("canary", false)]);
    let up = sandbox.start("up");
    let moved = sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v2"]);
    moved[1].exit(9);
    up.finish().exits(3).concludes("web.2 exited with code 9");
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    assert_eq!(sandbox.get("/"), "v1");
}

/// Returns the slots that kept their instance.
fn second_slot_fails(order: &str) -> Vec<u32> {
    let sandbox = Sandbox::running([web("v1").order(order)]);
    let (before, load) = (sandbox.alive(), Load::start(&sandbox));
    sandbox.up([web("v2").order(order).app("EXIT@2", 7)]).exits(3).concludes("web.2 exited with code 7");
    let after = sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    load.finish();
    assert_eq!(sandbox.starts_after(3)[..2], ["web.1=v2", "web.2=v2"]);
    after.iter().filter(|start| before.contains(start)).map(|start| start.slot).collect()
}

#[test]
fn a_later_slot_that_fails_takes_back_those_that_moved_with_their_old_code() {
    assert_eq!(second_slot_fails("start-first"), [2, 3]);
}

#[test]
fn under_stop_first_only_the_slots_that_moved_are_started_again() {
    assert_eq!(second_slot_fails("stop-first"), [3]);
}

#[test]
fn a_failed_stop_first_update_of_one_replica_fails_no_request() {
    let web = |version| web(version).replicas(1).order("stop-first");
    let sandbox = Sandbox::running([web("v1")]);
    let load = Load::start(&sandbox);
    sandbox.up([web("v2").app("EXIT", 7)]).exits(3);
    sandbox.settles_on(&["web.1=v1"]);
    load.finish();
}

#[test]
fn a_good_release_after_a_rolled_back_one_exits_0() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("EXIT", 7)]);
    let rollout = sandbox.run("up --format json").exits(3).json::<StackStatus>().rollout.unwrap();
    assert_eq!((rollout.state, rollout.from.unwrap().0, rollout.to.0), (RolloutState::RolledBack, 1, 2));
    assert!(rollout.reason.unwrap().starts_with("web.1 exited with code 7"));
    sandbox.run("up").exits(3);
    sandbox.up([web("v3")]).exits(0).concludes("succeeded");
    sandbox.settles_on(&["web.1=v3", "web.2=v3", "web.3=v3"]);
    sandbox.run("rollback").exits(0);
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
}

#[test]
fn a_first_deploy_that_fails_exits_4_and_leaves_what_started() {
    let sandbox = Sandbox::new();
    sandbox.define([web("v1").app("EXIT@2", 7).app("GATE@2", "crash")]);
    let up = sandbox.start("up");
    sandbox.watch("two slots are ready", |status| (status.services.first()?.ready == 2).then_some(()));
    sandbox.open_gate("crash");
    up.finish().exits(4).concludes("web.2 exited with code 7");
    sandbox.settles_on(&["web.1=v1", "web.3=v1"]);
    assert_eq!((sandbox.get("/").as_str(), sandbox.rollout().state), ("v1", RolloutState::Failed));
    sandbox.run("rollback").exits(2).says("no earlier");
}

#[test]
fn failure_action_pause_exits_4_and_stays_until_a_rollback() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.up([web("v2").app("EXIT@2", 7).update("failure_action", "pause")]).exits(4).concludes("paused");
    sandbox.settles_on(&["web.1=v2", "web.2=v1", "web.3=v1"]);
    assert_eq!(sandbox.rollout().state, RolloutState::Paused);
    sandbox.run("wait").exits(4);
    sandbox.run("rollback").exits(0);
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
}

#[test]
fn failure_action_continue_moves_the_rest_and_exits_4() {
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.up([web("v2").app("EXIT@2", 7).update("failure_action", "continue")]).exits(4).concludes("web.2");
    sandbox.settles_on(&["web.1=v2", "web.2=v1", "web.3=v2"]);
}

#[test]
fn the_failure_action_fires_only_past_the_ratio() {
    let tolerant = |version| web(version).replicas(4).update("max_failure_ratio", 0.25).app("EXIT@2", 7);
    let sandbox = Sandbox::running([web("v1").replicas(4)]);
    sandbox.up([tolerant("v2").app("EXIT@3", 7)]).exits(3).concludes("2 of 4");
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1", "web.4=v1"]);
    // The other slots go ahead, but exit code 0 would claim that every slot is on the target.
    sandbox.up([tolerant("v3")]).exits(4).concludes("web.2");
    sandbox.settles_on(&["web.1=v3", "web.2=v1", "web.3=v3", "web.4=v3"]);
}

#[test]
fn max_attempts_gives_a_slot_that_many_tries() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.up([Service::web("v2").app("EXIT", 7).set("restart", "no").ours("max_attempts", 3)]).exits(3);
    assert_eq!(sandbox.starts_after(1), ["web.1=v2"; 3]);
}

#[test]
fn a_rollback_that_fails_too_exits_4() {
    let sandbox = Sandbox::new();
    let only_once = ["sh", "-c", r#"mkdir "$$2/used" && exec "$$1" "$$2""#, "sh", "${APP}", "${CONTROL}"];
    sandbox.up([web("v1").replicas(1).order("stop-first").set("command", only_once)]).exits(0);
    let outcome = sandbox.up([web("v2").replicas(1).order("stop-first").app("EXIT", 7)]);
    outcome.exits(4).concludes("exited with code 7").concludes("the rollback failed too");
}

#[test]
fn an_old_instance_that_crashes_mid_rollout_restarts_on_its_own_revision() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    sandbox.define([Service::web("v2").replicas(2).update("monitor", FOR_EVER)]);
    sandbox.run("up --no-wait").exits(0);
    sandbox.watch("the first batch stands", |status| {
        let mut waits = status.rollout?.services.into_iter().flat_map(|service| service.waits);
        waits.find(|wait| matches!(wait, Wait::Canary { .. }))
    });
    sandbox.started("web.2=v1").exit(1);
    sandbox.settles_on(&["web.1=v1", "web.1=v2", "web.2=v1"]);
    assert_eq!(sandbox.starts_after(2), ["web.1=v2", "web.2=v1"]);
}
