use super::*;

#[test]
fn the_first_batch_stands_alone_for_monitor_beside_its_old_instances() {
    let web = server("web", 5).with(|spec| spec.update.parallelism = 2);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(5000);
    assert_eq!(world.running("web"), "1:v1 1:v2 2:v1 2:v2 3:v1 4:v1 5:v1");
    assert_eq!(world.routes()[0].backends.len(), 7);
    assert_eq!(world.waits("web"), ["watching the first batch"]);
    assert_eq!(world.wait(), 0);
}

#[test]
fn after_the_first_batch_monitor_holds_up_no_slot() {
    let web = server("web", 4);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    let runs = world.runs("web", "v2");
    assert!(runs[1].started_at >= ready_at(&runs[0]) + MONITOR);
    assert!(runs[3].started_at < ready_at(&runs[1]) + MONITOR);
    assert!(world.now() >= ready_at(&runs[3]) + MONITOR);
}

#[test]
fn a_release_that_dies_after_a_second_reaches_one_slot_and_costs_no_old_instance() {
    let web = server("web", 4);
    let mut world = deployed(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(1000))]), 3);
    assert_eq!((slots(&world.runs("web", "v2")), world.pids("web")), (vec![1], pids));
}

#[test]
fn without_a_canary_that_release_reaches_every_slot_and_is_still_rolled_back() {
    let web = server("web", 4).no_canary();
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(1000))]), 3);
    assert_eq!(slots(&world.runs("web", "v2"))[..4], [1, 2, 3, 4]);
    assert_eq!(world.running("web"), "1:v1 2:v1 3:v1 4:v1");
}

#[test]
fn a_member_that_outlived_monitor_still_fails_while_its_batch_stands() {
    let web = server("web", 3).with(|spec| spec.update.parallelism = 2).stop_first();
    let mut world = deployed(&[&web]);
    // The second member is ten seconds late, as its old instance takes that long to go.
    world.behave("web", "v1", Behaviour::IGNORES_SIGNAL);
    world.exit("web", 2, 1);
    world.run_for(1000);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(8000).in_slots(&[1]).times(1))]), 3);
    assert_says(&world.summary(), "web.1 exited with code 3 after 8 s");
}

#[test]
fn new_slots_of_an_update_wait_for_the_first_batch() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.replicas(3).release("v2", Behaviour::dies_after(1000))]), 3);
    assert_eq!((slots(&world.runs("web", "v2")), world.running("web")), (vec![1], "1:v1".to_owned()));
}

#[test]
fn a_first_batch_that_fails_within_the_ratio_is_made_up_again() {
    let web = server("web", 4).with(|spec| spec.update.max_failure_ratio = 0.3);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[1]))]), 4);
    let runs = world.runs("web", "v2");
    assert!(runs[2].started_at >= ready_at(&runs[1]) + MONITOR);
}
