//! The stacks in examples/ do what their comments say.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Connection, Load, Paced, Running, Sandbox, wait_until};

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")
}

fn with_copy_of(example: &str) -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.project = sandbox.copy(&folder().join(example), &format!("{example}-example"));
    sandbox
}

#[test]
fn every_example_has_a_test_here_and_plans_without_a_warning() {
    let entries = fs::read_dir(folder()).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_dir());
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().into_string().unwrap()).collect();
    names.sort();
    assert_eq!(names, ["canary", "containers", "guestbook", "shop", "web"]);
    // That one needs an engine even to be planned, so its test is in `docker`.
    for name in names.iter().filter(|name| *name != "containers") {
        with_copy_of(name).run("plan").exits(0).never_says("warning");
    }
}

#[test]
#[ignore = "needs python3"]
fn web_is_updated_and_rolled_back_with_no_failed_request() {
    let sandbox = with_copy_of("web");
    sandbox.run("up").exits(0);
    assert!(sandbox.get("/").starts_with("Hello from slot "));
    let load = Load::of_gets(&sandbox);
    Running::start(sandbox.command(&["up"]).env("GREETING", "Howdy")).finish().exits(0);
    assert!(sandbox.get("/").starts_with("Howdy from slot "));
    sandbox.run("rollback").exits(0);
    assert!(sandbox.get("/").starts_with("Hello from slot "));
    sandbox.write("app/app.py", "import no_such_module\n");
    sandbox.run("up").exits(3).says("No module named 'no_such_module'");
    load.finish();
}

#[test]
#[ignore = "needs python3"]
fn canary_rolls_back_a_version_that_fails_requests_and_holds_a_good_one() {
    let sandbox = with_copy_of("canary");
    let up = |variables: &[(&str, &str)]| {
        Running::start(sandbox.command(&["up"]).envs(variables.to_vec())).finish()
    };
    up(&[]).exits(0);
    let load = Paced::start(&sandbox, 200);
    up(&[("VERSION", "2"), ("ERROR_RATE", "0.3")]).exits(3).concludes("requests failed");
    up(&[("VERSION", "3"), ("OBSERVE", "1s")]).exits(5).says("step 2 of 2");
    sandbox.run("promote").exits(0);
    assert_eq!(sandbox.get("/"), "version 3\n");
    assert_eq!(load.finish().failed.keys().collect::<Vec<_>>(), ["500 version 2 failed\n"]);
}

#[test]
#[ignore = "needs python3"]
fn shop_ships_an_order_and_keeps_it_until_down_with_volumes() {
    let sandbox = with_copy_of("shop");
    sandbox.run("up").exits(0);
    let placed = Connection::open(sandbox.port()).unwrap().request("POST", "/orders", "teapot").unwrap();
    assert_eq!(placed.status, 201, "{placed:?}");
    wait_until("the order is shipped", || sandbox.get("/orders").contains("shipped"));

    let load = Load::of_gets(&sandbox);
    sandbox.run("up --force-recreate store").exits(0);
    load.finish();
    for (down, is_kept) in [("down", true), ("down --volumes", false)] {
        sandbox.run(down).exits(0);
        sandbox.run("up").exits(0);
        assert_eq!(sandbox.get("/orders").contains("teapot"), is_kept, "after {down}");
    }
}

#[test]
#[ignore = "needs python3"]
fn guestbook_is_migrated_reloaded_in_place_and_backed_up() {
    let sandbox = with_copy_of("guestbook");
    sandbox.run("up").exits(0);
    let signed = Connection::open(sandbox.port()).unwrap().request("POST", "/", "Ada").unwrap();
    assert_eq!(signed.status, 200, "{signed:?}");
    assert_eq!(sandbox.get("/"), "Guestbook\nAda\n");
    let pid = || sandbox.status().services[0].instances[0].pid.unwrap();
    let (before, load) = (pid(), Load::of_gets(&sandbox));
    sandbox.write("settings.json", r#"{"title": "Visitors"}"#);
    sandbox.run("up").exits(0);
    wait_until("the new title shows", || sandbox.get("/") == "Visitors\nAda\n");
    sandbox.write("settings.json", "{");
    sandbox.run("up").exits(3).says("JSONDecodeError");
    assert_eq!((pid(), sandbox.get("/")), (before, "Visitors\nAda\n".into()));

    sandbox.write("settings.json", r#"{"title": "Visitors"}"#);
    sandbox.write("app/migrations/2-welcome.sql", "INSERT INTO guests (name) VALUES ('Grace');");
    sandbox.run("up").exits(0);
    sandbox.run("up --force-recreate").exits(0);
    load.finish();
    assert_eq!(sandbox.get("/"), "Visitors\nAda\nGrace\n");
    sandbox.run("action book dump").exits(0).says("'Ada'").says("'Grace'");
}
