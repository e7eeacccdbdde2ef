//! What the pages show.

use serde_json::{Value, json};

use super::browser::Browser;
use super::served::Served;
use super::{echo, held, quieten_network, say};
use crate::harness::{Paced, Sandbox, Service};

const HOSTILE: &str = "<img></span><script>alert(1)</script>&amp;\"'";

#[test]
#[ignore = "needs chromium"]
fn a_rollout_is_shown_as_it_happens_with_its_canary_beside_the_baseline() {
    quieten_network();
    let sandbox = Sandbox::running([held("v1")]);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop");
    browser.counts(".cell.ready", 3);
    browser.eval("window.neverReloaded = true");

    let load = Paced::start(&sandbox, 100);
    let bad = held("v2")
        .app("GATE", "listen")
        .app("WORK_MS", 20)
        .app("FAIL_PERCENT", 100)
        .app("FAULTS_GATE", "fail");
    sandbox.define([bad]);
    let up = sandbox.start("up");
    browser.counts(".cell.new.replacing", 1);
    browser.counts(".cell.old.ready", 2);
    browser.shows("#progress-web .wait", "web.1");
    sandbox.open_gate("listen");
    up.finish().exits(5);
    browser.counts(".cell.new.ready", 1);
    browser.shows("#summary", "promote");
    browser.shows("#canary-web .verdict", "no harm seen");
    // Two plots over time, and the distribution.
    browser.until("$$('.plot polyline').filter((line) => line.points.length > 1).length === 6");

    sandbox.open_gate("fail");
    browser.shows("#rollout .badge", "rolled back");
    browser.shows("#canary-web .verdict", "worse");
    drop(load);
    let trial = sandbox.trial().unwrap();
    assert!(trial.canary.errors > 0 && trial.canary.latencies.is_empty(), "{trial:?}");
    browser.shows("#canary-web .verdict", &trial.reason);
    browser.shows("#canary-web td.bad", &trial.canary.errors.to_string());
    browser.counts(".cell.ready", 3);
    assert_eq!(browser.eval("window.neverReloaded"), true);
    browser.assert_clean(&served);

    // A dashboard that has seen none of it.
    let late = Served::start(&sandbox);
    browser.open(&late.url(0).replace("/#", "/stacks/shop#"));
    browser.shows("#canary-web .verdict", &trial.reason);
    browser.counts(".plot", 3);
    let height = |side| browser.eval(&format!("$('.plot rect.{side}').getBBox().height")).as_f64().unwrap();
    assert!(height("canary") > height("baseline"));
    browser.until("$$('.plot polyline').filter((line) => line.points.length > 1).length === 2");
}

#[test]
#[ignore = "needs chromium"]
fn history_logs_events_and_nodes_are_live_and_keep_text_as_text() {
    quieten_network();
    let sandbox = Sandbox::new();
    let web = |version| Service::web(version).set("environment.PASSWORD", format!("hunter-{version}"));
    say(&sandbox, "the first line\n");
    sandbox.up([web("v1"), echo()]).exits(0);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop/history");
    let is_inert = || assert_eq!(browser.eval("$$('#main img, #main script').length"), 0);

    browser.shows("#difference", "nothing to compare");
    let mut named = web("v2").set("environment", json!({"PASSWORD": "hunter-v2", HOSTILE: "1"}));
    sandbox.up([named.clone(), echo()]).exits(0);
    browser.shows("#difference-web", &format!("{HOSTILE} added"));
    is_inert();
    named = named.replicas(2);
    sandbox.up([named.clone(), echo()]).exits(0);
    browser.shows("#difference-web", "replicas: 1 to 2");
    browser.counts("#difference-web li", 1);
    browser.click("#from option[value='1']");
    browser.shows("#difference-web", "PASSWORD changed");
    assert_eq!(browser.eval("document.documentElement.outerHTML.includes('hunter')"), false);
    browser.go("back");
    browser.counts("#difference-web li", 1);
    assert_eq!(browser.eval("[$('#from').value, $('#to').value]"), json!(["2", "3"]));

    browser.click("a[href='/stacks/shop/logs']");
    browser.shows("#log", "the first line");
    say(&sandbox, &format!("{HOSTILE}\ndata: \u{1b}[31mred\r\u{202e}\n"));
    browser.shows("#log .text", HOSTILE);
    browser.shows("#log .text", "red");
    assert_eq!(browser.eval("/[\\x1b\\u202e]/.test($('#log').textContent)"), false);
    is_inert();
    browser.click("#service option[value='web']");
    browser.until("!$('#logs').textContent.includes('the first line')");

    browser.click("a[href='/stacks/shop/events']");
    browser.shows("#events", "web.2 is ready");
    let check = json!({"command": ["sh", "-c", "echo \"$$0\"; exit 1", HOSTILE]});
    sandbox.up([web("v3").canary(json!({"checks": [check]})), echo()]).exits(3);
    browser.shows("#events", HOSTILE);
    is_inert();
    browser.click("a[href='/stacks/shop']");
    browser.shows("#summary", HOSTILE);
    is_inert();

    browser.click("#slot-echo\\.1");
    browser.shows("#slot", "process");
    browser.click("a[href='/nodes']");
    browser.shows("#nodes", "ready");
    browser.open(&format!("{}/stacks/nothing", served.origin()));
    browser.shows("#main", "there is no stack nothing");
    assert_eq!(browser.eval("$('#rollout')"), Value::Null);
    browser.assert_clean(&served);
}
