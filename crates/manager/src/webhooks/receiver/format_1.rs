//! A webhook with a notice that waits, as the first release stored them.

use serde_json::json;
use store::{SqliteStore, Store, Vault};

use crate::frozen::{self, assert_whole};
use crate::webhooks::Outbox;

#[test]
fn they_open_whole() {
    let folder = tempfile::tempdir().unwrap();
    frozen::lay(folder.path());
    let mut store = SqliteStore::open(&folder.path().join("manager.db")).unwrap();
    store.put_all(frozen::entries("store/manager.json")).unwrap();
    let (mut outbox, chat) = (Outbox::default(), "chat".parse().unwrap());
    outbox.load(&mut store).unwrap();

    let (stored, (settings, message)) = (frozen::json("store/manager.json"), outbox.first(&chat).unwrap());
    assert_whole(&stored["webhooks/chat"], &outbox.webhooks[&chat]);
    assert_whole(&stored["notices/000000000007"]["message"], message);
    let vault = Vault::open(&folder.path().join("store/secrets.key")).unwrap();
    let receiver = json!({
        "url": "https://chat.example/hooks/42", "signing_secret": "whsec_aHVzaA==", "headers": {"x-team": "shop"},
    });
    assert_whole(&receiver, settings.receiver.open(&vault));
}
