//! The commands that come from Compose, on processes.

use std::fs;

use model::api::{LogLine, OneOff};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{FOR_EVER, Port, Running, Sandbox, Service, process, wait_for, wait_until};

fn pids(sandbox: &Sandbox, service: &str) -> Vec<u32> {
    let services = sandbox.status().services.into_iter().filter(|one| one.name.as_str() == service);
    services.flat_map(|one| one.instances).filter_map(|instance| instance.pid).collect()
}

fn task(name: &str, script: &str) -> Service {
    Service::worker(name, "v1").set("command", ["sh", "-c", script]).set("profiles", ["tools"])
}

#[test]
fn run_starts_what_is_missing_and_rolls_out_nothing_else() {
    let sandbox = Sandbox::new();
    let script = "echo $$GREETING $${ROLLWRIGHT_SLOT-none}; cat note $$ROLLWRIGHT_SECRETS_DIR/key -; exit 7";
    let services = |version| {
        let migrate = task("migrate", script).set("depends_on", ["db"]).set("secrets", ["key"]);
        [Service::server("db", version), Service::web(version), migrate.set("environment.GREETING", "hello")]
    };
    sandbox.define(services("v1"));
    sandbox.write("migrate/note", "bundled\n");
    sandbox.write("compose.override.yaml", "secrets: {key: {external: true}}");
    sandbox.run("run --no-deps migrate").exits(2).says("secret create key");
    Running::with_input(&mut sandbox.command(&["secret", "create", "key", "-"]), "hush\n").finish().exits(0);

    let first = Running::with_input(&mut sandbox.command(&["run", "--rm", "migrate"]), "typed\n").finish();
    assert_eq!(first.exits(7).stdout, "hello none\nbundled\nhush\ntyped\n");
    assert_eq!(sandbox.run("ps --services").exits(0).stdout, "db\n");

    let before = pids(&sandbox, "db");
    sandbox.define(services("v2"));
    let changed = sandbox.run("run -e GREETING=a=b --entrypoint printenv migrate GREETING");
    assert_eq!(changed.exits(0).stdout, "a=b\n");
    assert_eq!(pids(&sandbox, "db"), before);
    sandbox.write("more.env", "GREETING='$hi'\nA=file\n");
    let filed =
        sandbox.run("run --remove-orphans --env-from-file more.env -e A=flag migrate printenv GREETING A");
    assert_eq!(filed.exits(0).stdout, "$hi\nflag\n");
    sandbox.run("stop db").exits(0);
    sandbox.run("run --no-deps migrate true").exits(0);
    assert_eq!(pids(&sandbox, "db"), [0; 0]);
    sandbox.run("run migrate true").exits(0);
    assert_eq!((pids(&sandbox, "db").len(), sandbox.history().revisions.len()), (1, 1));

    sandbox.run("stop db").exits(0);
    sandbox.run("up --paused web").exits(5);
    sandbox.run("run migrate true").exits(2).says("is paused").says("--no-deps");
    for (line, code, cause) in [
        ("run --no-deps migrate no-such-program", 127, "no-such-program"),
        ("run migrat", 2, "migrate"),
        ("run -u root migrate", 2, "is a process"),
        ("run --cap-add KILL migrate", 2, "is a process"),
        ("run --env-from-file none.env migrate", 2, "none.env"),
        ("run -p shop migrate", 2, "before `run`"),
        ("run -p 70000 migrate", 2, "65535"),
        ("run --no-deps --name ../x migrate", 2, "cannot be the name"),
        ("run --no-deps -w nowhere migrate", 2, "not a folder"),
    ] {
        sandbox.run(line).exits(code).says(cause);
    }
    sandbox.run("down").exits(0);
}

#[test]
fn a_one_off_gets_signals_outlives_the_daemon_and_goes_with_down() {
    let (sandbox, own) = (Sandbox::new(), Port::reserve());
    let script =
        "trap 'exit 9' INT; echo in $$ROLLWRIGHT_SECRETS_DIR on $$PORT.; while :; do sleep 0.1; done";
    let shell = task("shell", script).set("secrets", ["key"]).set("expose", ["80"]);
    sandbox.write("key", "hush");
    sandbox.write("compose.override.yaml", "secrets: {key: {file: key}}");
    sandbox.up([Service::web("v1"), shell.set("stop_grace_period", FOR_EVER)]).exits(0);
    let secrets = |output: &str| output.split(' ').nth(1).map(std::path::PathBuf::from);

    let attached = sandbox.start(&format!("run -p {}:80 shell", own.number));
    attached.wait_for_output(&format!("on {}.", own.number));
    attached.interrupt();
    let folder = secrets(&attached.finish().exits(9).stdout).unwrap();
    wait_until("its secrets are gone", || !folder.exists());

    let deaf = "trap '' TERM; echo in $ROLLWRIGHT_SECRETS_DIR .; while :; do sleep 0.1; done";
    let words = ["--format", "json", "run", "-d", "--name", "deaf", "shell", "sh", "-c", deaf];
    let detached: OneOff = Running::start(&mut sandbox.command(&words)).finish().exits(0).json();
    let (pid, log) = (detached.pid.unwrap(), detached.log.unwrap());
    let folder = wait_for("it has written", || secrets(&fs::read_to_string(&log).ok()?));
    sandbox.run("run --name deaf shell").exits(2).says("still there");
    let daemon = sandbox.daemon().pid;
    assert!(process::signal(daemon, Signal::KILL));
    sandbox.daemon_that("another runs", |now| now.pid != daemon);
    sandbox.run("up --force-recreate --remove-orphans").exits(0);
    wait_until("status shows it", || sandbox.run("status").exits(0).contains("deaf"));
    assert!(process::is_alive(pid) && folder.exists());

    sandbox.run("down --timeout 0").exits(0);
    assert!(!process::is_alive(pid) && !folder.exists() && !log.exists());
}

#[test]
fn a_detached_one_off_needs_no_stack_and_its_log_is_bounded() {
    let sandbox = Sandbox::new();
    sandbox.define([task("loud", "head -c 20000000 /dev/zero; exec sleep 3600")]);
    let made: OneOff = sandbox.run("run -d --format json --name loud loud").exits(0).json();
    let log = made.log.unwrap();
    let size = |path: &std::path::Path| fs::metadata(path).ok().map(|found| found.len());
    wait_until("it has been cut", || {
        size(&log.with_added_extension("1")).is_some() && size(&log).unwrap() <= 5 << 20
    });
    assert!(size(&log.with_added_extension("1")).unwrap() < 7 << 20);
    sandbox.run("down -t 0").exits(0).says("removed loud; shop had only one-offs");
    assert!(!log.parent().unwrap().exists());
}

#[test]
fn a_profile_runs_no_job_again_and_a_one_off_replaces_no_other_service() {
    let sandbox = Sandbox::new();
    let report = task("report", "true").set("depends_on.seed.condition", "service_completed_successfully");
    let optional = json!({"cache": {"condition": "service_started", "required": false, "restart": true}});
    sandbox.define([
        Service::worker("seed", "v1").app("EXIT", 0),
        report,
        Service::worker("cache", "v1").set("profiles", ["more"]),
        task("flush", "true").set("profiles", ["more"]).set("depends_on", ["cache"]),
        Service::web("v1").set("depends_on", optional),
    ]);
    sandbox.run("run report").exits(0);
    sandbox.run("up").exits(0);
    assert_eq!(sandbox.starts_after(0), ["seed.1=v1", "web.1=v1"]);
    sandbox.run("--profile more up web --no-deps").exits(0);
    sandbox.run("run flush").exits(2).says("that would change web too");
}

#[test]
fn a_command_whose_binary_is_replaced_meanwhile_still_starts_a_daemon() {
    let mut sandbox = Sandbox::new();
    sandbox.binary = sandbox.copy(&sandbox.binary, "rollwright");
    sandbox.define([Service::web("v1")]);
    // It waits for its file until the binary has gone.
    let script = "mkfifo pipe; \"$0\" -f - up <pipe & exec 3>pipe; \
                  until [ /proc/$!/exe -ef \"$0\" ]; do sleep 0.01; done; \
                  cp \"$0\" new && mv new \"$0\"; cat compose.yaml >&3; exec 3>&-; wait $!";
    let mut up = sandbox.command_of("sh", &["-c", script, sandbox.binary.to_str().unwrap()]);
    Running::start(&mut up).finish().exits(0);
    assert_eq!(sandbox.get("/"), "v1");
}

#[test]
fn a_timeout_replaces_the_grace_for_one_command_and_no_instance() {
    let stubborn =
        |version| [Service::server("db", version).app("IGNORE_TERM", 1).set("stop_grace_period", FOR_EVER)];
    let sandbox = Sandbox::running(stubborn("v1"));
    sandbox.run("up -t 0").exits(0).says("nothing to do");
    sandbox.run("restart -t 0").exits(0);
    sandbox.define(stubborn("v2"));
    sandbox.run("up --timeout 0").exits(0);
    sandbox.run("stop -t -1").exits(2).says("seconds");

    // Without one the file's grace holds again, until a second command shortens it.
    let pid = pids(&sandbox, "db")[0];
    sandbox.run("stop --no-wait").exits(0);
    sandbox.instance("it is stopping", |instance| instance.state == model::instance::InstanceState::Stopping);
    assert!(process::is_alive(pid));
    sandbox.run("stop -t 0").exits(0);
    assert!(!process::is_alive(pid));
    sandbox.run("start").exits(0);
    sandbox.run("down -t 0").exits(0);
}

#[test]
fn a_named_service_activates_its_profile_and_scripts_can_ask_about_it() {
    let sandbox = Sandbox::new();
    let tool = |name| Service::worker(name, "v1").set("profiles", ["tools"]);
    let admin = tool("admin").set("depends_on", ["cache"]);
    sandbox.define([Service::web("v1").replicas(2), admin, tool("cache"), tool("other")]);
    let lines = |line: &str| sandbox.run(line).exits(0).stdout.replace('\n', " ");
    assert_eq!((lines("ps -q web"), lines("config --services")), ("".into(), "web ".into()));
    sandbox.run("up admin").exits(0);
    assert_eq!(lines("ps --services"), "admin cache ");
    let admin = pids(&sandbox, "admin");
    sandbox.run("up --remove-orphans").exits(0).never_says("no longer in the file");
    assert_eq!((lines("ps --services"), pids(&sandbox, "admin")), ("admin cache web ".into(), admin));
    sandbox.run("ps web").exits(0).says("web.2").never_says("admin.1");
    sandbox.run("ps -q wbe").exits(2).says("web");

    assert_eq!(lines("port --index 2 web 8080"), format!("127.0.0.1:{} ", sandbox.port()));
    assert_eq!(
        sandbox.run("port web 8080 --format json").exits(0).json::<Value>()["published"],
        json!(sandbox.port())
    );
    sandbox.run("port --protocol udp web 8080").exits(2).says("it publishes 8080/tcp");
    sandbox.run("port --index 3 web 8080").exits(2).says("slot 3");
    sandbox.run("cp web:settings .").exits(2).says("is a process").says("/cwd");

    let logs = |options: &str| -> Vec<LogLine> {
        sandbox.run(&format!("logs --format json {options}")).exits(0).json_lines()
    };
    let first = wait_for("it has written", || logs("web --index 2").pop());
    sandbox.run("restart web --slots 2").exits(0);
    let last =
        wait_for("the next has written", || logs("web --index 2").pop().filter(|line| line.at > first.at));
    assert_eq!(logs(&format!("web --index 2 --since {}", last.at)), std::slice::from_ref(&last));
    let unix = format!("{}.{:03}", first.at.0 / 1000, first.at.0 % 1000);
    assert_eq!(logs(&format!("web --index 2 --follow --since 1h --until {unix}")), [first]);
    assert_eq!(lines("logs admin --no-log-prefix --no-color --follow --until -1s"), "v1 is starting ");
    sandbox.run("down").exits(0);
}
