use model::api::Action;
use model::policy::Order::{StartFirst, StopFirst};

use super::*;

#[test]
fn a_plan_gives_each_service_its_order_and_the_reason() {
    let db = server("db", 1).launch(|launch| launch.data = true);
    let file = [&db, &worker("mail", 1), &server("single", 1).stop_first(), &server("web", 1)];
    let plan = World::default().plan(&file);
    let orders: Vec<_> =
        plan.services.iter().map(|service| (service.order, service.order_reason.as_str())).collect();
    let expected = [
        (StopFirst, "it keeps data"),
        (StopFirst, "it has no TCP port"),
        (StopFirst, "the file says so"),
        (StartFirst, "it has a TCP port and keeps no data"),
    ];
    assert_eq!(orders, expected);
    assert!(plan.services.iter().all(|service| service.action == Action::Create && !service.canary));
    assert_eq!(plan.services[3].ready_by, "GET /health on port 80");
}

#[test]
fn a_plan_lists_what_changes_in_order_and_names_variables_without_their_values() {
    let (app, db, mail) = (server("app", 3).after("db"), server("db", 1), worker("mail", 1));
    let mut world = deployed(&[&app, &db, &mail]);
    let app = app
        .release("v2", GOOD)
        .launch(|launch| launch.environment.extend([("KEY".into(), "hunter2".into())]));
    let plan = world.plan(&[&app, &db.replicas(2), &mail.no_canary()]);
    let lines: Vec<_> = plan
        .services
        .iter()
        .map(|s| format!("{} {:?}: {}", s.name, s.action, s.reasons.join("; ")))
        .collect();
    let expected = [
        "db Scale: replicas: 1 to 2",
        "app Replace: command changed; environment: KEY added",
        "mail Configure: canary changed",
    ];
    assert_eq!(lines, expected);
    let app = &plan.services[1];
    assert_eq!((app.slots_to_replace, app.canary, &app.after[..]), (3, true, &[name("db")][..]));
    assert!(plan.changes && !format!("{plan:?}").contains("hunter2"));
}

#[test]
fn a_plan_for_an_unchanged_file_changes_nothing() {
    let web = server("web", 2);
    let plan = deployed(&[&web]).plan(&[&web]);
    assert_eq!((plan.changes, plan.services[0].action), (false, Action::Keep));
}

#[test]
fn a_plan_names_each_promise_that_cannot_hold() {
    let db =
        server("db", 1).launch(|launch| launch.data = true).with(|spec| spec.keep_on_rollback = Some(true));
    let warnings = deployed(&[&db]).plan(&[&db.release("v2", GOOD)]).warnings;
    let expected = [
        "db: it has no bundle, so a rollback restores its settings but not its files",
        "db: a rollback does not undo changes to its data",
        "db: keep_on_rollback leaves it on the new revision if another service fails, as the file says so",
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn a_plan_shows_the_failure_action_that_would_really_be_taken() {
    let web = server("web", 1);
    let mut world = deployed(&[&web]);
    assert_eq!(
        world.begin(&[&web.release("v2", GOOD)]).plan.services[0].failure_action,
        FailureAction::Rollback
    );
    assert_eq!(world.plan(&[&web]).services[0].failure_action, FailureAction::Pause);
}
