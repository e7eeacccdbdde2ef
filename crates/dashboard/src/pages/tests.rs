//! The pages, rendered from the JSON that the API sends.

use std::collections::BTreeMap;

use model::Timestamp;
use model::api::{ApiError, StackStatus};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::view::{Context, Line, Sample, View};

const START: &str = "2030-01-01T00:00:00Z";
const HOSTILE: &str = "<script>\"x\"</script>\u{1b}[2J\u{202e}";

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn render(address: &str, view: &View) -> String {
    let cx = Context { place: address.parse().unwrap(), now: read(json!(START)), server: HOSTILE.to_owned() };
    super::page(&cx, view).body.into_string()
}

/// What stands between each `before` and the next quote.
fn values<'a>(page: &'a str, before: &str) -> Vec<&'a str> {
    page.split(before).skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

fn instance(slot: u32, revision: u32, state: &str, ready: bool) -> Value {
    json!({"id": format!("shop.web.{slot}.{revision}"), "slot": slot, "revision": revision, "state": state,
           "ready": ready, "node": "a", "restarts": 0})
}

fn side(revision: u32, requests: u64, errors: u64, ms: Option<f64>) -> Value {
    let latencies = ms.map(|ms| json!({"from_ms": ms * 0.9, "to_ms": ms, "requests": requests}));
    json!({"revision": revision, "ready": 1, "requests": requests, "errors": errors, "slow": 0,
           "p50_ms": ms, "p99_ms": ms, "latencies": Vec::from_iter(latencies)})
}

/// An update from revision 1 to 2, in the first of two steps of its canary.
fn updating(slots: u32) -> Value {
    let trial = json!({"step": 1, "steps": 2, "held": false, "traffic": 0.25, "checks": [], "reason": "so far",
                       "verdict": "no_harm_seen",
                       "baseline": side(1, 300, 0, Some(2.0)), "canary": side(2, 100, 1, Some(3.0))});
    let progress = json!({"name": "web", "phase": "canary", "revision": 2, "replicas": slots, "ready": 1, "failed": 0,
                          "waits": [{"for": "step", "step": 1, "steps": 2, "until": "2030-01-01T00:00:07Z"}],
                          "canary": trial});
    let instances: Vec<_> =
        (1..=slots).map(|slot| instance(slot, 1 + u32::from(slot == 1), "running", true)).collect();
    json!({
        "stack": "shop", "revision": 2, "problems": [],
        "rollout": {"id": 2, "kind": "update", "from": 1, "to": 2, "state": "running", "started_at": START,
                    "summary": "rollout 2 is moving to revision 2", "failures": [], "services": [progress]},
        "services": [{"name": "web", "replicas": slots, "ready": slots, "completed": 0, "ports": [], "notes": [],
                      "instances": instances}],
    })
}

/// `changes` are by JSON pointer. The last key need not exist.
fn changed(mut value: Value, changes: &[(&str, Value)]) -> Value {
    for (pointer, new) in changes {
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        value.pointer_mut(parent).unwrap()[key] = new.clone();
    }
    value
}

fn history(status: &Value) -> Value {
    let revision = |number| json!({"revision": number, "created_at": START, "current": number == 2, "good": number == 1, "changed": []});
    json!({"stack": "shop", "revisions": [revision(1), revision(2)], "rollouts": [status["rollout"]],
           "rollback_to": status["rollout"]["from"]})
}

fn overview(status: Value, samples: Vec<Sample>) -> String {
    let trends = BTreeMap::from([("web".parse().unwrap(), samples)]);
    let history = read(history(&status));
    render("/stacks/shop", &View::Stack { status: read(status), history, events: Vec::new(), trends })
}

fn buttons(changes: &[(&str, Value)]) -> String {
    values(&overview(changed(updating(2), changes), Vec::new()), "data-ok=\"").join(", ")
}

const STATE: &str = "/rollout/state";

#[test]
fn a_rollout_offers_only_what_applies_to_its_state() {
    let paused = || (STATE, json!("paused"));
    assert_eq!(buttons(&[]), "Pause, Roll back to 1, Abort, Promote, Promote fully");
    assert_eq!(buttons(&[paused()]), "Resume, Roll back to 1, Abort");
    assert_eq!(
        buttons(&[paused(), ("/rollout/awaits", json!(["web"]))]),
        "Roll back to 1, Abort, Promote, Promote fully"
    );
    assert_eq!(buttons(&[(STATE, json!("rolling_back"))]), "Pause, Abort");
    for ended in ["succeeded", "failed", "aborted"] {
        assert_eq!(buttons(&[(STATE, json!(ended))]), "Roll back to 1");
    }
    assert_eq!(buttons(&[(STATE, json!("succeeded")), ("/rollout/from", Value::Null)]), "");
    let no_trial = ("/rollout/services/0/canary", Value::Null);
    assert_eq!(buttons(&[("/rollout/kind", json!("rollback")), no_trial]), "Pause, Abort");
}

#[test]
fn only_a_ready_canary_that_has_not_failed_can_be_promoted() {
    let offers = |key: &str, value| {
        buttons(&[(&format!("/rollout/services/0/{key}"), value)]).matches("Promote").count()
    };
    assert_eq!(offers("canary/step", json!(2)), 1);
    assert_eq!(offers("canary/step", Value::Null), 0);
    assert_eq!(offers("canary/verdict", json!("worse")), 0);
    assert_eq!(offers("canary/canary/ready", json!(0)), 0);
    assert_eq!(
        offers("waits", json!([{"for": "ready", "slot": {"service": "web", "number": 2}, "until": START}])),
        0
    );
}

#[test]
fn a_dialog_says_what_follows() {
    let page = overview(
        changed(updating(2), &[(STATE, json!("paused")), ("/rollout/exit_code", json!(4))]),
        Vec::new(),
    );
    let texts = values(&page, "data-text=\"");
    assert!(texts[0].starts_with("The slots that failed are tried again"), "{texts:?}");
    assert!(texts[1].ends_with("It supersedes rollout 2."), "{texts:?}");
}

#[test]
fn a_wait_is_told_in_the_words_of_the_command_line() {
    assert!(overview(updating(2), Vec::new()).contains("watching step 1 of 2 (7 s left)"));
}

#[test]
fn each_slot_shows_its_revision_and_state() {
    let idle = |slot| json!({"slot": slot, "activity": "idle"});
    let instances = json!([
        instance(1, 1, "draining", false),
        instance(1, 2, "running", true),
        instance(2, 1, "running", true),
        instance(2, 2, "starting", false),
        instance(3, 1, "draining", false),
        changed(instance(4, 1, "running", false), &[("/node_state", json!("down"))]),
    ]);
    let slots = json!([idle(5), idle(6), changed(idle(7), &[("/stopped", json!(true))]), {"slot": 8, "activity": "waiting"}]);
    let notes = json!(["web.6 exited with code 1 and is not restarted", "web.7 is stopped"]);
    let changes =
        [("/services/0/instances", instances), ("/services/0/slots", slots), ("/services/0/notes", notes)];
    let page = overview(changed(updating(8), &changes), Vec::new());
    assert_eq!(
        values(&page, "class=\"cell ").join(", "),
        "new ready, new replacing, old stopping, old unknown, old completed, old failed, old stopped, old waiting"
    );
    assert!(page.contains("web.2: ready on revision 1, starting on revision 2"));
}

#[test]
fn a_slot_that_crashes_or_has_gone_unhealthy_is_not_said_to_be_starting() {
    let crashing = changed(instance(1, 2, "starting", false), &[("/restarts", json!(2))]);
    let cells = |state: &str| {
        let instances = json!([crashing, instance(2, 2, "running", false)]);
        let changes = [("/services/0/instances", instances), ("/rollout/state", json!(state))];
        values(&overview(changed(updating(2), &changes), Vec::new()), "class=\"cell ").join(", ")
    };
    assert_eq!(cells("running"), "new restarting, new starting");
    assert_eq!(cells("succeeded"), "new restarting, new unready");
}

#[test]
fn a_rollout_that_only_scales_has_no_way_back() {
    assert_eq!(buttons(&[("/rollout/from", json!(2)), ("/rollout/services", json!([]))]), "Pause, Abort");
}

#[test]
fn a_failure_is_laid_on_the_new_revision_while_the_old_one_serves() {
    let failures = json!([{"slot": {"service": "web", "number": 2}, "at": START, "cause": "exited"}]);
    let cells = |state: &str| {
        let changes = [
            (STATE, json!(state)),
            ("/rollout/failures", failures.clone()),
            ("/rollout/services/0/failed", json!(1)),
        ];
        values(&overview(changed(updating(2), &changes), Vec::new()), "class=\"cell ").join(", ")
    };
    assert_eq!(cells("paused"), "new ready, new failed");
    assert_eq!(cells("aborted"), "new ready, old ready");
}

#[test]
fn a_thousand_slots_are_one_tab_stop_and_are_summed_up_in_words() {
    let page = overview(updating(1000), Vec::new());
    assert_eq!(values(&page, "class=\"cell ").len(), 1000);
    assert_eq!(page.matches("tabindex=\"0\"").count(), 1);
    assert!(page.contains("<b>999</b> ready on revision 1"));
    assert!(page.len() < 200_000, "{}", page.len());
}

#[test]
fn plots_stay_in_their_frames_whatever_was_measured() {
    let measured = [side(2, 0, 0, None), side(2, 1, 1, Some(0.0)), side(2, u64::MAX, u64::MAX, Some(1e15))];
    for (canary, count) in measured.iter().flat_map(|canary| [0, 1, 2, 240].map(|count| (canary, count))) {
        let status = changed(updating(2), &[("/rollout/services/0/canary/canary", canary.clone())]);
        let baseline = || read(side(1, 9, 0, Some(2.0)));
        let sample = |second: u64| Sample {
            at: Timestamp(second * 1000),
            baseline: baseline(),
            canary: read(canary.clone()),
        };
        let page = overview(status, (0..count).map(sample).collect());
        assert_eq!(page.matches("<figure").count(), 3);
        // Without a span of time, errors and latency are bars.
        assert_eq!(page.matches("<polyline").count(), if count < 2 { 2 } else { 6 });
        let places =
            [" points=\"", " cx=\"", " cy=\"", " y=\""].into_iter().flat_map(|name| values(&page, name));
        for place in places.flat_map(|list| list.split([' ', ',', '%'])).filter(|place| !place.is_empty()) {
            assert!((0.0..=100.0).contains(&place.parse::<f64>().unwrap()), "{place} with {canary}");
        }
    }
}

#[test]
fn the_first_few_requests_do_not_set_the_scale() {
    let top = |requests: &[u64]| {
        let sample = |&requests: &u64| Sample {
            at: Timestamp(requests * 100),
            baseline: read(side(1, 500, 0, None)),
            canary: read(side(2, requests, 1, None)),
        };
        let page = overview(updating(2), requests.iter().map(sample).collect());
        page.split("y=\"0.00%\" dy=\"4\">").nth(1).unwrap().split('<').next().unwrap().to_owned()
    };
    assert_eq!(top(&[1, 25, 100]), "4%");
    assert_eq!(top(&[1, 2, 25]), "100%");
}

#[test]
fn other_people_s_text_stays_text_on_every_page() {
    let said = || json!(HOSTILE);
    let failure = json!({"slot": {"service": "web", "number": 1}, "at": START, "cause": said(), "probe_output": said()});
    let status = changed(
        updating(2),
        &[
            ("/problems", json!([said()])),
            ("/rollout/summary", said()),
            ("/rollout/reason", said()),
            ("/rollout/failures", json!([failure])),
            ("/rollout/services/0/canary/reason", said()),
            (
                "/rollout/services/0/canary/checks",
                json!([{"name": said(), "state": "failed", "detail": said()}]),
            ),
            ("/services/0/notes", json!([format!("web.1 {HOSTILE}")])),
            ("/services/0/instances/0/reason", said()),
            (
                "/services/0/slots",
                json!([{"slot": 1, "activity": "working", "reason": said(), "status": said()}]),
            ),
        ],
    );
    let StackStatus { stack, .. } = read(status.clone());
    let entry = read(
        json!({"at": START, "instance": "shop.web.1.h1", "stream": "stderr", "text": said(), "hook": said()}),
    );
    let event = json!({"sequence": 1, "at": START, "kind": "slot_failed", "message": said()});
    let difference = json!({"stack": "shop", "from": 1, "to": 2, "differences": [said()],
                            "services": [{"name": "web", "change": "changed", "differences": [said()]}]});
    let node = json!({"id": 1, "name": "a", "role": "agent", "is_leader": false, "availability": "active",
                      "state": "ready", "labels": {HOSTILE: said()}, "host": said(), "slots": 1, "clock_offset": 0,
                      "problem": said(), "release": said()});
    let summary = json!({"stack": "shop", "services": 1, "replicas": 1, "ready": 1, "problems": [said()]});
    let slot = read(json!({"service": "web", "number": 1}));
    let lines = vec![Line { id: 1, entry }];
    let pages = [
        (9, overview(status.clone(), Vec::new())),
        (2, render("/", &View::Stacks(vec![read(summary)]))),
        (6, render("/nodes", &View::Nodes(vec![read(node)]))),
        (2, render("/", &View::Failed(ApiError::refused(HOSTILE)))),
        (5, render("/stacks/shop/slots/web/1", &View::Slot { status: read(status.clone()), slot })),
        (2, render("/stacks/shop/events", &View::Events { stack: stack.clone(), events: vec![read(event)] })),
        (
            3,
            render(
                "/stacks/shop/logs",
                &View::Logs { stack, services: Vec::new(), lines, unreachable: Vec::new() },
            ),
        ),
        (
            4,
            render(
                "/stacks/shop/history",
                &View::History { history: read(history(&status)), difference: Some(Ok(read(difference))) },
            ),
        ),
    ];
    for (times, page) in pages {
        assert!(
            !page.contains("<script") && !page.contains(['\u{1b}', '\u{202e}']) && !page.contains(" style="),
            "{page}"
        );
        assert_eq!(page.matches(r"&lt;/script&gt;\u{1b}[2J\u{202e}").count(), times, "{page}");
    }
}

#[test]
fn an_empty_daemon_says_what_to_do() {
    assert!(render("/", &View::Stacks(Vec::new())).contains("<code>rollwright up</code>"));
}

#[test]
fn a_share_has_two_digits_and_is_never_rounded_to_none_or_all() {
    let shown = [0, 1, 456, 5_566, 9_996, 123_456, 999_600, 1_000_000]
        .map(|errors| model::words::canary::part(errors, &read(side(1, 1_000_000, errors, None))));
    let shares =
        ["1 (0.0001%)", "456 (0.046%)", "5566 (0.56%)", "9996 (1%)", "123456 (12.3%)", "999600 (99.96%)"];
    assert_eq!(shown[..], [&["0"], &shares[..], &["1000000 (100%)"]].concat());
}
