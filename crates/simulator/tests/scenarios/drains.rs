use super::nodes::*;

#[test]
fn a_single_replica_is_ready_on_its_next_node_before_it_stops() {
    let mut cluster = deployed(3, &[&server("web", 1).release("v1", Behaviour::starts_in(2000))]);
    cluster.watch("web");
    assert_eq!(cluster.drain(1, false), [""; 0]);
    assert_eq!(cluster.running("web"), "1:v1@2");
    assert_eq!((cluster.gauge().fewest_serving, cluster.gauge().longest_hold), (1, Millis::ZERO));
}

#[test]
fn a_drain_ends_the_same_wherever_the_leader_dies() {
    let (web, db) = (server("web", 4), server("db", 1).stateful());
    let run = |death: Option<Fault>| {
        let mut cluster = deployed(3, &[&web, &db]);
        let steps = cluster.steps_stored();
        cluster.watch("web");
        death.into_iter().for_each(|fault| cluster.inject(fault));
        assert_eq!(cluster.drain(1, true), [""; 0]);
        cluster.converge();
        assert!(!(cluster.running("web") + &cluster.running("db")).contains("@1"));
        assert_eq!((cluster.gauge().fewest_serving, cluster.starts("db", "v1")), (4, 2));
        (cluster.steps_stored() - steps, cluster.starts("web", "v1"))
    };
    let (steps, starts) = run(None);
    for steps in 1..=steps {
        assert_eq!(run(Some(Fault::LeaderDiesAfterSteps { steps, away: Millis(5000) })).1, starts);
    }
}

#[test]
fn a_node_whose_routes_are_late_holds_requests_no_longer_than_that() {
    let mut cluster = deployed(3, &[&server("web", 1)]);
    cluster.watch("web");
    cluster.inject(Fault::MessagesAreLate(3, Millis(5000)));
    assert_eq!(cluster.drain(1, false), [""; 0]);
    cluster.come_to_rest();
    let hold = cluster.gauge().longest_hold;
    assert!(Millis::ZERO < hold && hold <= Millis(5000), "{hold}");
}

#[test]
fn an_update_in_place_needs_no_news_to_reach_the_other_nodes() {
    let web = server("web", 2);
    let mut cluster = deployed(3, &[&web]);
    cluster.watch("web");
    cluster.inject(Fault::MessagesAreLate(3, Millis(20_000)));
    assert_eq!(cluster.up(&[&web.release("v2", GOOD)]), 0);
    cluster.come_to_rest();
    assert_eq!((cluster.gauge().fewest_serving, cluster.gauge().longest_hold), (2, Millis::ZERO));
}

#[test]
fn a_stateful_slot_leaves_a_node_that_is_cut_off_only_once_that_has_stopped_it() {
    let mut cluster = deployed(2, &[&server("db", 1).stateful()]);
    assert_says(&cluster.drain(1, false)[0], "db.1 keeps data on node n1");
    cluster.inject(Fault::Partition(1, PAST_THE_TIMEOUT));
    cluster.set_availability(1, Availability::Drain, true);
    cluster.run_for(PAST_THE_TIMEOUT.0 - 1);
    assert_eq!(cluster.running("db"), "1:v1@1");
    cluster.converge();
    assert_eq!(cluster.running("db"), "1:v1@2");
}

#[test]
fn a_slot_that_comes_straight_back_waits_for_its_old_instance_to_free_the_port() {
    let mut cluster =
        deployed(2, &[&server("web", 1).host_port(80).release("v1", Behaviour::IGNORES_SIGNAL)]);
    cluster.watch("web");
    cluster.set_availability(1, Availability::Drain, false);
    cluster.run_for(1000);
    assert_eq!(cluster.running("web"), "1:v1@1 1:v1@2");
    cluster.set_availability(1, Availability::Active, false);
    assert_eq!(cluster.drain(2, false), [""; 0]);
    assert_eq!((cluster.running("web").as_str(), cluster.gauge().fewest_serving), ("1:v1@1", 1));
}

#[test]
fn two_services_that_each_hold_the_turn_of_the_others_dependency_both_go_on() {
    let tolerant = |name| server(name, 1).stop_first().with(|spec| spec.update.max_failure_ratio = 1.0);
    let (a, c) = (tolerant("a"), tolerant("c"));
    let b = server("b", 4).stop_first().after("a");
    let d = super::on_failure(&server("d", 1).stop_first().after("c"), super::FailureAction::Pause);
    let mut cluster = deployed(3, &[&a, &b.with(|spec| spec.placement.is_global = true), &c, &d]);
    let [a, c, d] = [a, c, d].map(|service| service.no_canary().release("v2", CRASHES.times(1)));
    assert_eq!(cluster.up(&[&a, &b, &c, &d]), 4);
    // That takes a slot from b, which then moves again without queueing.
    cluster.remove(3);
    cluster.run_for(1000);
    assert_eq!(cluster.resume(), 0, "{}", cluster.summary());
    assert_eq!(cluster.running("b").split(' ').count(), 4);
}
