use model::spec::Completion;

use super::*;

#[test]
fn a_job_completes_before_its_dependent_starts_and_up_returns() {
    let (migrate, web) =
        (job("migrate").release("v1", Behaviour::starts_in(9000)), server("web", 1).after("migrate"));
    let world = deployed(&[&migrate, &web]);
    assert!(world.runs("web", "v1")[0].started_at >= world.runs("migrate", "v1")[0].ended_at());
}

#[test]
fn a_one_shot_that_nothing_waits_for_succeeds_with_code_0_and_is_named_otherwise() {
    for (code, outcome) in [(0, 0), (3, 4)] {
        let fate = rollwright_simulator::Fate::Exits { code, after: Millis(50) };
        let once = worker("once", 1).launch(|launch| launch.completion = Completion::Allowed);
        let mut world = World::default();
        assert_eq!(world.up(&[&once.release("v1", Behaviour { fate, ..GOOD }), &server("web", 1)]), outcome);
        assert_eq!(world.summary().contains("once.1 exited with code 3"), code == 3);
    }
}

#[test]
fn completed_work_follows_a_revision_that_only_changed_something_else() {
    let (migrate, web) = (job("migrate"), server("web", 1));
    let mut world = deployed(&[&migrate, &web]);
    assert_eq!(world.up(&[&migrate, &web.no_canary()]), 0);
    let slot = world.state().slots.values().next().unwrap();
    assert!(slot.completed.contains(&world.state().stack.revision));
}

#[test]
fn completed_work_is_not_repeated_by_up_or_by_a_reboot() {
    let (migrate, web) = (job("migrate"), server("web", 1).after("migrate"));
    let mut world = deployed(&[&migrate, &web]);
    assert_eq!(world.up(&[&migrate, &web.release("v2", GOOD)]), 0);
    world.inject(Fault::Reboot(Millis(1000)));
    world.run_for(60_000);
    assert_eq!((world.runs("migrate", "v1").len(), world.running("web").as_str()), (1, "1:v2"));
}

#[test]
fn completed_work_is_not_repeated_by_either_kind_of_rollback() {
    let (migrate, web) = (job("migrate"), server("web", 1).after("migrate"));
    let mut world = deployed(&[&migrate, &web]);
    assert_eq!(world.up(&[&migrate.release("v2", GOOD), &web.release("v2", CRASHES)]), 3);
    assert_eq!(world.up(&[&migrate.release("v3", GOOD), &web]), 0);
    assert_eq!(world.rollback(None), 0);
    assert_eq!(["v1", "v2", "v3"].map(|release| world.runs("migrate", release).len()), [1; 3]);
}

#[test]
fn nothing_starts_on_a_job_that_fails_or_hangs_even_under_continue() {
    for (behaviour, cause) in
        [(CRASHES, "exited with code 3"), (Behaviour::NEVER_READY, "did not complete within")]
    {
        for action in [FailureAction::Rollback, FailureAction::Continue] {
            let (migrate, web) = (on_failure(&job("migrate"), action), server("web", 1).after("migrate"));
            let mut world = deployed(&[&migrate, &web]);
            assert_eq!(world.up(&[&migrate.release("v2", behaviour), &web.release("v2", GOOD)]), 3);
            assert_says(&world.summary(), &format!("migrate.1 {cause}"));
            assert_eq!((world.runs("web", "v2").len(), world.running("migrate").as_str()), (0, ""));
        }
    }
}

#[test]
fn nothing_starts_on_a_job_whose_failure_the_ratio_tolerates() {
    let migrate = job("migrate").with(|spec| spec.update.max_failure_ratio = 1.0);
    let web = server("web", 1).after("migrate");
    let mut world = deployed(&[&migrate, &web]);
    assert_eq!(world.up(&[&migrate.release("v2", CRASHES), &web.release("v2", GOOD)]), 3);
    assert_eq!(world.runs("web", "v2").len(), 0);
}
