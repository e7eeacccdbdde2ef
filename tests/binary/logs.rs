//! `logs`, and the cap on what is kept.

use std::fs;

use model::api::{LogLine, Stream};
use rustix::process::Signal;

use crate::harness::{Sandbox, Service, process, wait_until};

#[test]
fn lines_are_labelled_and_can_be_picked_by_service_and_count() {
    let sandbox = Sandbox::running([Service::web("v1").app("LOG_LINES", 3), Service::server("api", "v7")]);
    sandbox.started("api.1=v7").exit(4);
    wait_until("all is written", || {
        let logs = sandbox.run("logs");
        logs.contains("web.1 | line 3 ") && logs.contains("api.1 | v7 is leaving with code 4")
    });
    sandbox.run("logs web").exits(0).says("web.1 | v1 is starting").never_says("api");
    sandbox.run("logs web --tail 1").exits(0).says("line 3 ").never_says("line 2 ");

    let lines: Vec<LogLine> = sandbox.run("logs api --format json").exits(0).json_lines();
    let first = lines.iter().filter(|line| line.instance.to_string() == "shop.api.1.1");
    let first: Vec<_> = first.map(|line| (line.stream, line.text.as_str())).collect();
    assert_eq!(first, [(Stream::Stdout, "v7 is starting"), (Stream::Stderr, "v7 is leaving with code 4")]);
}

#[test]
fn following_goes_on_across_updates_and_a_killed_daemon_without_repeats() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let (logs, events) = (sandbox.start("logs -f"), sandbox.start("events -f"));
    logs.wait_for_output("v1 is starting");
    events.wait_for_output("rollout 1 succeeded");
    process::kill(sandbox.daemon().pid);
    sandbox.up([Service::web("v2")]).exits(0);
    logs.wait_for_output("v2 is starting");
    events.wait_for_output("rollout 2 succeeded");
    for (follower, text) in [(logs, "v1 is starting"), (events, "rollout 1 succeeded")] {
        assert!(process::signal(follower.pid(), Signal::TERM));
        let outcome = follower.finish();
        assert_eq!(outcome.stdout.matches(text).count(), 1, "{outcome}");
    }
}

#[test]
fn a_log_is_rotated_and_capped_and_keeps_its_latest_lines() {
    const LINES: usize = 25_000;
    const CAP_BYTES: u64 = 10 << 20;
    let sandbox = Sandbox::running([Service::web("v1").app("LOG_LINES", LINES)]);
    wait_until("all is written", || sandbox.run("logs --tail 1").contains(&format!("line {LINES} ")));
    let files = fs::read_dir(sandbox.data.logs()).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with("shop.web"));
    let bytes: u64 = files.map(|file| file.metadata().unwrap().len()).sum();
    assert!((CAP_BYTES / 2..=CAP_BYTES).contains(&bytes), "{bytes} bytes are kept");

    let logs = sandbox.run("logs");
    let number = |line: &str| line.strip_prefix("web.1 | line ")?.split(' ').next()?.parse::<usize>().ok();
    let numbers: Vec<_> = logs.exits(0).stdout.lines().map(|line| number(line).unwrap()).collect();
    assert!(numbers.len() > 4_000 && numbers.iter().copied().eq(numbers[0]..=LINES), "lines are missing");
}

#[test]
fn an_app_s_control_characters_do_not_reach_the_terminal() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.up([Service::web("\u{1b}[2Jv1\u{7}").app("EXIT", 1)]);
    for outcome in [outcome.exits(4), sandbox.run("logs").exits(0)] {
        outcome.says("is leaving").never_says("\u{1b}").never_says("\u{7}");
    }
}
