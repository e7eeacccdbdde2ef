use model::Millis;
use model::activity::{Activity, Hindrance};
use model::node::{Need, Prerequisites};
use model::policy::RestartCondition;
use model::spec::Completion;
use rollwright_agent::resolver::Comebacks;

use super::*;

fn never_restarted(completion: Completion) -> Launch {
    let mut launch = Launch { completion, ..worker() };
    launch.restart.condition = RestartCondition::None;
    launch
}

#[test]
fn what_a_shutdown_did_while_no_daemon_ran_is_a_loss_and_anything_else_is_the_instance_s_own() {
    for (completion, code, returns) in [
        (Completion::Never, 0, true),
        (Completion::Allowed, 0, true),
        (Completion::Never, 137, true),
        (Completion::Required, 143, true),
        (Completion::Required, 0, false),
        (Completion::Never, 1, false),
    ] {
        let mut scene = Scene::running(&never_restarted(completion));
        scene.record.note_outage(Timestamp(0));
        scene.exit(1, code);
        assert_eq!((scene.cause(1) == EndCause::Lost, scene.live() == [2]), (returns, returns), "{code}");
    }
}

#[test]
fn an_instance_that_outlived_the_outage_answers_for_its_exit_again() {
    let mut scene = Scene::running(&never_restarted(Completion::Never));
    scene.record.note_outage(Timestamp(0));
    scene.at(1);
    scene.exit(1, 143);
    assert_eq!(scene.state(1), PinState::GaveUp);
}

#[test]
fn a_server_that_the_last_daemon_saw_being_shut_down_returns_and_one_that_crashed_does_not() {
    for (code, returns) in [(0, true), (143, true), (1, false)] {
        let mut scene = Scene::running(&never_restarted(Completion::Never));
        scene.exit(1, code);
        assert_eq!(scene.state(1), PinState::GaveUp);
        scene.record.note_outage(Timestamp(5));
        scene.at(5);
        assert_eq!(scene.live() == [2], returns, "{code}");
    }
}

#[test]
fn an_engine_that_stays_away_holds_dependents_up_only_until_the_deadline() {
    let mut db = Scene::running(&worker());
    let patience = Prerequisites { patience: Millis(100), ..Prerequisites::default() }.into();
    db.apply(Assignment { prerequisites: patience, ..db.assignment([pin(1, &worker())]) });
    let mut dependent = Scene::empty(2);
    let services = [(db.record.key().slot.service.clone(), Need::Ready)].into();
    let prerequisites = Prerequisites { services, ..Prerequisites::default() }.into();
    dependent.apply(Assignment { prerequisites, ..dependent.assignment([]) });
    let is_awaited = |db: &Scene| Comebacks::of([&db.record]).awaited_by(&dependent.record).is_some();

    db.record.note_outage(Timestamp(10));
    assert_eq!(db.record.await_engine(Timestamp(10)), Some(Timestamp(110)));
    let report = db.record.report();
    assert_eq!((report.activity, report.instances[0].ready), (Activity::Waiting(Hindrance::Engine), false));
    assert!(is_awaited(&db));
    assert_eq!((db.record.await_engine(Timestamp(110)), is_awaited(&db)), (None, false));
}
