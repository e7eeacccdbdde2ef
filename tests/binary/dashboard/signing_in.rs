//! Signing in, and what other sites can do in the same browser.

use model::rollout::RolloutState;
use serde_json::{Value, json};

use super::browser::{Browser, REBOUND};
use super::served::Served;
use super::{held, quieten_network};
use crate::harness::{Sandbox, Service};

#[test]
#[ignore = "needs chromium"]
fn an_address_signs_in_once_and_that_lasts_through_reloads_and_tabs() {
    quieten_network();
    let sandbox = Sandbox::running([Service::web("v1")]);
    let (served, browser) = (Served::start(&sandbox), Browser::start(&sandbox));
    browser.open(&format!("{}/stacks/shop", served.origin()));
    browser.shows("#signed-out", "Sign in");
    browser.open(&served.url(0));
    browser.click("#stack-shop a");
    browser.shows("#rollout", "succeeded");
    browser.go("refresh");
    browser.shows("#rollout", "succeeded");
    browser.go("back");
    browser.shows("#stacks", "shop");
    assert_eq!(browser.eval("location.href"), served.origin() + "/");
    browser.go("forward");
    browser.shows("#rollout", "succeeded");

    // More than the browser has connections, and all of them visible.
    for _ in 0..6 {
        browser.another("window");
        browser.open(&format!("{}/stacks/shop", served.origin()));
        browser.shows("#rollout", "succeeded");
    }
    sandbox.up([Service::web("v2")]).exits(0);
    browser.shows("#rollout-title", "Rollout 2");
    browser.click("#rollback");
    browser.click("#confirm-ok");
    browser.shows("#rollout-title", "Rollout 3");
    browser.assert_clean(&served);

    // Another browser, as far as the dashboard can tell.
    browser.eval("localStorage.clear()");
    browser.open(&served.url(0));
    browser.shows("#signed-out", "Sign in");
    assert_eq!(browser.eval("$('#page').textContent"), "");
    let waiting = browser.another("tab");
    browser.open(&served.new_url());
    browser.shows("#stacks", "shop");
    browser.turn_to(&waiting);
    browser.shows("#stacks", "shop");

    let port = served.port;
    drop(served);
    browser.shows("#notice", "The dashboard is not answering");
    let served = Served::of(sandbox.start(&format!("dashboard --port {port}")));
    browser.shows("#signed-out", "Sign in");
    browser.open(&served.url(0));
    browser.shows("#stacks", "shop");
}

#[test]
#[ignore = "needs chromium"]
fn another_site_can_neither_read_nor_drive_nor_frame_it() {
    quieten_network();
    let sandbox = Sandbox::running([held("v1")]);
    sandbox.up([held("v2")]).exits(5);
    let served = Served::start(&sandbox);
    let (browser, origin) = (Browser::signed_in(&sandbox, &served, "/stacks/shop"), served.origin());
    let key = browser.eval("Object.values(localStorage)[0]");
    assert_eq!(browser.call("GET", "/cookie", Value::Null), json!([]));

    // Markup that did get into the page could run nothing.
    browser.eval(
        "$('#main').insertAdjacentHTML('afterend', '<img src=/assets/icon.svg onload=\"window.ran = 1\">')",
    );
    crate::harness::wait_until("the handler is refused", || {
        browser.complaints().concat().contains("Content Security Policy")
    });
    assert_eq!(browser.eval("window.ran"), Value::Null);

    // The stack's own app stands for another user's server on another port.
    browser.open(&format!("http://127.0.0.1:{}/", sandbox.port()));
    assert_eq!(browser.eval("[document.cookie, localStorage.length]"), json!(["", 0]));
    let abort = json!(json!({"stack": "shop", "rollout": 2, "verb": "abort"}).to_string());
    let with_key = format!("headers: {{authorization: 'Bearer ' + {key}}}");
    for (path, options) in [
        ("/live/stacks/shop", with_key.clone()),
        ("/order", format!("method: 'POST', body: {abort}, {with_key}")),
        ("/order", format!("method: 'POST', body: {abort}, mode: 'no-cors', credentials: 'include'")),
    ] {
        let outcome = browser
            .eval(&format!("fetch('{origin}{path}', {{{options}}}).then(() => 'answered', () => 'refused')"));
        assert_eq!(outcome, "refused", "{path} {options}");
    }
    let frame =
        format!("Object.assign(document.createElement('iframe'), {{src: '{origin}/stacks/shop', onload}})");
    browser.eval(&format!("new Promise((onload) => document.body.append({frame})).then(() => true)"));
    browser.call("POST", "/frame", json!({"id": 0}));
    assert_eq!(browser.eval("$('#page')"), Value::Null);

    browser.open(&served.new_url().replace("127.0.0.1", REBOUND));
    browser.shows("body", "answers only as 127.0.0.1");
    assert_eq!(sandbox.rollout().state, RolloutState::Paused);
    browser.open(&served.new_url().replace("127.0.0.1", "localhost"));
    browser.shows("#stacks", "shop");
}
