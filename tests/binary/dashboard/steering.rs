//! The buttons.

use model::api::RolloutStatus;
use model::rollout::RolloutState;

use super::browser::Browser;
use super::served::Served;
use super::{held, quieten_network};
use crate::harness::{FOR_EVER, Sandbox, Service};

/// Presses the button twice: cancelling must change nothing, and then it is confirmed.
#[track_caller]
fn cancel_then_confirm(browser: &Browser, sandbox: &Sandbox, button: &str, question: &str) {
    let standing = |rollout: RolloutStatus| (rollout.id, rollout.state, rollout.awaits);
    browser.shows(button, "");
    let before = (standing(sandbox.rollout()), sandbox.trial().map(|trial| trial.step));
    for answer in ["#confirm-cancel", "#confirm-ok"] {
        assert_eq!(
            (standing(sandbox.rollout()), sandbox.trial().map(|trial| trial.step)),
            before,
            "{button}"
        );
        browser.click(button);
        browser.shows("#confirm-title", question);
        browser.click(answer);
        browser.until("!$('#confirm').open");
    }
}

#[test]
#[ignore = "needs chromium"]
fn each_button_asks_first_and_then_does_what_it_says() {
    quieten_network();
    let sandbox = Sandbox::running([held("v1")]);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop");
    let press = |button, question| cancel_then_confirm(&browser, &sandbox, button, question);

    sandbox.up([held("v2")]).exits(5);
    browser.shows("#progress-web", "step 1 of 2");
    press("#promote-web", "Promote web?");
    browser.shows("#result", "Promoted web");
    sandbox.run("wait").exits(5).says("step 2 of 2");
    browser.shows("#progress-web", "step 2 of 2");
    press("#promote-web", "Promote web?");
    sandbox.run("wait").exits(0);
    sandbox.up([held("v3")]).exits(5);
    browser.shows("#rollout-title", "Rollout 3");
    press("#skip-web", "past all its steps");
    sandbox.run("wait").exits(0);
    assert_eq!(sandbox.get("/"), "v3");

    sandbox.define([Service::web("v4").replicas(3).update("monitor", FOR_EVER)]);
    sandbox.run("up --no-wait").exits(0);
    browser.shows("#rollout-title", "Rollout 4");
    for (button, question, state) in [
        ("#pause", "Pause rollout 4", RolloutState::Paused),
        ("#resume", "Resume rollout 4", RolloutState::Running),
        ("#abort", "Abort rollout 4", RolloutState::Aborted),
    ] {
        press(button, question);
        assert_eq!(sandbox.rollout().state, state);
        browser.shows("#rollout .badge", &state.to_string());
    }
    press("#rollback", "back to revision 3");
    sandbox.run("wait").exits(0);
    sandbox.settles_on(&["web.1=v3", "web.2=v3", "web.3=v3"]);

    browser.click("a[href='/stacks/shop/history']");
    browser.shows("#rollout-5", "succeeded");
    press("#rollback-1", "back to revision 1");
    sandbox.settles_on(&["web.1=v1", "web.2=v1", "web.3=v1"]);
    browser.assert_clean(&served);
}

#[test]
#[ignore = "needs chromium"]
fn a_dialog_stays_as_it_was_read_and_shows_why_it_is_refused() {
    quieten_network();
    let sandbox = Sandbox::running([held("v1")]);
    sandbox.up([held("v2")]).exits(5);
    let served = Served::start(&sandbox);
    let browser = Browser::signed_in(&sandbox, &served, "/stacks/shop");
    browser.click("#abort");
    sandbox.up([held("v3")]).exits(5);
    browser.shows("#rollout-title", "Rollout 3");
    browser.shows("#confirm-title", "Abort rollout 2");
    browser.focus_is("#confirm-cancel");
    browser.click("#confirm-ok");
    browser.shows("#confirm-error", "meant for rollout 2, but the latest of shop is 3");
    browser.click("#confirm-cancel");

    browser.click("#promote-web");
    sandbox.run("pause").exits(0);
    browser.click("#confirm-ok");
    browser.shows("#confirm-error", "cannot promote while rollout 3 is paused");
    browser.click("#confirm-cancel");
    assert_eq!((sandbox.rollout().state, sandbox.trial().unwrap().step), (RolloutState::Paused, Some(1)));

    sandbox.run("daemon stop").exits(0);
    browser.shows("#notice", "The daemon is out of reach");
    browser.link_is("away");
    browser.shows("#rollout-title", "Rollout 3");
    sandbox.run("daemon start").exits(0);
    browser.link_is("live");
    browser.until("$('#notice').hidden");
}
