use model::api::SlotsRequest;
use model::hook::{Hook, PreStart};
use model::rollout::RolloutKind;
use model::rollout::RolloutState::{Failed, RolledBack, Succeeded};
use model::slot::PreStartDuty;
use model::spec::ServiceSpec;
use model::{Millis, NodeId, ServiceName};
use rollwright_planner::Liveness::{Down, Heard, Silent};
use rollwright_planner::{self as planner, Command};

use crate::lab::{Lab, assert_says};
use crate::services::{BAD, Edit, database, job, web, worker};

#[test]
fn only_a_down_nodes_stateless_slots_are_replaced_and_their_duplicates_stop_when_it_returns() {
    let on_workers = |spec: ServiceSpec| spec.only("node.role", "worker");
    let mut lab =
        Lab::running(2, &[("db", on_workers(database(1))), ("once", on_workers(job())), ("web", web(2))]);
    lab.join(3);
    lab.set(2, Silent);
    lab.run(200);
    assert_eq!(lab.places("web"), [1, 2]);
    // As for a new leader, which has never heard the node.
    lab.heard.forget_node(NodeId(2));
    lab.set(2, Down);
    lab.run(5);
    assert_eq!((lab.places("web"), lab.places("db")), (vec![1, 2, 3], vec![2]));
    assert_says(&lab.waits(), "waiting for node n2, which has db.1 and is down");
    lab.set(2, Heard);
    lab.run(5);
    assert_eq!((lab.places("web"), lab.instances("db").count()), (vec![1, 3], 1));
    lab.assert_ends_were_noted("web");
    lab.remove(2);
    lab.run(5);
    assert_eq!((lab.places("db"), lab.instances("once").count()), (vec![3], 0));
}

fn migrating(spec: ServiceSpec) -> ServiceSpec {
    let hook = Hook::new(vec!["migrate".into()], Millis::seconds(1));
    spec.launch(|launch| launch.hooks.pre_start = vec![PreStart { hook, image: None, per_replica: false }])
}

#[test]
fn a_rollout_ends_the_same_whichever_node_is_cut_off_when() {
    for (release, outcome, revision) in [("2", Succeeded, 2), (BAD, RolledBack, 1)] {
        for service in [web(1), web(3), worker(3), migrating(web(3))] {
            for (node, ticks) in (1..=3).flat_map(|node| (0..20).map(move |ticks| (node, ticks))) {
                for goes_down in [false, true] {
                    let mut lab = Lab::running(3, &[("app", service.clone())]);
                    lab.begin(&[("app", service.clone().release(release))]);
                    lab.run(ticks);
                    lab.set(node, Silent);
                    lab.run(if ticks % 5 == 0 { 110 } else { 10 });
                    lab.set(node, if goes_down { Down } else { Heard });
                    assert_eq!(lab.finish(), outcome, "n{node} after {ticks}\n{}", lab.story());
                    lab.run(3);
                    lab.set(node, Heard);
                    lab.run(4);
                    let found = (lab.places("app").len() as u32, lab.revisions("app"));
                    assert_eq!(
                        found,
                        (service.replicas, [revision].into()),
                        "n{node} after {ticks}\n{}",
                        lab.story()
                    );
                    lab.assert_ends_were_noted("app");
                }
            }
        }
    }
}

#[test]
fn the_steps_of_a_whole_service_pass_to_the_slots_next_node() {
    let mut lab = Lab::new(2);
    lab.begin(&[("web", migrating(web(2)))]);
    lab.tick();
    lab.set(1, Down);
    lab.tick();
    let pins = Vec::from_iter(lab.state.slots.values().flat_map(|slot| slot.pins()));
    assert_eq!(
        Vec::from_iter(pins.iter().map(|pin| (pin.node.0, pin.pre_start))),
        [(2, PreStartDuty::Service)]
    );
    assert_eq!(lab.finish(), Succeeded);
}

#[test]
fn a_silent_node_holds_up_only_its_own_slots_and_counts_as_unavailable() {
    let mut lab = Lab::running(3, &[("web", web(3)), ("worker", worker(3))]);
    lab.set(1, Silent);
    lab.begin(&[("web", web(3).release("2")), ("worker", worker(3).release("2"))]);
    lab.run(50);
    assert_eq!((lab.instances("web").count(), lab.instances("worker").count()), (5, 3));
    assert_says(&lab.waits(), "waiting for node n1, which has web.1 and is silent");
}

#[test]
fn a_failure_stays_counted_when_its_node_is_lost() {
    let tolerant = |release| worker(4).release(release).with(|spec| spec.max_failed_slots = Some(2));
    let mut lab = Lab::running(4, &[("app", tolerant("1"))]);
    lab.begin(&[("app", tolerant(BAD))]);
    lab.until(|lab| !lab.state.latest_rollout().unwrap().failures.is_empty());
    lab.set(1, Down);
    assert_eq!(lab.finish(), RolledBack);
    assert_says(&lab.summary(), "app.1 exited with code 1 (2 of 4 slots failed)");
}

#[test]
fn a_rollout_waits_for_a_stateful_slot_and_in_the_end_names_its_node() {
    for (ticks, returns) in (0..14).flat_map(|ticks| [(ticks, true), (ticks, false)]) {
        let mut lab = Lab::running(3, &[("db", database(3))]);
        lab.begin(&[("db", database(3).release("2"))]);
        lab.run(ticks);
        lab.set(2, Down);
        lab.run(50);
        if returns {
            lab.set(2, Heard);
            assert_eq!((lab.finish(), lab.revisions("db")), (Succeeded, [2].into()));
        } else {
            assert_eq!(lab.finish(), Failed);
            assert_says(&lab.summary(), "db.2 is on node n2, which is down, and its data keeps it there");
        }
        assert!(lab.instances("db").all(|(node, slot, _)| node == slot.number.0));
    }
}

#[test]
fn an_unchanged_service_on_a_down_node_does_not_take_the_release_back() {
    let mut lab = Lab::running(2, &[("db", database(1)), ("worker", worker(1))]);
    lab.set(1, Down);
    assert_eq!(lab.up(&[("db", database(1)), ("worker", worker(1).release("2"))]), Failed);
    assert_says(&lab.summary(), "db.1 is on node n1, which is down");
    assert_eq!(lab.revisions("worker"), [2].into());
}

#[test]
fn a_stopped_slot_stays_stopped_on_its_next_node() {
    let mut lab = Lab::running(2, &[("web", web(2))]);
    let services: Vec<ServiceName> = Vec::new();
    let all = SlotsRequest { request: None, services, slots: None, stop_grace: None };
    lab.set(1, Silent);
    lab.submit(&Command::Slots(RolloutKind::Stop, all.clone())).unwrap();
    lab.run(20);
    assert_says(&lab.waits(), "node n1");
    lab.set(1, Down);
    assert_eq!(lab.finish(), Succeeded);
    lab.set(1, Heard);
    lab.drain(2);
    lab.run(5);
    assert_eq!((lab.places("web"), lab.remaining(2)), (vec![], String::new()));
    lab.submit(&Command::Slots(RolloutKind::Start, all)).unwrap();
    assert_eq!((lab.finish(), lab.places("web")), (Succeeded, vec![1, 1]));
}

#[test]
fn down_waits_for_a_silent_node_but_not_for_one_that_is_down() {
    let mut lab = Lab::running(2, &[("db", database(2))]);
    lab.set(2, Silent);
    planner::remove(&mut lab.state, &lab.heard, Default::default(), lab.heard.as_of);
    lab.run(20);
    assert_says(&lab.waits(), "waiting for node n2, which has db.2 and is silent");
    lab.set(2, Down);
    lab.until(|lab| lab.last.removed);
    assert_eq!(lab.places("db"), [2]);
}

#[test]
fn moves_go_on_from_every_stored_step() {
    for (release, outcome, revision) in [("2", Succeeded, 2), (BAD, RolledBack, 1)] {
        for ticks in (0..30).step_by(2) {
            let services = |release| {
                [("db", database(1)), ("log", worker(1).global()), ("web", web(4).release(release))]
            };
            let mut lab = Lab::running(4, &services("1"));
            lab.is_fragile = true;
            lab.begin(&services(release));
            lab.run(ticks);
            lab.drain(1);
            lab.node(1).moves_stateful = true;
            lab.set(2, Down);
            assert_eq!(lab.finish(), outcome, "after {ticks}\n{}", lab.story());
            lab.set(2, Heard);
            lab.until(|lab| {
                lab.remaining(1).is_empty() && lab.places("db").len() == 1 && lab.places("web").len() == 4
            });
            lab.run(20);
            assert_eq!(
                (lab.places("log"), lab.revisions("web")),
                (vec![2, 3, 4], [revision].into()),
                "{}",
                lab.story()
            );
        }
    }
}
