//! What holds for blobs wherever they are, and what a bucket adds.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::time::Duration;

use rollwright_store::*;

use crate::relay::Relay;
use crate::servers::{Site, eventually, wait};

/// What `writer` stores, the result of `reader` finds.
fn run_all(writer: &Blobs, reader: impl Fn() -> Blobs) {
    let large: Vec<u8> = (0..3_000_000_u32).map(|place| (place % 251) as u8).collect();
    let [empty, small] = [&b""[..], b"abc"].map(|bytes| writer.put(bytes).unwrap());
    writer.put_from(&Blobs::digest(&large), &large[..]).unwrap();
    assert_eq!(small.as_str(), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    let absent = [0; 32].into();
    assert!(matches!(writer.put_from(&absent, &b"abc"[..]), Err(BlobError::Mismatch { .. })));

    let (reader, mut streamed) = (reader(), Vec::new());
    reader.verified_file(&Blobs::digest(&large)).unwrap().read_to_end(&mut streamed).unwrap();
    assert!(streamed == large);
    assert_eq!([&small, &absent].map(|digest| reader.touch(digest).unwrap()), [true, false]);
    assert_eq!([&empty, &small].map(|digest| reader.get(digest).unwrap()), [&b""[..], b"abc"]);
    assert!(matches!(reader.get(&absent), Err(BlobError::Missing { .. })));

    reader.collect(&BTreeSet::new(), Duration::from_secs(3600)).unwrap();
    assert_eq!(reader.get(&empty).unwrap(), b"");
    eventually("it is collected", || {
        reader.collect(&[small.clone()].into(), Duration::ZERO).unwrap();
        matches!(reader.get(&empty), Err(BlobError::Missing { .. }))
    });
    assert_eq!(reader.get(&small).unwrap(), b"abc");
}

#[test]
fn in_a_folder() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Blobs::open(folder.path()).unwrap();
    run_all(&open(), open);
}

#[test]
#[ignore = "needs etcd and S3"]
fn in_a_bucket() {
    let site = Site::new();
    let (first, second) = (site.imported().lead(1), std::cell::OnceCell::new());
    run_all(&first.blobs, || {
        wait(first.tenure.resign());
        second.get_or_init(|| site.lead(2)).blobs.clone()
    });
}

#[test]
#[ignore = "needs etcd and S3"]
fn an_import_uploads_the_folder_and_the_bucket_repairs_a_damaged_cache() {
    let mut site = Site::new();
    site.settings.s3.secret_key.0.push('!');
    let error = site.begin("us").err().unwrap().to_string();
    assert!(error.contains("SignatureDoesNotMatch") && !error.contains("horse"), "{error}");
    site.settings.s3.secret_key.0.pop();

    let digest = site.cache(0).put(b"abc").unwrap();
    let term = site.imported().lead(1);
    term.blobs.prefetch([digest.clone(), [0; 32].into()].into_iter());
    assert_eq!(site.cache(1).get(&digest).unwrap(), b"abc");
    fs::write(site.folder.path().join("1").join(digest.as_str()), "abd").unwrap();
    assert_eq!(term.blobs.get(&digest).unwrap(), b"abc");
}

#[test]
#[ignore = "needs etcd and S3"]
fn a_delete_that_a_former_leader_sends_late_costs_its_successor_nothing() {
    let mut site = Site::new();
    let digest = site.cache(0).put(b"abc").unwrap();
    site.imported();
    let direct = site.settings.clone();
    let (_, port) = direct.s3.url.split('/').nth(2).unwrap().split_once(':').unwrap();
    let s3 = Relay::to(port.parse().unwrap());
    site.settings.s3.url = direct.s3.url.replace(port, &s3.port.to_string());
    let old = site.lead(1);
    site.settings = direct;

    s3.stall_at(Some(b"DELETE "));
    eventually("it sends the delete", || {
        old.blobs.collect(&BTreeSet::new(), Duration::ZERO).unwrap();
        s3.has_seen(b"DELETE ")
    });
    wait(old.tenure.resign());
    let new = site.lead(2);
    assert!(new.blobs.touch(&digest).unwrap());
    s3.stall_at(None);
    eventually("the delete is done", || s3.has_seen(b"HTTP/1.1 204"));

    wait(new.tenure.resign());
    assert_eq!(site.lead(3).blobs.get(&digest).unwrap(), b"abc");
}
