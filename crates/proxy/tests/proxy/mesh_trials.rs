//! A trial whose canary runs on another node.

use judge::Side;
use model::RevisionNumber;
use model::routes::{Backend, Remote, Route};
use model::trial::Trial;

use crate::mesh_rig::*;
use crate::rig::*;
use crate::trial_rig::*;
use crate::wire::*;

async fn split(trial: &Trial, near: &Node, baseline: &[&Backend], far: &Node, new: &[&Backend]) {
    let remotes = vec![near.remote(baseline.len() as u32)];
    far.publish(Route { remotes, ..far.rig.route_of(trial, &[], new) }, Vec::new()).await;
    let remotes = vec![Remote { revision: RevisionNumber(2), ..far.remote(1) }];
    near.publish(Route { remotes, ..near.rig.route_of(trial, baseline, &[]) }, Vec::new()).await;
}

fn slow_after(millis: u64, share: f64) -> Trial {
    let judge = judge::Settings { slow_after_ms: Some(millis), warm_up_ms: 0, ..Default::default() };
    Trial { judge, ..trial(share) }
}

#[tokio::test]
async fn the_share_holds_on_every_node_and_each_request_is_counted_once() {
    let ([a, b], [old, new]) = (cluster(HTTP, trusting()).await, [1, 2].map(app));
    split(&trial(0.2), &a, &[&old.backend], &b, &[&new.backend]).await;
    for node in [&a, &b] {
        assert_eq!(
            node.rig.errors_in(Side::Canary, 0).await + node.rig.errors_in(Side::Baseline, 0).await,
            0
        );
        let answers = node.rig.answers(GET, 200).await;
        assert_share(&answers, '2', 0.2);
        for (side, number) in [(Side::Baseline, '1'), (Side::Canary, '2')] {
            assert_eq!(node.rig.errors_in(side, count(&answers, number)).await, 0);
        }
    }
}

#[tokio::test]
async fn a_failing_canary_on_another_node_is_withdrawn() {
    let ([near, far], old, new) = (cluster(HTTP, trusting()).await, app(1), App::saying(2, FAILING));
    split(&trial(0.5), &near, &[&old.backend], &far, &[&new.backend]).await;
    soon(async {
        while !near.rig.proxies.inquire().await.has_withdrawal {
            near.rig.answers(GET, 10).await;
        }
    })
    .await;
    assert_eq!(count(&near.rig.answers(GET, 20).await, '2'), 0);
}

#[tokio::test]
async fn what_a_far_instance_does_wrong_counts_and_what_the_path_does_not() {
    let ([mut near, far], server) = (cluster(HTTP, trusting()).await, Server::new(2));
    let path = near.path_to(&far).await;
    split(&trial(1.0), &near, &[], &far, &[&server.backend]).await;
    let mut clients = Vec::new();
    let mut begin = async |answer: &str| {
        let mut client = near.rig.send(POST).await;
        let mut instance = server.accept().await;
        instance.message().await;
        instance.send(answer).await;
        if !answer.is_empty() {
            client.until("half").await;
        }
        clients.push(client);
        instance
    };
    let beginnings = ["", "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf"];
    for answer in beginnings {
        drop(begin(answer).await);
    }
    assert_eq!(near.rig.errors_in(Side::Canary, 2).await, 2);
    let _open = [begin(beginnings[0]).await, begin(beginnings[1]).await];
    drop(path);
    assert_eq!(near.rig.errors_in(Side::Canary, 4).await, 2);
}

#[tokio::test]
async fn a_refusal_or_a_silent_node_leaves_no_trace_on_the_canary() {
    for is_cut in [false, true] {
        let ([mut near, far], [old, new]) = (cluster(HTTP, watchful()).await, [1, 2].map(app));
        let path = near.path_to(&far).await;
        path.set(if is_cut { State::Cut } else { State::Open });
        split(&slow_after(1, 0.9), &near, &[&old.backend], &far, &[&new.backend][..usize::from(is_cut)])
            .await;
        assert_eq!(near.rig.answers(POST, 20).await, "1".repeat(20));
        assert_eq!(
            near.rig.errors_in(Side::Baseline, 20).await + near.rig.errors_in(Side::Canary, 0).await,
            0
        );
    }
}

#[tokio::test]
async fn a_request_is_slow_by_its_instances_time_and_not_by_the_paths() {
    const LIMIT_MS: u64 = 400;
    let ([mut near, far], server) = (cluster(HTTP, trusting()).await, Server::new(2));
    let path = near.path_to(&far).await;
    split(&slow_after(LIMIT_MS, 1.0), &near, &[], &far, &[&server.backend]).await;
    let mut client = near.rig.send(GET).await;
    let mut instance = server.accept().await;
    instance.message().await;
    // It is counted while it still hangs.
    assert_eq!(near.rig.errors_in(Side::Canary, 1).await, 0);
    instance.reply("late").await;
    client.message().await;

    path.set(State::Slow(std::time::Duration::from_millis(LIMIT_MS)));
    tokio::join!(client.call(GET), instance.answer("at once"));
    assert_eq!(near.rig.errors_in(Side::Canary, 2).await, 0);
    assert_eq!(near.rig.evidence().await.tally(Side::Canary).slow, 1);
}
