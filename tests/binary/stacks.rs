//! Several services together: jobs, dependencies, and going back as a whole.

use model::api::{Action, Plan};
use model::wait::Wait;
use serde_json::json;

use crate::harness::{FOR_EVER, Load, Sandbox, Service};

fn job(name: &str, version: &str, code: i32) -> Service {
    Service::worker(name, version).ours("job", true).app("EXIT", code)
}

fn after(service: Service, dependency: &str, condition: &str) -> Service {
    service.set(&format!("depends_on.{dependency}.condition"), condition)
}

/// Waits until `service` is said to wait for `dependency`.
#[track_caller]
fn is_kept_waiting(sandbox: &Sandbox, service: &str, dependency: &str) {
    sandbox.watch(&format!("{service} waits for {dependency}"), |status| {
        let progress = status.rollout?.services.into_iter().find(|one| one.name.as_str() == service)?;
        progress.waits.contains(&Wait::Service { service: dependency.parse().unwrap() }).then_some(())
    });
}

#[test]
fn a_service_that_runs_once_and_exits_0_does_not_hold_up_a_deploy() {
    let sandbox = Sandbox::running([Service::web("v1"), Service::worker("once", "v1").app("EXIT", 0)]);
    sandbox.watch("it counts as completed", |status| (status.services[0].completed == 1).then_some(()));
    sandbox.run("status").exits(0).says("completed");
    sandbox.run("up").exits(0).concludes("nothing to do");
    assert_eq!((sandbox.get("/").as_str(), sandbox.starts().len()), ("v1", 2));
}

#[test]
fn up_waits_for_a_job_that_nothing_depends_on() {
    let sandbox = Sandbox::new();
    sandbox.define([job("init", "v1", 0).app("GATE", "finish")]);
    let mut up = sandbox.start("up");
    sandbox.started("init.1=v1");
    sandbox.run("status").exits(0).says("waiting for init.1 to complete");
    assert!(up.is_running());
    sandbox.open_gate("finish");
    up.finish().exits(0);
}

#[test]
fn a_one_shot_that_exits_3_fails_the_deploy_and_is_named() {
    let implied = Service::worker("init", "v1").app("EXIT", 3).update("monitor", FOR_EVER);
    for init in [job("init", "v1", 3), implied] {
        Sandbox::new().up([init.set("restart", "no")]).exits(4).concludes("init.1 exited with code 3");
    }
}

#[test]
fn a_healthy_database_then_a_completed_migration_then_the_web_app() {
    let sandbox = Sandbox::new();
    sandbox.define([
        Service::server("db", "v1").ours("ready.http", "/health").app("GATE", "listen"),
        after(Service::worker("migrate", "v1").app("GATE", "finish").app("EXIT", 0), "db", "service_healthy"),
        after(Service::web("v1"), "migrate", "service_completed_successfully"),
    ]);
    let up = sandbox.start("up");
    sandbox.started("db.1=v1");
    is_kept_waiting(&sandbox, "migrate", "db");
    assert_eq!(sandbox.starts_after(0), ["db.1=v1"]);
    sandbox.open_gate("listen");
    sandbox.started("migrate.1=v1");
    is_kept_waiting(&sandbox, "web", "migrate");
    assert_eq!(sandbox.starts_after(1), ["migrate.1=v1"]);
    sandbox.open_gate("finish");
    up.finish().exits(0);
    assert_eq!(sandbox.starts_after(2), ["web.1=v1"]);
}

#[test]
fn a_failed_migration_keeps_the_web_app_as_it_is_and_the_old_one_is_not_run_again() {
    let stack = |version, code| {
        let web = after(Service::web(version), "migrate", "service_completed_successfully");
        [job("migrate", version, code).slow_to_restart(), web]
    };
    let sandbox = Sandbox::running(stack("v1", 0));
    let before = sandbox.alive();
    sandbox.up(stack("v2", 3)).exits(3).concludes("migrate.1 exited with code 3");
    assert_eq!((sandbox.alive(), sandbox.starts_after(2)), (before, vec!["migrate.1=v2".into()]));
}

#[test]
fn when_one_service_fails_every_changed_service_goes_back_in_reverse_order() {
    let web = |version| after(Service::web(version).replicas(2).slow_to_restart(), "api", "service_healthy");
    let (api, cache) = (|version| Service::server("api", version), Service::server("cache", "v1"));
    let sandbox = Sandbox::running([api("v1"), web("v1"), cache.clone()]);
    let (untouched, load) = (sandbox.started("cache.1=v1"), Load::start(&sandbox));
    sandbox.up([api("v2"), web("v2").app("EXIT@2", 7), cache]).exits(3).concludes("web.2");
    assert_eq!(sandbox.settles_on(&["api.1=v1", "cache.1=v1", "web.1=v1", "web.2=v1"])[1], untouched);
    assert_eq!(sandbox.starts_after(4), ["api.1=v2", "web.1=v2", "web.2=v2", "web.1=v1", "api.1=v1"]);
    load.finish();
}

#[test]
fn keep_on_rollback_leaves_a_service_on_the_new_revision_and_exits_4() {
    let db = |version| Service::server("db", version).ours("keep_on_rollback", true);
    let web = |version| after(Service::web(version), "db", "service_healthy");
    let sandbox = Sandbox::running([db("v1"), web("v1")]);
    sandbox.up([db("v2"), web("v2").app("EXIT", 7)]).exits(4).concludes("keep_on_rollback left db");
    sandbox.settles_on(&["db.1=v2", "web.1=v1"]);
}

#[test]
fn naming_a_service_changes_it_and_what_it_depends_on() {
    let stack = |version| {
        let web = Service::web(version).set("depends_on", ["api"]);
        [Service::server("api", version), Service::worker("mail", version), web]
    };
    let sandbox = Sandbox::running(stack("v1"));
    sandbox.define(stack("v2"));
    sandbox.run("up web").exits(0);
    sandbox.settles_on(&["api.1=v2", "mail.1=v1", "web.1=v2"]);
    sandbox.define(stack("v3"));
    sandbox.run("up --no-deps web").exits(0);
    sandbox.settles_on(&["api.1=v2", "mail.1=v1", "web.1=v3"]);
}

#[test]
fn a_service_that_left_the_file_stays_until_remove_orphans() {
    let sandbox = Sandbox::running([Service::web("v1"), Service::worker("mail", "v1")]);
    sandbox.up([Service::web("v1")]).exits(0).says("--remove-orphans");
    sandbox.settles_on(&["mail.1=v1", "web.1=v1"]);
    sandbox.run("up --remove-orphans").exits(0);
    sandbox.settles_on(&["web.1=v1"]);
    assert_eq!(sandbox.starts().len(), 2);
}

#[test]
fn parallelism_sets_how_many_slots_move_at_once() {
    let web = |version| Service::web(version).replicas(3).order("stop-first").update("parallelism", 2);
    let sandbox = Sandbox::running([web("v1")]);
    sandbox.define([web("v2").app("GATE", "listen")]);
    let plan: Plan = sandbox.run("plan --format json").exits(0).json();
    assert_eq!((plan.services[0].action, plan.services[0].parallelism), (Action::Replace, 2));
    let up = sandbox.start("up");
    sandbox.settles_on(&["web.1=v2", "web.2=v2", "web.3=v1"]);
    assert_eq!(sandbox.get("/"), "v1");
    sandbox.open_gate("listen");
    up.finish().exits(0);
}

#[test]
fn delay_keeps_the_slots_apart() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    sandbox.up([Service::web("v2").replicas(2).update("delay", "1s")]).exits(0);
    let instances = sandbox.status().services.remove(0).instances;
    let starts: Vec<_> =
        instances.iter().filter(|one| one.ready).map(|one| one.started_at.unwrap()).collect();
    assert!(starts[1].since(starts[0]).0 >= 1000, "{starts:?}");
}

#[test]
fn a_key_that_has_no_effect_is_reported() {
    let sandbox = Sandbox::new();
    sandbox.up([Service::web("v1").set("labels", json!({"team": "shop"}))]).exits(0).says("labels");
}
