//! Containers on trial, through a published port and through calls by name.

use std::thread;
use std::time::Duration;

use model::api::{CheckState, Verdict};
use serde_json::json;

use super::harness::{Site, server, web};
use crate::harness::{Connection, FOR_EVER, Paced, Port, Service, get};

const OLD: [&str; 2] = ["web.1=v1", "web.2=v1"];

/// Two replicas, with no word of a canary, of `monitor` or of any other policy.
fn ordinary(service: Service) -> Service {
    service.set("deploy", json!({"replicas": 2}))
}

#[test]
#[ignore = "needs Docker"]
fn the_default_canary_rolls_back_a_healthy_container_that_is_worse_and_stops_no_old_one() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    site.up([web(&v1).replicas(2)]).exits(0);
    let before = site.runs_only(&OLD);
    let roll_back = |bad: Service, per_second, cause| {
        let load = Paced::start(&site, per_second);
        site.up([bad]).exits(3).concludes("rolled back").concludes(cause);
        assert_eq!(site.trial().unwrap().verdict, Verdict::Worse);
        assert_eq!(site.runs_only(&OLD), before);
        load.next(50).assert_share("v1", 1.0);
        load.finish()
    };
    let bad = |setting, percent| ordinary(web(&v2)).app(setting, percent);
    roll_back(bad("FAIL_PERCENT", 100), 200, "requests failed").assert_caught_early("v2");
    roll_back(bad("FAIL_PERCENT", 5), 1_000, "against 0 of");
    roll_back(bad("SLOW_PERCENT", 25).app("SLOW_MS", 300), 200, "requests took over").assert_no_failure();
    assert_eq!(site.starts_after(2), ["web.1=v2"; 3]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_service_that_is_only_called_by_name_is_judged_too() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    site.up([web(&v1), server("api", &v1).replicas(2)]).exits(0);
    let old = ["api.1=v1", "api.2=v1", "web.1=v1"];
    let before = site.runs_only(&old);

    site.define([web(&v1), ordinary(server("api", &v2)).app("FAIL_PERCENT", 100)]);
    let (mut up, mut client, mut failures) = (site.start("up"), Connection::open(site.port()).unwrap(), 0);
    for _ in 0..10_000 {
        let answer = client.request("GET", "/call/api:8080", "").unwrap();
        assert!(answer.body == "v1" || answer.body.contains("HTTP/1.1 500"), "{answer:?}");
        failures += u32::from(answer.status != 200);
        if !up.is_running() {
            break;
        }
        thread::sleep(Duration::from_millis(5));
    }
    up.finish().exits(3).concludes("api").concludes("requests failed");
    assert!((1..=20).contains(&failures), "{failures} calls failed");
    assert_eq!(site.runs_only(&old), before);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn with_no_traffic_the_file_says_what_follows_and_a_preview_is_no_traffic() {
    let (site, preview) = (Site::new(), Port::reserve());
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let under =
        |policy| web(&v2).canary(json!({"on_no_evidence": policy, "preview": {"port": preview.number}}));
    site.up([web(&v1)]).exits(0);
    let before = site.runs_only(&["web.1=v1"]);

    site.up([under("rollback")]).exits(3).concludes("not enough evidence");
    assert_eq!(site.runs_only(&["web.1=v1"]), before);

    site.up([under("hold")]).exits(5).concludes("not enough evidence");
    assert_eq!(site.runs_only(&["web.1=v1", "web.1=v2"])[..1], before);
    assert_eq!([(); 20].map(|()| get(preview.number, "/")), ["v2"; 20]);
    site.run("promote").exits(0).concludes("not enough evidence").never_says("no harm");
    assert_eq!(site.trial().unwrap().canary.requests, 0);
    site.runs_only(&["web.1=v2"]);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_command_check_runs_in_the_canarys_container_and_delays_no_stop() {
    let site = Site::new();
    let [v1, v2] = ["v1", "v2"].map(|version| site.app_image(version));
    let checked = |script: &str| {
        let check = json!({"name": "smoke", "command": ["sh", "-c", script], "timeout": FOR_EVER});
        web(&v2).canary(json!({"checks": [check]}))
    };
    site.up([web(&v1)]).exits(0);
    let before = site.runs_only(&["web.1=v1"]);

    let failing = checked(r#"echo "$$ROLLWRIGHT_HOOK saw $$(wget -qO- http://127.0.0.1:8080/)" >&2; exit 7"#);
    site.up([failing]).exits(3).concludes("smoke").concludes("exited with code 7: check saw v2");
    assert_eq!(site.trial().unwrap().checks[0].state, CheckState::Failed);
    assert_eq!(site.runs_only(&["web.1=v1"]), before);

    site.define([checked("trap '' TERM; touch /tmp/checking; sleep 3600")]);
    let up = site.start("up");
    site.runs_only(&["web.1=v1", "web.1=v2"])[1].shell("until [ -e /tmp/checking ]; do sleep 0.02; done");
    site.run("rollback").exits(0);
    up.finish().exits(6);
    assert_eq!(site.runs_only(&["web.1=v1"]), before);

    site.up([checked(r#"[ "$$APP_VERSION" = v2 ]"#)]).exits(0);
    assert_eq!(site.trial().unwrap().checks[0].state, CheckState::Passed);
    site.runs_only(&["web.1=v2"]);
    site.finish();
}
