use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, UPGRADE};
use futures_util::FutureExt;
use hyper_util::rt::TokioIo;
use model::NodeId;
use model::api::{ApiError, ErrorKind, LogQuery};
use model::cluster::NodeFacts;
use model::node::{Assignment, ToAgent};
use model::spec::{Driver, Launch, ProcessSpec, ServiceSpec};
use rollwright_cluster::LinkState;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Cluster, ECHO, Echo, Host, Machine, empty, in_time, read, until};

fn assignments(machine: &Machine) -> Vec<Assignment> {
    let heard = machine.node.heard.lock().unwrap().clone().into_iter();
    heard.flat_map(|message| if let ToAgent::Assign(all) = message { all } else { Vec::new() }).collect()
}

fn peers(machine: &Machine) -> Arc<[model::cluster::Peer]> {
    let heard = machine.node.heard.lock().unwrap().clone().into_iter();
    heard
        .rev()
        .find_map(|message| if let ToAgent::Peers(all) = message { Some(all) } else { None })
        .unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_gets_its_assignments_with_one_copy_of_their_launch() {
    let cluster = Cluster::new(None).await;
    let agent = cluster.add("a", "agent").await;
    cluster.hears(&cluster.first).await;
    let process =
        ProcessSpec { command: vec!["app".into()], bundle: None, working_dir: "/".into(), files: vec![] };
    let web = ServiceSpec { replicas: 6, ..ServiceSpec::new(Launch::new(Driver::Process(process))) };
    let up = json!({"spec": {"services": {"web": web}, "stop_first_parallelism": 1}});
    let answer = cluster
        .first
        .as_owner(Request::post("/v1/stacks/shop/up").body(up.to_string().into()).unwrap())
        .await;
    assert_eq!(read::<serde_json::Value>(answer).await["rollout"], 1);

    let launches = |machine| assignments(machine).into_iter().flat_map(|one| one.pins).map(|pin| pin.launch);
    until("both nodes' slots", async || {
        launches(&agent).count() >= 3 && launches(&cluster.first).count() >= 3
    })
    .await;
    let first = launches(&agent).next().unwrap();
    assert_eq!(first.driver, web.launch.driver);
    assert!(launches(&agent).all(|launch| Arc::ptr_eq(&launch, &first)));
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_cross_the_link_while_logs_lie_unread_and_fail_once_it_is_gone() {
    let cluster = Cluster::new(None).await;
    let mut agent = cluster.add("a", "agent").await;
    let (node, shop) = (cluster.manager.reach(agent.id).await.unwrap().node, || "shop".parse().unwrap());
    let mut logs = node.logs(shop(), LogQuery::default());
    until("the logs to back up", async || logs.capacity() == 0).await;

    assert_eq!(node.supervisor_pid().await, Some(42));
    assert_eq!(node.remove_one_offs(shop(), None).await, Ok(()));
    assert_eq!(node.one_offs(shop()).await, Err(ApiError::refused("shop has none").hint("make one")));
    let echo = Echo::open(async |request| node.call(request).await.unwrap()).await;
    for number in 0..500 {
        assert_eq!(logs.recv().await.unwrap().text.trim(), number.to_string());
    }
    for machine in [&agent, &cluster.first] {
        assert_eq!(read::<NodeId>(machine.member.get("/v1/peer/who").await.unwrap()).await, machine.id);
        machine.member.set_facts(NodeFacts { release: "new".into(), ..NodeFacts::default() });
        until("its facts", async || cluster.manager.node(machine.id).await.unwrap().facts.release == "new")
            .await;
    }

    agent.switch_off().await;
    echo.breaks().await;
    in_time("the logs to end", async { while logs.recv().await.is_some() {} }).await;
    assert_eq!(node.one_offs(shop()).await.unwrap_err().kind, ErrorKind::Unavailable);
    until("the node to be silent", async || cluster.manager.reach(agent.id).await.is_err()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_forwards_streams_and_upgrades_and_points_a_joining_machine_to_the_leader() {
    let mut cluster = Cluster::new(None).await;
    let follower = cluster.add("b", "manager").await;
    let token = cluster.token(json!({"role": "deploy"})).await;
    let owners = Echo::open(async |request| follower.as_owner(request).await).await;
    let clients = Echo::open(async |request| follower.with_token(&token, request).await).await;
    let upgrade = empty(Request::get(ECHO).header(CONNECTION, "upgrade").header(UPGRADE, "echo"));
    let mut upgraded =
        TokioIo::new(hyper::upgrade::on(follower.with_token(&token, upgrade).await).await.unwrap());
    upgraded.write_u8(7).await.unwrap();
    assert_eq!(upgraded.read_u8().await.unwrap(), 7);
    let joined =
        Host::new("c").await.join(&follower.host, &cluster.token(json!({"role": "agent"})).await).await;
    assert_eq!(joined.unwrap().managers, [cluster.first.host.address(), follower.host.address()]);

    cluster.term = None;
    owners.breaks().await;
    clients.breaks().await;
    assert!(in_time("the upgrade to end", upgraded.read_u8()).await.is_err());
    // Each takes the other for the leader.
    cluster.first.member.follow(Some(follower.host.address()));
    let answer = follower.with_token(&token, empty(Request::get("/v1/stacks"))).await;
    assert_eq!(answer.status(), StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test(flavor = "multi_thread")]
async fn nodes_and_clients_leave_a_frozen_leader_for_one_that_they_learned_of_later() {
    let cluster = Cluster::new(None).await;
    let agent = cluster.add("a", "agent").await;
    let (second, third) = (cluster.add("b", "manager").await, cluster.add("c", "manager").await);
    until("news of the managers", async || agent.member.managers().borrow().len() == 3).await;
    let echo = Echo::open(async |request| third.as_owner(request).await).await;
    let mut unanswered = Box::pin(third.as_owner(empty(Request::get("/v1/stacks/shop/never"))));
    assert!((&mut unanswered).now_or_never().is_none());

    cluster.first.host.freeze();
    until("the node to notice", async || matches!(agent.member.state(), LinkState::Searching { .. })).await;
    until("the leader to notice", async || cluster.manager.reach(agent.id).await.is_err()).await;
    let _term = cluster.lead(&second, None).await;
    third.member.follow(Some(second.host.address()));

    assert_eq!(in_time("an answer", unanswered).await.status(), StatusCode::SERVICE_UNAVAILABLE);
    echo.breaks().await;
    assert_eq!(third.as_owner(empty(Request::get("/v1/stacks"))).await.status(), StatusCode::OK);
    // A node counts as heard also over an old link that has yet to be found dead.
    let linked = || LinkState::Linked { leader: second.host.address() };
    for (machine, state) in [(&agent, linked()), (&second, LinkState::Leading), (&third, linked())] {
        until("its new link", async || machine.member.state() == state).await;
        cluster.hears(machine).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_node_knows_every_other_as_they_come_and_go() {
    let mut cluster = Cluster::new(None).await;
    let names: Vec<_> = (0..12).map(|number| format!("n{number}")).collect();
    let mut agents =
        futures_util::future::join_all(names.iter().map(|name| cluster.add(name, "agent"))).await;
    let leaver = agents.swap_remove(3);
    leaver.member.leave(false).await.unwrap();
    leaver.member.leave(false).await.unwrap();
    let listed = cluster.manager.peers().borrow().clone();
    assert!(listed.len() == 12 && listed.iter().all(|peer| peer.id != leaver.id));
    until("the same list everywhere", async || agents.iter().all(|agent| peers(agent) == listed)).await;

    // A new leader tells them again, though none of it crosses the link.
    let (agent, before) = (&agents[0], peers(&agents[0]));
    cluster.term = None;
    until("the link to end", async || matches!(agent.member.state(), LinkState::Searching { .. })).await;
    agent.node.heard.lock().unwrap().clear();
    cluster.term = Some(cluster.lead(&cluster.first, None).await);
    until("the list", async || !peers(agent).is_empty()).await;
    assert!(Arc::ptr_eq(&peers(agent), &before));
}
