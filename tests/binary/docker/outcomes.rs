//! A stack of containers goes forward or back as one, and the exit code says which.

use model::rollout::{RolloutKind, RolloutState};
use serde_json::json;

use super::harness::{Site, server, web};
use crate::harness::{FOR_EVER, Load, Service};

#[test]
#[ignore = "needs Docker"]
fn when_the_second_of_two_changed_services_is_broken_both_go_back() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let api = |image| server("api", image);
    let web = |image| web(image).replicas(2).set("depends_on", ["api"]).slow_to_restart();
    let old = ["api.1=v1", "web.1=v1", "web.2=v1"];
    site.up([api(&v1), web(&v1)]).exits(0);
    let (before, load) = (site.runs_only(&old), Load::start(&site));

    let outcome = site.up([api(&v2), web(&v2).app("EXIT", 7)]);
    outcome.exits(3).concludes("rolled back").concludes("web.1 exited with code 7");
    outcome.says("v2 is starting").says("v2 is leaving with code 7");
    assert_eq!(site.starts_after(3), ["api.1=v2", "web.1=v2", "api.1=v1"]);
    assert_eq!(site.runs_only(&old)[1..], before[1..], "replicas that never moved were touched");
    assert_eq!(site.get("/call/api:8080"), "v1");
    let status = site.status();
    assert_eq!((status.revision.unwrap().0, status.rollout.unwrap().state), (1, RolloutState::RolledBack));
    assert!(status.services.iter().flat_map(|service| &service.instances).all(|live| live.revision.0 == 1));

    // The first replica is updated, and the second fails.
    site.up([api(&v1), web(&v2).app("EXIT@2", 8)]).exits(3).concludes("web.2 exited with code 8");
    assert_eq!(site.starts_after(6), ["web.1=v2", "web.2=v2", "web.1=v1"]);
    assert_eq!(site.runs_only(&old)[2], before[2]);

    site.up([api(&v2), web(&v2)]).exits(0);
    site.runs_only(&["api.1=v2", "web.1=v2", "web.2=v2"]);
    load.finish();
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn going_back_by_hand_is_a_rollback_that_succeeds_once_every_replica_is_back() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let web = |image| web(image).replicas(2).slow_to_restart().ours("canary", false);
    site.up([web(&v1)]).exits(0);
    let load = Load::start(&site);
    let assert_is_back = || {
        let status = site.status();
        let live = status.services[0].instances.iter().filter(|instance| instance.ready);
        assert_eq!(Vec::from_iter(live.map(|instance| instance.revision.0)), [1, 1]);
        assert_eq!(status.rollout.unwrap().kind, RolloutKind::Rollback);
        site.runs_only(&["web.1=v1", "web.2=v1"]);
    };

    // Every slot has moved, and the rollout has yet to end.
    site.define([web(&v2).update("monitor", FOR_EVER)]);
    let up = site.start("up");
    site.runs_only(&["web.1=v2", "web.2=v2"]);
    site.up([web(&v1)]).exits(0);
    up.finish().exits(6);
    assert_is_back();

    site.up([web(&v2).app("EXIT@2", 7).update("failure_action", "pause")]).exits(4).concludes("paused");
    site.run("rollback").exits(0);
    assert_is_back();
    load.finish();
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn one_shots_and_jobs_end_a_deploy_with_their_own_outcome() {
    let site = Site::new();
    let v1 = site.app_image("v1");
    let exiting = |name, code: i32| Service::container(name, &v1).app("EXIT", code);
    let services = |code| {
        [
            web(&v1),
            exiting("once", code).set("restart", "no").update("monitor", FOR_EVER),
            exiting("batch", 0).set("deploy.mode", "replicated-job").replicas(2),
            exiting("everywhere", 0).set("deploy.mode", "global-job"),
        ]
    };
    let ran = || {
        let mut starts = site.starts_after(0);
        starts.sort();
        starts
    };
    site.up(services(0)).exits(0);
    let once_each = ["batch.1=v1", "batch.2=v1", "everywhere.1=v1", "once.1=v1", "web.1=v1"];
    assert_eq!(ran(), once_each);
    let before = site.runs_only(&["web.1=v1"]);
    let completed = site.status().services.into_iter().map(|service| service.completed);
    assert_eq!(Vec::from_iter(completed), [2, 1, 1, 0]);

    site.run("up").exits(0);
    assert_eq!(ran(), once_each, "completed work was run again");

    site.up(services(3)).exits(3).concludes("once.1 exited with code 3");
    assert_eq!(site.starts_after(5), ["once.1=v1"], "the rollback ran completed work again");
    assert_eq!(site.runs_only(&["web.1=v1"]), before);

    let cycle = [web(&v1).set("depends_on", ["api"]), server("api", &v1).set("depends_on", ["web"])];
    site.up(cycle).exits(2).says("compose.yaml:").says("cycle");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn the_image_s_healthcheck_decides_unless_the_file_turns_it_off() {
    let site = Site::new();
    let check =
        "HEALTHCHECK --interval=200ms --timeout=4m --retries=2 CMD wget -O- http://127.0.0.1:8080/health";
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image_with(version, &[check]));
    // The check is so quick that it could use up its retries before the app listens.
    let web = |image, grace: &str| web(image).set("healthcheck.start_period", grace);
    site.up([web(&v1, FOR_EVER)]).exits(0);
    let first = site.container("web.1");

    site.get("/sicken");
    let ended = site.instance("it is found unhealthy", |instance| instance.ended_at.is_some());
    assert_eq!(ended.container_id.as_deref(), Some(first.id()));
    assert!(ended.reason.as_ref().is_some_and(|reason| reason.contains("unhealthy")), "{ended:?}");
    site.instance("another is ready", |instance| instance.ready);
    let before = site.runs_only(&["web.1=v1"]);

    let (load, sick) = (Load::start(&site), web(&v2, "1s").app("SICK", 1).slow_to_restart());
    site.up([sick.clone()]).exits(3).concludes("unhealthy").says("503");
    assert_eq!(site.runs_only(&["web.1=v1"]), before);
    assert_eq!(Vec::from_iter(load.finish().bodies), ["v1"]);

    site.up([sick.set("healthcheck", json!({"disable": true}))]).exits(0);
    assert_eq!(site.get("/"), "v2");
    site.finish();
}
