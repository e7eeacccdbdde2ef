use model::NodeId;
use model::port::Transport;
use model::rollout::RolloutState::{RolledBack, Succeeded};
use rollwright_planner::Liveness;

use crate::lab::{Lab, assert_says};
use crate::services::{BAD, Edit, database, job, web, worker};

#[test]
fn a_drain_starts_each_replacement_first_or_takes_down_one_at_a_time() {
    let host = web(1).host_port(80, Transport::Tcp);
    let mut lab = Lab::running(2, &[("host", host), ("once", job()), ("web", web(6)), ("worker", worker(6))]);
    lab.drain(1);
    lab.until(|lab| lab.remaining(1).is_empty());
    assert_eq!(lab.instances("worker").filter(|(.., instance)| instance.ready).count(), 6);
    assert_eq!([lab.places("web"), lab.places("worker")], [[2; 6]; 2]);
    assert_eq!((lab.extremes["host"], lab.extremes["web"].0, lab.extremes["worker"]), ((1, 2), 6, (5, 6)));
    assert_eq!(lab.instances("once").count(), 1);
    assert_says(&lab.story(), "(node n1) was stopped as its node was drained");
    lab.assert_ends_were_noted("web");
}

#[test]
fn a_replacement_that_fails_leaves_the_old_instance_and_another_node_is_tried() {
    let mut lab = Lab::running(3, &[("web", web(1))]);
    lab.machines.get_mut(&NodeId(2)).unwrap().is_broken = true;
    lab.drain(1);
    lab.run(10);
    assert_says(&lab.remaining(1), "web.1 stays for now, as its replacement on node n2 exited with code 1");
    lab.until(|lab| lab.remaining(1).is_empty());
    assert_eq!((lab.places("web"), lab.extremes["web"].0), (vec![3], 1));
}

#[test]
fn a_slot_that_fits_nowhere_else_stays_and_can_still_be_updated() {
    let mut lab = Lab::running(2, &[("web", web(2).one_per_node())]);
    lab.drain(1);
    lab.run(5);
    assert_says(
        &lab.remaining(1),
        "web.1 fits on no other node: node n1 is drained; node n2 already has the most",
    );
    assert_eq!(lab.up(&[("web", web(2).one_per_node().release("2"))]), Succeeded);
    lab.join(3);
    lab.until(|lab| lab.places("web") == [3, 2]);
}

#[test]
fn a_slot_leaves_a_node_that_loses_its_label() {
    let mut lab = Lab::new(2);
    (1..=2).for_each(|id| lab.label(id, "tier", "front"));
    lab.up(&[("web", web(2).only("node.labels.tier", "front"))]);
    lab.extremes.clear();
    lab.label(1, "tier", "back");
    lab.until(|lab| lab.places("web") == [2, 2]);
    assert_eq!(lab.extremes["web"].0, 2);
}

#[test]
fn a_stateful_slot_moves_only_when_asked_and_after_a_confirmed_exit() {
    let mut lab = Lab::running(2, &[("db", database(1))]);
    lab.drain(1);
    lab.run(10);
    assert_says(&lab.remaining(1), "db.1 keeps data on node n1");
    lab.node(1).moves_stateful = true;
    lab.tick();
    lab.set(1, Liveness::Down);
    lab.run(200);
    assert_eq!(lab.instances("db").count(), 1);
    assert_says(&lab.remaining(1), "db.1 waits for node n1 to confirm");
    lab.set(1, Liveness::Heard);
    lab.until(|lab| lab.places("db") == [2]);
    assert_says(&lab.story(), "db.1 moves to node n2, without its data");
}

#[test]
fn a_drain_at_any_point_of_a_rollout_changes_neither_its_outcome_nor_availability() {
    for (release, outcome, revision) in [("2", Succeeded, 2), (BAD, RolledBack, 1)] {
        for (service, least) in [(web(4), 4), (worker(4), 3)] {
            for (node, ticks) in (1..=2).flat_map(|node| (0..24).map(move |ticks| (node, ticks))) {
                let mut lab = Lab::running(3, &[("app", service.clone())]);
                lab.begin(&[("app", service.clone().release(release))]);
                lab.run(ticks);
                lab.drain(node);
                assert_eq!(lab.finish(), outcome, "{}", lab.story());
                lab.until(|lab| lab.remaining(node).is_empty() && lab.places("app").len() == 4);
                assert_eq!(lab.revisions("app"), [revision].into(), "{}", lab.story());
                assert_eq!(lab.extremes["app"].0, least, "n{node} after {ticks}\n{}", lab.story());
            }
        }
    }
}

#[test]
fn an_update_on_a_drained_node_keeps_to_the_most_per_node() {
    let mut lab = Lab::running(1, &[("web", web(1).one_per_node())]);
    lab.drain(1);
    let plan = lab.begin(&[("web", web(1).one_per_node().release("2"))]);
    assert_says(&plan.warnings.concat(), "web: it goes stop-first");
    assert_eq!((lab.finish(), lab.extremes["web"].1), (Succeeded, 1));
}
