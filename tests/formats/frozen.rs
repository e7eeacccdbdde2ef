//! What earlier releases have stored, for the tests of each crate. The folder `1` is laid out like a data
//! folder, with each store as a JSON object of its keys. Never edit a fixture: add another.
#![allow(dead_code, reason = "each crate uses a part")]

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// The boot that the files under `run/` are from.
pub const BOOT: &str = "0b007b00-7b00-4b00-8b00-7b007b007b00";

pub fn path(name: &str) -> PathBuf {
    let mut places =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|folder| folder.join("tests/formats/1"));
    places.find(|place| place.is_dir()).unwrap().join(name)
}

pub fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

pub fn json(name: &str) -> Value {
    serde_json::from_str(&text(name)).unwrap()
}

/// Copies them all, so that no code under test can write to one.
pub fn lay(root: &Path) {
    copy(&path(""), root);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path() {
            folder if folder.is_dir() => copy(&folder, &to.join(entry.file_name())),
            file => drop(fs::copy(file, to.join(entry.file_name())).unwrap()),
        }
    }
}

/// The keys of a store that start with one of the prefixes.
pub fn keys(name: &str, prefixes: &[&str]) -> Value {
    let mut all: Map<String, Value> = read(&json(name));
    all.retain(|key, _| prefixes.iter().any(|prefix| key.starts_with(prefix)));
    assert!(!all.is_empty(), "{name} has no key under {prefixes:?}");
    all.into()
}

/// For `Store::put_all`.
pub fn entries(name: &str) -> Vec<(String, Vec<u8>)> {
    let all: Map<String, Value> = read(&json(name));
    all.into_iter().map(|(key, value)| (key, value.to_string().into())).collect()
}

/// The inverse of [`entries`].
pub fn dump(entries: impl IntoIterator<Item = (String, Vec<u8>)>) -> Value {
    entries.into_iter().map(|(key, value)| (key, serde_json::from_slice::<Value>(&value).unwrap())).collect()
}

pub fn read<T: DeserializeOwned>(frozen: &Value) -> T {
    serde_json::from_str(&frozen.to_string()).unwrap()
}

/// What was read must hold every frozen value, in its place. It may have fields that were added since.
#[track_caller]
pub fn assert_whole(frozen: &Value, read: impl Serialize) {
    assert!(!frozen.is_null(), "the fixture has no such key");
    let read = serde_json::to_value(read).unwrap();
    assert_eq!(first_loss(frozen, &read), None);
}

#[track_caller]
pub fn assert_reads_as<T: DeserializeOwned + Serialize>(frozen: &Value) {
    assert_whole(frozen, read::<T>(frozen));
}

fn first_loss(frozen: &Value, read: &Value) -> Option<String> {
    match (frozen, read) {
        (Value::Object(frozen), Value::Object(read)) => frozen.iter().find_map(|(key, value)| {
            let loss = read.get(key).map_or(Some(" is gone".to_owned()), |read| first_loss(value, read))?;
            Some(format!(".{key}{loss}"))
        }),
        (Value::Array(frozen), Value::Array(read)) if frozen.len() == read.len() => (0..frozen.len())
            .find_map(|index| Some(format!("[{index}]{}", first_loss(&frozen[index], &read[index])?))),
        _ => (frozen != read).then(|| format!(" was {frozen}, and is {read}")),
    }
}
