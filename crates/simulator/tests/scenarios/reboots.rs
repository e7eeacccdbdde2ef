use model::rollout::RolloutKind;
use model::spec::Condition;

use super::*;

const SLOW: Behaviour = Behaviour::starts_in(20_000);

/// Returns when the daemon is back.
fn reboot(world: &mut World) -> Timestamp {
    world.inject(Fault::Reboot(Millis::seconds(3600)));
    world.run_for(3_600_000);
    world.now()
}

fn runs_since(world: &World, service: &str, since: Timestamp) -> Vec<Process> {
    let runs = ["v1", "v2"].into_iter().flat_map(|release| world.runs(service, release));
    runs.filter(|run| run.started_at >= since).collect()
}

#[track_caller]
fn assert_follows(world: &World, service: &str, dependency: &str, since: Timestamp) {
    let ready = runs_since(world, dependency, since).iter().map(ready_at).min();
    let started = runs_since(world, service, since).iter().map(|run| run.started_at).min();
    assert!(ready.is_some() && started >= ready, "{service} started before {dependency} was ready");
}

#[test]
fn services_return_in_order_even_through_a_completed_job_and_a_stopped_service() {
    let (db, migrate) = (server("db", 1), job("migrate").after("db"));
    let (cache, api) = (server("cache", 1).after("db"), server("api", 2).after("migrate"));
    let (web, mail) = (server("web", 2).after("api"), server("mail", 1).after("cache"));
    let mut world = deployed(&[&db, &migrate, &cache, &api, &web, &mail, &server("apart", 1)]);
    assert_eq!(world.slots(RolloutKind::Stop, &["cache"], None), 0);
    world.behave("db", "v1", SLOW);
    let back = reboot(&mut world);
    world.run_for(60_000);
    for (service, dependency) in [("api", "db"), ("web", "api"), ("mail", "db")] {
        assert_follows(&world, service, dependency, back);
    }
    assert_eq!(runs_since(&world, "apart", back)[0].started_at, back);
    assert_eq!(["migrate", "cache", "web"].map(|name| runs_since(&world, name, back).len()), [0, 0, 2]);
}

#[test]
fn a_dependency_that_need_only_have_started_is_not_waited_for_until_it_is_healthy() {
    let started = [(name("db"), Condition::ServiceStarted)];
    let web = server("web", 1).with(|spec| spec.depends_on.extend(started));
    let mut world = deployed(&[&server("db", 1).healthchecked(), &web]);
    world.behave("db", "v1", SLOW);
    let back = reboot(&mut world);
    world.run_for(60_000);
    let (db, web) = (&runs_since(&world, "db", back)[0], &runs_since(&world, "web", back)[0]);
    assert!(db.started_at < web.started_at && web.started_at < ready_at(db));
}

#[test]
fn a_broken_dependency_is_waited_for_until_its_third_failure_or_its_deadline() {
    for (behaviour, limit) in [(CRASHES, 1), (Behaviour::CANNOT_START, 1), (Behaviour::NEVER_READY, 300)] {
        let mut world = deployed(&[&server("db", 1), &server("web", 1).after("db")]);
        world.behave("db", "v1", behaviour);
        let back = reboot(&mut world);
        run_until_running(&mut world, "web", "1:v1");
        let waited = world.now().since(back);
        assert!(Millis::seconds(limit - 1) < waited && waited <= Millis::seconds(limit), "{waited}");
    }
}

#[test]
fn a_rollout_goes_on_wherever_a_reboot_finds_it_and_loses_no_deadline_to_the_wait() {
    let hurried = server("web", 3).after("db").hook(PreStart(0), PASSES).with(|spec| {
        (spec.ready_deadline, spec.deadline) = (Millis::seconds(3), Some(Millis::seconds(15)));
        spec.canary.iter_mut().for_each(|canary| canary.deadline = Some(Millis::seconds(10)));
    });
    for web in [hurried.stop_first(), hurried] {
        for after in (0..1_000).step_by(25).chain((5_000..6_500).step_by(50)) {
            let db = server("db", 1);
            let mut world = deployed(&[&db, &web]);
            world.behave("db", "v1", SLOW);
            world.begin(&[&db, &web.replicas(4).release("v2", GOOD)]);
            world.run_for(after);
            let back = reboot(&mut world);
            assert_eq!(world.wait(), 0, "after {after} ms: {}", world.summary());
            run_until_running(&mut world, "web", "1:v2 2:v2 3:v2 4:v2");
            assert_follows(&world, "web", "db", back);
            let ready = ready_at(&runs_since(&world, "db", back)[0]);
            let steps = world.hook_runs(&PreStart(0));
            assert!(steps.iter().all(|step| step.started_at < back || step.started_at >= ready));
        }
    }
}

#[test]
fn a_rollout_says_what_it_waits_for_and_still_catches_a_bad_release() {
    let (db, web) = (server("db", 1), server("web", 2).after("db"));
    let mut world = deployed(&[&db, &web]);
    world.behave("db", "v1", SLOW);
    world.begin(&[&db, &web.release("v2", Behaviour::dies_after(3_000))]);
    world.run_for(1_000);
    reboot(&mut world);
    world.run_for(1_000);
    assert_says(&world.waits("web").join("\n"), "waiting for db to come back");
    assert_eq!((world.wait(), world.running("web").as_str()), (3, "1:v1 2:v1"));
}
