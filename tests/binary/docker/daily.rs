//! The commands that come from Compose, on containers.

use std::fs;
use std::io::Write;

use model::api::LogLine;
use model::instance::InstanceState;
use rustix::process::Signal;
use serde_json::json;

use super::harness::{Container, Registry, Site, docker, server, try_docker, web};
use crate::harness::{Connection, FOR_EVER, Port, Running, Service, process, wait_for, wait_until};

#[test]
#[ignore = "needs Docker"]
fn a_one_off_has_the_service_s_surroundings_and_none_of_its_traffic() {
    let (site, own) = (Site::new(), Port::reserve());
    let image = site.app_image("v1");
    let web = web(&image).mount("shared:/shared").mount("/scratch").set("secrets", ["key"]);
    let web = web.set("labels.route", "yes").set("hostname", "web").set("depends_on", ["api"]);
    site.define([web, server("api", &image).app("VERSION", "api")]);
    site.declare(json!({"volumes": {"shared": {}}, "secrets": {"key": {"file": "key"}}}));
    site.write("key", "hush\n");
    let run = |options: &str, script: &str| {
        let words: Vec<_> =
            ["run"].into_iter().chain(options.split(' ')).chain(["sh", "-c", script]).collect();
        site.command(&words)
    };

    // Before the first `up`, and with nothing else running.
    let script = "cat /run/secrets/key /given - | tee /shared/note; id -u; pwd; echo $A >&2; exit 9";
    let first = Running::with_input(
        &mut run("--rm --no-deps -e A=b -w /tmp -v ./key:/given:ro web", script),
        "typed\n",
    );
    let first = first.finish();
    assert_eq!(
        (&*first.exits(9).stdout, first.stderr.lines().last()),
        ("hush\nhush\ntyped\n0\n/tmp\n", Some("b"))
    );
    let stack = format!("label=rollwright.stack={}", site.name());
    wait_until("its network is gone", || {
        docker(&["network", "ls", "--quiet", "--filter", &stack]).is_empty()
    });
    Running::start(&mut run(
        &format!("--name kept-{} -u nobody web", site.name()),
        "id -u; wget -qO- api:8080",
    ))
    .finish()
    .exits(0)
    .says("65534\napi");

    site.run("up").exits(0);
    let instance = site.container("web.1");
    assert_eq!(instance.shell("touch /scratch/own; tail -n1 /shared/note"), "typed");
    let name = site
        .run(&format!("run -d -e APP_VERSION=one-off -p 127.0.0.1:{}:8080 web", own.number))
        .exits(0)
        .stdout
        .clone();
    wait_until("it serves its own port", || {
        Connection::open(own.number)
            .and_then(|mut open| open.request("GET", "/", ""))
            .is_ok_and(|answer| answer.body == "one-off")
    });
    let one_off = Container::inspect(&[name.trim()]).remove(0);
    assert_eq!((one_off.label("route"), one_off.shell("ls /scratch").as_str()), (None, ""));
    let calls = site.container("api.1").shell("for i in 1 2 3 4 5 6 7 8; do wget -qO- web:8080; done");
    assert_eq!((calls, site.get("/")), ("v1".repeat(8), "v1".into()));
    assert_eq!(site.run("ps -q web").exits(0).stdout.trim(), instance.id());

    let daemon = site.daemon().pid;
    assert!(process::signal(daemon, Signal::KILL));
    site.daemon_that("another runs", |now| now.pid != daemon);
    let script = "test -t 0 && echo on a terminal; read line; echo heard $line; exit 5";
    let (typed, mut keyboard) = Running::at_keyboard(run("--rm web", script));
    typed.wait_for_output("on a terminal");
    keyboard.write_all(b"hello\r").unwrap();
    typed.finish().exits(5).says("heard hello");
    let waiting =
        Running::start(&mut run("--rm web", "trap 'exit 3' INT; echo waiting; while :; do sleep 0.1; done"));
    waiting.wait_for_output("waiting");
    waiting.interrupt();
    waiting.finish().exits(3);
    assert!(Container::inspect(&[name.trim()])[0].is_running());
    site.run(&format!("run --name kept-{} web true", site.name())).exits(2).says("already in use");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn a_tool_in_a_profile_has_its_service_s_volumes_and_does_not_get_it_replaced() {
    let site = Site::new();
    let (plain, keeping) = (site.app_image("v1"), site.image_name("keeping:1"));
    site.write("Dockerfile", &format!("FROM {plain}\nVOLUME /kept\n"));
    docker(&["build", "--quiet", "--tag", &keeping, site.project.to_str().unwrap()]);
    let tool = |name| Service::container(name, &plain).set("profiles", [name]);
    let backup = tool("backup").set("volumes_from", ["db"]).set("cap_add", ["KILL"]);
    let probe = tool("probe").set("network_mode", "service:db").set("ipc", "service:db");
    site.define([
        server("db", &keeping),
        backup,
        probe.set("command", ["sleep", "3600"]).set("stop_signal", "KILL"),
    ]);
    site.run("up probe").exits(0);
    site.run("plan --exit-code").exits(0);
    site.run("plan --force-recreate db").exits(0).says("shares a namespace").never_says("accepting");

    site.container("db.1").shell("echo rows > /kept/file");
    let line =
        "run --rm --cap-drop ALL --cap-drop kill --cap-add CHOWN backup cat /kept/file /proc/self/status";
    site.run(line).exits(0).says("rows").says("CapEff:\t0000000000000001");
    assert_eq!(site.container("db.1").shell("cat /kept/file"), "rows");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn files_are_copied_both_ways_and_logs_are_cut_by_time() {
    let site = Site::new();
    let stubborn =
        server("api", &site.app_image("v1")).app("IGNORE_TERM", 1).set("stop_grace_period", FOR_EVER);
    site.up([stubborn.replicas(2)]).exits(0);
    let (one, two) = (site.container("api.1"), site.container("api.2"));
    site.write("all", "everywhere");
    site.run("cp all api:/tmp/").exits(0);
    site.run("cp --index 2 all api:/tmp/only").exits(0);
    assert_eq!(
        (one.shell("ls /tmp"), two.shell("ls /tmp; ln -s only /tmp/link")),
        ("all".into(), "all\nonly".into())
    );
    site.run("cp --index 2 -L api:/tmp/link back").exits(0);
    assert_eq!(fs::read_to_string(site.project.join("back")).unwrap(), "everywhere");
    let archive = site.run("cp api:/tmp/all -").exits(0).stdout.clone();
    Running::with_input(&mut site.command(&["cp", "-a", "-", "api:/etc"]), &archive).finish().exits(0);
    assert_eq!([&one, &two].map(|container| container.shell("cat /etc/all")), ["everywhere"; 2]);
    site.run("cp api:/nothing .").exits(1).says("api.1").says("/nothing");

    let logs = |options: &str| -> Vec<LogLine> {
        site.run(&format!("logs api --index 1 --format json {options}")).exits(0).json_lines()
    };
    let first = wait_for("it has written", || logs("").pop());
    one.shell("echo later > /proc/1/fd/1");
    let last = wait_for("it has written again", || logs("").pop().filter(|line| line.text == "later"));
    assert_eq!(
        (logs(&format!("--until {}", first.at)), logs(&format!("--since {}", last.at))),
        (vec![first], vec![last])
    );
    site.run("stop --no-wait").exits(0);
    site.instance("one is stopping", |instance| instance.state == InstanceState::Stopping);
    site.run("down -t 0").exits(0);
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn pull_and_build_get_images_and_start_nothing() {
    let site = Site::new();
    let registry = Registry::start(&site);
    registry.log_in();
    let (pulled, built) = (site.image_name("pulled:1"), site.image_name("built:1"));
    registry.publish(&site.app_image("v1"), &pulled);
    site.write("Dockerfile", &format!("FROM {pulled}\nARG WORD\nENV WORD=$WORD\n"));
    let made =
        Service::container("made", &built).set("build", json!({"context": ".", "args": {"WORD": "file"}}));
    let absent = Service::container("absent", &site.image_name("absent:1")).set("profiles", ["more"]);
    site.define([server("api", &pulled), made, absent]);

    site.run("pull").exits(0).says("api: pulled").says("`build` makes it").never_says("absent");
    assert!(try_docker(&["image", "inspect", &pulled]).status.success());
    site.run("pull --policy missing api").exits(0).says("it is present");
    site.run("pull absent api").exits(2).says("cannot pull").says("api: pulled");
    assert_eq!(site.run("pull -q --ignore-pull-failures absent").exits(0).stdout, "");

    site.run("build --build-arg WORD=flag --push").exits(0).says("made: built").says("made: pushed");
    assert!(docker(&["image", "inspect", "--format", "{{.Config.Env}}", &built]).contains("WORD=flag"));
    site.run("pull made").exits(0).says("made: pulled");
    site.write("Dockerfile", "NONSENSE\n");
    site.run("build -q made").exits(2).says("cannot build").says("NONSENSE");
    assert!(!site.data.manager_store().exists());
}
