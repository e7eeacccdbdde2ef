//! `secret` and `configs`, and the files that name them with `external: true`.

use std::process::Command;

use model::external::ExternalSummary;
use serde_json::{Value, json};
use store::Blobs;

use crate::harness::{Outcome, Running, Sandbox, Service};

const FIRST: &str = "first-0b1d7c";
const SECOND: &str = "second-93ae44";

fn feed(sandbox: &Sandbox, line: &str, input: &str) -> Outcome {
    Running::with_input(&mut sandbox.command(&line.split(' ').collect::<Vec<_>>()), input).finish()
}

fn declare(sandbox: &Sandbox) {
    let top = "secrets:\n  key:\n    external: true\n    name: api_key\nconfigs:\n  site: {external: true}\n";
    sandbox.write("compose.override.yaml", top);
}

fn web() -> Service {
    Service::web("v1")
        .set("command", ["${APP}", "${CONTROL}", "$$ROLLWRIGHT_SECRETS_DIR/key"])
        .set("secrets", ["key"])
        .set("configs", ["site"])
}

fn key(sandbox: &Sandbox) -> String {
    sandbox.get(&format!("/file{}", sandbox.get("/arguments").trim()))
}

#[test]
fn an_external_secret_is_required_rotated_and_removed_and_a_rollback_has_its_own_copy() {
    let sandbox = Sandbox::new();
    declare(&sandbox);
    sandbox.define([web(), Service::worker("other", "v1")]);
    for verb in ["plan", "up"] {
        let refusal = sandbox.run(verb);
        refusal.exits(2).says("compose.override.yaml:4:11").says(" secret create api_key FILE");
        refusal.says("compose.override.yaml:6:3").says(" configs create site FILE");
    }
    assert_eq!(sandbox.run("secret ls -q").exits(0).stdout, "");
    sandbox.run("secret rm api_key").exits(2).says("there is no secret api_key");
    feed(&sandbox, "secret create api_key -", "").exits(2).says("is empty");
    sandbox.run(&format!("secret create api_key {FIRST}")).exits(2).says("cannot read").never_says(FIRST);
    assert!(!sandbox.data.root().exists());

    assert_eq!(feed(&sandbox, "secret create api_key -", FIRST).exits(0).stdout, "api_key\n");
    feed(&sandbox, "secret create api_key -", SECOND).exits(2).says("--replace");
    let server = format!("--server unix://{}", sandbox.data.api_socket().display());
    sandbox.run(&format!("{server} up")).exits(2).says(&format!("rollwright {server} configs create site"));
    assert_eq!(sandbox.run("ls --format json").exits(0).json::<Value>(), json!([]));
    sandbox.run("up other").exits(0);

    sandbox.write("site.conf", "hello");
    sandbox.run(&format!("{server} configs create site site.conf")).exits(0);
    sandbox.run("daemon stop").exits(0);
    sandbox.run("up").exits(0);
    assert_eq!([key(&sandbox), sandbox.get("/reload")], [FIRST, "hello"]);
    sandbox.run("plan --exit-code").exits(0);

    feed(&sandbox, "secret create --replace api_key -", SECOND).exits(0).says("until its next `up`");
    sandbox.run("secret ls").exits(0).says("shop.web (outdated)").never_says("site");
    sandbox.run("restart web").exits(0);
    assert_eq!(key(&sandbox), FIRST);
    sandbox.run("plan --exit-code").exits(10).says("secret key changed").says("unchanged: other");
    sandbox.run("up").exits(0);
    assert_eq!(key(&sandbox), SECOND);
    let listed: Vec<ExternalSummary> = sandbox.run("secret ls --format json").exits(0).json();
    assert!(matches!(&listed[0].used_by[..], [web] if !web.outdated), "{listed:?}");

    let hashes = [FIRST, SECOND].map(|secret| Blobs::digest(secret.as_bytes()).to_string());
    for hidden in [FIRST, SECOND, &hashes[0], &hashes[1]] {
        for line in ["secret ls", "plan", "status --all", "history", "events"] {
            sandbox.run(&format!("{line} --format json")).exits(0).never_says(hidden);
        }
        let mut grep = Command::new("grep");
        grep.args(["-rl", hidden, "store", "blobs", "logs"]).current_dir(sandbox.data.root());
        let found = Running::start(&mut grep).finish();
        assert_eq!(found.stdout, "");
        assert!(!sandbox.data.root().join("blobs").join(hidden).exists());
    }

    feed(&sandbox, "secret create spare -", "x").exits(0);
    let partly = sandbox.run("secret rm api_key spare");
    assert_eq!(partly.exits(2).says("in use by shop.web").stdout, "spare\n");
    sandbox.run("secret rm --force api_key").exits(0).says("still used by shop.web");
    sandbox.run("up").exits(2).says("there is no external secret api_key");
    sandbox.run("rollback").exits(0);
    assert_eq!(key(&sandbox), FIRST);

    sandbox.run("down --volumes").exits(0);
    assert_eq!(sandbox.run("configs ls -q").exits(0).stdout, "site\n");
    sandbox.run("configs rm site").exits(0);
}

#[cfg(debug_assertions)]
#[test]
fn a_create_that_outlives_its_daemon_acts_once_and_a_lost_key_is_found_before_any_change() {
    let sandbox = Sandbox::new();
    declare(&sandbox);
    sandbox.define([web()]);
    // A stack keeps the supervisor alive, which brings the daemon back.
    sandbox.write("other.json", r#"{"services": {"idle": {"command": ["sleep", "infinity"], "deploy": {"update_config": {"monitor": "0s"}}, "x-rollwright": {"driver": "process"}}}}"#);
    sandbox.run("-p other -f other.json up").exits(0);
    for line in ["secret create api_key -", "configs create site -"] {
        let before = sandbox.daemon().pid;
        let _kills = crate::harness::Kills::start(&sandbox, [1]);
        feed(&sandbox, line, FIRST).exits(0);
        sandbox.daemon_that("another daemon runs", |daemon| daemon.pid != before);
    }

    sandbox.run("daemon stop").exits(0);
    std::fs::remove_file(sandbox.data.root().join("store/secrets.key")).unwrap();
    sandbox.run("up").exits(2).says("cannot be read").says("secrets.key").says("--replace");
    sandbox.run("status").exits(2);
}
