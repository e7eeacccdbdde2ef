//! Peers that die, are cut off, or retire.

use model::port::AppProtocol;
use model::routes::{ProxyReply, ProxyRequest};
use rollwright_proxy::Settings;
use tokio::io::AsyncWriteExt;

use crate::mesh_admission::under_load;
use crate::mesh_rig::*;
use crate::rig::*;
use crate::trial_rig::app;
use crate::wire::*;

#[tokio::test]
async fn a_node_that_is_cut_off_fails_no_request_delivers_no_post_twice_and_comes_back() {
    let ([mut near, far], journal) = (cluster(HTTP, watchful()).await, Journal::default());
    let (path, own, theirs) = (near.path_to(&far).await, App::new(1, &journal), App::new(2, &journal));
    far.route(&[&theirs.backend], &[]).await;
    near.route(&[&own.backend], &[far.remote(1)]).await;
    for request in [POST, GET] {
        near.until_answered_by("2").await;
        path.set(State::Cut);
        assert_eq!(near.rig.answers(request, 6).await, "111111");
        path.set(State::Open);
    }
    near.until_answered_by("2").await;
    assert_eq!(journal.lock().unwrap().iter().filter(|body| *body == "hi").count(), 6);
}

#[tokio::test]
async fn a_node_that_never_answered_is_passed_over_by_connections_too() {
    let ([mut near, far], own) = (cluster(Some(AppProtocol::Tcp), watchful()).await, app(1));
    let path = near.path_to(&far).await;
    path.set(State::Cut);
    near.route(&[&own.backend], &[far.remote(1)]).await;
    for _ in 0..4 {
        assert_eq!(near.rig.answers(POST, 1).await, "1");
    }
}

#[tokio::test]
async fn when_a_node_dies_only_what_can_be_repeated_is_sent_again() {
    let (mut near, far, server) = pair(HTTP, trusting()).await;
    let (path, journal) = (near.path_to(&far).await, Journal::default());
    near.route(&[], &[far.remote(1)]).await;
    let (mut get, mut post) = (near.rig.send(GET).await, near.rig.send(POST).await);
    let mut instances = [server.accept().await, server.accept().await];
    for instance in &mut instances {
        instance.message().await;
    }
    let own = App::new(2, &journal);
    near.route(&[&own.backend], &[far.remote(1)]).await;
    drop(path);
    assert_eq!((get.message().await.body, post.message().await.status()), ("2".into(), 502));
    assert_eq!(*journal.lock().unwrap(), [""]);
    assert_eq!(near.rig.answers(POST, 4).await, "2222");
}

#[tokio::test]
async fn a_connection_outlasts_a_short_silence() {
    let (mut near, far, server) = pair(Some(AppProtocol::Tcp), watchful()).await;
    let (path, own) = (near.path_to(&far).await, app(2));
    near.route(&[], &[far.remote(1)]).await;
    let mut client = near.rig.send("one").await;
    let mut instance = server.accept_used().await;
    near.route(&[&own.backend], &[far.remote(1)]).await;
    path.set(State::Cut);
    // One of these is answered only once the silence has been noticed.
    assert_eq!(near.rig.answers(GET, 1).await + &near.rig.answers(GET, 1).await, "22");
    client.send("two").await;
    path.set(State::Open);
    assert_eq!(instance.until("two").await, "onetwo");
}

#[tokio::test]
async fn a_long_silence_cuts_both_ends_and_frees_the_drain() {
    let settings = Settings { peer_lost: 20 * SHORT, ..watchful() };
    let (mut near, far, server) = pair(Some(AppProtocol::Tcp), settings).await;
    let path = near.path_to(&far).await;
    near.route(&[], &[far.remote(1)]).await;
    let mut client = near.rig.send("one").await;
    let _instance = server.accept_used().await;
    path.set(State::Cut);
    far.route(&[], &[]).await;
    far.rig.drained(&server.backend).await;
    assert_eq!(client.rest().await, b"");
}

#[tokio::test]
async fn a_far_proxy_that_retires_fails_no_request_and_exits() {
    let ([near, far], journal) = (cluster_of(&Authority::new(), HTTP), Journal::default());
    let app = App::new(1, &journal);
    far.route(&[&app.backend], &[]).await;
    near.route(&[], &[far.remote(1)]).await;
    near.start("1", trusting()).await;
    let upgrades = async {
        let mut old = far.start("1", trusting()).await;
        for name in ["2", "3", "4"] {
            near.rig.answers(POST, 5).await;
            let new = far.start(name, trusting()).await;
            assert_eq!(old.call(ProxyRequest::Retire).await, ProxyReply::Done);
            std::mem::replace(&mut old, new).task.await.unwrap();
        }
    };
    let sent = under_load(&near, upgrades).await + 15;
    assert_eq!(journal.lock().unwrap().iter().filter(|body| *body == "hi").count(), sent);
}

#[tokio::test]
async fn a_retiring_far_proxy_keeps_what_is_open_and_leaves_the_rest_to_the_next() {
    let ([near, far], server) = (cluster_of(&Authority::new(), Some(AppProtocol::Tcp)), Server::new(1));
    far.route(&[&server.backend], &[]).await;
    near.route(&[], &[far.remote(1)]).await;
    let (_, mut old) = (near.start("1", trusting()).await, far.start("1", trusting()).await);
    let mut client = near.rig.send("one").await;
    let mut instance = server.accept_used().await;
    far.start("2", trusting()).await;
    old.call(ProxyRequest::Retire).await;
    stays_pending(&mut old.task).await;
    client.send("two").await;
    assert_eq!(instance.until("two").await, "onetwo");
    drop((client, instance));
    soon(old.task).await.unwrap();
    let _next = near.rig.send("three").await;
    server.accept_used().await.until("three").await;
}

#[tokio::test]
async fn a_retiring_near_proxy_stays_until_the_last_bytes_of_an_upload_have_arrived() {
    let ([mut near, far], server) = (cluster_of(&Authority::new(), Some(AppProtocol::Tcp)), Server::new(1));
    let path = near.path_to(&far).await;
    far.route(&[&server.backend], &[]).await;
    near.route(&[], &[far.remote(1)]).await;
    let (mut old, _) = (near.start("1", trusting()).await, far.start("1", trusting()).await);
    let mut client = near.rig.send("one").await;
    let mut instance = server.accept_used().await;
    instance.0.shutdown().await.unwrap();
    assert_eq!(client.rest().await, b"");
    path.set(State::Cut);
    client.send("two").await;
    client.0.shutdown().await.unwrap();
    old.call(ProxyRequest::Retire).await;
    stays_pending(&mut old.task).await;
    path.set(State::Open);
    assert_eq!(instance.rest().await, b"onetwo");
    soon(old.task).await.unwrap();
}
