//! `cluster backup`, `restore` and `confirm` on one machine, and what `move` refuses.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Load, Machine, Port, Sandbox, Service, wait_until};

#[test]
fn a_backup_brings_stacks_history_bundles_and_secrets_back_to_an_empty_folder() {
    let sandbox = Sandbox::new();
    sandbox.write("key.txt", "hush-5c1e");
    sandbox.write("compose.override.yaml", "secrets:\n  key: {external: true}\n");
    sandbox.run("secret create key key.txt").exits(0);
    let web = |version| {
        let command = ["${APP}", "${CONTROL}", "$$ROLLWRIGHT_SECRETS_DIR/key"];
        [Service::web(version).set("command", command).set("secrets", ["key"])]
    };
    sandbox.up(web("v1")).exits(0);
    sandbox.up(web("v2")).exits(0);
    sandbox.run("cluster backup saved").exits(0);
    let saved = sandbox.project.join("saved");
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    sandbox.end_processes();
    fs::remove_dir_all(sandbox.project.join("web")).unwrap();
    fs::rename(sandbox.data.root(), sandbox.root.join("lost")).unwrap();

    let whole = fs::read(&saved).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bad, why) in
        [(&whole[..whole.len() - 1], "cut short"), (&flipped, "damaged"), (&[b'x'; 99], "not a")]
    {
        fs::write(sandbox.project.join("bad"), bad).unwrap();
        sandbox.run("cluster restore bad").exits(2).says(why);
    }
    assert!(!sandbox.data.root().exists());

    sandbox.run("cluster restore saved").exits(0).says("restored 1 stack");
    sandbox.settles_on(&["web.1=v2"]);
    sandbox.run("rollback").exits(0);
    assert_eq!(sandbox.get("/"), "v1");
    assert_eq!(sandbox.get(&format!("/file{}", sandbox.get("/arguments").trim())), "hush-5c1e");
}

#[test]
fn a_restore_touches_nothing_until_it_is_confirmed_and_then_replaces_only_what_differs() {
    let stack = |version, replicas| [Service::web(version).replicas(replicas), Service::worker("same", "v1")];
    let sandbox = Sandbox::running(stack("v1", 2));
    sandbox.run("cluster backup saved").exits(0);
    sandbox.run("cluster confirm").exits(0).says("nothing to confirm");
    sandbox.up(stack("v2", 3).into_iter().chain([Service::worker("extra", "v1")])).exits(0);
    let before = sandbox.settles_on(&["extra.1=v1", "same.1=v1", "web.1=v2", "web.2=v2", "web.3=v2"]);
    let load = Load::start(&sandbox);

    sandbox.run("cluster restore saved").exits(0);
    sandbox.run("up").exits(2).says("cluster confirm");
    sandbox.run("status").exits(0).says("cluster confirm");
    assert_eq!(sandbox.alive(), before);
    sandbox.run("cluster confirm nothing").exits(2).says("no stack");

    let answer: Value = sandbox.run("cluster confirm --format json").exits(0).json();
    assert_eq!(answer[0]["confirmed"], json!(true));
    sandbox.run("wait").exits(0);
    let after = sandbox.settles_on(&["same.1=v1", "web.1=v1", "web.2=v1"]);
    assert!(before.contains(&after[0]), "the instance that matched was replaced");
    sandbox.up(stack("v3", 3)).exits(0);
    sandbox.settles_on(&["same.1=v1", "web.1=v3", "web.2=v3", "web.3=v3"]);
    load.finish();
}

#[test]
fn a_slot_that_has_moved_since_the_backup_is_confirmed_where_it_runs() {
    let (a, b) = (Machine::new(), Machine::new());
    b.join("b", &a, &a.init()).exits(0);
    a.run("node pause b").exits(0);
    a.up([Service::worker("work", "v1")]).exits(0);
    a.run("node activate b").exits(0);
    a.run("cluster backup saved").exits(0);
    a.run("node drain a").exits(0);
    a.instance("work is ready again", |instance| instance.ready);
    let pid = a.pid_on("b");
    b.run(&format!("cluster restore {}", a.project.join("saved").display())).exits(2).says("another node");

    a.run("cluster restore saved").exits(0);
    assert_eq!(a.json("cluster confirm")[0]["confirmed"], json!(true));
    a.run("up").exits(0);
    assert_eq!((a.settles_on(&["work.1=v1"])[0].pid, a.pid_on("b")), (pid, pid));
    a.up([Service::worker("work", "v2")]).exits(0);
    a.settles_on(&["work.1=v2"]);
    // Once `b` has gone, this would wait for the node timeout.
    a.run("down").exits(0);
}

#[test]
fn a_restore_mends_a_store_that_keeps_the_daemon_from_starting() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let before = sandbox.alive();
    sandbox.run("cluster backup saved").exits(0);
    sandbox.run("daemon stop").exits(0);
    fs::write(sandbox.data.manager_store(), "ruined").unwrap();
    sandbox.run("daemon start").exits(1);
    sandbox.run("cluster restore saved").exits(0);
    sandbox.run("up").exits(0);
    assert_eq!(sandbox.alive(), before);
    let kept =
        fs::read_dir(sandbox.data.root()).unwrap().map(|entry| entry.unwrap().path().join("manager.db"));
    assert!(kept.into_iter().any(|path| fs::read(path).is_ok_and(|old| old == b"ruined")));
}

#[test]
fn a_move_that_cannot_be_made_leaves_the_store_where_it_is() {
    let mut sandbox = Sandbox::running([Service::web("v1")]);
    let (before, [control, traffic, closed]) = (sandbox.alive(), [(); 3].map(|()| Port::reserve()));
    let server = format!("http://127.0.0.1:{}", closed.number);
    let line = format!("cluster move --etcd {server} --s3 {server}/bucket");
    sandbox.run(&line).exits(2).says("AWS_ACCESS_KEY_ID");
    sandbox.variables.extend([("AWS_ACCESS_KEY_ID", "key".into()), ("AWS_SECRET_ACCESS_KEY", "hush".into())]);
    sandbox.run(&format!("{line} --lease 1s")).exits(2).says("lease");
    sandbox.run(&line).exits(2).says("cluster init");
    let ports = format!("--port {} --traffic-port {}", control.number, traffic.number);
    sandbox.run(&format!("cluster init --advertise 127.0.0.1 --listen 127.0.0.1 {ports}")).exits(0);
    sandbox.run(&line).exits(2).says("Connection refused").never_says("hush");

    // As if etcd had gone between the check and the copy.
    sandbox.run("daemon stop").exits(0);
    let settings = json!({
        "etcd": {"endpoints": [server]}, "lease": 5000,
        "s3": {"url": format!("{server}/bucket"), "region": "r", "access_key": "k", "secret_key": "s"},
    });
    let pending = sandbox.data.manager_store().with_file_name("move.json");
    fs::write(&pending, settings.to_string()).unwrap();
    sandbox.run("up").exits(0);
    assert_eq!(sandbox.run("cluster status --format json").exits(0).json::<Value>()["store"], "sqlite");
    assert_eq!((sandbox.alive(), pending.exists()), (before, false));

    let identity = fs::read(sandbox.data.node_identity()).unwrap();
    sandbox.run("cluster backup saved").exits(0);
    sandbox.run("daemon stop").exits(0);
    fs::remove_file(sandbox.data.node_identity()).unwrap();
    sandbox.run("cluster restore saved").exits(0).says(&format!("127.0.0.1:{}", control.number));
    assert_eq!(fs::read(sandbox.data.node_identity()).unwrap(), identity);
    sandbox.run("cluster token create --role agent").exits(0);
}

/// It holds two revisions of a script that prints its version and a secret. Never make it again: add another.
#[test]
fn a_backup_of_format_1_keeps_restoring() {
    let sandbox = Sandbox::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/binary/format-1.backup");
    sandbox.run(&format!("cluster restore {}", fixture.display())).exits(0);
    let prints = |line| wait_until(line, || sandbox.run("-p old logs").stdout.contains(line));
    prints("v2 hush");
    sandbox.run("-p old rollback").exits(0);
    prints("v1 hush");
}
