use model::api::ScaleRequest;
use model::cluster::Availability;
use model::rollout::RolloutState::{RolledBack, Succeeded};
use rollwright_planner::{Command, Liveness};

use crate::lab::{Lab, assert_says};
use crate::services::{BAD, Edit, job, web, worker};

#[test]
fn a_global_service_follows_the_nodes() {
    let mut lab = Lab::running(3, &[("log", worker(1).global().only("node.labels.log", "on"))]);
    let mut after = |change: &dyn Fn(&mut Lab)| {
        change(&mut lab);
        lab.run(4);
        lab.places("log")
    };
    assert_eq!(after(&|lab| (1..=3).for_each(|id| lab.label(id, "log", "on"))), [1, 2, 3]);
    assert_eq!(after(&|lab| lab.label(1, "log", "off")), [2, 3]);
    assert_eq!(after(&|lab| lab.drain(2)), [3]);
    assert_eq!(after(&|lab| lab.node(2).availability = Availability::Paused), [3]);
    assert_eq!(after(&|lab| lab.node(2).availability = Availability::Active), [2, 3]);
    assert_eq!(after(&|lab| lab.set(3, Liveness::Down)), [2, 3]);
    assert_eq!(after(&|lab| lab.remove(3)), [2]);
    assert_eq!(lab.state.slots.len(), 2);

    let scale = ScaleRequest { request: None, replicas: [("log".parse().unwrap(), 2)].into() };
    assert_says(&lab.submit(&Command::Scale(scale)).unwrap_err().to_string(), "log is global");
}

#[test]
fn nodes_may_come_and_go_at_any_point_of_a_rollout() {
    for (release, outcome, revision) in [("2", Succeeded, 2), (BAD, RolledBack, 1)] {
        for (service, ticks) in
            [web(1), worker(1)].iter().flat_map(|service| (0..25).map(move |at| (service, at)))
        {
            let mut lab = Lab::running(5, &[("log", service.clone().global())]);
            lab.begin(&[("log", service.clone().global().release(release))]);
            lab.run(ticks);
            lab.join(6);
            lab.set(1, Liveness::Down);
            lab.drain(2);
            lab.remove(3);
            assert_eq!(lab.finish(), outcome, "after {ticks}\n{}", lab.story());
            lab.set(1, Liveness::Heard);
            lab.run(6);
            let found = (lab.places("log"), lab.revisions("log"));
            assert_eq!(found, (vec![1, 4, 5, 6], [revision].into()), "after {ticks}\n{}", lab.story());
        }
    }
}

#[test]
fn a_global_job_runs_once_on_each_node() {
    let mut lab = Lab::running(2, &[("setup", job().global())]);
    lab.drain(2);
    lab.run(5);
    assert_eq!(lab.remaining(2), "");
    lab.node(2).availability = Availability::Active;
    lab.join(3);
    lab.run(5);
    assert_eq!(Vec::from_iter(lab.instances("setup").map(|(node, ..)| node)), [1, 2, 3]);
}

#[test]
fn a_service_can_become_global_and_replicated_again() {
    let mut lab = Lab::running(3, &[("api", web(1)), ("web", web(4))]);
    assert_eq!((lab.up(&[("web", web(1).global())]), lab.places("web")), (Succeeded, vec![1, 2, 3]));
    assert_eq!((lab.up(&[("web", web(2))]), lab.places("web")), (Succeeded, vec![1, 2]));
    assert_eq!(lab.extremes["web"].0, 2);
}
