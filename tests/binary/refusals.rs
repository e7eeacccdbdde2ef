//! Bad input exits 2, points at its line, and changes nothing.

use serde_json::Value;

use crate::harness::{Port, Sandbox, Service, is_free};

const GOOD: &str = r#"services:
  web:
    command: ["${APP}", "${CONTROL}"]
    ports:
      - "127.0.0.1:${WEB_PORT}:8080"
    deploy:
      replicas: 2
      update_config: {monitor: 100ms}
    x-rollwright:
      driver: process
      bundle: ./web
"#;

fn running() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("web/settings", "VERSION=v1");
    sandbox.write("compose.yaml", GOOD);
    sandbox.run("up").exits(0);
    // A refused file must not get its valid changes through either.
    sandbox.write("web/settings", "VERSION=v2");
    sandbox
}

/// Checks that `up` refuses the file, at one of `lines` and with these words.
#[track_caller]
fn refuses(sandbox: &Sandbox, file: &str, lines: &[u64], words: &[&str]) {
    let everything = || (sandbox.status(), sandbox.history(), sandbox.starts(), sandbox.alive());
    let before = everything();
    sandbox.write("compose.yaml", file);
    let (as_json, as_text) = (sandbox.run("up --format json"), sandbox.run("up"));
    sandbox.write("compose.yaml", GOOD);

    let error: Value = as_json.exits(2).json();
    let diagnostic = error["diagnostics"].as_array().unwrap().iter().find(|one| one["severity"] == "error");
    let diagnostic = diagnostic.unwrap_or_else(|| panic!("no diagnostic from {as_json}"));
    let (line, hint) = (diagnostic["line"].as_u64().unwrap_or(0), diagnostic["hint"].as_str().unwrap_or(""));
    assert!(diagnostic["file"].as_str().is_some_and(|file| file.ends_with("compose.yaml")), "{as_json}");
    assert!(lines.contains(&line) && !hint.is_empty(), "{as_json}");

    as_text.exits(2).says(&format!("compose.yaml:{line}")).says(hint);
    words.iter().for_each(|word| _ = as_text.says(word));
    assert_eq!(as_text.stdout, "", "errors go to standard error");
    assert_eq!(everything(), before);
    assert_eq!(sandbox.get("/"), "v1");
}

#[test]
fn bad_yaml_is_refused() {
    let sandbox = running();
    refuses(&sandbox, &GOOD.replace("      replicas", "\treplicas"), &[7], &[]);
    refuses(&sandbox, &GOOD.replace("100ms}", "100ms"), &[8, 9], &[]);
    refuses(&sandbox, &format!("{GOOD}      bundle: ./other\n"), &[12], &["bundle"]);
}

#[test]
fn a_misspelt_key_is_refused_with_the_right_spelling() {
    let sandbox = running();
    refuses(&sandbox, &GOOD.replace("bundle:", "bundel:"), &[11], &["bundel", "bundle"]);
    refuses(&sandbox, &GOOD.replace("replicas:", "replcas:"), &[7], &["replcas", "replicas"]);
    refuses(&sandbox, &GOOD.replace("monitor:", "moniter:"), &[8], &["moniter", "monitor"]);
}

#[test]
fn a_bad_value_is_refused() {
    let sandbox = running();
    refuses(&sandbox, &GOOD.replace("100ms", "soon"), &[8], &["soon"]);
    refuses(&sandbox, &GOOD.replace("replicas: 2", "replicas: -2"), &[7], &["replicas"]);
    refuses(&sandbox, &GOOD.replace(":8080", ":80800"), &[5], &["80800"]);
}

#[test]
fn a_missing_bundle_is_refused() {
    refuses(&running(), &GOOD.replace("./web", "./wbe"), &[11], &["wbe"]);
}

#[test]
fn a_taken_port_is_refused_and_the_other_new_ports_are_let_go() {
    let (sandbox, free, taken) = (running(), Port::reserve(), Port::reserve());
    let _holder = taken.occupy();
    let entry = |port: &Port, target| format!("      - \"127.0.0.1:{}:{target}\"\n", port.number);
    let file = GOOD.replace("    deploy:", &format!("{}{}    deploy:", entry(&free, 81), entry(&taken, 82)));
    refuses(&sandbox, &file, &[7], &[&taken.number.to_string(), "in use"]);
    assert!(is_free(free.number));
}

#[test]
fn a_port_of_another_stack_is_refused_by_that_stack_s_name() {
    let sandbox = running();
    sandbox.run("-p copy up").exits(2).says("compose.yaml:5").says("stack shop");
    sandbox.run("ls").exits(0).never_says("copy");
    assert_eq!(sandbox.starts().len(), 2);
}

#[test]
fn a_cycle_of_dependencies_is_refused() {
    let api =
        "  api:\n    command: [sleep, '1']\n    depends_on: [web]\n    x-rollwright: {driver: process}\n";
    refuses(&running(), &format!("{GOOD}    depends_on: [api]\n{api}"), &[12, 15], &["api", "web"]);
}

#[test]
fn a_refused_first_deploy_leaves_no_daemon_and_no_data_folder() {
    let sandbox = Sandbox::new();
    sandbox.run("up").exits(2).says("compose.yaml");
    sandbox.write("compose.yaml", GOOD);
    for verb in ["up", "plan", "config"] {
        sandbox.run(verb).exits(2).says("compose.yaml:11");
    }
    assert_eq!((sandbox.processes(), sandbox.data.root().exists()), (Vec::new(), false));
}

#[test]
fn commands_about_what_does_not_exist_are_refused() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    let before = sandbox.history();
    let cases = [
        ("up wbe", "wbe"),
        ("scale wbe=2", "wbe"),
        ("logs wbe", "wbe"),
        ("scale web=many", "whole number"),
        ("scale web=999999", "whole number"),
        ("rollback 9", "no revision 9"),
        ("rollback", "no earlier"),
        ("-p other status", "other"),
        ("-p other rollback", "other"),
        ("-p ../other status", "not a valid"),
        ("-f other.yaml up", "other.yaml"),
        ("up --no-such-flag", "--no-such-flag"),
        ("statsu", "status"),
    ];
    for (command, words) in cases {
        sandbox.run(command).exits(2).says(words);
        let error: Value = sandbox.run(&format!("--format json {command}")).exits(2).json();
        assert!(error["error"].is_string(), "{command}: {error}");
    }
    assert_eq!(sandbox.history(), before);
}
