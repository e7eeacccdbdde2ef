//! The stacks in examples/ do what their comments say.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Connection, Load, Running, Sandbox, wait_until};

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
    // The first needs an engine even to be planned, so its test is in `docker`.
    assert_eq!(names, ["containers", "shop", "web"]);
    for name in &names[1..] {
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
