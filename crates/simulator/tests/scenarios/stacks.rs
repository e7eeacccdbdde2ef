use model::rollout::RolloutState;
use planner::Command;

use super::*;

fn first_start(world: &World, service: &str, release: &str) -> Timestamp {
    world.runs(service, release)[0].started_at
}

fn last_ready(world: &World, service: &str, release: &str) -> Timestamp {
    world.runs(service, release).iter().map(ready_at).max().unwrap_or_default()
}

#[test]
fn services_start_and_change_after_what_they_depend_on_even_through_one_that_stays() {
    let (app, queue, store) =
        (server("app", 2).after("queue"), server("queue", 1).after("store"), server("store", 2));
    let mut world = deployed(&[&app, &queue, &store]);
    assert!(first_start(&world, "queue", "v1") >= last_ready(&world, "store", "v1"));
    assert!(first_start(&world, "app", "v1") >= last_ready(&world, "queue", "v1"));
    assert_eq!(world.up(&[&app.release("v2", GOOD), &queue, &store.release("v2", GOOD)]), 0);
    assert!(first_start(&world, "app", "v2") >= last_ready(&world, "store", "v2"));
    assert_eq!(world.runs("queue", "v1").len(), 1);
}

#[test]
fn one_service_failing_takes_back_all_that_changed_in_reverse_order() {
    let (api, web) = (server("api", 2), server("web", 2).after("api"));
    let mut world = deployed(&[&api, &web]);
    assert_eq!(world.up(&[&api.release("v2", GOOD), &web.release("v2", CRASHES.in_slots(&[2]))]), 3);
    assert_eq!([world.running("api"), world.running("web")], ["1:v1 2:v1"; 2]);
    assert!(world.runs("api", "v1")[2].started_at >= last_ready(&world, "web", "v1"));
}

#[test]
fn a_dependent_is_never_touched_when_what_it_needs_fails() {
    let (api, web) = (server("api", 1), server("web", 2).after("api"));
    let mut world = deployed(&[&api, &web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&api.release("v2", CRASHES), &web.release("v2", GOOD)]), 3);
    assert_eq!((world.pids("web"), world.runs("web", "v2").len()), (pids, 0));
}

#[test]
fn independent_start_first_services_change_together() {
    let (api, web) = (server("api", 2), server("web", 2));
    let mut world = deployed(&[&api, &web]);
    assert_eq!(world.up(&[&api.release("v2", GOOD), &web.release("v2", GOOD)]), 0);
    assert_eq!(first_start(&world, "api", "v2"), first_start(&world, "web", "v2"));
}

#[test]
fn stop_first_services_take_turns_unless_the_file_widens_that() {
    for (limit, at_once) in [(1, 1), (2, 2), (0, 3)] {
        let old = ["a", "b", "c"].map(|service| server(service, 1).stop_first());
        let new = old.each_ref().map(|service| service.release("v2", GOOD));
        let mut world = deployed(&old.each_ref());
        assert_eq!(world.up_with(&new.each_ref(), |up| up.spec.stop_first_parallelism = limit), 0);
        let first_is_back = last_ready(&world, "a", "v2");
        let stopped = |service: &&str| world.runs(service, "v1")[0].unrouted_at.unwrap() < first_is_back;
        assert_eq!(["a", "b", "c"].into_iter().filter(stopped).count(), at_once);
    }
}

#[test]
fn keep_on_rollback_leaves_a_service_on_the_new_revision_and_the_outcome_says_so() {
    let db = server("db", 1).with(|spec| spec.keep_on_rollback = Some(true));
    let web = server("web", 2).after("db");
    let mut world = deployed(&[&db, &web]);
    let new_db = db.release("v2", GOOD);
    assert_eq!(world.up(&[&new_db, &web.release("v2", CRASHES)]), 4);
    assert_says(&world.summary(), "keep_on_rollback left db as deployed, and the rest is on revision 1");
    assert_eq!([world.running("db"), world.running("web")], ["1:v2", "1:v1 2:v1"]);
    assert_eq!(world.up(&[&new_db, &web.release("v3", CRASHES)]), 3);
    assert_eq!((world.running("db").as_str(), world.runs("db", "v2").len()), ("1:v2", 1));
}

#[test]
fn keep_on_rollback_holds_when_the_rollout_that_moved_the_service_was_superseded() {
    let db = server("db", 1).with(|spec| spec.keep_on_rollback = Some(true));
    let web = server("web", 1).after("db");
    let mut world = deployed(&[&db, &web]);
    let new_db = db.release("v2", GOOD);
    world.begin(&[&new_db, &web.release("v2", Behaviour::NEVER_READY)]);
    run_until_running(&mut world, "web", "1:v1 1:v2");
    assert_eq!(
        (world.up(&[&new_db, &web.release("v3", CRASHES)]), world.running("db").as_str()),
        (4, "1:v2")
    );
}

#[test]
fn keep_on_rollback_does_not_keep_a_service_through_its_own_failure() {
    let db = server("db", 1).with(|spec| spec.keep_on_rollback = Some(true));
    let mut world = deployed(&[&db]);
    assert_eq!((world.up(&[&db.release("v2", CRASHES)]), world.running("db").as_str()), (3, "1:v1"));
}

#[test]
fn a_service_that_a_failed_rollout_added_goes_with_it() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&worker("cache", 1), &web.after("cache").release("v2", CRASHES)]), 3);
    assert_eq!((world.running("cache").as_str(), world.runs("cache", "v1").len()), ("", 1));
}

#[test]
fn an_orphan_keeps_running_with_a_warning_and_one_under_an_inactive_profile_without() {
    let (old, web) = (worker("old", 1), server("web", 1));
    let mut world = deployed(&[&old, &web]);
    assert_says(&world.plan(&[&web]).warnings[0], "old is no longer in the file and keeps running");
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 0);
    let mut request = world.request(&[&web]);
    (request.inactive, request.remove_orphans) = (vec![name("old")], true);
    assert_eq!(world.run(Command::Up(request)), 0);
    assert_eq!((world.running("old").as_str(), world.runs("old", "v1").len()), ("1:v1", 1));
}

#[test]
fn an_orphan_is_removed_only_once_the_rest_has_succeeded_and_stays_on_record_until_it_has_stopped() {
    let (old, web) = (worker("old", 1).release("v1", Behaviour::IGNORES_SIGNAL), server("web", 1));
    let mut world = deployed(&[&old, &web]);
    let pids = world.pids("old");
    assert_eq!(world.up_with(&[&web.release("v2", CRASHES)], |up| up.remove_orphans = true), 3);
    assert_eq!(world.pids("old"), pids);

    let mut request = world.request(&[&web]);
    request.remove_orphans = true;
    world.submit(Command::Up(request)).unwrap();
    world.inject(Fault::DaemonDies(Millis(100)));
    world.run_for(5000);
    assert_eq!((world.pids("old"), world.rollout().state), (pids, RolloutState::Running));
    assert_eq!((world.wait(), world.running("old").as_str()), (0, ""));
    assert_eq!((world.rollback(None), world.running("old").as_str()), (0, "1:v1"));
}

#[test]
fn naming_a_service_changes_it_and_what_it_depends_on_and_no_other() {
    for (no_deps, db_runs) in [(false, "1:v2"), (true, "1:v1")] {
        let old = [server("db", 1), server("other", 1), server("web", 1).after("db")];
        let new = old.each_ref().map(|service| service.release("v2", GOOD));
        let mut world = deployed(&old.each_ref());
        assert_eq!(world.scale("other", 2), 0);
        assert_eq!(
            world.up_with(&new.each_ref(), |up| (up.services, up.no_deps) = (vec![name("web")], no_deps)),
            0
        );
        assert_eq!(
            ["db", "other", "web"].map(|service| world.running(service)),
            [db_runs, "1:v1 2:v1", "1:v2"]
        );
        assert_eq!(world.up_with(&new.each_ref(), |up| up.services = vec![name("wbe")]), 2);
    }
}

#[test]
fn a_service_that_was_broken_before_does_not_take_back_another_ones_update() {
    let (api, web) = (server("api", 1), server("web", 1));
    let mut world = deployed(&[&api, &web]);
    world.behave("api", "v1", CRASHES);
    world.exit("api", 1, 1);
    assert_eq!((world.up(&[&api, &web.release("v2", GOOD)]), world.running("web").as_str()), (4, "1:v2"));
    assert_says(&world.summary(), "api.1 exited with code 3");
}

#[test]
fn a_port_that_an_orphan_holds_is_refused_unless_the_orphan_goes() {
    let mut world = deployed(&[&server("old", 1).published(8080)]);
    let new = server("new", 1).published(8080);
    assert_eq!(world.up(&[&new]), 2);
    assert_eq!(world.up_with(&[&new], |up| up.remove_orphans = true), 0);
    assert_eq!(world.routes()[0].backends[0].instance.to_string(), "shop.new.1.1");
}

#[test]
fn service_started_does_not_wait_for_the_healthcheck_of_a_service_that_is_new() {
    let db = server("db", 1).healthchecked().release("v1", Behaviour::starts_in(9_000));
    let init = worker("init", 1)
        .with(|spec| spec.depends_on = [(name("db"), model::spec::Condition::ServiceStarted)].into());
    let mut world = deployed(&[&db, &init]);
    let (first_db, first_init) = (world.runs("db", "v1").remove(0), world.runs("init", "v1").remove(0));
    assert!(first_db.started_at < first_init.started_at && first_init.started_at < ready_at(&first_db));

    assert_eq!(world.up(&[&db.release("v2", Behaviour::starts_in(9_000)), &init.release("v2", GOOD)]), 0);
    assert!(world.runs("init", "v2")[0].started_at >= ready_at(&world.runs("db", "v2")[0]));
}

#[test]
fn a_first_deploy_that_fails_names_what_it_did_not_start() {
    let (app, front) = (server("app", 1).release("v1", CRASHES.times(1)), server("front", 1).after("app"));
    let mut world = World::default();
    assert_eq!(world.up(&[&app, &front]), 4);
    assert_says(&world.summary(), "front did not get a turn");
    assert_eq!((world.up(&[&app, &front]), world.running("front").as_str()), (0, "1:v1"));
}
