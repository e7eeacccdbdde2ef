use model::policy::RestartCondition;

use super::*;

#[test]
fn scaling_up_starts_the_new_slots_together_and_makes_no_revision() {
    let mut world = deployed(&[&server("web", 1)]);
    let pids = world.pids("web");
    assert_eq!(world.scale("web", 4), 0);
    let runs = world.runs("web", "v1");
    assert_eq!((slots(&runs), runs[1].started_at), (vec![1, 2, 3, 4], runs[3].started_at));
    assert_eq!((world.pids("web")[0], world.state().revisions.len()), (pids[0], 1));
}

#[test]
fn scaling_down_drains_the_highest_slots_and_reaches_zero() {
    let mut world = deployed(&[&server("web", 4)]);
    let pids = world.pids("web");
    assert_eq!((world.scale("web", 2), &world.pids("web")[..]), (0, &pids[..2]));
    let last = &world.runs("web", "v1")[3];
    assert!(last.signalled_at.unwrap() >= last.unrouted_at.unwrap() + GOOD.request);
    assert_eq!((world.scale("web", 0), world.running("web").as_str()), (0, ""));
}

#[test]
fn scaling_down_drops_a_slot_that_is_down_and_scaling_up_fills_the_gap() {
    let mut world =
        deployed(&[&server("web", 3).launch(|launch| launch.restart.condition = RestartCondition::None)]);
    world.exit("web", 1, 1);
    assert_eq!((world.scale("web", 2), world.running("web").as_str()), (0, "2:v1 3:v1"));
    assert_eq!((world.scale("web", 3), world.running("web").as_str()), (0, "1:v1 2:v1 3:v1"));
}

#[test]
fn a_stateful_service_shrinks_from_the_top_whatever_is_down() {
    let db = server("db", 3)
        .launch(|launch| (launch.data, launch.restart.condition) = (true, RestartCondition::None));
    let mut world = deployed(&[&db]);
    world.exit("db", 1, 1);
    assert_eq!((world.scale("db", 2), world.running("db").as_str()), (0, "1:v1 2:v1"));
}

#[test]
fn a_scale_lasts_until_the_next_up_whose_plan_says_so() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!(world.scale("web", 3), 0);
    assert_eq!(world.plan(&[&web]).services[0].reasons, ["replicas: 3 to 2"]);
    assert_eq!((world.up(&[&web]), world.running("web").as_str()), (0, "1:v1 2:v1"));
}

#[test]
fn a_scale_up_that_fails_goes_back_to_the_old_count() {
    let mut world = deployed(&[&server("web", 2).release("v1", CRASHES.in_slots(&[4]))]);
    let pids = world.pids("web");
    assert_eq!((world.scale("web", 4), world.pids("web")), (3, pids));
}

#[test]
fn a_failed_update_goes_back_to_the_scale_that_it_found() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.scale("web", 3), 0);
    let pids = world.pids("web");
    assert_eq!((world.up(&[&web.release("v2", CRASHES)]), world.pids("web")), (3, pids));
}

#[test]
fn surplus_slots_of_an_update_serve_until_the_others_have_moved() {
    let web = server("web", 4);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.replicas(2).release("v2", GOOD)]), 0);
    assert_eq!(slots(&world.runs("web", "v2")), [1, 2]);
    assert!(world.runs("web", "v1")[3].unrouted_at.unwrap() >= ready_at(&world.runs("web", "v2")[1]));
}

#[test]
fn scale_is_refused_during_an_update_and_for_an_unknown_service() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    assert_eq!((world.scale("wbe", 3), world.scale("web", 50_001)), (2, 2));
    world.begin(&[&web.release("v2", GOOD)]);
    let scale = world.scale_command("web", 3);
    assert_eq!(world.submit(scale).unwrap_err().message, "cannot scale while rollout 2 is running");
    assert_eq!((world.wait(), world.running("web").as_str()), (0, "1:v2 2:v2"));
}

#[test]
fn a_slot_that_was_broken_before_does_not_undo_a_scale_up() {
    let mut world = deployed(&[&server("web", 2)]);
    world.behave("web", "v1", CRASHES.in_slots(&[1]));
    world.exit("web", 1, 1);
    world.run_for(20_000);
    assert_eq!(world.scale("web", 4), 4);
    assert_says(&world.summary(), "the new count stands");
    assert!(world.running("web").ends_with("2:v1 3:v1 4:v1"), "{}", world.running("web"));
}

#[test]
fn scale_does_not_carry_on_with_an_update_that_failed() {
    let web = server("web", 4).with(|spec| spec.update.max_failure_ratio = 0.5);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", CRASHES.in_slots(&[2]))]), 4);
    let before = world.pids("web");
    assert_eq!((world.scale("web", 2), world.pids("web")), (2, before));
}

#[test]
fn a_service_that_gains_data_gets_the_numbers_that_a_new_deploy_would_have() {
    let web = server("web", 2).launch(|launch| launch.restart.condition = RestartCondition::None);
    let mut world = deployed(&[&web]);
    world.exit("web", 1, 1);
    assert_eq!((world.scale("web", 1), world.running("web").as_str()), (0, "2:v1"));
    let with_data = web.replicas(1).launch(|launch| launch.data = true);
    assert_eq!((world.up(&[&with_data]), world.running("web").as_str()), (0, "1:v1"));
}
