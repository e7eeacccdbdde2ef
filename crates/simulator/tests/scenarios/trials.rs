//! The default canary: verdicts, withdrawal, and services of every shape.

use model::api::{Steer, Verdict};
use model::canary::OnNoEvidence;
use model::rollout::RolloutKind;

use super::*;

#[test]
fn a_release_that_fails_its_requests_is_rolled_back_and_no_old_instance_stops() {
    for replicas in [1, 4] {
        let web = server("web", replicas);
        let mut world = loaded(&[&web]);
        let pids = world.pids("web");
        assert_eq!((world.up(&[&web.release("v2", ERRS)]), world.pids("web")), (3, pids));
        assert_says(&world.summary(), "the canary of web is worse: ");
        assert_eq!(world.summary().matches("requests failed, against 0 of").count(), 1);
        let status = world.canary("web").unwrap();
        assert_eq!((status.verdict, status.traffic, status.baseline.errors), (Verdict::Worse, 0.0, 0));
        assert!((1..=20).contains(&status.canary.errors), "{status:?}");
    }
}

#[test]
fn the_first_batch_gets_its_share_and_the_summary_has_the_numbers() {
    for (replicas, share) in [(1, 0.25), (4, 0.2)] {
        let web = server("web", replicas);
        let mut world = loaded(&[&web]);
        world.begin(&[&web.release("v2", GOOD)]);
        world.run_for(4000);
        assert_eq!((world.split("web"), world.canary("web").unwrap().traffic), (share_of(share), share));
        assert_eq!(world.wait(), 0);
        assert_says(&world.summary(), "ready on revision 2; web: no harm seen (0 of ");
        world.come_to_rest();
        assert_eq!((world.split("web"), world.canary("web").unwrap().step), (None, None));
    }
}

#[test]
fn no_traffic_is_not_enough_evidence_and_the_file_says_what_follows() {
    for (policy, code) in [(OnNoEvidence::Promote, 0), (OnNoEvidence::Hold, 5), (OnNoEvidence::Rollback, 3)] {
        let web = server("web", 2).canary(|canary| canary.on_no_evidence = policy);
        let mut world = deployed(&[&web]);
        assert_eq!(world.up(&[&web.release("v2", GOOD)]), code);
        assert_says(&world.summary(), "not enough evidence");
        assert!(!events(&world).contains("passed") && !events(&world).contains("no harm"));
        assert_eq!(world.promote(&[], false), if code == 5 { 0 } else { 2 });
    }
}

#[test]
fn the_comparison_goes_on_after_the_first_batch() {
    let web = server("web", 4).with(|spec| spec.update.delay = Millis::seconds(20));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", ERRS)]);
    run_until_running(&mut world, "web", "1:v2 2:v1 3:v1 4:v1");
    assert_eq!(world.split("web"), Some(Split::Even));
    world.load("web", 200);
    assert_eq!((world.wait(), slots(&world.runs("web", "v2"))), (3, vec![1]));
}

#[test]
fn a_stop_first_service_is_judged_against_its_remaining_old_slots() {
    let web = server("web", 3).stop_first();
    let mut world = loaded(&[&web]);
    let pids = world.pids("web");
    assert_eq!(world.up(&[&web.release("v2", ERRS)]), 3);
    assert_eq!((world.running("web").as_str(), &world.pids("web")[1..]), ("1:v1 2:v1 3:v1", &pids[1..]));
}

#[test]
fn one_replica_that_stops_first_is_compared_with_nothing() {
    let web = server("web", 1).stop_first().canary(|canary| canary.on_no_evidence = OnNoEvidence::Rollback);
    let mut world = loaded(&[&web]);
    let next = web.release("v2", GOOD);
    let why = world.plan(&[&next]).services[0].canary_plan.clone().unwrap().unjudged.unwrap();
    assert_says(&why, "no old instance to compare with");
    assert_eq!(world.up(&[&next]), 0);
    assert_says(&world.summary(), "web: not enough evidence");
}

#[test]
fn a_service_of_no_replicas_and_one_that_starts_from_none_wait_for_no_step() {
    let web = server("web", 0).steps(&[HOLD]);
    let mut world = loaded(&[&web]);
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), world.canary("web")), (0, None));
    assert_eq!((world.up(&[&web.replicas(2).release("v3", GOOD)]), world.canary("web")), (0, None));
    assert_eq!((world.up(&[&web.release("v4", GOOD)]), world.running("web").as_str()), (0, ""));
}

#[test]
fn a_restart_a_scale_and_a_rollback_have_no_trial() {
    let web = server("web", 2).steps(&[HOLD]);
    let mut world = loaded(&[&web]);
    assert_eq!((world.slots(RolloutKind::Restart, &[], None), world.scale("web", 3)), (0, 0));
    assert!(world.state().trials.is_empty());
    assert_eq!((world.up(&[&web.release("v2", GOOD)]), world.promote(&[], false)), (5, 0));
    assert_eq!((world.rollback(None), world.state().trials.len()), (0, 0));
}

#[test]
fn monitor_0_turns_off_the_default_canary_but_not_stated_steps() {
    let web = server("web", 2).with(|spec| spec.update.monitor = Millis::ZERO);
    let mut world = loaded(&[&web]);
    assert_eq!((world.up(&[&web.release("v2", ERRS)]), world.canary("web")), (0, None));
    assert_eq!(world.up(&[&web.steps(&[HOLD]).release("v3", GOOD)]), 5);
}

#[test]
fn a_pause_keeps_a_worse_canary_withdrawn_and_resume_begins_a_new_trial() {
    let web = on_failure(&server("web", 3), FailureAction::Pause);
    let mut world = loaded(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", ERRS)]), 4);
    let first = world.state().trials[&name("web")].id.clone();
    world.inject(Fault::Reboot(Millis::seconds(1)));
    world.run_for(3000);
    let before = world.sent("web");
    world.run_for(3000);
    assert_eq!((world.split("web"), world.sent("web")[1]), (Some(Split::Withdrawn), before[1]));
    assert_eq!((world.promote(&[], true), world.steer(Steer::Resume)), (2, 4));
    assert_ne!(world.state().trials[&name("web")].id, first);
    assert_eq!((world.up(&[&web.release("v2", ERRS)]), slots(&world.runs("web", "v2"))), (4, vec![1, 1]));
    assert_eq!(world.steer(Steer::Abort), 6);
    world.come_to_rest();
    assert_eq!(world.running("web"), "1:v1 2:v1 3:v1");
}

#[test]
fn a_canary_that_turns_worse_while_paused_on_request_is_withdrawn_and_acted_on_at_resume() {
    let web = server("web", 2).steps(&[HOLD]);
    let mut world = deployed(&[&web]);
    assert_eq!((world.up(&[&web.release("v2", ERRS)]), world.steer(Steer::Pause)), (5, 5));
    world.load("web", 200);
    world.run_for(10_000);
    assert_eq!((world.wait(), world.split("web")), (5, Some(Split::Withdrawn)));
    assert_eq!(world.steer(Steer::Resume), 3);
}

#[test]
fn continue_drops_the_trial_and_ends_as_failed() {
    let web = on_failure(&server("web", 3).steps(&[HOLD, HOLD]), FailureAction::Continue);
    let mut world = loaded(&[&web]);
    world.begin(&[&web.release("v2", ERRS)]);
    run_until_running(&mut world, "web", "1:v2 2:v2 3:v2");
    assert_eq!((world.split("web"), world.wait()), (None, 4));
    assert_says(&world.summary(), "the canary of web is worse");
}

#[test]
fn another_services_failure_withdraws_a_canary_until_its_turn_to_go_back() {
    let (api, web) = (server("api", 2).steps(&[HOLD]), on_failure(&server("web", 1), FailureAction::Pause));
    let mut world = loaded(&[&api, &web]);
    assert_eq!(world.up(&[&api.release("v2", GOOD), &web.release("v2", Behaviour::dies_after(2000))]), 4);
    world.run_for(1000);
    assert_eq!((world.split("api"), world.sent("api")[1]), (Some(Split::Withdrawn), 0));
    assert_eq!((world.rollback(None), world.running("api").as_str()), (0, "1:v1 2:v1"));
}

#[test]
fn evidence_outlives_the_daemon_and_the_proxy_together() {
    let web = server("web", 2).steps(&[HOLD]);
    let mut world = loaded(&[&web]);
    assert_eq!(world.up(&[&web.release("v2", GOOD)]), 5);
    let steps = world.steps_stored();
    world.run_for(30_000);
    assert!(
        world.steps_stored() - steps <= 11,
        "evidence is stored every few seconds, not with every report"
    );
    let before = world.canary("web").unwrap().canary.requests;
    world.load("web", 0);
    world.inject(Fault::ProxyRestarts);
    world.inject(Fault::DaemonDies(Millis(100)));
    world.run_for(1000);
    let after = world.canary("web").unwrap();
    assert!(after.held && after.canary.requests >= before * 8 / 10, "{before}, then {after:?}");
}

#[test]
fn a_silent_proxy_holds_up_the_step_and_its_verdict_still_counts() {
    let web = server("web", 2);
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", ERRS)]);
    world.run_for(1000);
    world.inject(Fault::ProxyIsSilent(Millis::seconds(30)));
    world.load("web", 200);
    world.run_for(20_000);
    assert_eq!(world.waits("web"), ["waiting for the proxy's report"]);
    assert_eq!((world.wait(), slots(&world.runs("web", "v2"))), (3, vec![1]));
}

#[test]
fn success_waits_for_the_proxys_last_word() {
    let web = server("web", 4).with(|spec| spec.update.delay = Millis::seconds(6));
    let mut world = deployed(&[&web]);
    world.begin(&[&web.release("v2", ERRS)]);
    run_until_running(&mut world, "web", "1:v2 2:v1 3:v1 4:v1");
    world.inject(Fault::ProxyIsSilent(Millis::seconds(60)));
    world.load("web", 200);
    run_until_running(&mut world, "web", "1:v2 2:v2 3:v2 4:v2");
    assert_eq!(world.wait(), 3);
}

#[test]
fn the_summary_of_many_services_stays_short() {
    let file: Vec<_> = (0..12).map(|index| server(&format!("s{index}"), 1)).collect();
    let next: Vec<_> = file.iter().map(|service| service.release("v2", GOOD)).collect();
    let mut world = deployed(&file.iter().collect::<Vec<_>>());
    world.load("s7", 200);
    assert_eq!(world.up(&next.iter().collect::<Vec<_>>()), 0);
    assert_says(&world.summary(), "revision 2; s7: no harm seen");
    assert!(world.summary().ends_with("; 9 more: not enough evidence"), "{}", world.summary());
}
