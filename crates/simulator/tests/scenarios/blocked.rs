//! A stop-first canary that has to be replaced while a slot outside its step is down.

use model::canary::{Amount, Step};
use model::hook::HookName;
use model::placement::Constraint;
use rollwright_simulator::Script;

use super::HOLD;
use super::nodes::*;

const SLOW: Behaviour = Behaviour { startup: Millis::seconds(20), ..GOOD };

fn not_on(node: &str) -> Constraint {
    Constraint { key: "node.name".into(), equal: false, value: node.into() }
}

fn restarting_after(seconds: u64, replicas: u32) -> Service {
    let web = server("web", replicas).stop_first().steps(&[HOLD]);
    let web = web.with(|spec| spec.ready_deadline = Millis::seconds(60));
    web.launch(|launch| launch.restart.delay = Some(Millis::seconds(seconds)))
}

/// The canary web.1 has to leave its node, and web.2 went down a second ago.
fn blocked(web: &Service) -> Cluster {
    let mut cluster = deployed(4, &[web]);
    let next = web.release("v3", GOOD);
    assert_eq!(cluster.up(&[&next]), 5);
    cluster.inject(exit_of(2));
    cluster.run_for(1000);
    let moved = next.with(|spec| spec.placement.constraints.push(not_on("n1")));
    assert_eq!(cluster.begin(&[&moved]).err().map(|refusal| refusal.to_string()), None);
    cluster
}

#[test]
fn it_waits_only_so_long() {
    for (outage, code) in [(10, 5), (3600, 3)] {
        let mut cluster = blocked(&restarting_after(outage, 3));
        assert_eq!(cluster.wait(), code, "{}", cluster.summary());
        assert_eq!(cluster.summary().contains("it may not stop while web.2 is down"), code == 3);
    }
}

#[test]
fn slots_that_are_down_in_turns_do_not_put_its_deadline_off() {
    let mut cluster = blocked(&restarting_after(40, 3));
    for number in [3, 2, 3, 2] {
        cluster.run_for(25_000);
        cluster.inject(exit_of(number));
    }
    assert_eq!(cluster.wait(), 3, "{}", cluster.summary());
    assert_says(&cluster.summary(), "it may not stop while web.");
}

#[test]
fn a_slot_that_moves_to_another_node_has_its_whole_deadline_there() {
    let mut cluster = blocked(&restarting_after(3600, 3).release("v2", SLOW));
    cluster.run_for(50_000 - NODE_TIMEOUT.0);
    cluster.inject(Fault::LinkBreaks(2, Millis::seconds(3600)));
    assert_eq!(cluster.wait(), 5, "{}", cluster.summary());
}

#[test]
fn the_hooks_before_a_first_start_do_not_count_after_that_start_has_failed() {
    let long = Script { length: Millis::seconds(90), timeout: Millis::seconds(600), ..Script::PASSES };
    let mut cluster = blocked(&restarting_after(25, 3).hook(HookName::Install, long).release("v2", SLOW));
    let starts = cluster.starts("web", "v2");
    cluster.inject(Fault::Reboot(2, Millis::seconds(3600)));
    cluster.run_until("web.2 starts on another node", |cluster| cluster.starts("web", "v2") > starts);
    cluster.inject(exit_of(2));
    assert_eq!(cluster.wait(), 5, "{}", cluster.summary());
}

#[test]
fn a_slot_that_came_back_and_goes_down_again_has_its_whole_deadline() {
    let mut cluster = blocked(&restarting_after(20, 4).release("v2", SLOW));
    cluster.run_for(35_000);
    // The move of web.4 keeps the canary from using the time in which web.2 is up.
    cluster.set_availability(4, Availability::Drain, false);
    cluster.run_for(15_000);
    cluster.inject(exit_of(2));
    assert_eq!(cluster.wait(), 5, "{}", cluster.summary());
}

#[test]
fn a_slot_that_crash_loops_late_in_a_rollout_has_its_whole_deadline_before_it_fails_a_canary() {
    for (outage, code) in [(30, 5), (100, 3)] {
        let two = Step { slots: Some(Amount::Count(2)), ..HOLD };
        let web = server("web", 4).stop_first().steps(&[two]);
        let web = web.launch(|launch| launch.restart.delay = Some(Millis::seconds(1)));
        let mut cluster = deployed(4, &[&web]);
        let next = web.release("v2", GOOD);
        assert_eq!(cluster.up(&[&next]), 5);
        let moved = next.with(|spec| {
            spec.placement.constraints = vec![not_on("n1"), not_on("n2")];
            (spec.ready_deadline, spec.update.delay) = (Millis::seconds(60), Millis::seconds(120));
        });
        cluster.begin(&[&moved]).unwrap();
        // Shortly before the second canary's turn.
        cluster.run_for(110_000);
        // Each restart ends before it is ready.
        for _ in 0..outage * 20 {
            cluster.inject(exit_of(3));
            cluster.run_for(50);
        }
        assert_eq!(cluster.wait(), code, "{}", cluster.summary());
        assert_eq!(cluster.summary().contains("it may not stop while web.3 is down"), code == 3);
    }
}
