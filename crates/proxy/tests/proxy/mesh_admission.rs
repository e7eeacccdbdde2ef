//! Which node takes a request, while their routes disagree.

use model::routes::{Remote, Route};

use crate::mesh_rig::*;
use crate::rig::*;
use crate::trial_rig::{app, canary, count};
use crate::wire::*;

#[tokio::test]
async fn every_instance_gets_the_same_load_wherever_it_runs() {
    let [a, b, c] = cluster(HTTP, trusting()).await;
    let apps = [1, 2, 3, 4, 5].map(app);
    a.route(&[&apps[0].backend], &[b.remote(3), c.remote(1)]).await;
    b.route(&[&apps[1].backend, &apps[2].backend, &apps[3].backend], &[a.remote(1), c.remote(1)]).await;
    c.route(&[&apps[4].backend], &[a.remote(1), b.remote(3)]).await;
    let answers = a.rig.answers(GET, 50).await;
    assert_eq!(['1', '2', '3', '4', '5'].map(|number| count(&answers, number)), [10; 5]);
}

#[tokio::test]
async fn a_far_drain_waits_for_what_was_admitted_and_the_rest_goes_elsewhere_whole() {
    let ([near, far, other], server, journal) =
        (cluster(HTTP, trusting()).await, Server::new(1), Journal::default());
    far.route(&[&server.backend], &[]).await;
    near.route(&[], &[far.remote(1), other.remote(0)]).await;
    let mut admitted = near.rig.send(POST).await;
    let mut instance = server.accept().await;
    far.route(&[], &[]).await;
    let mut refused = near.rig.send(POST).await;
    stays_pending(async {
        tokio::select! { () = far.rig.drained(&server.backend) => {}, _ = refused.has_more() => {} }
    })
    .await;
    assert_eq!(instance.answer("1").await.body, "hi");
    assert_eq!(admitted.message().await.body, "1");
    far.rig.drained(&server.backend).await;

    // The near node is told nothing, as if the manager were away.
    let restarted = App::new(2, &journal);
    other.route(&[&restarted.backend], &[]).await;
    assert_eq!(refused.message().await.body, "2");
    assert_eq!(*journal.lock().unwrap(), ["hi"]);
}

#[tokio::test]
async fn a_node_that_refused_gets_its_share_again_with_no_new_routes() {
    let ([near, far], [own, theirs]) = (cluster(HTTP, trusting()).await, [1, 2].map(app));
    near.route(&[&own.backend], &[far.remote(1)]).await;
    assert_eq!(near.rig.answers(POST, 4).await, "1111");
    far.route(&[&theirs.backend], &[]).await;
    near.until_answered_by("2").await;
    assert_eq!(count(&near.rig.answers(POST, 10).await, '2'), 5);
}

#[tokio::test]
async fn a_far_instance_that_takes_no_connection_fails_no_request() {
    let ([near, far], good, (dead, _socket)) = (cluster(HTTP, trusting()).await, app(1), refusing(2));
    far.route(&[&dead, &good.backend], &[]).await;
    near.route(&[], &[far.remote(2)]).await;
    assert_eq!(near.rig.answers(POST, 6).await, "111111");
}

#[tokio::test]
async fn another_revision_stands_in_only_while_nothing_in_the_routes_is_left() {
    let ([near, far], [old, new]) = (cluster(HTTP, trusting()).await, [1, 2].map(app));
    far.route(&[&canary(&new.backend)], &[]).await;
    near.route(&[&old.backend], &[far.remote(1)]).await;
    assert_eq!(near.rig.answers(POST, 4).await, "1111");
    near.route(&[], &[far.remote(1)]).await;
    assert_eq!(near.rig.answers(POST, 4).await, "2222");
}

#[tokio::test]
async fn a_request_takes_no_second_hop_and_is_held_only_so_long() {
    let ([a, b, c], app) = (cluster(HTTP, hasty()).await, app(1));
    c.route(&[&app.backend], &[]).await;
    b.route(&[], &[c.remote(1)]).await;
    a.route(&[], &[b.remote(1)]).await;
    assert_eq!(b.rig.answers(GET, 1).await, "1");
    assert_eq!(a.rig.connect().await.call(GET).await.status(), 503);
}

#[tokio::test]
async fn a_rising_instance_is_reached_only_by_those_who_ask_for_one() {
    let ([near, far], app) = (cluster(HTTP, trusting()).await, app(1));
    far.publish(Route::new(far.rig.listen, HTTP), vec![app.backend.clone()]).await;
    near.route(&[], &[far.remote(1)]).await;
    let mut client = near.rig.send(GET).await;
    stays_pending(client.has_more()).await;
    near.route(&[], &[Remote { takes_rising: true, ..far.remote(0) }]).await;
    assert_eq!(client.message().await.body, "1");
}

#[tokio::test]
async fn instances_move_between_nodes_under_load_and_each_request_arrives_once() {
    let (nodes, journal) = (cluster::<3>(HTTP, trusting()).await, Journal::default());
    let [near, b, c] = &nodes;
    near.route(&[], &[b.remote(1), c.remote(0)]).await;
    let moves = async {
        let mut old = (b, App::new(0, &journal));
        b.route(&[&old.1.backend], &[]).await;
        for (number, node) in (1..).zip([c, b, c, b]) {
            let new = App::new(number, &journal);
            node.route(&[&new.backend], &[]).await;
            old.0.route(&[], &[]).await;
            old.0.rig.drained(&old.1.backend).await;
            old = (node, new);
            let before = journal.lock().unwrap().len();
            while journal.lock().unwrap().len() < before + 20 {
                tokio::time::sleep(SHORT / 10).await;
            }
        }
        old
    };
    let sent = under_load(near, moves).await;
    assert_eq!(journal.lock().unwrap().iter().filter(|body| *body == "hi").count(), sent);
}

/// Four clients send GETs and POSTs, all of which must succeed, until `work` is done. Returns the number of POSTs.
pub async fn under_load<T>(node: &Node, work: impl Future<Output = T>) -> usize {
    let is_done = std::cell::Cell::new(false);
    let client = async || {
        let (mut client, mut posts) = (node.rig.connect().await, 0);
        while !is_done.get() {
            assert_eq!([client.call(GET).await.status(), client.call(POST).await.status()], [200; 2]);
            posts += 1;
        }
        posts
    };
    let work = async { (soon(work).await, is_done.set(true)) };
    let (_kept, a, b, c, d) = tokio::join!(work, client(), client(), client(), client());
    a + b + c + d
}
