use model::RolloutId;
use model::rollout::RolloutState;
use planner::Command;
use rollwright_simulator::Request;

use super::*;

#[test]
fn an_unchanged_file_writes_nothing() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    world.run_for(10);
    let steps = world.steps_stored();
    assert_eq!((world.begin(&[&web]).rollout, world.steps_stored()), (None, steps));
}

#[test]
fn the_same_content_joins_a_running_rollout() {
    let web = server("web", 3);
    let new = web.release("v2", GOOD);
    let mut world = deployed(&[&web]);
    let first = world.begin(&[&new]).rollout;
    world.run_for(5300);
    let second = world.begin(&[&new]);
    assert_eq!((second.rollout, second.plan.joins), (first, first));
    assert_eq!((world.wait(), world.runs("web", "v2").len()), (0, 3));
}

#[test]
fn the_same_content_joins_its_own_rollback_and_gets_that_outcome() {
    let web = server("web", 2).stop_first();
    let bad = web.release("v2", CRASHES);
    let mut world = deployed(&[&web]);
    world.begin(&[&bad]);
    world.run_until("it turns back", |world| world.rollout().state == RolloutState::RollingBack);
    assert_eq!((world.up(&[&bad]), world.rollout().id), (3, RolloutId(2)));
}

#[test]
fn a_whole_file_does_not_join_a_rollout_that_leaves_out_a_broken_service() {
    let never =
        |launch: &mut model::spec::Launch| launch.restart.condition = model::policy::RestartCondition::None;
    let (api, web) = (server("api", 1).launch(never), server("web", 1));
    let mut world = deployed(&[&api, &web]);
    world.exit("api", 1, 1);
    let scale = world.scale_command("web", 2);
    assert_eq!(world.run(scale), 0);
    let scale = world.scale_command("web", 1);
    world.submit(scale).unwrap();
    assert_eq!((world.up(&[&api, &web]), world.running("api").as_str()), (0, "1:v1"));
}

#[test]
fn other_content_supersedes_a_rollout_which_then_touches_nothing_more() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(1000);
    assert_eq!(world.up(&[&web.release("v3", GOOD)]), 0);
    assert_eq!(world.state().rollouts[&RolloutId(2)].exit_code(), Some(6));
    assert_eq!((world.running("web").as_str(), world.runs("web", "v2").len()), ("1:v3 2:v3 3:v3", 1));
}

#[test]
fn the_way_back_from_a_superseding_rollout_is_the_last_good_revision() {
    let web = server("web", 3);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    run_until_running(&mut world, "web", "1:v2 2:v2 3:v2");
    assert_eq!(world.up(&[&web.release("v3", CRASHES)]), 3);
    assert_eq!(world.running("web"), "1:v1 2:v1 3:v1");
}

#[test]
fn an_instance_that_is_taken_over_must_still_get_ready_and_last() {
    for behaviour in [Behaviour::NEVER_READY, Behaviour::dies_after(3000)] {
        let web = server("web", 1);
        let new = web.release("v2", behaviour);
        let mut world = deployed(&[&web]);
        let pids = world.pids("web");
        world.begin(&[&new]);
        world.run_for(1000);
        assert_eq!(world.up(&[&new.with(|spec| spec.update.parallelism = 2)]), 3);
        assert_eq!((world.pids("web"), world.runs("web", "v2").len()), (pids, 1));
    }
}

#[test]
fn an_unproven_instance_is_still_watched_when_its_release_is_asked_for_again() {
    let web = server("web", 1).no_canary();
    let short_lived = web.release("v2", Behaviour::dies_after(4000));
    let mut world = deployed(&[&web]);
    for file in [&short_lived, &web.release("v3", Behaviour::NEVER_READY)] {
        world.begin(&[file]);
        world.run_for(500);
    }
    assert_eq!(world.up(&[&short_lived]), 3);
    assert_says(&world.summary(), "web.1 exited with code 3 after 4 s");
}

#[test]
fn a_start_first_instance_that_stop_first_takes_over_is_tried_again_without_overlap() {
    let web = server("web", 1);
    let new = web.release("v2", Behaviour::NEVER_READY.times(1));
    let mut world = deployed(&[&web]);
    world.begin(&[&new]);
    world.run_for(1000);
    assert_eq!(world.up(&[&new.stop_first().with(|spec| spec.max_attempts = 2)]), 0);
    let runs = world.runs("web", "v2");
    assert!(runs[1].started_at >= runs[0].ended_at());
}

#[test]
fn success_waits_for_instances_that_a_superseded_rollout_left_stopping() {
    let (api, web) = (server("api", 2).release("v1", Behaviour::IGNORES_SIGNAL), server("web", 1));
    let mut world = deployed(&[&api, &web]);
    for count in [3, 2] {
        let scale = world.scale_command("api", count);
        world.submit(scale).unwrap();
        world.run_for(500);
    }
    assert_eq!((world.scale("web", 0), world.running("api").as_str()), (0, "1:v1 2:v1"));
}

#[test]
fn a_request_sent_twice_acts_once_even_after_its_rollout_has_ended() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    let mut up = world.request(&[&web]);
    up.force_recreate = true;
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    for command in [Command::Up(up), world.rollback_command(None)] {
        let first = world.submit(command.clone()).unwrap().rollout;
        assert_eq!(world.submit(command.clone()).unwrap().rollout, first);
        assert_eq!(world.wait(), 0);
        let pids = world.pids("web");
        assert_eq!(world.submit(command).unwrap().rollout, first);
        assert_eq!((world.wait(), world.pids("web")), (0, pids));
    }
    assert_eq!(world.running("web"), "1:v2");
}

#[test]
fn down_stops_dependents_first_and_leaves_nothing() {
    let (db, web) = (worker("db", 1), server("web", 2).after("db").release("v1", Behaviour::IGNORES_SIGNAL));
    let mut world = deployed(&[&db, &web]);
    world.down();
    let db_signalled = world.runs("db", "v1")[0].signalled_at.unwrap();
    assert!(world.runs("web", "v1").iter().all(|run| run.ended_at() <= db_signalled));
    assert!(
        world.routes().is_empty() && world.heard().slots.is_empty() && world.state().revisions.is_empty()
    );
    assert_eq!((world.up(&[&db, &web]), world.rollout().to.0), (0, 1));
}

#[test]
fn down_aborts_a_rollout_and_refuses_commands_until_it_is_done() {
    let web = server("web", 2).release("v1", Behaviour::IGNORES_SIGNAL);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", GOOD)]);
    world.run_for(1000);
    world.send(Request::Down);
    assert_eq!(world.up(&[&web]), 2);
    assert_eq!(world.rollout().state, RolloutState::Aborted);
    world.down();
    assert_eq!(world.running("web"), "");
}
