//! The OpenAPI description and the JSON Schema of the file. The ignored tests ask validators that are not
//! ours, which `scripts/test schemas` installs.

mod api;
mod client;
mod file;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::harness::{Running, Sandbox};

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Has validate.py judge the cases by what `schema KIND` prints.
fn validate<T: DeserializeOwned>(sandbox: &Sandbox, kind: &str, cases: &[Value]) -> T {
    let schema: Value = sandbox.run(&format!("schema {kind}")).exits(0).json();
    let input = sandbox.root.join("cases.json");
    fs::write(&input, json!({"schema": schema, "cases": cases}).to_string()).unwrap();
    let mut python = Command::new(in_checkout("target/tools/schemas/bin/python"));
    python.arg(in_checkout("tests/binary/schemas/validate.py")).arg(kind).arg(input);
    Running::start(&mut python).finish().exits(0).json()
}

#[test]
fn the_committed_copies_are_what_the_binary_prints_with_no_daemon() {
    let sandbox = Sandbox::new();
    for (kind, name) in [("openapi", "openapi.json"), ("compose", "compose.schema.json")] {
        let path = format!("docs/reference/{name}");
        let printed = sandbox.run(&format!("schema {kind}")).exits(0).stdout.clone();
        let committed = fs::read_to_string(in_checkout(&path)).unwrap();
        let difference =
            printed.lines().zip(committed.lines()).enumerate().find(|(_, (new, old))| new != old);
        assert!(
            printed == committed,
            "{path} is out of date, first at {difference:?}. Run `cargo run -- schema {kind} > {path}`, \
             and check that the change only adds."
        );
    }
    assert!(!sandbox.data.root().exists());
}
