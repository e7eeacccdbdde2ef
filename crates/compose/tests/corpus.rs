//! Compares `config --format json` with Docker Compose's answers for real files, and lowers them.
//!
//! ROLLWRIGHT_COMPOSE_CORPUS names a folder of cases. Each is a folder with a `compose.yaml` and an
//! `expected.json`, in which `<DIR>` stands for the case's own path.

#[path = "loader/stand_in.rs"]
mod stand_in;

use std::fs;
use std::path::{Path, PathBuf};

use rollwright_compose::{Options, Severity, load};
use serde_json::Value;

fn cases() -> Vec<PathBuf> {
    let corpus = std::env::var_os("ROLLWRIGHT_COMPOSE_CORPUS").expect("ROLLWRIGHT_COMPOSE_CORPUS is not set");
    let folders = Path::new(&corpus).canonicalize().and_then(fs::read_dir).expect("a folder");
    let folders = folders.map(|entry| entry.expect("a case").path());
    let mut cases: Vec<_> = folders.filter(|case| case.join("expected.json").exists()).collect();
    assert!(!cases.is_empty(), "the corpus has no cases");
    cases.sort();
    cases
}

fn options(case: &Path, file: PathBuf) -> Options {
    Options {
        files: vec![file],
        project_name: Some("case".into()),
        working_dir: case.to_owned(),
        environment: [("HOME".into(), "/home/user".into())].into(),
        ..Options::default()
    }
}

/// Run with `--nocapture` to read what each file's owner would be told.
#[test]
#[ignore = "needs ROLLWRIGHT_COMPOSE_CORPUS"]
fn real_files_are_refused_only_for_absent_inputs_and_unsupported_keys() {
    const EXPECTED: [&str; 5] = [
        ": no such file",
        "is read from, is not set",
        // The tag is a variable that is not set.
        ":` is not an image's name",
        "has Traefik ask Swarm",
        "only Swarm's API shows `deploy.labels`",
    ];
    let (mut lowered, mut unexpected) = (0, Vec::new());
    for case in cases() {
        let project = load(&options(&case, "compose.yaml".into())).unwrap();
        let diagnostics = match project.resolve(&mut stand_in::StandIn::default()) {
            Ok((spec, warnings)) => {
                assert_eq!(
                    Some(spec.services.len()),
                    project.to_json()["services"].as_object().map(|all| all.len())
                );
                assert!(spec.services.values().all(|service| service.launch.container().is_some()));
                lowered += 1;
                warnings
            }
            Err(refusal) => refusal,
        };
        println!("== {}\n{diagnostics}", case.display());
        let errors = diagnostics.iter().filter(|one| one.severity == Severity::Error);
        let errors = errors.filter(|one| !EXPECTED.iter().any(|cause| one.message.contains(cause)));
        unexpected.extend(errors.map(|one| format!("{}: {}", case.display(), one.message)));
    }
    println!("{lowered} cases lower");
    assert!(lowered > 0 && unexpected.is_empty(), "{unexpected:#?}");
}

#[test]
#[ignore = "needs ROLLWRIGHT_COMPOSE_CORPUS"]
fn real_files_load_as_docker_compose_loads_them() {
    let cases = cases();
    let failures: Vec<_> = cases
        .iter()
        .filter_map(|case| Some(format!("{}:\n{}", case.display(), compare(case).err()?)))
        .collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases differ\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
    println!("{} cases agree", cases.len());
}

fn compare(case: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let options = |file| options(case, file);
    let expected = fs::read_to_string(case.join("expected.json"))?.replace("<DIR>", &case.to_string_lossy());
    let expected: Value = serde_json::from_str(&expected)?;
    let project = load(&options("compose.yaml".into()))?;
    let mut found = Vec::new();
    differences("", &project.to_json(), &expected, &mut found);

    // An inactive service is not printed, though an optional dependency on it is.
    if project.inactive().is_empty() {
        let printed = tempfile::NamedTempFile::new()?;
        fs::write(&printed, project.to_yaml())?;
        let again = load(&Options { profiles: vec!["*".into()], ..options(printed.path().to_owned()) })?;
        differences(
            "after reading the printed YAML back: ",
            &again.to_json(),
            &project.to_json(),
            &mut found,
        );
    }
    if found.is_empty() { Ok(()) } else { Err(found.join("\n").into()) }
}

fn differences(path: &str, ours: &Value, theirs: &Value, found: &mut Vec<String>) {
    match (ours, theirs) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.iter().for_each(|(key, value)| differences(&format!("{path}/{key}"), value, &b[key], found));
        }
        _ if ours != theirs => found.push(format!("  {path}\n    ours:   {ours}\n    theirs: {theirs}")),
        _ => {}
    }
}
