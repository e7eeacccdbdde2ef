//! From a project to a spec.

use std::path::PathBuf;

use model::Millis;
use model::policy::{FailureAction, Order, RestartCondition, RestartPolicy, UpdatePolicy};
use model::port::AppProtocol;
use model::spec::{Completion, Condition, Driver, Healthcheck, Launch, ProcessSpec, ReadyCheck, ServiceSpec};
use rollwright_compose::load;

use crate::{Folder, StandIn};

fn process(service: &ServiceSpec) -> ProcessSpec {
    let Driver::Process(process) = &service.launch.driver else { panic!("not a process") };
    process.clone()
}

#[test]
fn a_bare_process_gets_every_default() {
    let folder = Folder::process("", "");
    let driver = Driver::Process(ProcessSpec {
        files: Vec::new(),
        command: vec!["app".into()],
        bundle: None,
        working_dir: folder.path.clone(),
    });
    let expected = ServiceSpec {
        rollback: UpdatePolicy { failure_action: FailureAction::Pause, ..UpdatePolicy::default() },
        ..ServiceSpec::new(Launch { completion: Completion::Allowed, ..Launch::new(driver) })
    };
    assert_eq!((folder.web(), folder.warnings()), (expected, vec![]));
    assert_eq!(folder.resolve().unwrap().0.stop_first_parallelism, 1);
}

#[test]
fn every_setting_reaches_the_spec() {
    let folder = Folder::new(
        "\
x-rollwright: {stop_first_parallelism: '${N:-0}'}
services:
  web:
    entrypoint: python3 -u
    command: app.py --port $$PORT 'two words'
    environment: [A=1, UNSET]
    ports: ['53:53/udp', {target: 80, published: 8000-8010, app_protocol: grpc}]
    expose: [90-91, 90/tcp]
    stop_signal: quit
    stop_grace_period: 1m30s
    deploy:
      update_config: {parallelism: 0, delay: 1s, monitor: 0s, max_failure_ratio: 0.3, failure_action: continue, order: stop-first}
      rollback_config: {parallelism: 2}
    x-rollwright:
      {driver: process, data: true, ready: {http: '/up?a=%20', port: 91}, ready_deadline: 1s, deadline: 2s, drain: 0s,
       max_attempts: 2, max_failed_slots: 3, keep_on_rollback: false, canary: false}
",
    );
    let (web, launch) = (folder.web(), folder.web().launch);
    assert_eq!(process(&web).command, ["python3", "-u", "app.py", "--port", "$PORT", "two words"]);
    assert_eq!(launch.environment, [("A".into(), "1".into())].into());
    assert_eq!(launch.tcp_targets().collect::<Vec<_>>(), [80, 90, 91]);
    assert_eq!((launch.ports[1].host_port(), launch.ports[1].app_protocol), (None, Some(AppProtocol::H2c)));
    assert_eq!(launch.ready, Some(ReadyCheck { port: 91, http: Some("/up?a=%20".into()) }));
    assert_eq!((launch.stop_signal, launch.stop_grace, launch.data), (3, Millis(90_000), true));
    let update = UpdatePolicy {
        parallelism: 0,
        delay: Millis(1_000),
        monitor: Millis::ZERO,
        max_failure_ratio: 0.3,
        failure_action: FailureAction::Continue,
        order: Some(Order::StopFirst),
    };
    assert_eq!(web.update, update);
    assert_eq!(
        web.rollback,
        UpdatePolicy { parallelism: 2, failure_action: FailureAction::Pause, ..UpdatePolicy::default() }
    );
    assert_eq!(
        (web.ready_deadline, web.deadline, web.drain),
        (Millis(1_000), Some(Millis(2_000)), Some(Millis::ZERO))
    );
    assert_eq!(
        (web.max_attempts, web.max_failed_slots, web.keep_on_rollback, web.canary.is_some()),
        (2, Some(3), Some(false), false)
    );
    assert_eq!((folder.resolve().unwrap().0.stop_first_parallelism, folder.warnings()), (0, vec![]));
}

#[test]
fn restart_policy_wins_over_restart() {
    for (settings, condition, max_attempts, delay) in [
        ("restart: no", RestartCondition::None, 0, None),
        ("restart: unless-stopped", RestartCondition::Any, 0, None),
        ("restart: 'on-failure:3'", RestartCondition::OnFailure, 3, None),
        (
            "restart: no, deploy: {restart_policy: {max_attempts: 2, delay: 0s}}",
            RestartCondition::Any,
            2,
            Some(Millis::ZERO),
        ),
    ] {
        let expected = RestartPolicy { condition, max_attempts, delay, window: None };
        assert_eq!(Folder::process(settings, "").web().launch.restart, expected, "{settings}");
    }
}

#[test]
fn a_healthcheck_has_dockers_defaults_and_can_lengthen_the_deadline() {
    let web = Folder::process("healthcheck: {test: 'curl :$$PORT', start_period: 2m}", "").web();
    let command = ["/bin/sh", "-c", "curl :$PORT"].map(String::from).to_vec();
    let (interval, timeout, start_period) = (Millis(30_000), Millis(30_000), Millis(120_000));
    assert_eq!(
        web.launch.healthcheck,
        Some(Healthcheck { command, interval, timeout, retries: 3, start_period })
    );
    assert_eq!(web.ready_deadline, Millis(360_000));
    for off in ["healthcheck: {test: [NONE]}", "healthcheck: {test: a, disable: true}"] {
        assert_eq!(Folder::process(off, "").web().launch.healthcheck, None);
    }
}

#[test]
fn what_exit_zero_means_follows_from_the_service() {
    for (settings, own, completion) in [
        ("expose: [80]", "", Completion::Never),
        ("healthcheck: {test: a}", "", Completion::Never),
        ("restart: always", "", Completion::Never),
        ("restart: no", "", Completion::Allowed),
        ("expose: [80]", "job: true", Completion::Required),
        ("deploy: {mode: global-job}", "", Completion::Required),
    ] {
        assert_eq!(Folder::process(settings, own).web().launch.completion, completion, "{settings}");
    }
}

#[test]
fn a_service_that_is_waited_on_must_complete_and_an_inactive_optional_one_is_dropped() {
    let depends_on = "depends_on: {migrate: {condition: service_completed_successfully}, debug: {condition: service_started, required: false}}";
    let others = "services: {migrate: {command: m, restart: always, x-rollwright: {driver: process}}, debug: {image: a, profiles: [dev]}}";
    let folder = Folder::process(depends_on, "").file("compose.override.yaml", others);
    assert_eq!(
        folder.web().depends_on,
        [("migrate".parse().unwrap(), Condition::ServiceCompletedSuccessfully)].into()
    );
    let migrate = folder.spec("migrate").launch;
    assert_eq!(
        (migrate.completion, migrate.restart.condition),
        (Completion::Required, RestartCondition::OnFailure)
    );
}

#[test]
fn a_bundle_is_relative_to_its_own_file_and_packed_once() {
    let mut folder = Folder::process("working_dir: ./src/../bin", "").file("deploy/app/bin/run", "");
    let later = "services: {web: {x-rollwright: {bundle: app}}, other: {command: a, x-rollwright: {driver: process, bundle: ./app}}}";
    folder = folder.file("deploy/later.yaml", later);
    folder.options.files = vec!["compose.yaml".into(), "deploy/later.yaml".into()];
    let web = process(&folder.web());
    assert_eq!((web.bundle, web.working_dir), (Some([7; 32].into()), PathBuf::from("bin")));

    let mut inputs = StandIn { failure: Some("it is too large".into()), ..StandIn::default() };
    let refusal = load(&folder.options).unwrap().resolve(&mut inputs);
    assert!(refusal.unwrap_err().render(false).contains("it is too large\n --> deploy/later.yaml:1:41"));
    assert_eq!(inputs.packed, [folder.path.join("deploy/app")]);
}

#[test]
fn what_cannot_work_is_refused_with_the_reason() {
    for (settings, own, cause) in [
        ("ports: ['53:53/udp'], deploy: {update_config: {order: start-first}}", "", "can hold UDP port 53"),
        ("ports: [{target: 80, mode: host}], scale: 2", "", "more than one replica is impossible"),
        ("ports: ['80:80', '127.0.0.1:80:81']", "", "`80` is already published by the service `web`"),
        ("ports: ['53:53/udp', '53:53']", "", "both TCP and UDP on the same host port"),
        ("ports: ['80:80/sctp']", "", "`protocol` cannot be `sctp`"),
        ("ports: [{target: 70000}]", "", "from 1 to 65535"),
        ("environment: {A: \"a\\0b\"}", "", "NUL byte"),
        ("entrypoint: [\"a\\0\"]", "", "NUL byte"),
        ("entrypoint: ['']", "", "needs a command"),
        ("deploy: {replicas: 50001}", "", "from 0 to 50000"),
        ("deploy: {replicas: -1}", "", "not negative"),
        ("deploy: {update_config: {delay: -1s}}", "", "`delay` cannot be `-1s`"),
        ("deploy: {update_config: {max_failure_ratio: 1.5}}", "", "from 0 to 1"),
        ("deploy: {update_config: {failure_action: rolback}}", "", "did you mean `rollback`?"),
        ("stop_grace_period: 9000h", "", "365 days"),
        ("healthcheck: {interval: 1s}", "", "has no command"),
        ("user: nobody", "", "`user` cannot be honoured"),
        ("volumes: [/data]", "", "x-rollwright.data"),
        ("working_dir: a/../..", "bundle: .", "must stay inside the bundle"),
        ("working_dir: none", "", "there is no folder"),
        ("", "bundle: none", "does not exist"),
        ("", "bundle: compose.yaml", "is not a folder"),
        ("", "ready: {tcp: true}", "no port to check"),
        ("ports: ['8080:80']", "ready: {tcp: true, port: 8080}", "not a TCP target"),
        ("expose: [80]", "ready: {http: \"/a\\r\\nHost: b\"}", "not a path"),
        ("expose: [80]", "ready: {http: /, tcp: true}", "exactly one check"),
        ("", "max_attempts: 0", "from 1 to"),
        ("", "x-note: a", "unknown key"),
    ] {
        Folder::process(settings, own).assert_refused(cause);
    }
}

#[test]
fn what_is_ignored_is_warned_about_once() {
    for (settings, warning) in [
        ("entrypoint: 'serve ${PORT}'", "write `$$PORT`"),
        ("entrypoint: [serve, '${PORT_80:-80}']", "write `$$PORT_80`"),
        ("entrypoint: a && b", "the rest is ignored"),
        ("mem_limit: 1g, read_only: false, network_mode: host", "`mem_limit` is ignored"),
        ("ports: [{target: 80, app_protocol: gopher}]", "`gopher` is unknown"),
        ("expose: [80], environment: {PORT: 80}", "its own `PORT`"),
        ("environment: {A: '{{.Task.Slot}}'}", "Swarm templates"),
        ("x-rolwright: {}", "is ignored here"),
    ] {
        let warnings = Folder::process(settings, "").warnings();
        assert!(warnings.len() == 1 && warnings[0].contains(warning), "{settings}: {warnings:#?}");
    }
}
