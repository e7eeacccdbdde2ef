use model::placement::Constraint;

use super::nodes::*;

#[test]
fn with_no_room_for_an_extra_instance_the_plan_announces_stop_first_or_refuses() {
    for web in [capped(&server("web", 2), 1), server("web", 2).host_port(80)] {
        let mut cluster = deployed(2, &[&web]);
        cluster.watch("web");
        let plan = cluster.begin(&[&web.release("v2", GOOD)]).unwrap().plan;
        assert_eq!((plan.services[0].order, cluster.wait()), (Order::StopFirst, 0));
        assert_eq!((cluster.running("web").as_str(), cluster.gauge().fewest_serving), ("1:v2@1 2:v2@2", 1));
    }
    let web = start_first(&capped(&server("web", 2), 1));
    let mut cluster = deployed(2, &[&web]);
    let steps = cluster.steps_stored();
    let refusal = cluster.begin(&[&web.release("v2", GOOD)]).unwrap_err();
    assert_says(&refusal.to_string(), "no node has room for an extra instance");
    assert_eq!(cluster.steps_stored(), steps);
}

#[test]
fn one_spare_node_is_room_enough_for_start_first() {
    let web = start_first(&capped(&server("web", 2), 1));
    let mut cluster = deployed(3, &[&web]);
    cluster.watch("web");
    assert_eq!((cluster.up(&[&web.release("v2", GOOD)]), cluster.gauge().fewest_serving), (0, 2));
}

#[test]
fn a_slot_that_cannot_leave_a_drained_node_is_updated_there_within_its_cap() {
    let web = capped(&server("web", 2), 1);
    let mut cluster = deployed(2, &[&web]);
    assert_says(&cluster.drain(1, false)[0], "web.1 fits on no other node");
    assert_eq!(cluster.up(&[&start_first(&web).release("v2", GOOD)]), 2);
    assert_eq!(cluster.up(&[&web.release("v2", GOOD)]), 0);
    assert_eq!(cluster.running("web"), "1:v2@1 2:v2@2");
}

#[test]
fn a_lower_cap_moves_the_slots_that_are_over_it_or_fails() {
    let web = server("web", 4).with(|spec| spec.ready_deadline = Millis::seconds(10));
    let mut cluster = deployed(2, &[&web]);
    assert_eq!(cluster.up(&[&capped(&web, 1)]), 3);
    assert_says(&cluster.summary(), "most replicas allowed per node");
    cluster.join(0);
    cluster.join(0);
    cluster.come_to_rest();
    assert_eq!(cluster.up(&[&capped(&web, 1)]), 0);
    assert_eq!(cluster.running("web"), "1:v1@1 2:v1@2 3:v1@3 4:v1@4");
}

#[test]
fn a_lower_cap_may_come_with_fewer_replicas_and_a_new_release() {
    let web = server("web", 4);
    let mut cluster = deployed(2, &[&web.with(|spec| spec.placement.reserved.cpu_millis = 300)]);
    assert_eq!(cluster.up(&[&capped(&web, 1).replicas(2).release("v2", GOOD)]), 0, "{}", cluster.summary());
    assert_eq!(cluster.running("web"), "1:v2@1 2:v2@2");
}

#[test]
fn a_slot_that_could_not_go_where_the_file_wants_it_is_no_success_even_in_a_resize() {
    let web = server("web", 3).with(|spec| spec.ready_deadline = Millis::seconds(10));
    let mut cluster = deployed(2, &[&web]);
    let rule = Constraint { key: "node.name".to_owned(), equal: true, value: "n1".to_owned() };
    let web = web.with(|spec| spec.placement.constraints.push(rule));
    cluster.set_availability(1, Availability::Paused, false);
    assert_eq!(cluster.up(&[&web.replicas(2)]), 4);
    assert_says(&cluster.summary(), "web.2 could not be placed");
    assert_eq!(cluster.running("web"), "1:v1@1 2:v1@2");
}

#[test]
fn a_canary_goes_stop_first_where_its_old_instances_would_leave_no_room_under_a_lower_cap() {
    let web = server("web", 4).with(|spec| spec.update.parallelism = 0);
    let mut cluster = deployed(2, &[&web]);
    cluster.join(0);
    cluster.join(0);
    cluster.come_to_rest();
    assert_eq!(cluster.up(&[&capped(&web, 1).release("v2", GOOD)]), 0, "{}", cluster.summary());
}

#[test]
fn under_a_lower_cap_the_slots_that_are_over_it_are_the_surplus_even_if_others_are_down() {
    let web = server("web", 4).launch(|launch| launch.restart.delay = Some(Millis::seconds(60)));
    let mut cluster = deployed(2, &[&web]);
    for number in [2, 4] {
        cluster.inject(exit_of(number));
    }
    assert_eq!(cluster.up(&[&capped(&web, 1).replicas(2).release("v2", GOOD)]), 0, "{}", cluster.summary());
}

#[test]
fn a_stop_first_slot_that_gets_its_node_late_serves_on_while_too_many_others_are_down() {
    for (outage, code, running) in [(5, 0, "1:v2@3 2:v2@3"), (60, 3, "1:v1@1")] {
        let web = server("web", 2)
            .launch(|launch| launch.restart.delay = Some(Millis::seconds(outage)))
            .with(|spec| {
                (spec.update.order, spec.ready_deadline) = (Some(Order::StopFirst), Millis::seconds(20))
            });
        let mut cluster = deployed(3, &[&web]);
        cluster.watch("web");
        cluster.set_availability(3, Availability::Paused, false);
        let rule = Constraint { key: "node.name".to_owned(), equal: true, value: "n3".to_owned() };
        let next = web.release("v2", GOOD).with(|spec| spec.placement.constraints.push(rule));
        cluster.begin(&[&next]).unwrap();
        cluster.inject(exit_of(2));
        cluster.run_for(1_000);
        cluster.set_availability(3, Availability::Active, false);
        assert_eq!(cluster.wait(), code, "{}", cluster.summary());
        assert_eq!((cluster.running("web").as_str(), cluster.gauge().fewest_serving), (running, 1));
        if code != 0 {
            assert_says(&cluster.summary(), "it may not stop while web.2 is down");
        }
    }
}
