//! `exec` and `logs`, on containers.

use std::io::Write;

use model::api::{LogLine, Stream};
use rustix::process::Signal;

use super::harness::{Site, server, web};
use crate::harness::{Running, Service, process, wait_until};

#[test]
#[ignore = "needs Docker"]
fn exec_runs_in_the_container_with_pipes_or_on_a_terminal() {
    let site = Site::new();
    site.up([web(&site.app_image("v1")).set("hostname", "inside")]).exits(0);
    let exec = |words: &[&str]| site.command(&[&["exec"], words].concat());

    let script = "hostname; tr a-z A-Z; test -t 0 || echo no terminal >&2; exit 9";
    let piped = Running::with_input(&mut exec(&["-T", "web", "sh", "-c", script]), "quiet words\n").finish();
    piped.exits(9);
    assert_eq!((piped.stdout.as_str(), piped.stderr.as_str()), ("inside\nQUIET WORDS\n", "no terminal\n"));

    let script = "test -t 0 && test -t 1 && echo on a terminal; read line; echo \"heard $line\"; exit 5";
    let (typed, mut keyboard) = Running::at_keyboard(exec(&["web", "sh", "-c", script]));
    typed.wait_for_output("on a terminal");
    keyboard.write_all(b"hello\r").unwrap();
    typed.finish().exits(5).says("heard hello");

    site.run("exec -T nothing true").exits(2).says("nothing");
    site.finish();
}

#[test]
#[ignore = "needs Docker"]
fn logs_merge_containers_and_processes_and_are_followed_across_an_update() {
    let site = Site::new();
    let v1 = site.app_image("v1");
    let services = |version| {
        [
            web(&v1).app("VERSION", version).app("LOG_LINES", 3),
            server("api", &v1),
            Service::worker("host", "v7"),
        ]
    };
    site.up(services("v1")).exits(0);
    site.container("api.1").exit(4);
    let lines = ["web.1 | line 3 ", "api.1 | v1 is leaving with code 4", "host.1 | v7 is starting"];
    let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    wait_until("all is written", || {
        let logs = squeezed(&site.run("logs").stdout);
        lines.iter().all(|line| logs.contains(line))
    });
    site.run("logs web --tail 1").exits(0).says("line 3 ").never_says("line 2 ").never_says("api");
    let lines: Vec<LogLine> = site.run("logs api --format json").exits(0).json_lines();
    let first = lines.iter().filter(|line| line.instance.number == 1);
    let first: Vec<_> = first.map(|line| (line.stream, line.text.as_str())).collect();
    assert_eq!(first, [(Stream::Stdout, "v1 is starting"), (Stream::Stderr, "v1 is leaving with code 4")]);

    let follower = site.start("logs -f web");
    follower.wait_for_output("v1 is starting");
    site.up(services("v2")).exits(0);
    follower.wait_for_output("v2 is starting");
    assert!(process::signal(follower.pid(), Signal::TERM));
    let followed = follower.finish();
    assert_eq!(followed.stdout.matches("is starting").count(), 2, "{followed}");
    site.finish();
}
