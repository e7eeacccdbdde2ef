//! `completions` in a real bash, and `man`.

use std::fs;

use serde_json::Value;

use crate::harness::{Running, Sandbox};

/// Calls the registered function as bash does after each line, and prints what it offers.
const COMPLETE: &str = r#"
    PATH=$(dirname "$0"):$PATH
    source <(rollwright completions bash)
    function=$(complete -p rollwright | sed 's/.* -F \([^ ]*\).*/\1/')
    # It works only while a key is being handled.
    compopt() { :; }
    for line; do
        read -ra COMP_WORDS <<<"rollwright $line"
        [[ $line != *' ' ]] || COMP_WORDS+=('')
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $function rollwright "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"
        echo "${COMPREPLY[*]}"
    done"#;

#[test]
fn bash_completes_verbs_options_values_and_services() {
    let sandbox = Sandbox::new();
    sandbox.write("compose.yaml", "services: {db: {image: a}, web: {image: a}, worker: {image: a}}");
    sandbox.write("other.yaml", "services: {queue: {image: a}}");
    let cases = [
        ("roll", "rollback"),
        ("hel", "help"),
        ("help hel", "help"),
        ("-p shop cluster token cr", "create"),
        ("secret ", "create ls list rm remove help"),
        ("up --no-w", "--no-wait"),
        ("node drain --data", "--data-dir"),
        ("build --prog", ""),
        ("up --pull ", "always missing never policy"),
        ("completions ", "bash zsh fish"),
        ("up -f oth", "other.yaml"),
        ("up ", "db web worker"),
        ("-p shop logs -f w", "web worker"),
        ("-f other.yaml ps ", "queue"),
        ("logs --tail w", "w"),
        ("node drain w", ""),
    ];
    let mut bash = sandbox.command_of("bash", &["-c", COMPLETE]);
    let outcome = Running::start(bash.arg(&sandbox.binary).args(cases.map(|(line, _)| line))).finish();
    assert_eq!(outcome.exits(0).stderr, "");
    let lines = cases.iter().map(|(line, _)| *line);
    assert_eq!(Vec::from_iter(lines.zip(outcome.stdout.lines())), cases);
    assert!(!sandbox.data.root().exists());
}

#[test]
fn no_shell_is_told_of_what_is_hidden() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        // No server is asked.
        let script = sandbox.run(&format!("--server ssh://nowhere.invalid completions {shell}"));
        script.exits(0).says("force-recreate").never_says("demo-app").never_says("quiet-pull");
    }
    // These two are edits to clap's script, which a new release of it could miss.
    sandbox.run("completions zsh").says(":_rollwright_services'").says(r#" -A "-*" "#);
    sandbox.run("completions csh").exits(2).says("bash, zsh, fish");
}

#[test]
fn man_writes_a_page_for_each_verb() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("SOURCE_DATE_EPOCH", "1700000000".into());
    let written: Value = sandbox.run("man new/man1 --format json").exits(0).json();
    let pages = written["pages"].as_array().unwrap();
    let read = |name: &str| fs::read_to_string(sandbox.project.join("new/man1").join(name)).unwrap();
    for name in pages.iter().map(|name| name.as_str().unwrap()) {
        let page = read(name);
        assert!(!name.contains("help"), "{name}");
        for text in
            [" 1 2023-11-14 ", ".SH SYNOPSIS", ".SH \"EXIT STATUS\"", ".SH ENVIRONMENT", ".SH EXAMPLES"]
        {
            assert!(page.contains(text), "{name} lacks {text}:\n{page}");
        }
    }
    assert!(read("rollwright.1").contains(r"\fB\-\-data\-dir\fR \fIFOLDER\fR"));
    assert!(read("rollwright-up.1").contains("Failed, and rolled back"));
    assert!(read("rollwright-kube-wait.1").contains("KUBECONFIG"));

    sandbox.write("taken", "");
    sandbox.run("man taken").exits(2).says("cannot write to taken");
}
