//! Compares `config --format json` with Docker Compose's answers for real files.
//!
//! ROLLWRIGHT_COMPOSE_CORPUS names a folder of cases. Each is a folder with a `compose.yaml` and an
//! `expected.json`, in which `<DIR>` stands for the case's own path.

use std::fs;
use std::path::{Path, PathBuf};

use rollwright_compose::{Options, load};
use serde_json::Value;

#[test]
#[ignore = "needs ROLLWRIGHT_COMPOSE_CORPUS"]
fn real_files_load_as_docker_compose_loads_them() {
    let corpus = std::env::var_os("ROLLWRIGHT_COMPOSE_CORPUS").expect("ROLLWRIGHT_COMPOSE_CORPUS is not set");
    let folders =
        fs::read_dir(Path::new(&corpus).canonicalize().unwrap()).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = folders.filter(|case| case.join("expected.json").exists()).collect();
    assert!(!cases.is_empty(), "the corpus has no cases");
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
    let options = |file: PathBuf| Options {
        files: vec![file],
        project_name: Some("case".into()),
        working_dir: case.to_owned(),
        environment: [("HOME".into(), "/home/user".into())].into(),
        ..Options::default()
    };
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
