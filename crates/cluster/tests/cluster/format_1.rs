//! A cluster's CA, a token and a node's identity, as the first release made them.

use axum::extract::Request;
use model::NodeId;
use rollwright_cluster::{Token, TokenSummary};
use serde_json::json;
use store::{SqliteStore, Store};
use tls::Identity;

use crate::frozen::{self, assert_whole};
use crate::harness::{Cluster, Host, empty, read};

#[tokio::test(flavor = "multi_thread")]
async fn the_token_still_lets_in_and_the_ca_still_issues() {
    let (host, stored) = (Host::new("first").await, frozen::json("store/cluster.json"));
    let old = Identity::from_pem(&frozen::text("store/identity.pem")).unwrap();
    assert_eq!((old.own().node, old.own().is_manager), (NodeId::FIRST, true));
    std::fs::write(host.identity(), old.pem()).unwrap();
    std::fs::copy(frozen::path("store/secrets.key"), host.key()).unwrap();
    SqliteStore::open(&host.store()).unwrap().put_all(frozen::entries("store/cluster.json")).unwrap();
    let cluster = Cluster::found(host, None).await;

    let renewed =
        Identity::from_pem(&std::fs::read_to_string(cluster.first.host.identity()).unwrap()).unwrap();
    assert_eq!((renewed.own(), renewed.authority()), (old.own(), old.authority()));
    // The token pins the old CA, so the handshake proves that the new certificate is that one's.
    let token: Token = frozen::text("token").parse().unwrap();
    assert_eq!(cluster.first.with_token(&token, empty(Request::get("/v1/stacks"))).await.status(), 200);

    let listed = cluster.first.as_owner(empty(Request::get("/v1/cluster/tokens"))).await;
    let mut record = stored[format!("cluster/tokens/{}", token.id())].clone();
    record.as_object_mut().unwrap().remove("hash");
    assert_whole(&json!([record]), read::<Vec<TokenSummary>>(listed).await);
}
