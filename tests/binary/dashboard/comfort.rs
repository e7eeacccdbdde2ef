//! Colours, phones, keyboards, large stacks, and updates that leave the reader alone.

use model::rollout::RolloutState;
use serde_json::json;

use super::browser::{Browser, DOWN, END, ENTER, ESCAPE, RIGHT, TAB};
use super::served::Served;
use super::{echo, held, quieten_network, say};
use crate::harness::{Paced, Sandbox, Service};

/// From 0 for black to 255 for white.
const BRIGHTNESS: &str =
    "((colour) => colour.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 3, 0))";

fn use_phone(browser: &Browser) {
    let screen = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    browser.devtools("Emulation.setDeviceMetricsOverride", screen);
}

#[track_caller]
fn assert_fits_phone(browser: &Browser) {
    let widths = browser.eval("[location.pathname, document.documentElement.scrollWidth]");
    assert_eq!(widths[1], 360, "{widths}");
}

#[test]
#[ignore = "needs chromium"]
fn every_page_fits_a_phone_in_light_and_dark_and_needs_no_mouse() {
    quieten_network();
    let sandbox = Sandbox::new();
    say(&sandbox, &format!("{}\n", "wide".repeat(200)));
    let long = || Service::worker(&"long".repeat(20), "v1");
    sandbox.up([held("v1"), echo(), long()]).exits(0);
    sandbox.up([held("v2"), echo(), long()]).exits(5);
    Paced::start(&sandbox, 200).next(100);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/");

    for (scheme, is_light) in [("light", true), ("dark", false)] {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        browser.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
        let of = |css, property| {
            browser.eval(&format!("{BRIGHTNESS}(getComputedStyle($('{css}')).{property})")).as_f64().unwrap()
        };
        let lead = of("html", "backgroundColor") - of("h1", "color");
        assert!(lead.abs() > 150.0 && (lead > 0.0) == is_light, "{scheme}: {lead}");
    }

    browser.tab_to("#stack-shop a");
    browser.press(ENTER);
    browser.shows("#rollout", "paused");
    browser.focus_is("h1");
    browser.tab_to("#abort");
    browser.press(ENTER);
    browser.focus_is("#confirm-cancel");
    browser.press(ESCAPE);
    browser.focus_is("#abort");
    browser.tab_to("#promote-web");
    assert_ne!(browser.eval("getComputedStyle(document.activeElement).outlineStyle"), "none");
    browser.press(ENTER);
    browser.press(TAB);
    browser.focus_is("#confirm-ok");
    browser.press(ENTER);
    browser.shows("#progress-web", "step 2 of 2");
    sandbox.run("wait").exits(5);
    assert_eq!(sandbox.rollout().state, RolloutState::Paused);
    browser.tab_to("#slots-web .cell");
    browser.press(RIGHT);
    browser.press(ENTER);
    browser.shows("#slot-title", "web.2");

    use_phone(&browser);
    for (page, css) in [
        ("/", "#stack-shop"),
        ("/nodes", "#nodes"),
        ("/stacks/shop/slots/web/1", "#slot"),
        ("/stacks/shop/history", "#difference-web"),
        ("/stacks/shop/logs", "#log"),
        ("/stacks/shop/events", "#events"),
        ("/stacks/shop", ".plot"),
    ] {
        browser.open(&(served.origin() + page));
        browser.shows(css, "");
        assert_fits_phone(&browser);
    }
    browser.click("#abort");
    browser.until("$('#confirm').open && $('#confirm').getBoundingClientRect().right <= 360");
    browser.assert_clean(&served);
}

#[test]
#[ignore = "needs chromium"]
fn a_log_follows_its_end_but_keeps_the_place_of_someone_who_reads_it() {
    quieten_network();
    let sandbox = Sandbox::new();
    let lines = |from: u32, to: u32| {
        say(&sandbox, &(from..=to).map(|number| format!("line {number}.\n")).collect::<String>())
    };
    lines(1, 900);
    sandbox.up([echo()]).exits(0);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop/logs");
    let is_at_end = "$('#log').scrollTop > 0 && $('#log').scrollTop + $('#log').clientHeight >= $('#log').scrollHeight - 1";
    lines(901, 950);
    browser.shows("#log", "line 950.");
    browser.until(is_at_end);

    browser.eval("$('#log').scrollTop = 100, getSelection().selectAllChildren($$('#log .text')[9])");
    let place = "[String(getSelection()), getSelection().getRangeAt(0).getBoundingClientRect().top]";
    let before = browser.eval(place);
    assert_eq!(before[0], "line 10.");
    // So many that the line is no longer among the latest.
    lines(951, 1_200);
    browser.shows("#log", "line 1200.");
    assert_eq!(browser.eval(place), before);

    browser.eval("getSelection().removeAllRanges(), $('#log').scrollTop = $('#log').scrollHeight");
    lines(1_201, 1_201);
    browser.shows("#log", "line 1201.");
    browser.counts("#log li", 1_000);
    browser.until(is_at_end);

    // On a phone these lines wrap, and their end moves away.
    say(&sandbox, &format!("{}\n", "wide ".repeat(25)).repeat(30));
    browser.until("$('#log').textContent.split('wide').length > 25 * 30");
    use_phone(&browser);
    lines(1_202, 1_202);
    browser.shows("#log", "line 1202.");
    browser.until(is_at_end);
    browser.assert_clean(&served);
}

#[test]
#[ignore = "needs chromium"]
fn a_thousand_slots_are_one_grid_that_keeps_focus_and_scroll_as_it_changes() {
    quieten_network();
    let jobs = Service::worker("jobs", "v1").set("command", json!(["true"])).replicas(1_000);
    let sandbox = Sandbox::running([jobs.clone(), Service::web("v1")]);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop");
    use_phone(&browser);
    browser.counts("#slots-jobs .cell.completed", 1_000);
    browser.shows("#slots-jobs .legend", "1000 completed");
    assert_fits_phone(&browser);

    browser.tab_to("#slots-jobs .cell");
    browser.press(DOWN);
    let left = |element| browser.eval(&format!("{element}.offsetLeft"));
    assert_eq!(left("document.activeElement"), left("$('#slots-jobs .cell')"));
    browser.focus_is(".cell:not(:first-child)");
    browser.press(END);
    browser.focus_is("[id='slot-jobs.1000']");
    browser.eval("(window.cell = document.activeElement), true");

    sandbox.up([jobs.replicas(1_001), Service::web("v1")]).exits(0);
    browser.shows("#rollout-title", "Rollout 2");
    browser.counts("#slots-jobs .cell.completed", 1_001);
    let is_in_view = "scrollY > 0 && cell.getBoundingClientRect().top < innerHeight";
    assert_eq!(
        browser.eval(&format!("[document.activeElement === cell, {is_in_view}]")),
        json!([true, true])
    );
    browser.press(TAB);
    browser.focus_is(":not(#slots-jobs .cell)");
    browser.assert_clean(&served);
}
