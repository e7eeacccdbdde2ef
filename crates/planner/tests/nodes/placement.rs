use std::collections::BTreeMap;
use std::sync::Arc;

use model::cluster::Availability;
use model::container::{Namespace, Networking};
use model::policy::Order;
use model::port::Transport;
use model::rollout::RolloutState::{Failed, RolledBack, Succeeded};
use model::spec::{Condition, ServiceSpec};
use rollwright_planner::{self as planner, Liveness};

use crate::lab::{Lab, assert_says, record};
use crate::services::{Edit, container, database, web, worker};

#[test]
fn slots_spread_evenly_stay_through_an_update_and_leave_the_fullest_nodes_first() {
    let mut lab = Lab::running(3, &[("api", web(1)), ("web", web(5))]);
    assert_eq!((lab.places("api"), lab.places("web")), (vec![1], vec![2, 3, 1, 2, 3]));
    lab.node(2).availability = Availability::Paused;
    assert_eq!(lab.up(&[("web", web(5).release("2"))]), Succeeded);
    assert_eq!(lab.places("web"), [2, 3, 1, 2, 3]);
    lab.join(4);
    lab.up(&[("web", web(7).release("2"))]);
    assert_eq!(lab.places("web"), [2, 3, 1, 2, 3, 4, 4]);
    lab.up(&[("web", web(4).release("2"))]);
    assert_eq!(lab.places("web"), [2, 3, 1, 4]);
}

#[test]
fn a_preference_spreads_over_its_values_before_the_nodes() {
    let mut lab = Lab::new(5);
    [(1, "a"), (2, "a"), (3, "a"), (4, "b")].into_iter().for_each(|(id, zone)| lab.label(id, "Zone", zone));
    lab.up(&[("web", web(6).with(|spec| spec.placement.spread = vec!["node.labels.zone".into()]))]);
    assert_eq!(lab.places("web"), [1, 4, 5, 2, 4, 5]);
}

#[test]
fn what_fits_nowhere_says_why_fails_in_time_and_starts_once_a_node_fits() {
    let mut lab = Lab::new(6);
    lab.label(1, "disk", "ssd");
    lab.drain(1);
    let why = "node n1 is drained; each of nodes n2, n3, n4 and 2 more does not meet node.labels.disk == SSD";
    let plan = lab.begin(&[("web", web(2).only("node.labels.disk", "SSD"))]);
    assert_eq!(plan.warnings, [format!("web: web.1 and 1 more cannot be placed: {why}")]);
    lab.tick();
    assert_says(&lab.waits(), why);
    assert_eq!(lab.finish(), Failed);
    assert_says(&lab.summary(), &format!("web.1 could not be placed within 10 s: {why}"));
    lab.label(4, "disk", "ssd");
    lab.run(3);
    assert_eq!(lab.places("web"), [4, 4]);
}

#[test]
fn a_slot_that_only_a_silent_node_fits_does_not_fail() {
    let mut lab = Lab::new(2);
    lab.set(2, Liveness::Silent);
    lab.begin(&[("web", web(1).only("node.role", "worker"))]);
    lab.run(150);
    assert_says(&lab.waits(), "node n2 is silent");
    lab.set(2, Liveness::Heard);
    assert_eq!((lab.finish(), lab.places("web")), (Succeeded, vec![2]));
}

#[test]
fn a_new_constraint_moves_only_the_slots_that_miss_it_and_stops_nothing_if_none_meets_it() {
    for service in [web(3), worker(3)] {
        let mut lab = Lab::running(3, &[("app", service.clone())]);
        assert_eq!(lab.up(&[("app", service.clone().only("node.hostname", "elsewhere"))]), RolledBack);
        assert_eq!((lab.extremes["app"], lab.instances("app").count()), ((3, 3), 3));
        assert_eq!(lab.up(&[("app", service.only("node.role", "worker"))]), Succeeded);
        assert_eq!((lab.places("app"), lab.instances("app").count()), (vec![2, 2, 3], 4));
    }
}

#[test]
fn reservations_count_across_stacks() {
    let reserving = |replicas| worker(replicas).with(|spec| spec.placement.reserved.memory_bytes = 600 << 20);
    let other = Lab::running(3, &[("cache", reserving(2))]);
    let mut lab = Lab::new(3);
    lab.heard.loads = Arc::new([("other".parse().unwrap(), Arc::new(planner::load(&other.state)))].into());
    assert_eq!(lab.up(&[("app", reserving(1))]), Succeeded);
    assert_eq!(lab.up(&[("app", reserving(1).release("2"))]), Succeeded);
    assert_eq!(lab.up(&[("app", reserving(2).release("2"))]), RolledBack);
    assert_says(&lab.summary(), "each of nodes n1, n2, n3 has less than 600 MiB of memory unreserved");
    assert_eq!(lab.places("app"), [3]);
}

#[test]
fn a_host_port_or_a_fixed_name_is_held_once_per_node() {
    let (tcp, udp) = (web(2).host_port(53, Transport::Tcp), web(3).host_port(53, Transport::Udp));
    let mut lab = Lab::running(3, &[("a", tcp.clone()), ("b", udp)]);
    assert_eq!((lab.places("a"), lab.places("b")), (vec![1, 2], vec![3, 1, 2]));
    let plan = lab.begin(&[("a", tcp.clone().release("2")), ("c", tcp)]);
    assert_says(&plan.warnings.concat(), "c.2 cannot be placed: each of nodes n1, n2, n3 has port 53 in use");

    let named = || container(|container| container.name = Some("one".into())).only("node.id", "2");
    let plan = Lab::new(2).begin(&[("a", named()), ("b", named())]);
    assert_says(&plan.warnings.concat(), "node n2 has the container name one in use");
}

#[test]
fn start_first_without_room_is_announced_as_stop_first_or_refused() {
    let mut lab = Lab::running(2, &[("web", web(2).one_per_node())]);
    let explicit =
        web(2).one_per_node().release("2").with(|spec| spec.update.order = Some(Order::StartFirst));
    let error = lab.submit(&Lab::request(&[("web", explicit.clone())])).unwrap_err();
    assert_says(&error.to_string(), "web cannot be start-first, as no node has room for an extra instance");

    let plan = lab.begin(&[("web", web(2).one_per_node().release("3"))]);
    assert_eq!(plan.services[0].order, Order::StopFirst);
    assert_eq!((lab.finish(), lab.extremes["web"]), (Succeeded, (1, 2)));

    lab.join(3);
    lab.extremes.clear();
    assert_eq!((lab.up(&[("web", explicit)]), lab.extremes["web"].0), (Succeeded, 2));
    assert_eq!(lab.places("web"), [3, 1]);
}

fn pod(guest: impl FnOnce(ServiceSpec) -> ServiceSpec) -> [(&'static str, ServiceSpec); 2] {
    let joining = container(|container| {
        container.networking = Networking::Joined;
        container.joins.insert(Namespace::Network, "vpn".parse().unwrap());
    });
    let joining =
        joining.with(|spec| spec.depends_on = [("vpn".parse().unwrap(), Condition::ServiceStarted)].into());
    [("app", guest(joining)), ("vpn", container(|container| container.is_joined = true))]
}

#[test]
fn services_that_share_a_namespace_share_a_node_and_leave_it_together() {
    let mut lab = Lab::running(3, &pod(|app| app.only("node.role", "worker")));
    assert_eq!((lab.places("app"), lab.places("vpn")), (vec![2], vec![2]));
    lab.drain(2);
    lab.until(|lab| lab.remaining(2).is_empty() && lab.places("app") == [3]);
    assert_eq!(lab.places("vpn"), [3]);
}

#[test]
fn a_stateful_slot_returns_to_its_data_after_a_scale_down_and_after_down() {
    let mut lab = Lab::running(3, &[("api", web(1)), ("db", database(2))]);
    assert_eq!(lab.places("db"), [2, 3]);
    lab.up(&[("db", database(0))]);
    lab.join(4);
    lab.up(&[("db", database(3))]);
    assert_eq!(lab.places("db"), [2, 3, 4]);
    assert_eq!(lab.up(&[("db", database(3).only("node.role", "manager"))]), RolledBack);
    assert_says(&lab.summary(), "its data is on node n2, which does not meet node.role == manager");

    let mut again = Lab::new(4);
    again.heard.homes = Arc::new(planner::homes(&lab.state));
    again.up(&[("db", database(3))]);
    assert_eq!(again.places("db"), [2, 3, 4]);
}

#[test]
fn a_machine_that_is_alone_runs_everything_and_opening_it_stops_nothing() {
    let services = |release| {
        let web = web(2).one_per_node().only("node.role", "worker").release(release);
        [("web", web), ("agent", worker(1).global().only("node.labels.a", "b").release(release))]
    };
    let mut lab = Lab::new(1);
    lab.node(1).contact = None;
    assert_eq!(lab.up(&services("1")), Succeeded);
    *lab.node(1) = record(1);
    lab.run(20);
    assert!(!lab.begin(&services("1")).changes);
    assert_eq!(
        (lab.instances("web").count(), lab.places("web"), lab.places("agent")),
        (2, vec![1, 1], vec![1])
    );
    assert_eq!((lab.up(&services("2")), lab.places("agent")), (Succeeded, vec![1]));
}

#[test]
fn thirty_thousand_slots_spread_over_a_thousand_nodes() {
    let mut lab = Lab::new(1000);
    (1..=1000).for_each(|id| lab.label(id, "rack", &(id % 10).to_string()));
    let service = web(30_000).with(|spec| {
        spec.placement.spread = vec!["node.labels.rack".into()];
        (spec.placement.max_per_node, spec.placement.reserved.cpu_millis) = (Some(30), 50);
    });
    assert_eq!(lab.begin(&[("web", service)]).warnings, [""; 0]);
    planner::pass(&mut lab.state, &lab.heard, lab.heard.as_of);
    let mut counts = BTreeMap::new();
    lab.state.slots.values().for_each(|slot| *counts.entry(slot.node).or_insert(0) += 1);
    assert!(counts.len() == 1000 && counts.values().all(|&count| count == 30));
}
