//! Checks that ask a real Prometheus, which scrapes nothing: the queries bring their own numbers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::cluster::Port;
use crate::harness::{Policy, Running, Site, Spec, tied_to_test, wait_until};

fn start_prometheus(site: &Site, port: &Port) -> Running {
    let folder = site.cluster.folder().join(&site.namespace);
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("prometheus.yml"), "{}").unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(folder);
    let server =
        Running::start(tied_to_test(command.arg(format!("--web.listen-address=127.0.0.1:{}", port.number))));
    server.wait_for_output("Server is ready");
    server
}

fn check(query: &str) -> String {
    json!([{"name": "errors", "interval": "200ms", "prometheus": {"query": query, "max": 0.05}}]).to_string()
}

fn site_asking(port: &Port) -> Site {
    let site = Site::bare();
    site.start_as(site.controller().arg(format!("--prometheus-url=http://127.0.0.1:{}", port.number)));
    site
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_bound_that_holds_promotes_and_one_that_breaks_rolls_back() {
    let port = Port::reserve();
    let site = site_asking(&port);
    let _prometheus = start_prometheus(&site, &port);
    let db = site.settled(Spec::new(Policy::OrderedReady, 2).with("checks", &check("vector(0.01)")));
    db.update("v2");
    db.ends("Done", "v2");

    // It has a sample only if both sides agree on the label.
    let labelled = |value| format!(r#"label_replace(vector(0.31), "of", "{value}", "", "")"#);
    let baseline = db.get()["status"]["currentRevision"].take();
    let filled = format!("{}/db/{}", site.namespace, baseline.as_str().unwrap());
    let query = format!("{} and {}", labelled("{{namespace}}/{{name}}/{{baseline}}"), labelled(&filled));
    db.annotate("rollwright/checks", check(&query));
    db.mark();
    db.update("v3");
    site.run("wait db").exits(3).concludes("errors").concludes("0.31 is above the bound of 0.05");
    db.ends("RolledBack", "v2");
    assert_eq!(db.past().started(), ["db-1=v3", "db-1=v2"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_server_that_does_not_answer_is_no_pass() {
    let port = Port::reserve();
    let site = site_asking(&port);
    let db = site.settled(Spec::new(Policy::OrderedReady, 2).with("checks", &check("vector(0.01)")));
    db.update("v2");
    db.runs("v1 v2");
    wait_until("the check has been tried", || {
        site.run("status db --format json").exits(0).json::<Value>()["checks"][0]["detail"].is_string()
    });
    site.let_controllers_work();
    assert_eq!(db.stage(), "Canary 1");
    let _prometheus = start_prometheus(&site, &port);
    db.ends("Done", "v2");
}

#[test]
#[ignore = "needs Kubernetes"]
fn a_check_holds_the_rollout_if_the_controller_has_no_server_to_ask() {
    let site = Site::new();
    let db = site.settled(Spec::new(Policy::OrderedReady, 2));
    db.annotate("rollwright/checks", check("vector(0)"));
    db.update("v2");
    let reason = db.reaches("Paused").reason;
    assert!(reason.contains("--prometheus-url"), "{reason}");
    assert_eq!(db.pods(), "v1 v1");
}
