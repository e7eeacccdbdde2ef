//! `plan` on other people's Compose files. ROLLWRIGHT_COMPOSE_CORPUS names a folder of cases.

use std::fs;
use std::path::Path;

use model::api::Plan;
use serde_json::Value;

use crate::harness::{Running, Sandbox};

/// The cases come without the files of their configs and secrets.
fn add_absent_files(case: &Path, expected: &Value) {
    let declared = ["configs", "secrets"].iter().filter_map(|kind| expected[kind].as_object()).flatten();
    for name in declared.filter_map(|(_, one)| one["file"].as_str()?.strip_prefix("<DIR>/")) {
        let path = case.join(name);
        if !path.exists() {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "stand-in").unwrap();
        }
    }
}

/// Run with `--nocapture` to read what each file's owner would be told.
#[test]
#[ignore = "needs ROLLWRIGHT_COMPOSE_CORPUS and Docker"]
fn every_real_file_is_planned_or_refused_at_a_line() {
    let corpus = std::env::var_os("ROLLWRIGHT_COMPOSE_CORPUS").expect("ROLLWRIGHT_COMPOSE_CORPUS is not set");
    let sandbox = Sandbox::new();
    let copy = sandbox.copy(&Path::new(&corpus).canonicalize().unwrap(), "corpus");
    Running::start(sandbox.command_of("chmod", &["-R", "u+w"]).arg(&copy)).finish().exits(0);
    let (mut planned, mut refused, mut lacks_an_image) = (0, 0, false);
    for case in fs::read_dir(copy).unwrap().map(|entry| entry.unwrap().path()) {
        let Ok(expected) = fs::read(case.join("expected.json")) else { continue };
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        add_absent_files(&case, &expected);
        // With `--pull missing`, no registry is asked.
        let plan = |format| {
            let words = ["-p", "rwtest-corpus", "plan", "--pull", "missing", "--format", format];
            Running::start(sandbox.command(&words).current_dir(&case)).finish()
        };
        let [text, json] = ["text", "json"].map(plan);
        println!("== {}\n{}{}", case.display(), text.stderr, text.stdout);
        let services = expected["services"].as_object().unwrap();
        // A port that this machine has in use at that moment is a refusal too.
        if text.status.success() {
            services.keys().for_each(|name| _ = text.says(&format!(". {name}: create ")));
        } else {
            text.exits(2).says("error: ").says("--> ");
        }
        lacks_an_image |= text.stdout.contains("yet to be pulled or built");
        if json.status.success() {
            assert_eq!(json.json::<Plan>().services.len(), services.len());
            planned += 1;
        } else {
            let refusal: Value = json.exits(2).json();
            let errors =
                refusal["diagnostics"].as_array().unwrap().iter().filter(|one| one["severity"] == "error");
            let errors: Vec<_> = errors.collect();
            let is_helpful = |one: &&Value| one["line"].is_u64() && one["hint"].is_string();
            assert!(!errors.is_empty() && errors.iter().all(is_helpful), "{json}");
            refused += 1;
        }
    }
    assert!(planned > refused, "{planned} planned, {refused} refused");
    assert!(lacks_an_image, "no plan says that it has not seen an image");
    assert!(!sandbox.data.root().exists());
}
