//! What each verb prints, as text and as JSON.

use model::api::{Action, Plan, StackStatus, StackSummary};
use model::event::{Event, EventKind};
use model::policy::{FailureAction, Order};
use model::rollout::RolloutState;
use serde_json::{Value, json};

use crate::harness::{Port, Running, Sandbox, Service, is_free};

/// The words of the line of a table that begins with `first`.
#[track_caller]
fn row<'a>(text: &'a str, first: &str) -> Vec<&'a str> {
    let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|words| words.first() == Some(&first)).unwrap_or_else(|| panic!("no row {first} in:\n{text}"))
}

#[test]
fn help_lists_the_verbs_and_the_exit_codes() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("--help");
    help.exits(0).says("Exit codes").never_says("helper");
    for verb in
        "up plan config status history events logs wait ls rollback scale promote down daemon demo".split(' ')
    {
        row(&help.stdout, verb);
        sandbox.run(&format!("{verb} --help")).exits(0).says("Usage");
    }
    sandbox.run("--version").exits(0).says(env!("CARGO_PKG_VERSION"));
    sandbox.run("").exits(2);
}

#[test]
fn config_plan_and_ls_need_no_daemon_and_leave_nothing() {
    let sandbox = Sandbox::new();
    sandbox.define([Service::web("v1").set("deploy.update_config", json!({}))]);
    let config: Value = sandbox.run("config --format json").exits(0).json();
    assert_eq!(
        (&config["name"], &config["services"]["web"]["command"][1]),
        (&json!("shop"), &json!(sandbox.control()))
    );
    sandbox.write("resolved.yaml", &sandbox.run("config").exits(0).stdout);
    assert_eq!(sandbox.run("-f resolved.yaml config --format json").exits(0).json::<Value>(), config);

    sandbox.run("plan").exits(0).says("first deploy").says("web: create 1 replica");
    let plan: Plan = sandbox.run("plan --exit-code --format json").exits(10).json();
    let web = &plan.services[0];
    assert_eq!(
        (web.action, web.order, web.failure_action),
        (Action::Create, Order::StartFirst, FailureAction::Rollback)
    );
    assert_eq!((web.parallelism, web.delay.0, web.monitor.0), (1, 0, 5_000));
    assert_eq!(sandbox.run("ls --format json").exits(0).json::<Value>(), json!([]));
    assert_eq!((sandbox.processes(), sandbox.data.root().exists()), (Vec::new(), false));
}

#[test]
fn plan_says_what_would_change_and_why_and_changes_nothing() {
    let api = Service::server("api", "v1");
    let sandbox = Sandbox::running([Service::web("v1").replicas(2), api.clone()]);
    sandbox.run("plan --exit-code").exits(0).says("nothing would change");
    let blobs = || std::fs::read_dir(sandbox.data.blobs()).unwrap().count();
    let everything = || (sandbox.status(), sandbox.history(), sandbox.starts(), blobs());
    let before = everything();

    let port = Port::reserve();
    let ports = ["127.0.0.1:${WEB_PORT}:8080".into(), format!("127.0.0.1:{}:81", port.number)];
    sandbox.define([
        Service::web("v2").replicas(2).set("environment.TOKEN", "hunter2").set("ports", ports),
        api,
    ]);
    let text = sandbox.run("plan");
    text.exits(0).says("revision 1 to 2").says("web: replace 2 slots").says("unchanged: api");
    text.says("bundle changed").says("TOKEN added").says("start-first").never_says("hunter2");
    let plan: Plan = sandbox.run("plan --exit-code --format json").exits(10).never_says("hunter2").json();
    let web = plan.services.iter().find(|service| service.name.as_str() == "web").unwrap();
    assert_eq!((web.action, web.slots_to_replace, web.canary), (Action::Replace, 2, true));
    assert_eq!(everything(), before);
    assert!(is_free(port.number));
}

#[test]
fn an_unchanged_file_makes_no_revision_and_a_change_of_policy_replaces_nothing() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let history = sandbox.history();
    sandbox.up([Service::web("v1")]).exits(0).concludes("nothing to do");
    assert_eq!(sandbox.history(), history);
    sandbox.up([Service::web("v1").update("parallelism", 2).replicas(2)]).exits(0);
    assert_eq!((sandbox.history().revisions.len(), sandbox.starts_after(1)), (2, vec!["web.2=v1".into()]));
}

#[test]
fn status_has_the_promised_shape() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.up([Service::web("v2").app("EXIT", 3).slow_to_restart()]).exits(3);
    sandbox.wait_for_true_status();
    let pid = sandbox.started("web.1=v1").pid;
    let status: Value = sandbox.run("status --format json").exits(0).json();
    let has = |value: &Value, fields: Value| {
        for (name, expected) in fields.as_object().unwrap() {
            assert_eq!(value.get(name), Some(expected), "{name} in {value}");
        }
    };
    has(&status, json!({"stack": "shop"}));
    has(&status["rollout"], json!({"id": 2, "kind": "update", "from": 1, "to": 2, "state": "rolled_back"}));
    assert!(status["rollout"]["reason"].as_str().unwrap().starts_with("web.1 exited with code 3 after "));
    has(&status["services"][0], json!({"name": "web", "replicas": 1}));
    let [instance] = &status["services"][0]["instances"].as_array().unwrap()[..] else { panic!("{status}") };
    has(instance, json!({"slot": 1, "revision": 1, "state": "running", "ready": true, "pid": pid}));
    assert!(instance["node"].is_string() && instance.get("container_id") == Some(&Value::Null));

    let text = sandbox.run("ps");
    text.exits(0).says("rolled back");
    assert_eq!(row(&text.stdout, "web"), ["web", "1/1", &format!("127.0.0.1:{}->8080", sandbox.port())]);
    assert_eq!(row(&text.stdout, "web.1")[..4], ["web.1", "1", "ready", &pid.to_string()]);
}

#[test]
fn history_and_events_tell_what_happened() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.up([Service::web("v2").app("EXIT", 3).slow_to_restart()]).exits(3);
    sandbox.up([Service::web("v3")]).exits(0);
    let history = sandbox.history();
    let revisions: Vec<_> =
        history.revisions.iter().map(|one| (one.revision.0, one.good, one.current)).collect();
    assert_eq!(revisions, [(1, true, false), (2, false, false), (3, true, true)]);
    let states: Vec<_> = history.rollouts.iter().map(|rollout| rollout.state).collect();
    assert_eq!(states, [RolloutState::Succeeded, RolloutState::RolledBack, RolloutState::Succeeded]);
    sandbox.run("history").exits(0).says("current, good").says("1 -> 3").says("web.1 exited with code 3");

    let events: Vec<Event> = sandbox.run("events --format json").exits(0).json_lines();
    assert!(events.iter().map(|event| event.sequence).eq(1..=events.len() as u64));
    let of_second = events.iter().filter(|event| event.rollout.is_some_and(|id| id.0 == 2));
    let kinds: Vec<_> =
        of_second.map(|event| event.kind).filter(|kind| *kind != EventKind::InstanceEnded).collect();
    use EventKind::{RolloutEnded, RolloutRollingBack, RolloutStarted, SlotFailed, SlotTakenUp};
    assert_eq!(kinds, [RolloutStarted, SlotTakenUp, SlotFailed, RolloutRollingBack, RolloutEnded]);
    let text = sandbox.run("events");
    events.iter().for_each(|event| _ = text.exits(0).says(&event.message));
}

#[test]
fn rollback_walks_back_through_good_revisions_and_keeps_the_scale() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    for version in ["v2", "v3"] {
        sandbox.up([Service::web(version)]).exits(0);
    }
    sandbox.run("scale web=2").exits(0).concludes("succeeded");
    sandbox.run("rollback").exits(0).concludes("back on revision 2");
    sandbox.settles_on(&["web.1=v2", "web.2=v2"]);
    let status: StackStatus = sandbox.run("rollback --format json").exits(0).json();
    assert_eq!((status.revision.unwrap().0, status.services[0].ready), (1, 2));
    sandbox.run("rollback").exits(2);
    sandbox.run("rollback 3").exits(0);
    sandbox.settles_on(&["web.1=v3", "web.2=v3"]);
}

#[test]
fn scale_lasts_until_the_next_up() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let status: StackStatus = sandbox.run("scale web=3 --format json").exits(0).json();
    assert_eq!(
        (status.revision.unwrap().0, status.services[0].replicas, status.services[0].ready),
        (1, 3, 3)
    );
    sandbox.run("plan --exit-code").exits(10).says("scale from 3 to 1");
    sandbox.run("up").exits(0);
    assert_eq!(sandbox.settles_on(&["web.1=v1"]), [sandbox.started("web.1=v1")]);
    assert_eq!((sandbox.starts().len(), sandbox.history().revisions.len()), (3, 1));
}

#[test]
fn ls_lists_each_stack_and_down_removes_only_one() {
    let sandbox = Sandbox::running([Service::server("api", "v1").replicas(2)]);
    sandbox.run("-p blog up").exits(0);
    assert_eq!(row(&sandbox.run("ls").exits(0).stdout, "blog"), ["blog", "1", "1", "2/2", "succeeded"]);
    sandbox.run("-p blog down").exits(0);
    let stacks: Vec<StackSummary> = sandbox.run("ls --format json").exits(0).json();
    assert_eq!(Vec::from_iter(stacks.iter().map(|one| (one.stack.as_str(), one.ready))), [("shop", 2)]);
    assert_eq!(sandbox.alive().len(), 2);
}

#[test]
fn progress_is_plain_lines_in_a_pipe() {
    let sandbox = Sandbox::running([Service::web("v1").replicas(2)]);
    let up = sandbox.up([Service::web("v2").replicas(2)]);
    up.exits(0).says("web.1 is ready on revision 2").says("web.2 is ready on revision 2");
    up.never_says("\u{1b}").never_says("\r").concludes("rollout 2 succeeded");
}

#[test]
fn progress_is_redrawn_in_place_on_a_terminal_except_in_ci() {
    let sandbox = Sandbox::new();
    sandbox.define([Service::web("v1").replicas(2).app("GATE@2", "listen")]);
    let live = Running::on_terminal(sandbox.command(&["up"]));
    live.wait_for_output("1/2");
    live.wait_for_output("waiting for web.2 to be ready");
    sandbox.open_gate("listen");
    live.finish().exits(0).says("\u{1b}[2K").says("2/2").concludes("succeeded");

    let mut in_ci = sandbox.command(&["up", "--force-recreate"]);
    in_ci.env("CI", "true");
    Running::on_terminal(in_ci).finish().exits(0).says("web.2 is ready").never_says("\u{1b}[2K");
}
