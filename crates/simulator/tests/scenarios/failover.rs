use super::nodes::*;

/// Kills the leader after each stored step in turn, and expects what happens with no kill.
fn sweep(old: &[&Service], new: &[&Service], code: u8) {
    let run = |death: Option<Fault>| {
        let mut cluster = deployed(3, old);
        let steps = cluster.steps_stored();
        death.into_iter().for_each(|fault| cluster.inject(fault));
        assert_eq!(cluster.up(new), code, "{}", cluster.summary());
        cluster.come_to_rest();
        let rollout = cluster.state().latest_rollout().unwrap_or_else(|| panic!("there has been no rollout"));
        let failed: Vec<_> = rollout.failures.iter().map(|failure| failure.slot.to_string()).collect();
        let running: Vec<_> = old.iter().map(|service| cluster.running(service.name.as_str())).collect();
        (cluster.steps_stored() - steps, (rollout.id, failed, running))
    };
    let (steps, expected) = run(None);
    assert!(steps > 10);
    for steps in 1..=steps {
        for away in [Millis(1), PAST_THE_TIMEOUT] {
            let death = Fault::LeaderDiesAfterSteps { steps, away };
            assert_eq!(run(Some(death.clone())).1, expected, "{death:?}");
        }
    }
}

#[test]
fn the_next_leader_finishes_a_good_rollout_wherever_the_last_one_died() {
    let (db, web) = (server("db", 2).stateful(), server("web", 3).after("db"));
    sweep(&[&db, &web], &[&db.release("v2", GOOD), &web.release("v2", GOOD)], 0);
}

#[test]
fn the_next_leader_goes_on_with_the_count_of_failures() {
    let web = server("web", 4).with(|spec| spec.update.max_failure_ratio = 0.4);
    sweep(&[&web], &[&web.release("v2", CRASHES.in_slots(&[1, 4]))], 3);
    sweep(&[&web], &[&web.release("v2", CRASHES.in_slots(&[4]))], 4);
}

#[test]
fn a_deadline_passes_on_time_under_leaders_whose_clocks_are_hours_apart() {
    let web = server("web", 3).with(|spec| spec.ready_deadline = Millis::seconds(60));
    let mut cluster = deployed(3, &[&web]);
    let began = cluster.now();
    cluster.begin(&[&web.release("v2", Behaviour::NEVER_READY)]).unwrap();
    for _ in 0..4 {
        cluster.run_for(10_000);
        cluster.inject(Fault::LeaderDies(Millis(5000)));
    }
    assert_eq!(cluster.wait(), 3);
    assert_says(&cluster.summary(), "was not ready within 1 min");
    assert!((60_000..61_000).contains(&cluster.now().since(began).0));
}

#[test]
fn a_new_leader_gives_a_silent_node_the_whole_timeout() {
    let mut cluster = deployed(3, &[&server("web", 3)]);
    cluster.inject(Fault::Partition(3, Millis(50_000)));
    cluster.run_for(25_000);
    cluster.inject(Fault::LeaderDies(Millis(1)));
    cluster.converge();
    assert_eq!(cluster.starts("web", "v1"), 3);
}
