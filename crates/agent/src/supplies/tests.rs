use std::collections::VecDeque;
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use model::InstanceId;
use model::api::{ApiError, ErrorKind};

use super::*;

type Answer = Result<Vec<io::Result<Bytes>>, ApiError>;

/// Gives its answers in turn. A question too many fails the test.
struct Leader(Mutex<VecDeque<Answer>>);

impl Source for Leader {
    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        assert!(path.starts_with("/v1/supply/shop/web/2/blobs/"), "{path}");
        let answer = self.0.lock().unwrap().pop_front().unwrap();
        Box::pin(async { answer.map(|chunks| stream::iter(chunks).boxed()) })
    }
}

fn folder() -> (tempfile::TempDir, DataDir) {
    let root = tempfile::tempdir().unwrap();
    let data_dir = DataDir::new(root.path()).unwrap();
    data_dir.create().unwrap();
    (root, data_dir)
}

fn open(data_dir: &DataDir, answers: Vec<Answer>) -> Supplies {
    Supplies::fetched(data_dir, Arc::new(Leader(Mutex::new(answers.into())))).unwrap()
}

fn slot() -> SlotKey {
    "shop.web.2.1".parse::<InstanceId>().unwrap().key
}

fn secret(content: Digest) -> [FileMount; 1] {
    let (name, target) = ("key".into(), "key".into());
    [FileMount { name, is_secret: true, target, content, uid: None, gid: None, mode: 0o400 }]
}

fn whole(text: &'static str) -> Answer {
    Ok(vec![Ok(text.into())])
}

fn broken() -> Answer {
    Ok(vec![Ok("corr".into()), Err(io::Error::other("reset"))])
}

#[tokio::test]
async fn a_secret_is_fetched_once_past_an_outage_and_is_kept_sealed_for_the_next_daemon() {
    let ((_root, data_dir), content) = (folder(), Digest::from([1; 32]));
    let away = Err(ApiError::new(ErrorKind::Unavailable, "no leader"));
    let supplies = open(&data_dir, vec![away, broken(), whole("correct horse")]);
    let (slot, files) = (slot(), secret(content.clone()));
    assert!(!supplies.has_files(&files));
    let fetch = || supplies.fetch_files(&slot, &files);
    assert_eq!(tokio::join!(fetch(), fetch()), (Ok(()), Ok(())));

    let path = data_dir.supplies().join("files").join(content.as_str());
    assert!(!fs::read(&path).unwrap().windows(5).any(|bytes| bytes == b"horse"));
    let later = open(&data_dir, vec![whole("mended")]);
    later.fetch_files(&slot, &files).await.unwrap();
    assert_eq!(later.read(&content).unwrap(), b"correct horse");
    fs::write(&path, "damaged").unwrap();
    later.fetch_files(&slot, &files).await.unwrap();
    assert_eq!(later.read(&content).unwrap(), b"mended");
}

#[tokio::test]
async fn a_refusal_or_a_wrong_bundle_is_final_and_says_why() {
    let (_root, data_dir) = folder();
    let supplies = open(&data_dir, vec![Err(ApiError::refused("not yours")), whole("another")]);
    let refused = supplies.fetch_files(&slot(), &secret([1; 32].into())).await;
    assert_eq!(refused.unwrap_err(), "cannot provide the secret key: not yours");
    let wrong = supplies.fetch_bundle(&slot(), &Blobs::digest(b"bundle")).await.unwrap_err();
    assert!(wrong.starts_with("cannot fetch the bundle: the content has the digest"), "{wrong}");
}

#[tokio::test]
async fn a_manager_s_agent_copies_from_its_blobs_and_keeps_what_they_lose() {
    let (_root, data_dir) = folder();
    let (blobs, vault) =
        (Blobs::open(&data_dir.blobs()).unwrap(), Vault::open(&data_dir.secrets_key()).unwrap());
    let [bundle, content] =
        [b"bundle".to_vec(), vault.seal(b"hush").unwrap()].map(|b| blobs.put(&b).unwrap());
    let supplies = open(&data_dir, Vec::new());
    supplies.fetch_bundle(&slot(), &bundle).await.unwrap();
    supplies.fetch_files(&slot(), &secret(content.clone())).await.unwrap();
    blobs.collect(&BTreeSet::new(), Duration::ZERO).unwrap();
    assert_eq!(supplies.blobs.get(&bundle).unwrap(), b"bundle");
    assert_eq!(supplies.read(&content).unwrap(), b"hush");
}

#[tokio::test]
async fn copies_go_once_they_are_unused_and_not_new() {
    let ((_root, data_dir), bundle) = (folder(), Blobs::digest(b"bundle"));
    let supplies = open(&data_dir, vec![broken(), whole("bundle"), whole("a"), whole("b")]);
    let [used, unused] = [[1; 32], [2; 32]].map(Digest::from);
    supplies.fetch_bundle(&slot(), &bundle).await.unwrap();
    for content in [&used, &unused] {
        supplies.fetch_files(&slot(), &secret(content.clone())).await.unwrap();
    }
    let left = || {
        (supplies.read(&used).is_ok(), supplies.read(&unused).is_ok(), supplies.blobs.get(&bundle).is_ok())
    };
    assert!(supplies.collect_older(&[used.clone()].into(), Duration::MAX));
    assert_eq!(left(), (true, true, true));
    assert!(!supplies.collect_older(&[used.clone()].into(), Duration::ZERO));
    assert_eq!(left(), (true, false, false));
}
