#![cfg(test)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, SystemTime};

use rollwright_store::{BlobError, Blobs};

#[test]
fn a_blob_is_named_by_its_sha256_and_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path()).unwrap();
    let digest = blobs.put(b"abc").unwrap();
    assert_eq!(digest.as_str(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let mut text = String::new();
    blobs.verified_file(&digest).unwrap().read_to_string(&mut text).unwrap();
    assert_eq!((text.as_str(), blobs.get(&digest).unwrap().as_slice()), ("abc", &b"abc"[..]));
}

#[test]
fn wrong_content_is_refused_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path()).unwrap();
    let digest = [0; 32].into();
    assert!(matches!(blobs.put_from(&digest, &b"abc"[..]), Err(BlobError::Mismatch { .. })));
    assert!(matches!(blobs.get(&digest), Err(BlobError::Missing { .. })));
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn damage_is_noticed_and_putting_again_repairs_it() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path()).unwrap();
    let digest = blobs.put(b"abc").unwrap();
    fs::write(folder.path().join(digest.as_str()), "abd").unwrap();
    assert!(matches!(blobs.get(&digest), Err(BlobError::Damaged { .. })));
    assert!(matches!(blobs.verified_file(&digest), Err(BlobError::Damaged { .. })));
    blobs.put(b"abc").unwrap();
    assert_eq!(blobs.get(&digest).unwrap(), b"abc");
}

#[test]
fn collecting_spares_what_is_kept_touched_or_being_written() {
    let folder = tempfile::tempdir().unwrap();
    let blobs = Blobs::open(folder.path()).unwrap();
    let [kept, touched, unused] = [b"1", b"2", b"3"].map(|bytes| blobs.put(bytes).unwrap());
    File::create(folder.path().join("draft-abandoned")).unwrap();
    let writing = File::create(folder.path().join("draft-writing")).unwrap();
    writing.lock().unwrap();
    for file in fs::read_dir(folder.path()).unwrap() {
        File::open(file.unwrap().path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    assert!(blobs.touch(&touched).unwrap());
    blobs.collect(&BTreeSet::from([kept.clone()]), Duration::from_secs(3600)).unwrap();
    assert_eq!([kept, touched, unused].map(|digest| blobs.touch(&digest).unwrap()), [true, true, false]);
    assert_eq!(
        ["draft-abandoned", "draft-writing"].map(|name| folder.path().join(name).exists()),
        [false, true]
    );
}
