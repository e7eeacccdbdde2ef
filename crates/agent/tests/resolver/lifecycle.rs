use model::Millis;
use model::spec::{Completion, Healthcheck, ReadyCheck};

use super::*;

const STOP: Option<Operation> = Some(Operation::Stop { signal: 15, grace: Millis(10_000) });
const REPLACED: EndCause = EndCause::Stopped(StopReason::Replaced);

fn drain(until: u64) -> Option<Operation> {
    Some(Operation::Drain { until: Timestamp(until) })
}

#[test]
fn a_lower_generation_is_refused_and_an_equal_one_is_taken() {
    let mut scene = Scene::running(&web());
    let at = |generation| Assignment { generation: Generation(generation), ..scene.assignment([]) };
    let (stale, equal, before) = (at(0), at(1), scene.record.clone());
    assert!(scene.record.assign(stale).is_err());
    assert_eq!(scene.record, before);
    scene.apply(equal);
    assert_eq!(scene.operation(1), drain(5000));
}

#[test]
fn start_first_keeps_the_old_instance_until_its_pin_leaves() {
    let mut scene = Scene::running(&web());
    scene.assign([pin(2, &web()), pin(1, &web())]);
    scene.bring_up(2);
    assert!(scene.instance(1).ready && scene.instance(2).ready);
    scene.assign([pin(2, &web())]);
    assert_eq!((scene.instance(1).ready, scene.operation(1)), (false, drain(30_000)));
    scene.see(1, Observation::Drained);
    assert_eq!(scene.operation(1), STOP);
    scene.exit(1, 143);
    assert_eq!((scene.cause(1), scene.live(), scene.record.launches().len()), (REPLACED, vec![2], 1));
}

#[test]
fn stop_first_waits_for_a_confirmed_end_however_long_it_takes() {
    let mut scene = Scene::running(&web());
    scene.assign([exclusive(2, &web())]);
    scene.see(1, Observation::Drained);
    scene.at(86_400_000);
    assert_eq!((scene.state(2), scene.live(), scene.wake_up), (PinState::Held, vec![1], None));
    scene.exit(1, 0);
    assert_eq!((scene.state(2), scene.live()), (PinState::Active, vec![2]));
}

#[test]
fn the_drain_is_short_only_for_the_last_ready_instance_of_a_silent_file() {
    for (serving, set, until) in [(false, None, 5000), (true, None, 30_000), (false, Some(Millis(70)), 70)] {
        let mut scene = Scene::running(&web());
        scene.context.service_is_serving = serving;
        scene.apply(Assignment { drain: set, ..scene.assignment([]) });
        assert_eq!(scene.operation(1), drain(until));
    }
}

#[test]
fn an_instance_stops_with_its_own_signal_and_grace() {
    let mut scene = Scene::running(&Launch { stop_signal: 2, stop_grace: Millis(90_000), ..worker() });
    scene.assign([exclusive(2, &worker())]);
    assert_eq!(scene.operation(1), Some(Operation::Stop { signal: 2, grace: Millis(90_000) }));
}

#[test]
fn an_instance_that_never_served_skips_what_it_does_not_need() {
    let mut scene = Scene::empty(1);
    scene.assign([pin(1, &web())]);
    scene.assign([pin(2, &web())]);
    assert_eq!(scene.cause(1), REPLACED);

    scene.see(2, Observation::Prepared { ports: Default::default() });
    scene.assign([exclusive(3, &web())]);
    assert_eq!((scene.operation(2), scene.state(3)), (STOP, PinState::Held));
    scene.see(2, Observation::Lost);
    assert_eq!(scene.cause(2), REPLACED);

    scene.start(3);
    scene.assign([]);
    scene.see(3, Observation::Ready);
    assert_eq!((scene.operation(3), scene.instance(3).ready), (STOP, false));
}

#[test]
fn an_exit_is_its_own_only_if_it_came_before_the_decision_to_stop() {
    for (at, cause) in [(99, EndCause::Exited(Exit::Code(3))), (100, REPLACED)] {
        let mut scene = Scene::running(&web());
        scene.at(100);
        scene.assign([]);
        scene.see(1, Observation::Exited { exit: Exit::Code(3), at: Timestamp(at) });
        assert_eq!((scene.cause(1), scene.record.is_vacant()), (cause, true));
    }
}

#[test]
fn a_new_revision_label_restarts_nothing() {
    let mut scene = Scene::running(&web());
    let mut relabelled = pin(1, &web());
    relabelled.pin.revision = RevisionNumber(9);
    scene.assign([relabelled]);
    assert_eq!(
        (scene.live(), scene.instance(1).revision, scene.instance(1).ready),
        (vec![1], RevisionNumber(9), true)
    );
}

#[test]
fn a_completed_pin_starts_nothing() {
    let (mut scene, mut done) = (Scene::empty(1), pin(1, &worker()));
    done.pin.completed = true;
    scene.assign([done]);
    assert_eq!((scene.state(1), scene.live()), (PinState::Completed, vec![]));
}

#[test]
fn a_pin_that_returns_waits_for_its_last_instance() {
    let mut scene = Scene::running(&web());
    scene.assign([]);
    scene.assign([pin(1, &web())]);
    assert_eq!((scene.live(), scene.operation(1)), (vec![1], drain(5000)));
    scene.exit(1, 0);
    assert_eq!((scene.live(), scene.instance(2).attempt), (vec![2], 2));
}

#[test]
fn readiness_follows_the_launch() {
    let job = Launch { completion: Completion::Required, ..web() };
    for (launch, ready, operation) in
        [(worker(), true, None), (web(), false, Some(Operation::Watch)), (job, false, None)]
    {
        let mut scene = Scene::empty(1);
        scene.assign([pin(1, &launch)]);
        scene.start(1);
        assert_eq!((scene.instance(1).ready, scene.operation(1)), (ready, operation));
    }
    assert_eq!(Scene::running(&web()).operation(1), None);
}

#[test]
fn a_ready_check_takes_traffic_away_and_back_but_stops_nothing() {
    let mut scene = Scene::running(&Launch { ready: Some(ReadyCheck { port: 80, http: None }), ..web() });
    scene.at(50);
    scene.see(1, Observation::NotReady { output: "refused".into() });
    assert_eq!((scene.instance(1).ready, scene.operation(1)), (false, Some(Operation::Watch)));
    scene.at(90);
    scene.see(1, Observation::Ready);
    let instance = scene.instance(1);
    assert_eq!(
        (instance.ready, instance.ready_at, instance.unhealthy_at),
        (true, Some(Timestamp(0)), Some(Timestamp(50)))
    );
}

#[test]
fn an_unhealthy_instance_is_drained_and_stopped_before_its_restart() {
    let second = Millis(1000);
    let check = Healthcheck {
        command: vec!["t".into()],
        interval: second,
        timeout: second,
        retries: 1,
        start_period: second,
    };
    let mut scene = Scene::running(&Launch { healthcheck: Some(check), ..web() });
    scene.see(1, Observation::Unhealthy { output: "sick".into() });
    scene.see(1, Observation::Ready);
    assert_eq!((scene.instance(1).ready, scene.operation(1)), (false, drain(5000)));
    scene.see(1, Observation::Drained);
    scene.at(9000);
    assert_eq!(scene.live(), [1]);
    scene.exit(1, 0);
    assert_eq!(
        (scene.cause(1), scene.instance(1).probe_output.as_deref()),
        (EndCause::Unhealthy, Some("sick"))
    );
    assert_eq!(scene.wake_up, Some(Timestamp(9100)));
}

#[test]
fn an_adopted_process_is_drained_before_anything_starts_and_keeps_its_number() {
    let mut scene = Scene::empty(1);
    scene.record.adopt(7, Stray { pid: 4242, started_at: Timestamp(0), container_id: None });
    scene.assign([pin(1, &web())]);
    assert_eq!((scene.state(1), scene.operation(7)), (PinState::Held, drain(5000)));
    scene.see(7, Observation::Drained);
    assert_eq!(scene.operation(7), STOP);
    scene.exit(7, 0);
    assert_eq!(scene.live(), [8]);
}

#[test]
fn history_is_bounded_but_keeps_each_pins_latest_instance() {
    let mut scene = Scene::running(&worker());
    scene.exit(1, 0);
    scene.assign([pin(2, &worker()), pin(1, &worker())]);
    for number in 2..12 {
        scene.see(number, Observation::CouldNotStart("no".into()));
        scene.at(scene.wake_up.unwrap().0);
    }
    let kept: Vec<_> =
        scene.record.instances().map(|i| (i.number, i.end.as_ref().map(|end| end.sequence))).collect();
    assert_eq!(kept, [(1, Some(1)), (8, Some(8)), (9, Some(9)), (10, Some(10)), (11, Some(11)), (12, None)]);
}
