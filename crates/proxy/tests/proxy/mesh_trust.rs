//! Who gets in at the traffic port, and whom a proxy believes to be a peer.

use std::os::unix::fs::PermissionsExt;

use model::port::AppProtocol;
use tls::IdentityFile;

use crate::mesh_rig::*;
use crate::rig::*;
use crate::trial_rig::app;
use crate::wire::*;

#[tokio::test]
async fn only_a_listed_key_with_a_valid_certificate_of_the_cluster_gets_through() {
    type Spoil = fn(&mut Node, &mut Node, &Authority);
    let cases: [(&str, Spoil); 7] = [
        ("unlisted", |near, far, _| far.peers.retain(|peer| peer.id != near.peer.id)),
        ("another key of the caller", |near, far, _| far.contact_of(near).key = [7; 32].into()),
        ("another key of the callee", |near, far, _| near.contact_of(far).key = [7; 32].into()),
        ("an expired caller", |near, _, authority| near.renew(authority, EXPIRED)),
        ("an expired callee", |_, far, authority| far.renew(authority, EXPIRED)),
        ("another cluster", |near, _, _| near.renew(&Authority::new(), VALID)),
        ("no identity", |_, far, _| std::fs::write(far.rig.data_dir.node_identity(), "torn").unwrap()),
    ];
    let checks = cases.map(async |(case, spoil)| {
        let (authority, journal) = (Authority::new(), Journal::default());
        let ([mut near, mut far], app) = (cluster_of(&authority, HTTP), App::new(1, &journal));
        spoil(&mut near, &mut far, &authority);
        far.route(&[&app.backend], &[]).await;
        near.route(&[], &[far.remote(1)]).await;
        tokio::join!(near.start("1", hasty()), far.start("1", hasty()));
        assert_eq!(near.rig.connect().await.call(GET).await.status(), 503, "{case}");
        assert!(journal.lock().unwrap().is_empty(), "{case}");
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn plain_http_at_the_traffic_port_reaches_nothing() {
    let (_near, far, server) = pair(HTTP, trusting()).await;
    let mut client = Wire::connect(far.traffic_address()).await;
    client.send(GET).await;
    assert!(!client.rest().await.starts_with(b"HTTP"));
    stays_pending(server.accept()).await;
}

#[tokio::test]
async fn a_renewed_certificate_is_used_with_no_restart() {
    let authority = Authority::new();
    let ([near, far], app) = (cluster_of(&authority, HTTP), app(1));
    far.route(&[&app.backend], &[]).await;
    near.route(&[], &[far.remote(1)]).await;
    for node in [&near, &far] {
        node.renew(&authority, EXPIRED);
        node.start("1", trusting()).await;
    }
    let mut client = near.rig.send(POST).await;
    for node in [&far, &near] {
        stays_pending(client.has_more()).await;
        node.renew(&authority, VALID);
    }
    assert_eq!(client.message().await.body, "1");
}

#[tokio::test]
async fn a_peer_that_is_removed_at_either_end_loses_what_is_open() {
    for is_near in [false, true] {
        let (mut near, mut far, server) = pair(Some(AppProtocol::Tcp), trusting()).await;
        let mut client = near.rig.send("one").await;
        let mut instance = server.accept().await;
        instance.until("one").await;
        if is_near {
            near.peers.clear();
            near.route(&[], &[far.remote(1)]).await;
        } else {
            far.peers.clear();
            far.route(&[&server.backend], &[]).await;
        }
        assert_eq!((client.rest().await, instance.rest().await), (vec![], vec![]));
    }
}

#[tokio::test]
async fn an_identity_is_private_and_its_faults_are_named() {
    let [node] = cluster_of(&Authority::new(), HTTP);
    let path = node.rig.data_dir.node_identity();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let file = IdentityFile::new(path.clone());
    let pem = file.current().unwrap().pem().to_owned();
    let blocks = Vec::from_iter(pem.match_indices("-----BEGIN").map(|(at, _)| at));
    for (content, fault) in [(&pem[blocks[1]..], "the key"), (&pem[..blocks[2]], "the CA's certificate")] {
        std::fs::write(&path, content).unwrap();
        let error = file.current().err().unwrap().to_string();
        assert_eq!(error, format!("cannot use {}: {fault} is missing, or is not valid PEM", path.display()));
    }
}
