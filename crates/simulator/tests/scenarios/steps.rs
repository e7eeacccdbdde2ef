//! Stated steps: counts and shares, holds, `promote`, deadlines and checks.

use model::api::Steer;
use model::canary::{Amount, OnNoEvidence, PreviewPort};
use model::port::Listen;
use model::rollout::RolloutKind;
use planner::Command;
use rollwright_simulator::Answers;

use super::*;

const HOUR: u64 = 3_600_000;

fn percent(percent: u32) -> Share {
    Share::of(f64::from(percent) / 100.0)
}

fn hold_at(slots: u32) -> Step {
    Step { slots: Some(Amount::Share(percent(slots))), ..HOLD }
}

fn observe(seconds: u64) -> Step {
    Step { observe: Some(Millis::seconds(seconds)), ..Step::default() }
}

fn blue_green(web: &Service) -> Service {
    let dark = Step { traffic: Some(Share::NONE), ..hold_at(100) };
    web.steps(&[dark, Step { traffic: Some(Share::ALL), ..observe(600) }])
}

#[test]
fn each_step_has_its_slots_and_share_and_one_promote_passes_one() {
    let web =
        server("web", 4).steps(&[Step { traffic: Some(percent(10)), ..HOLD }, hold_at(50), hold_at(100)]);
    let mut world = loaded(&[&web]);
    let next = web.release("v2", GOOD);
    assert_eq!((world.up(&[&next]), world.split("web")), (5, share_of(0.1)));
    assert_says(&world.summary(), "paused until `rollwright promote`: web is held at step 1 of 3");
    assert_says(&world.summary(), "; as the hold began, web: ");
    assert_eq!([world.steer(Steer::Resume), world.up(&[&next]), world.scale("web", 5)], [5, 5, 2]);
    assert_eq!(world.running("web"), "1:v1 1:v2 2:v1 3:v1 4:v1");

    let promote = world.promote_command(&["web"], false);
    assert_eq!([world.run(promote.clone()), world.run(promote)], [5, 5]);
    assert_eq!(
        (world.running("web").as_str(), world.split("web")),
        ("1:v1 1:v2 2:v1 2:v2 3:v1 4:v1", share_of(0.5))
    );
    assert_eq!(
        (world.promote(&[], false), world.pids("web").len(), world.split("web")),
        (5, 8, share_of(0.5))
    );
    assert_eq!((world.promote(&[], false), world.running("web").as_str()), (0, "1:v2 2:v2 3:v2 4:v2"));
}

#[test]
fn promote_all_skips_the_rest_for_the_named_service_only() {
    let (api, web) = (server("api", 1).steps(&[HOLD]), server("web", 2).steps(&[HOLD, HOLD]));
    let db = server("db", 1).after("api");
    let mut world = deployed(&[&api, &db, &web]);
    assert_eq!(world.up(&[&api, &db, &web].map(|service| service.release("v2", GOOD)).each_ref()), 5);
    assert_eq!([world.promote(&["db"], false), world.promote(&["nobody"], false)], [2, 2]);
    assert_eq!((world.promote(&["web"], true), world.running("web").as_str()), (5, "1:v2 2:v2"));
    assert_eq!((&world.rollout().awaits, world.running("db").as_str()), (&vec![name("api")], "1:v1"));
    assert_eq!((world.promote(&[], false), world.running("db").as_str()), (0, "1:v2"));
}

#[test]
fn promote_cuts_an_observation_short_but_needs_a_ready_canary_and_no_pause() {
    let web = server("web", 2).steps(&[observe(3600)]);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", Behaviour::starts_in(2000))]);
    let command = world.promote_command(&[], false);
    assert_says(&world.submit(command).unwrap_err().message, "not wholly ready");
    world.run_for(3000);
    assert_eq!(world.waits("web"), ["watching step 1 of 1"]);
    assert_eq!([world.steer(Steer::Pause), world.promote(&[], false)], [5, 2]);
    world.submit(Command::Steer(Steer::Resume)).unwrap();
    assert_eq!(world.promote(&[], false), 0);
    assert!(world.now() < world.rollout().started_at + Millis::seconds(60));
}

#[test]
fn an_update_that_scales_changes_the_count_only_after_the_steps() {
    for (before, held, after) in [(2, "1:v1 1:v2 2:v1", 6), (6, "1:v1 1:v2 2:v1 3:v1 4:v1 5:v1 6:v1", 2)] {
        let web = server("web", before).steps(&[hold_at(50)]);
        let mut world = loaded(&[&web]);
        assert_eq!(world.up(&[&web.replicas(after).release("v2", GOOD)]), 5);
        assert_eq!((world.running("web").as_str(), world.split("web")), (held, share_of(0.5)));
        assert_eq!((world.promote(&[], false), world.pids("web").len()), (0, after as usize));
    }
}

#[test]
fn the_traffic_of_a_stop_first_service_follows_its_slots_and_plan_says_so() {
    let web = server("web", 4).stop_first().steps(&[Step { traffic: Some(percent(5)), ..hold_at(50) }]);
    let mut world = loaded(&[&web]);
    let next = web.release("v2", GOOD);
    assert_says(&world.plan(&[&next]).warnings.join("\n"), "step 1 asks for 5% of the traffic and gets 50%");
    assert_eq!((world.up(&[&next]), world.split("web")), (5, Some(Split::Even)));
    assert_eq!(world.running("web"), "1:v2 2:v2 3:v1 4:v1");
}

#[test]
fn a_reload_goes_through_the_steps_and_starts_nothing() {
    let web = server("web", 4).hook(ConfigChanged, PASSES).config(1, Config::Good).steps(&[hold_at(50)]);
    let mut world = loaded(&[&web]);
    let pids = world.pids("web");
    assert_eq!((world.up(&[&web.config(2, Config::Good)]), world.split("web")), (5, Some(Split::Even)));
    assert_eq!((world.hook_runs(&ConfigChanged).len(), world.canary("web").unwrap().canary.ready), (2, 2));
    assert_eq!((world.promote(&[], false), world.pids("web")), (0, pids));
}

#[test]
fn blue_green_switches_on_promote_and_going_back_starts_nothing() {
    let listen = Listen { ip: None, port: 8081 };
    let web = blue_green(&server("web", 3)).canary(|canary| {
        canary.preview.port = Some(PreviewPort { listen, target: 80 });
        canary.on_no_evidence = OnNoEvidence::Rollback;
    });
    let mut world = loaded(&[&web]);
    let blue = world.pids("web");
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), world.pids("web").len()), (5, 6));
    world.run_for(1000);
    assert!(matches!(world.sent("web"), [(1..), 0]) && planner::listens(world.state()).contains(&listen));
    let command = world.promote_command(&[], false);
    world.submit(command).unwrap();
    world.run_for(500_000);
    assert!(matches!(world.sent("web"), [0, (1..)]));
    assert_eq!((world.up(&[&web]), world.rollout().kind), (0, RolloutKind::Rollback));
    assert_eq!((world.pids("web"), world.runs("web", "v1").len()), (blue, 3));
    assert!(!planner::listens(world.state()).contains(&listen));

    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 5);
    let promoted_at = world.now();
    assert_eq!(world.promote(&[], false), 0);
    assert!(world.runs("web", "v1").iter().all(|old| old.ended_at() >= promoted_at + Millis::seconds(600)));
}

#[test]
fn a_canary_that_fails_with_all_of_the_traffic_does_not_pass() {
    use OnNoEvidence::{Hold, Promote, Rollback};
    for (policy, code) in [(Promote, 5), (Hold, 5), (Rollback, 3)] {
        let web = blue_green(&server("web", 2)).canary(|canary| canary.on_no_evidence = policy);
        let mut world = loaded(&[&web]);
        let blue = world.pids("web");
        assert_eq!(world.up(&[&web.release("v2", Behaviour::fails_requests(50))]), 5);
        world.run_for(2000);
        let promoted_at = world.now();
        assert_eq!(world.promote(&[], false), code);
        assert_eq!(world.now().since(promoted_at).0 / 1000, 60);
        assert_says(&world.summary(), "requests failed, against 0 of");
        if code == 5 {
            assert_eq!(world.summary().contains("as it looked worse"), policy == Promote);
            assert_eq!(world.up(&[&web]), 0);
        }
        assert_eq!(world.pids("web"), blue);
    }
}

#[test]
fn a_suspicion_that_remains_is_in_the_summary_of_many_services() {
    let web = blue_green(&server("web", 1));
    let file = [server("a", 1), server("b", 1), server("c", 1), web];
    let mut world = loaded(&[&file[3], &file[0], &file[1], &file[2]]);
    let mut next = file.each_ref().map(|service| service.release("v2", GOOD));
    next[3] = file[3].release("v2", ERRS);
    assert_eq!(world.up(&next.each_ref()), 5);
    assert_eq!([world.promote(&[], false), world.promote(&[], false)], [5, 0]);
    assert_says(&world.summary(), "revision 2; web: not enough evidence (a suspicion remains: ");
}

#[test]
fn a_preview_port_is_held_for_just_the_services_that_the_proposal_puts_on_trial() {
    let previewed = |service: Service, port| {
        let listen = Listen { ip: None, port };
        service.steps(&[HOLD]).canary(|canary| canary.preview.port = Some(PreviewPort { listen, target: 80 }))
    };
    let (web, idle) = (previewed(server("web", 1), 9001), previewed(server("idle", 0), 9002));
    let task = previewed(job("task"), 9003);
    let mut world = deployed(&[&web, &idle, &task]);
    let next = [web, idle.replicas(2), task].map(|service| service.release("v2", GOOD));
    let command = Command::Up(world.request(&next.each_ref()));
    let proposal = planner::propose(world.state(), &planner::Heard::default(), &command).unwrap();
    assert_eq!(proposal.tried, [name("web")].into());
    let previews = |world: &World| {
        let ports = planner::listens(world.state()).into_iter().map(|listen| listen.port);
        ports.filter(|port| (9001..=9003).contains(port)).collect::<Vec<_>>()
    };
    world.submit(command).unwrap();
    assert_eq!(previews(&world), [9001]);
    assert_eq!((world.wait(), previews(&world)), (5, vec![9001]));
}

#[test]
fn keep_on_rollback_does_not_promote_a_held_canary() {
    let web = blue_green(&server("web", 2)).with(|spec| spec.keep_on_rollback = Some(true));
    let other = server("other", 1);
    let mut world = deployed(&[&web, &other]);
    let blue = world.pids("web");
    let code = world.up(&[&web.release("v2", GOOD), &other.release("v2", Behaviour::dies_after(3000))]);
    assert_eq!((code, world.pids("web")), (3, blue));
}

#[test]
fn a_canary_that_dies_or_turns_worse_while_held_is_rolled_back() {
    for dies in [true, false] {
        let web = server("web", 2).steps(&[HOLD]);
        let mut world = deployed(&[&web]);
        let next = web.release("v2", if dies { Behaviour::dies_after(HOUR) } else { ERRS });
        assert_eq!(world.up(&[&next]), 5);
        world.load("web", if dies { 0 } else { 200 });
        world.run_for(HOUR + 1000);
        assert_eq!([world.wait(), world.promote(&[], false)], [3, 2]);
        assert_says(&world.summary(), if dies { "back to revision 1: web.1 exited" } else { "is worse" });
    }
}

#[test]
fn a_canary_that_died_unheard_blocks_promote() {
    let web = server("web", 2).steps(&[HOLD]);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::dies_after(8000))]), 5);
    world.inject(Fault::DaemonDies(Millis::seconds(20)));
    assert_eq!([world.promote(&[], true), world.wait()], [2, 3]);
}

#[test]
fn a_reboot_during_a_hold_ends_in_the_same_hold() {
    let web = server("web", 2).steps(&[HOLD]);
    let mut world = loaded(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 5);
    world.inject(Fault::Reboot(Millis::seconds(30)));
    world.run_for(60_000);
    let status = world.canary("web").unwrap();
    assert_eq!((world.wait(), status.held, status.baseline.ready, status.canary.ready), (5, true, 2, 1));
}

#[test]
fn neither_deadline_runs_while_held_or_paused_and_both_do_otherwise() {
    let web = server("web", 2).steps(&[Step { hold: true, ..observe(10) }, observe(10)]);
    let limit = |seconds| Some(Millis::seconds(seconds));
    for (seconds, code) in [(25, 0), (15, 3)] {
        let both = [
            web.canary(|canary| canary.deadline = limit(seconds)),
            web.with(|spec| spec.deadline = limit(seconds)),
        ];
        for web in both {
            let mut world = deployed(&[&web]);
            assert_eq!(world.up(&[&web.release("v2", GOOD)]), 5);
            world.run_for(HOUR);
            assert_eq!(world.steer(Steer::Pause), 5);
            world.inject(Fault::DaemonDies(Millis(HOUR)));
            assert_eq!([world.steer(Steer::Resume), world.promote(&[], false)], [5, code]);
            assert_eq!(world.summary().contains("15 s"), code == 3, "{}", world.summary());
        }
    }
}

#[test]
fn no_deadline_runs_while_a_service_waits_again_for_a_dependency_that_is_held() {
    let db = server("db", 1).steps(&[HOLD]).with(|spec| spec.update.max_failure_ratio = 1.0);
    let web = on_failure(&server("web", 2).after("db"), FailureAction::Pause);
    let limit = Some(Millis::seconds(60));
    let timed = web.with(|spec| spec.deadline = limit);
    let with_a_ready_canary = timed.with(|spec| spec.update.parallelism = 2);
    for web in [web.canary(|canary| canary.deadline = limit), timed.no_canary(), with_a_ready_canary, timed] {
        let mut world = deployed(&[&db, &web]);
        assert_eq!(
            world.up(&[
                &db.release("v2", CRASHES.times(1)),
                &web.release("v2", CRASHES.in_slots(&[1]).times(1))
            ]),
            4
        );
        assert_eq!(world.steer(Steer::Resume), 5);
        world.run_for(HOUR);
        assert_eq!((world.promote(&["db"], false), world.running("web").as_str()), (0, "1:v2 2:v2"));
    }
}

#[test]
fn a_held_service_that_is_kept_through_a_rollback_has_its_whole_deadline_again() {
    let web = server("web", 1).steps(&[HOLD]);
    for (seconds, ending) in
        [(25, "keep_on_rollback left db as deployed"), (15, "db was not rolled within 15 s")]
    {
        let db = server("db", 3).stop_first().steps(&[HOLD]).with(|spec| {
            (spec.keep_on_rollback, spec.deadline) = (Some(true), Some(Millis::seconds(seconds)));
        });
        let mut world = deployed(&[&db, &web]);
        let slow = Behaviour::starts_in(10_000);
        assert_eq!(world.up(&[&db.release("v2", slow), &web.release("v2", Behaviour::dies_after(HOUR))]), 5);
        world.run_for(HOUR + 1000);
        assert_eq!(world.wait(), 4);
        assert_says(&world.summary(), ending);
    }
}

#[test]
fn another_release_during_a_hold_takes_the_unproven_one_out_first() {
    let web = blue_green(&server("web", 3));
    let mut world = loaded(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", ERRS)]), 5);
    assert_eq!(world.up(&[&web.steps(&[HOLD]).release("v3", GOOD)]), 5);
    world.run_for(2000);
    assert_eq!(world.running("web"), "1:v1 1:v3 2:v1 3:v1");
    assert_eq!(world.canary("web").unwrap().baseline.errors, 0);
}

#[test]
fn a_change_to_another_service_or_an_abort_does_not_promote_a_held_canary() {
    for web in [blue_green(&server("web", 2)), worker("web", 1).steps(&[HOLD])] {
        let (next, other) = (web.release("v2", GOOD), server("other", 1));
        let mut world = deployed(&[&web, &other]);
        assert_eq!(world.up(&[&next, &other]), 5);
        world.run_for(60_000);
        let pids = world.pids("web");
        assert_eq!((world.up(&[&next, &other.release("v2", GOOD)]), world.pids("web")), (5, pids));
        assert_eq!(world.steer(Steer::Abort), 6);
        world.come_to_rest();
        assert!(["1:v1 2:v1", "1:v2"].contains(&world.running("web").as_str()));
        assert_eq!(world.up(&[&next, &other]), 5);
    }
}

#[test]
fn checks_run_at_their_interval_and_once_more_and_stand_in_for_requests() {
    let queue = worker("queue", 2).checked().canary(|canary| canary.on_no_evidence = OnNoEvidence::Rollback);
    let mut world = deployed(&[&queue]);
    assert_eq!(world.up(&[&queue.release("v2", GOOD)]), 0);
    let (ready_at, runs) = (ready_at(&world.runs("queue", "v2")[0]), world.check_runs());
    let seconds: Vec<_> = runs.iter().map(|run| run.started_at.since(ready_at).0 / 1000).collect();
    assert_eq!(seconds, [0, 2, 4, 5]);
    assert_says(
        &world.summary(),
        "queue: not enough evidence (its requests cannot be judged, as it has no TCP port)",
    );
}

#[test]
fn a_failed_check_fires_the_failure_action_also_while_held() {
    let web = server("web", 2).checked().steps(&[HOLD]);
    let mut world = deployed(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", Behaviour::answers(Answers::FailFrom(10)))]), 5);
    world.run_for(60_000);
    assert_eq!((world.wait(), world.check_runs().len()), (3, 10));
    assert_says(&world.summary(), "the canary of web failed its check smoke: exited with code 1");
}

#[test]
fn a_check_with_no_answer_is_tried_again_and_never_promotes() {
    use OnNoEvidence::{Hold, Promote};
    let cases = [
        (Answers::OneIn(7), Promote, 0),
        (Answers::NoneFrom(4), Promote, 3),
        (Answers::NoneFrom(4), Hold, 5),
    ];
    for (answers, policy, code) in cases {
        let web = server("web", 2).checked().canary(|canary| canary.on_no_evidence = policy);
        let mut world = loaded(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", Behaviour::answers(answers))]), code);
        let took = world.now().since(world.rollout().started_at).0 / 1000;
        assert_eq!((60..62).contains(&took) && world.summary().contains("check smoke"), code != 0);
    }
}

#[test]
fn plan_shows_the_steps_and_names_what_cannot_be_judged_or_given() {
    let steps = [
        Step { traffic: Some(percent(50)), ..observe(30) },
        Step { traffic: Some(Share::ALL), ..hold_at(100) },
    ];
    let (web, queue, task) = (server("web", 4).steps(&steps).checked(), worker("queue", 2), job("task"));
    let mut world = deployed(&[&web, &queue, &task]);
    let plan = world.plan(&[&web, &queue, &task].map(|service| service.release("v2", GOOD)).each_ref());
    let of = |service| {
        plan.services.iter().find(|each| each.name == name(service)).unwrap().canary_plan.clone().unwrap()
    };
    let expected = [
        "1 slot with 25% of the traffic, for 30 s",
        "4 slots with 100% of the traffic, until `promote`; nothing is compared at 100%",
    ];
    assert_eq!(
        (of("web").steps, of("web").unjudged, of("web").checks.len()),
        (expected.map(String::from).to_vec(), None, 1)
    );
    assert_eq!(of("queue").unjudged.unwrap(), "it has no TCP port");
    assert_says(&of("task").unjudged.unwrap(), "it is a job");
    assert_says(&plan.warnings.join("\n"), "web: step 1 asks for 50% of the traffic and gets 25%");
}

#[test]
fn steps_end_the_same_wherever_the_daemon_dies() {
    let web = server("web", 3).checked().steps(&[observe(1), hold_at(50), hold_at(100)]);
    let cases = [(GOOD, vec![5, 5, 0]), (ERRS, vec![3]), (Behaviour::answers(Answers::FailFrom(1)), vec![3])];
    for (behaviour, expected) in cases {
        let run = |crash: Option<Fault>| {
            let mut world = loaded(&[&web]);
            let steps = world.steps_stored();
            crash.clone().into_iter().for_each(|fault| world.inject(fault));
            let mut codes = vec![world.up(&[&web.release("v2", behaviour)])];
            while codes.last() == Some(&5) {
                codes.push(world.promote(&[], false));
            }
            world.come_to_rest();
            assert_eq!((&codes, world.runs("web", "v1").len()), (&expected, 3), "{crash:?}");
            world.steps_stored() - steps
        };
        for steps in 1..=run(None) {
            for away in [Millis(1), Millis::seconds(20)] {
                run(Some(Fault::DaemonDiesAfterSteps { steps, away }));
            }
        }
    }
}
