//! What holds for every store.

use rollwright_store::*;

use crate::servers::{Site, keys, put, txn};

const CASES: [fn(&mut dyn Store); 7] = [
    ranges_are_sorted_and_keep_to_their_prefix,
    a_failed_compare_changes_nothing,
    the_limits_hold_exactly,
    the_fullest_transaction_fits,
    operations_apply_in_order,
    a_transaction_with_no_operation_only_compares,
    a_range_may_be_long_and_large,
];

fn run_all(store: &mut dyn Store) {
    for case in CASES {
        case(store);
        store.commit(&txn([Op::DeletePrefix { prefix: String::new() }])).unwrap();
    }
}

#[test]
fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    run_all(&mut SqliteStore::open(&folder.path().join("a.db")).unwrap());
}

#[test]
#[ignore = "needs etcd and S3"]
fn on_etcd() {
    let mut site = Site::new();
    site.settings.etcd.prefix = "p".repeat(127);
    let mut term = site.imported().lead(1);
    run_all(&mut *term.store);
}

fn ranges_are_sorted_and_keep_to_their_prefix(store: &mut dyn Store) {
    store.commit(&txn(["a/é", "a0", "a/1", "a", "a/%", "b/1"].map(|key| put(key, "")))).unwrap();
    assert_eq!(keys(store, "a/"), ["a/%", "a/1", "a/é"]);
    store.commit(&txn([Op::DeletePrefix { prefix: "a/".into() }, Op::Delete { key: "a".into() }])).unwrap();
    assert_eq!(keys(store, ""), ["a0", "b/1"]);
}

fn a_failed_compare_changes_nothing(store: &mut dyn Store) {
    let guarded =
        |version| Txn { compares: vec![Compare { key: "a".into(), version }], ops: vec![put("a", "1")] };
    let first = store.commit(&guarded(None)).unwrap();
    let second = store.commit(&guarded(Some(first))).unwrap();
    for stale in [None, Some(first)] {
        assert_eq!(store.commit(&guarded(stale)), Err(StoreError::Conflict { key: "a".into() }));
    }
    assert_eq!(store.range("").unwrap()[0].version, second);
}

fn the_limits_hold_exactly(store: &mut dyn Store) {
    let many = |count: usize| txn((0..count).map(|key| put(&key.to_string(), "")));
    let large = |bytes: usize| txn([put("k", &"x".repeat(bytes - 1))]);
    store.commit(&many(MAX_OPS)).unwrap();
    store.commit(&large(MAX_TXN_BYTES)).unwrap();
    for refused in [many(MAX_OPS + 1), large(MAX_TXN_BYTES + 1)] {
        assert!(matches!(store.commit(&refused), Err(StoreError::TooLarge { .. })));
    }
    assert!(matches!(store.commit(&txn([put("a", "1"), put("a", "2")])), Err(StoreError::PutTwice { .. })));
}

fn the_fullest_transaction_fits(store: &mut dyn Store) {
    let names = (0..MAX_OPS).map(|key| format!("{key:04}"));
    let value = "x".repeat(MAX_TXN_BYTES / MAX_OPS - 8);
    let compares = names.clone().map(|key| Compare { key, version: None }).collect();
    let full = Txn { compares, ops: names.map(|key| put(&key, &value)).collect() };
    let version = store.commit(&full).unwrap();
    assert!(store.range("").unwrap().iter().all(|entry| entry.version == version));
    assert_eq!(store.commit(&full), Err(StoreError::Conflict { key: "0000".into() }));
}

fn operations_apply_in_order(store: &mut dyn Store) {
    let (delete, clear) =
        (|key: &str| Op::Delete { key: key.into() }, Op::DeletePrefix { prefix: "c".into() });
    let ops = [put("a", ""), delete("a"), delete("b"), put("b", ""), put("c1", ""), clear.clone()];
    store.commit(&txn(ops)).unwrap();
    assert_eq!(keys(store, ""), ["b"]);
    assert!(matches!(store.commit(&txn([clear, put("c1", "")])), Err(StoreError::PutTwice { .. })));
}

fn a_transaction_with_no_operation_only_compares(store: &mut dyn Store) {
    let version = store.commit(&txn([put("a", "")])).unwrap();
    let asks = |version| Txn { compares: vec![Compare { key: "a".into(), version }], ops: vec![] };
    assert_eq!(store.commit(&asks(Some(version))), Ok(version));
    assert_eq!(store.commit(&asks(None)), Err(StoreError::Conflict { key: "a".into() }));
}

/// More keys than a page has, and more bytes than an answer may have.
fn a_range_may_be_long_and_large(store: &mut dyn Store) {
    let length = |key| if key < 9 { 1 << 20 } else { 1 };
    let entries: Vec<_> = (0..2200).map(|key| (format!("{key:04}"), vec![key as u8; length(key)])).collect();
    store.put_all(entries.clone()).unwrap();
    assert!(store.range("").unwrap().into_iter().map(|entry| (entry.key, entry.value)).eq(entries));
}
