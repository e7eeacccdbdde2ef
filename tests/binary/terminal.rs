//! What reaches a terminal: colour only where it is wanted, and other people's text only as text.

use serde_json::json;

use crate::harness::{Outcome, Running, Sandbox, Service};

/// Sets the title, clears the screen, returns the cursor, and reverses what follows.
const STEERING: &str = "\x1b]0;title\x07\x1b[2J\u{9b}2J\rback\u{202e}\u{2067}";

/// With both of its streams on the terminal.
fn on_terminal(sandbox: &Sandbox, variables: &[&str], words: &[&str]) -> Outcome {
    let mut command = sandbox.command_of("sh", &["-c", r#"exec env "$@" 2>&1"#, "sh"]);
    command.args(variables).arg(&sandbox.binary).args(words);
    Running::on_terminal(command).finish()
}

fn has_colour(text: &str) -> bool {
    let is_parameter = |c: char| c.is_ascii_digit() || c == ';';
    text.split("\x1b[").skip(1).any(|code| code.trim_start_matches(is_parameter).starts_with('m'))
}

#[test]
fn only_a_capable_terminal_without_no_color_gets_colour() {
    let sandbox = Sandbox::new();
    sandbox.write("bad.yaml", "services: {web: {imge: a}}");
    sandbox.up([Service::web("v1")]).exits(0);
    for line in [
        "--help",
        "up --nonsense",
        "-f bad.yaml config",
        "wait",
        "status",
        "logs",
        "kube status db --kubeconfig none",
    ] {
        let words: Vec<_> = line.split(' ').collect();
        let coloured = on_terminal(&sandbox, &["NO_COLOR="], &words);
        assert!(has_colour(&coloured.stdout), "{coloured}");
        let plain = on_terminal(&sandbox, &["NO_COLOR=1", "CLICOLOR_FORCE=1"], &words);
        assert!(!has_colour(&plain.stdout), "{plain}");
        on_terminal(&sandbox, &["TERM=dumb", "CI=true"], &words).never_says("\x1b");
        on_terminal(&sandbox, &["TERM=dumb"], &words).never_says("\x1b");
        Running::start(sandbox.command(&words).env("TERM", "xterm")).finish().never_says("\x1b");
    }
}

#[test]
fn other_peoples_text_stays_text_in_every_verb() {
    let sandbox = Sandbox::new();
    let says =
        |then: &str| json!(["sh", "-c", format!(r#"echo "$$TEXT"; echo "$$TEXT" >&2; {then}"#), STEERING]);
    let define = |then: &str| {
        let ours =
            json!({"driver": "process", "hooks": {"update_status": says("")}, "actions": {"say": says("")}});
        let service = json!({
            "command": says(then),
            "environment": {"TEXT": STEERING},
            "deploy": {"update_config": {"monitor": "1s"}},
            "x-rollwright": ours,
        });
        // Raw, YAML allows no C1 control.
        let text = json!({"services": {"web": service}}).to_string().replace('\u{9b}', "\\u009b");
        sandbox.write("compose.yaml", &text);
    };
    let check_on = |terminal: &str, words: &[&str], code: i32, is_shown: bool| {
        let outcome = on_terminal(&sandbox, &[terminal], words);
        outcome.exits(code);
        for part in ["\x1b]", "\x07", "\x1b[2J", "\u{9b}", "\rback", "\u{202e}", "\u{2067}"] {
            outcome.never_says(part);
        }
        assert!(!is_shown || outcome.contains("0;title"), "{outcome}");
    };
    let check = |words: &[&str], code, is_shown| check_on("TERM=xterm", words, code, is_shown);
    define("exec sleep 3600");
    check(&["up"], 0, false);
    sandbox
        .watch("the hook has reported", |status| json!(status).to_string().contains("0;title").then_some(()));
    for line in ["config", "config --format json", "status", "logs", "logs --format json", "action web say"] {
        check(&Vec::from_iter(line.split(' ')), 0, true);
    }

    define("exit 7");
    sandbox.write("compose.override.yaml", "services: {web: {deploy: {update_config: {monitor: 1h}}}}");
    check(&["plan"], 0, false);
    check(&["up"], 3, true);
    check_on("TERM=dumb", &["wait"], 3, true);
    for line in ["status --all", "events", "history", "diff 1 2", "ls"] {
        check(&Vec::from_iter(line.split(' ')), 0, false);
    }

    sandbox
        .write("bad.yaml", &format!("services: {{web: {{{}: a}}}}", json!(STEERING)).replace('\u{9b}', ""));
    check(&["-f", "bad.yaml", "plan"], 2, true);
    for words in
        [&[STEERING][..], &["logs", STEERING], &["-f", STEERING, "config"], &["--server", STEERING, "ls"]]
    {
        check(words, 2, false);
    }
}
