//! Who is told what, who may say what, and who belongs.

use model::api::ResolveRequest;
use model::clock::Offset;
use model::instance::{End, EndCause};
use model::node::{Report, ToAgent};
use model::placement::Constraint;
use model::trial::{TrialId, TrialReport};
use model::{Generation, HookNumber, InstanceId, RolloutId, Timestamp};

use super::*;

fn peers(node: &Fake) -> Vec<String> {
    let inner = node.inner();
    let last = inner
        .told
        .iter()
        .rev()
        .find_map(|each| if let ToAgent::Peers(all) = each { Some(all) } else { None });
    last.into_iter().flat_map(|all| all.iter()).map(|peer| peer.name.to_string()).collect()
}

fn only_on(node: &str, mut spec: ServiceSpec) -> ServiceSpec {
    spec.placement.constraints =
        vec![Constraint { key: "node.name".into(), equal: true, value: node.into() }];
    spec
}

#[tokio::test(flavor = "multi_thread")]
async fn containers_are_checked_only_where_they_may_run_and_a_refusal_names_the_node() {
    let (cluster, _nodes) = Cluster::new().await;
    let container = serde_json::json!({
        "image": {"name": "app", "exposed": []}, "settings": {}, "mounts": [], "files": [], "networking": "host",
        "joins": {}, "is_joined": false,
    });
    let spec = ServiceSpec::new(Launch::new(Driver::Docker(serde_json::from_value(container).unwrap())));
    assert_eq!(
        cluster.submit(only_on("b", spec)).await.unwrap_err().message,
        "on node b: a fake has no engine"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_order_goes_to_its_slots_node_again_on_a_new_link_and_is_refused_while_that_is_silent() {
    let (cluster, nodes) = Cluster::new().await;
    cluster.up(only_on("b", web("v1", 1))).await;
    let key = nodes[1].assigned().remove(0).key;
    let resolve = || {
        let run = InstanceId::of_hook(key.clone(), HookNumber(1));
        cluster.manager.resolve(key.clone(), ResolveRequest { run, no_retry: false })
    };
    let orders =
        |node: &Arc<Fake>| node.inner().told.iter().filter(|each| matches!(each, ToAgent::Order(..))).count();
    nodes[1].inner().is_stuck = true;
    resolve().await.unwrap();
    nodes[1].cut_off();
    cluster.wait_for(&nodes[1], NodeState::Silent).await;
    assert_eq!(
        resolve().await.unwrap_err().message,
        "node b cannot take commands: its agent does not answer"
    );
    nodes[1].inner().is_stuck = false;
    cluster.link(&nodes[1]).await;
    wait_until("it is repeated", async || nodes.each_ref().map(orders) == [0, 1, 0]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_is_told_only_of_its_own_slots_and_of_all_again_on_a_new_link() {
    let (cluster, nodes) = Cluster::new().await;
    cluster.up(web("v1", 2)).await;
    let (idle, busy): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| node.running().is_empty());
    assert_eq!(busy.len(), 2);
    assert_eq!(idle[0].assigned(), []);
    assert!(!idle[0].inner().told.contains(&ToAgent::Sync));
    for node in busy {
        let own = node.running();
        cluster.link(node).await;
        wait_until("it is told again", async || !node.assigned().is_empty()).await;
        assert_eq!(Vec::from_iter(node.assigned().iter().map(|each| each.key.slot.to_string())), own);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_on_the_slot_of_another_node_is_ignored() {
    let (cluster, [_, b, c]) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    let before = cluster.status().await;
    let mut forged = b.inner().slots.values().next().unwrap().clone();
    forged.generation = Generation(1000);
    forged.instances[0].end = Some(End { sequence: 1, at: Timestamp::now(), cause: EndCause::Lost });
    c.inner().report(Report {
        slots: vec![forged.clone()],
        problem: Some("it lies".into()),
        ..Report::default()
    });
    wait_until("it is heard", async || cluster.status().await.problems == ["on node c: it lies"]).await;
    assert_eq!(cluster.status().await.services, before.services);

    // Nor does it help to come with it.
    forged.generation = b.inner().slots[&forged.key].generation;
    c.inner().slots.insert(forged.key.clone(), forged);
    cluster.link(&c).await;
    wait_until("it is heard anew", async || !c.assigned().is_empty()).await;
    assert_eq!(cluster.status().await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn evidence_adds_up_and_no_node_replaces_that_of_another() {
    let (cluster, nodes) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    let mut slow =
        ServiceSpec { canary: ServiceSpec::new((*web("", 0).launch).clone()).canary, ..web("v2", 3) };
    slow.update.monitor = Millis::seconds(3600);
    cluster.submit(slow).await.unwrap();
    let trial = async || {
        let id = |control: &crate::control::Control| {
            Ok(control.stacks[&shop()].state.trials.values().next().map(|record| record.id.clone()))
        };
        cluster.manager.look(id).await.unwrap()
    };
    wait_until("the trial has begun", async || trial().await.is_some()).await;
    let id = trial().await.unwrap();
    let tell = |node: &Fake, id: &TrialId, lives: &[&str]| {
        let evidence = lives.iter().map(|&life| (life.to_owned(), Default::default())).collect();
        let share = model::canary::Share::NONE;
        let trial = TrialReport { id: id.clone(), edition: 1, at: Timestamp::now(), share, evidence };
        node.inner().report(Report { trials: vec![trial], ..Report::default() });
    };
    tell(&nodes[0], &id, &["x", "y@2"]);
    tell(&nodes[1], &id, &["x"]);
    tell(&nodes[2], &TrialId { rollout: RolloutId(99), ..id.clone() }, &["z"]);
    tell(&nodes[2], &id, &["x"]);
    let lives = |control: &crate::control::Control| {
        let sums = control.stacks[&shop()].heard.trials.values();
        Ok(Vec::from_iter(sums.flat_map(|sum| sum.evidence.keys().cloned())))
    };
    wait_until("all are counted", async || cluster.manager.look(lives).await.unwrap() == ["x", "x@2", "x@3"])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clocks_that_are_hours_apart_change_nothing_and_a_new_leader_keeps_the_time() {
    const HOUR: i64 = 3_600_000;
    let (mut cluster, [a, b, c]) = Cluster::new().await;
    for (node, skew) in [(&b, HOUR), (&c, -2 * HOUR)] {
        let mut inner = node.inner();
        (inner.skew, inner.measured) = (Offset(skew), Offset(skew));
    }
    let began = Timestamp::now();
    cluster.up(web("v1", 3)).await;
    cluster.up(web("v2", 3)).await;
    let starts = |status: StackStatus| {
        Vec::from_iter(status.services[0].instances.iter().map(|each| each.started_at.unwrap()))
    };
    let before = starts(cluster.status().await);
    assert!(before.iter().all(|at| (began..=Timestamp::now()).contains(at)), "{before:?}");
    let held = c.assigned().iter().find_map(|each| each.hold_until).unwrap();
    assert!(held < began, "it is not in the node's time");

    // The test has one clock, which is the new leader's from here on. It had been an hour ahead.
    cluster.elect(&b).await;
    assert!(cluster.manager.now() + Millis(3_500_000) < Timestamp::now());
    for (node, measured) in [(&a, -HOUR + 40), (&b, 0), (&c, -3 * HOUR - 70)] {
        node.inner().measured = Offset(measured);
        cluster.link(node).await;
    }
    assert_eq!(starts(cluster.status().await), before);
}

#[tokio::test(flavor = "multi_thread")]
async fn names_are_unique_ids_are_never_given_twice_and_a_removed_node_is_locked_out() {
    let (mut cluster, [a, b, c]) = Cluster::new().await;
    assert_eq!(cluster.enroll("c").await.unwrap().id, c.id);
    assert_eq!(cluster.enroll("C").await.err().unwrap().message, "the cluster already has a node named c");
    wait_until("all are listed", async || peers(&a) == ["a", "b", "c"]).await;

    assert!(cluster.manager.remove_node(a.id, true).await.unwrap_err().message.contains("leads the cluster"));
    cluster.manager.remove_node(c.id, false).await.unwrap();
    assert_eq!(cluster.manager.peers().borrow().len(), 2);
    wait_until("it is shut out", async || peers(&b) == ["a", "b"] && !c.is_linked()).await;

    cluster.elect(&b).await;
    assert!(cluster.manager.attach(c.id, c.clone(), tokio::sync::mpsc::channel(1).1).await.is_err());
    assert_eq!(cluster.enroll("c").await.unwrap().id, NodeId(4));
    assert_eq!(cluster.manager.settings().await.unwrap().node_timeout, Millis::seconds(3600));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stateful_slot_keeps_its_node_across_a_down_and_leaves_it_only_by_force() {
    let (mut cluster, [a, b, c]) = Cluster::new().await;
    let mut db = web("v1", 1);
    Arc::make_mut(&mut db.launch).data = true;
    cluster.up(only_on("c", db.clone())).await;
    cluster.down(false).await;
    cluster.elect(&a).await;
    for node in [&a, &b, &c] {
        cluster.link(node).await;
    }
    cluster.up(db).await;
    assert_eq!(c.running(), ["web.1"]);

    let refusal = async || cluster.manager.remove_node(c.id, false).await.unwrap_err().message;
    assert_eq!(refusal().await, "node c is heard, and has shop.web.1");
    cluster.lose(&c).await;
    assert_eq!(refusal().await, "node c has the data of shop.web.1");
    assert!(a.running().is_empty() && b.running().is_empty());
    cluster.manager.remove_node(c.id, true).await.unwrap();
    wait_until("it starts elsewhere", async || [a.running(), b.running()].concat() == ["web.1"]).await;
}
