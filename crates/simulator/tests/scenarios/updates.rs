use model::policy::Order;
use model::port::Transport;

use super::*;

#[test]
fn a_first_deploy_starts_every_slot_together_and_waits_out_the_monitor_period() {
    let world = deployed(&[&server("web", 3)]);
    let runs = world.runs("web", "v1");
    assert_eq!(world.running("web"), "1:v1 2:v1 3:v1");
    assert!(runs.iter().all(|run| run.started_at == runs[0].started_at));
    assert!(world.now() >= ready_at(&runs[0]) + MONITOR);
    assert_eq!(world.routes()[0].backends.len(), 3);
}

#[test]
fn start_first_stops_an_old_instance_only_once_its_successor_is_ready_and_it_has_drained() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::starts_in(2000))]), 0);
    assert_eq!(world.running("web"), "1:v2 2:v2 3:v2");
    for (old, new) in world.runs("web", "v1").iter().zip(&world.runs("web", "v2")) {
        assert!(old.unrouted_at.unwrap() >= ready_at(new));
        assert!(old.signalled_at.unwrap() >= old.unrouted_at.unwrap() + GOOD.request);
    }
}

#[test]
fn stop_first_starts_a_successor_only_once_the_old_instance_has_exited() {
    let web = server("web", 3).stop_first();
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    assert_eq!(world.running("web"), "1:v2 2:v2 3:v2");
    for (old, new) in world.runs("web", "v1").iter().zip(&world.runs("web", "v2")) {
        assert!(new.started_at >= old.ended_at());
    }
}

#[test]
fn parallelism_is_how_many_slots_are_on_their_way_at_once() {
    for order in [Order::StartFirst, Order::StopFirst] {
        for (parallelism, expected) in [(1, 1), (2, 2), (0, 5)] {
            let web = server("web", 5).no_canary();
            let web =
                web.with(|spec| (spec.update.parallelism, spec.update.order) = (parallelism, Some(order)));
            let mut world = deployed(&[&web]);
            assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
            let runs = world.runs("web", "v2");
            let starting = |at| runs.iter().filter(|run| run.started_at <= at && at < ready_at(run)).count();
            assert_eq!(runs.iter().map(|run| starting(run.started_at)).max(), Some(expected), "{order}");
        }
    }
}

#[test]
fn delay_comes_between_one_slot_being_ready_and_the_next_being_taken_up() {
    let delay = Millis::seconds(7);
    let web = server("web", 3).with(|spec| spec.update.delay = delay);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    let runs = world.runs("web", "v2");
    assert!(runs.windows(2).all(|pair| pair[1].started_at >= ready_at(&pair[0]) + delay));
    assert!(world.now() < ready_at(&runs[2]) + delay, "nothing follows the last slot");
}

#[test]
fn old_instances_that_are_slow_to_stop_hold_up_the_outcome_but_not_the_next_slot() {
    let web = server("web", 3).no_canary().release("v1", Behaviour::IGNORES_SIGNAL);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    run_until_running(&mut world, "web", "1:v1 1:v2 2:v1 2:v2 3:v1 3:v2");
    world.run_for(6000);
    assert_eq!(world.waits("web"), ["waiting for web.1 to drain and stop"]);
    assert_eq!(world.wait(), 0);
    assert_eq!(world.running("web"), "1:v2 2:v2 3:v2");
}

#[test]
fn an_instance_that_ignores_its_signal_gets_its_whole_grace_period_and_is_then_replaced() {
    let grace = Millis::seconds(150);
    let db =
        worker("db", 1).launch(|launch| launch.stop_grace = grace).release("v1", Behaviour::IGNORES_SIGNAL);
    let mut world = deployed(&[&db]);
    assert_eq!(world.up(&[&db.release("v2", GOOD)]), 0);
    assert!(world.runs("db", "v2")[0].started_at >= world.runs("db", "v1")[0].signalled_at.unwrap() + grace);
}

#[test]
fn the_last_ready_instance_drains_for_five_seconds_unless_the_file_says_otherwise() {
    let busy = Behaviour { request: Millis::seconds(60), ..GOOD };
    for (replicas, drain, expected) in [(1, None, 5), (2, None, 30), (1, Some(Millis::seconds(12)), 12)] {
        let web = server("web", replicas).stop_first().with(|spec| spec.drain = drain).release("v1", busy);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
        let old = &world.runs("web", "v1")[0];
        assert_eq!(old.signalled_at.unwrap().since(old.unrouted_at.unwrap()), Millis::seconds(expected));
    }
}

#[test]
fn requests_are_held_through_a_stop_first_replacement_and_its_rollback() {
    let web = server("web", 1).stop_first();
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::NEVER_READY)]);
    for release in ["1:v2", "1:v1"] {
        run_until_running(&mut world, "web", release);
        let route = &world.routes()[0];
        assert!(route.backends.is_empty() && route.hold_until > Some(world.now() + Millis::seconds(290)));
    }
    assert_eq!(world.wait(), 3);
    world.run_for(10);
    assert_eq!(world.routes()[0].hold_until, None);
}

#[test]
fn a_change_of_policy_replaces_nothing() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.stop_first().with(|spec| spec.update.parallelism = 2)]), 0);
    assert_eq!((world.pids("web"), world.state().stack.revision.0), (pids, 2));
    assert!(world.state().slots.values().all(|slot| slot.current.unwrap().revision.0 == 2));
}

#[test]
fn a_change_of_restart_policy_replaces_every_instance() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.launch(|launch| launch.restart.max_attempts = 4)]), 0);
    assert_eq!(slots(&world.runs("web", "v1")), [1, 2, 1, 2]);
}

#[test]
fn force_recreate_replaces_once_and_the_next_up_changes_nothing() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up_with(&[&web], |up| up.force_recreate = true), 0);
    assert_eq!(world.begin(&[&web]).rollout, None);
    assert_eq!(slots(&world.runs("web", "v1")), [1, 2, 1, 2]);
}

#[test]
fn an_unavailable_slot_is_replaced_first() {
    let web = server("web", 3).launch(|launch| launch.restart.delay = Some(Millis::seconds(60)));
    let mut world = deployed(&[&web]);
    world.exit("web", 3, 1);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    assert_eq!(slots(&world.runs("web", "v2")), [3, 1, 2]);
}

#[test]
fn stop_first_takes_no_further_slot_down_while_a_finished_one_is_restarting() {
    let web = server("web", 3).stop_first().no_canary().with(|spec| spec.update.monitor = Millis::ZERO);
    let web = web.launch(|launch| launch.restart.delay = Some(Millis::seconds(20)));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    run_until_running(&mut world, "web", "1:v2 2:v2 3:v1");
    world.exit("web", 1, 1);
    world.run_for(19_000);
    assert_eq!(world.running("web"), "2:v2 3:v1");
    assert_eq!(world.wait(), 0);
}

#[test]
fn a_udp_port_forces_stop_first_and_one_replica() {
    let dns = server("dns", 1).published(5353).launch(|launch| launch.ports[0].transport = Transport::Udp);
    let mut world = deployed(&[&dns]);
    assert_eq!(world.up(&[&dns.release("v2", GOOD)]), 0);
    assert!(world.runs("dns", "v2")[0].started_at >= world.runs("dns", "v1")[0].ended_at());
    assert_eq!(world.scale("dns", 2), 2);
}

#[test]
fn a_chosen_port_is_kept_through_an_update_and_a_rollback() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    let chosen = planner::listens(world.state());
    assert_eq!(world.begin(&[&web]).rollout, None);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    assert_eq!(planner::listens(world.state()), chosen);
    assert_eq!(world.rollback(None), 0);
    assert_eq!(planner::listens(world.state()), chosen);
    assert_eq!(chosen.into_iter().collect::<Vec<_>>(), [world.routes()[0].listen]);
}

#[test]
fn a_port_that_changes_is_held_until_there_is_no_way_back_to_it() {
    let ports = |world: &World| planner::listens(world.state()).iter().map(|at| at.port).collect::<Vec<_>>();
    let web = server("web", 1);
    let mut world = deployed(&[&web.published(8080)]);
    world.begin(&[&web.published(9090).no_canary()]);
    world.run_for(1000);
    assert_eq!(ports(&world), [8080, 9090]);
    assert_eq!((world.wait(), ports(&world)), (0, vec![9090]));
}
