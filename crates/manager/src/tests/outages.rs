//! Nodes, leaders and stores that go away.

use model::api::ErrorKind;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn slots_wait_for_a_silent_node_leave_one_that_is_down_and_are_stopped_when_it_returns() {
    let (cluster, [a, b, c]) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    c.cut_off();
    cluster.wait_for(&c, NodeState::Silent).await;
    let service = cluster.status().await.services.remove(0);
    let unknown = service.instances.iter().find(|instance| instance.node == c.name).unwrap();
    assert_eq!((service.ready, unknown.ready, unknown.node_state), (2, false, NodeState::Silent));
    assert!(
        service
            .slots
            .iter()
            .any(|slot| slot.reason.as_deref() == Some("waiting for node c, which is silent"))
    );
    assert_eq!(a.running().len() + b.running().len(), 2);

    cluster.lose(&c).await;
    wait_until("its slot is replaced", async || a.running().len() + b.running().len() == 3).await;
    cluster.link(&c).await;
    wait_until("the duplicate is stopped", async || c.running().is_empty()).await;
    assert_eq!(cluster.manager.node(c.id).await.unwrap().down_since, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_linked_and_does_nothing_holds_up_no_other() {
    let (cluster, [a, b, c]) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    c.inner().is_stuck = true;
    cluster.submit(web("v1", 5)).await.unwrap();
    cluster.wait_for(&c, NodeState::Silent).await;
    cluster.set_timeout(Millis(1)).await;
    wait_until("the others run it all", async || a.running().len() + b.running().len() == 5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_down_does_not_wait_for_ever_for_a_stuck_node_with_no_slot_and_leaves_nothing_on_the_links() {
    let (cluster, nodes) = Cluster::new().await;
    cluster.up(web("v1", 2)).await;
    let idle = nodes.iter().find(|node| node.running().is_empty()).unwrap();
    idle.inner().is_stuck = true;
    let warnings = cluster.down(true).await.warnings;
    assert!(
        warnings.concat().starts_with(&format!("node {} could not be reached", idle.name)),
        "{warnings:?}"
    );
    let kept = |control: &crate::control::Control| {
        let links = control.nodes.all().filter_map(|member| member.link.as_ref());
        Ok(links.map(|link| link.own.len() + link.released.len()).sum::<usize>())
    };
    wait_until("the slots are forgotten", async || cluster.manager.look(kept).await.unwrap() == 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_down_does_not_wait_for_a_node_that_was_drained_and_switched_off() {
    let (cluster, [_, _, c]) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    let (id, drained) = (c.id, model::cluster::Availability::Drain);
    cluster
        .manager
        .edit(move |control| control.change_node(id, |it| it.availability = drained))
        .await
        .unwrap();
    let is_empty = move |control: &crate::control::Control| Ok(node_views::remaining(control, id).is_empty());
    wait_until("it is drained", async || cluster.manager.look(is_empty).await.unwrap()).await;
    c.cut_off();
    cluster.wait_for(&c, NodeState::Silent).await;
    assert!(cluster.down(false).await.warnings[0].starts_with("node c could not be reached"));
    cluster.link(&c).await;
    wait_until("its records are gone", async || c.inner().slots.is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_leader_hears_the_nodes_first_and_keeps_who_is_down() {
    let (mut cluster, [a, b, c]) = Cluster::new().await;
    cluster.up(web("v1", 2)).await;
    cluster.lose(&c).await;
    wait_until("all is in place", async || cluster.status().await.services[0].ready == 2).await;
    cluster.elect(&b).await;
    assert_eq!([cluster.state(&a).await, cluster.state(&c).await], [NodeState::Silent, NodeState::Down]);
    // The look is asked for before the nodes link.
    let (status, ..) =
        tokio::join!(biased; cluster.status(), a.link(&cluster.manager), b.link(&cluster.manager));
    assert_eq!(status.services[0].ready, 2);

    cluster.elect(&b).await;
    b.link(&cluster.manager).await;
    assert_eq!(cluster.status().await.services[0].ready as usize, b.running().len());
    assert_eq!(cluster.state(&a).await, NodeState::Silent);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_finishes_the_down_that_it_missed_before_it_joins_the_next_deploy() {
    let (mut cluster, [a, b, c]) = Cluster::new().await;
    cluster.up(web("v1", 3)).await;
    cluster.up(web("v2", 3)).await;
    cluster.lose(&c).await;
    let warning =
        "node c could not be reached; what it has of shop is stopped, and its data deleted, when it returns";
    assert_eq!(cluster.down(true).await.warnings, [warning]);
    assert_eq!(
        [&a, &b, &c].map(|node| (node.running().len(), node.inner().deleted.len())),
        [(0, 1), (0, 1), (1, 0)]
    );

    // Its generations are now ahead of the stack's, which must not pass for a lost store.
    cluster.up(web("v3", 2)).await;
    cluster.elect(&b).await;
    for node in [&a, &b, &c] {
        cluster.link(node).await;
    }
    wait_until("it has caught up", async || {
        c.inner().deleted == [shop()] && cluster.status().await.problems.is_empty()
    })
    .await;
    assert!(c.inner().slots.is_empty());
    cluster.up(web("v3", 3)).await;
    assert_eq!(c.running(), ["web.3"]);

    cluster.elect(&a).await;
    for node in [&a, &b, &c] {
        cluster.link(node).await;
    }
    cluster.up(web("v4", 3)).await;
    assert_eq!(c.inner().deleted.len(), 1, "the new data was deleted");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_is_away_stops_changes_and_a_fenced_write_ends_the_manager() {
    let (cluster, nodes) = Cluster::new().await;
    let running = || nodes.iter().map(|node| node.running().len()).sum::<usize>();
    cluster.up(web("v1", 1)).await;
    let away = StoreError::Unavailable { cause: "no member answers".into() };
    *cluster.store_error.lock().unwrap() = Some(away.clone());
    let refusal = cluster.submit(web("v1", 2)).await.unwrap_err();
    assert_eq!((refusal.kind, refusal.message), (ErrorKind::Unavailable, away.to_string()));
    assert_eq!((cluster.status().await.problems, running()), (vec![away.to_string()], 1));

    *cluster.store_error.lock().unwrap() = None;
    wait_until("the store is back", async || cluster.status().await.problems.is_empty()).await;
    cluster.up(web("v1", 2)).await;

    *cluster.store_error.lock().unwrap() = Some(StoreError::Fenced);
    assert_eq!(cluster.submit(web("v1", 3)).await.unwrap_err().kind, ErrorKind::Unavailable);
    cluster.manager.closed().await;
    assert_eq!(running(), 2);
}
