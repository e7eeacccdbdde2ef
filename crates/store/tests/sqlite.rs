#![cfg(test)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rollwright_store::*;
use tempfile::TempDir;

fn fresh() -> (TempDir, PathBuf, SqliteStore) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    let store = SqliteStore::open(&path).unwrap();
    (folder, path, store)
}

fn put(key: &str, value: &str) -> Op {
    Op::Put { key: key.into(), value: value.into() }
}

fn txn(ops: impl IntoIterator<Item = Op>) -> Txn {
    Txn { compares: vec![], ops: ops.into_iter().collect() }
}

fn keys(store: &mut SqliteStore, prefix: &str) -> Vec<String> {
    store.range(prefix).unwrap().into_iter().map(|entry| entry.key).collect()
}

/// The files as a killed process leaves them.
fn crash_copy(path: &Path) -> (TempDir, PathBuf) {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(path.parent().unwrap()).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let path = copy.path().join("a.db");
    (copy, path)
}

#[test]
fn versions_are_not_reused_after_a_delete_and_a_reopen() {
    let (_folder, path, mut store) = fresh();
    store.commit(&txn([put("a", "1")])).unwrap();
    store.commit(&txn([Op::Delete { key: "a".into() }])).unwrap();
    drop(store);
    assert_eq!(SqliteStore::open(&path).unwrap().commit(&txn([put("a", "1")])), Ok(Version(3)));
}

#[test]
fn the_files_are_private_and_have_one_user() {
    let (folder, path, mut store) = fresh();
    store.commit(&txn([put("a", "1")])).unwrap();
    for file in fs::read_dir(folder.path()).unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert!(matches!(SqliteStore::open(&path), Err(StoreError::InUse { .. })));
}

#[test]
fn commits_survive_a_crash() {
    let (_folder, path, mut store) = fresh();
    store.commit(&txn([put("a", "1")])).unwrap();
    let (_copy, path) = crash_copy(&path);
    assert_eq!(SqliteStore::open(&path).unwrap().range(""), store.range(""));
}

#[test]
fn a_log_that_lost_commits_is_noticed() {
    let (_folder, path, mut store) = fresh();
    store.commit(&txn([put("a", "1")])).unwrap();
    store.commit(&txn([put("b", "2")])).unwrap();
    let (_copy, path) = crash_copy(&path);
    let (mut log, file) = (fs::read(path.with_extension("db-wal")).unwrap(), fs::read(&path).unwrap());
    *log.last_mut().unwrap() ^= 1;
    fs::write(path.with_extension("db-wal"), &log).unwrap();
    assert!(matches!(SqliteStore::open(&path), Err(StoreError::Damaged { .. })));
    assert!(fs::read(&path).unwrap() == file && fs::read(path.with_extension("db-wal")).unwrap() == log);
}

#[test]
fn a_newer_format_is_refused_and_left_as_it_is() {
    let (_folder, path, store) = fresh();
    drop(store);
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 2).unwrap();
    let before = fs::read(&path).unwrap();
    assert_eq!(
        SqliteStore::open(&path).err(),
        Some(StoreError::NewerFormat { path: path.clone(), found: 2 })
    );
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn damage_is_refused_and_left_as_it_is() {
    let (_folder, path, mut store) = fresh();
    store.commit(&txn((0..100).map(|key| put(&format!("key{key}"), &"value".repeat(50))))).unwrap();
    drop(store);
    let good = fs::read(&path).unwrap();
    let flip = |text: &[u8]| {
        let mut bytes = good.clone();
        bytes[good.windows(text.len()).rposition(|window| window == text).unwrap()] ^= 1;
        bytes
    };
    let cuts = [0, 1, 600, 4096, good.len() / 2, good.len() - 1].map(|length| good[..length].to_vec());
    let others = [b"garbage!".repeat(2000), flip(b"valuevalue"), flip(b"key99"), flip(b"Roll")];
    for (case, damaged) in cuts.into_iter().chain(others).enumerate() {
        fs::write(&path, &damaged).unwrap();
        let error = SqliteStore::open(&path).err();
        assert!(matches!(error, Some(StoreError::Damaged { .. })), "case {case}: {error:?}");
        assert!(fs::read(&path).unwrap() == damaged, "case {case}");
    }
    fs::write(&path, &good).unwrap();
    assert_eq!(keys(&mut SqliteStore::open(&path).unwrap(), "").len(), 100);
}

#[test]
fn a_file_of_format_1_keeps_opening() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.db");
    let dump = "PRAGMA application_id = 1383033964;
        PRAGMA user_version = 1;
        PRAGMA journal_mode = WAL;
        CREATE TABLE head (version INTEGER NOT NULL, checksum INTEGER NOT NULL) STRICT;
        INSERT INTO head VALUES (7, 8507457494164816599);
        CREATE TABLE entry (key BLOB PRIMARY KEY, version INTEGER NOT NULL, checksum INTEGER NOT NULL,
                            value BLOB NOT NULL) STRICT, WITHOUT ROWID;
        INSERT INTO entry VALUES (x'61', 5, 1474928100524717709, x'62');";
    rusqlite::Connection::open(&path).unwrap().execute_batch(dump).unwrap();
    let mut store = SqliteStore::open(&path).unwrap();
    assert_eq!(store.range("").unwrap(), [Entry { key: "a".into(), value: "b".into(), version: Version(5) }]);
    assert_eq!(store.commit(&txn([put("c", "")])), Ok(Version(8)));
}
