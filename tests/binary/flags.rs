//! The flags that every verb takes, and how the file, its variables and the daemon are found.

use model::api::{StackStatus, StackSummary};
use serde_json::Value;

use crate::harness::{Outcome, Running, Sandbox, Service};

/// With no data folder named in the environment.
fn run_bare(sandbox: &Sandbox, line: &str) -> Outcome {
    let words: Vec<_> = line.split(' ').collect();
    Running::start(sandbox.command(&words).env_remove("ROLLWRIGHT_DATA_DIR")).finish()
}

#[test]
fn common_flags_go_before_or_after_the_verb() {
    let sandbox = Sandbox::new();
    sandbox.define([Service::web("v1"), Service::worker("extra", "v1").set("profiles", ["more"])]);
    std::fs::rename(sandbox.project.join("compose.yaml"), sandbox.project.join("base.yaml")).unwrap();
    sandbox.write("over.yaml", "services:\n  web:\n    environment:\n      APP_VERSION: ${RELEASE}\n");
    sandbox.write("release.env", "RELEASE=v2\n");
    let (first, rest) = ("-f base.yaml -p site --data-dir ../data", "-f over.yaml --env-file release.env");
    let flags = format!("{first} {rest} --profile more --format json");

    let status: StackStatus = run_bare(&sandbox, &format!("{flags} up")).exits(0).json();
    assert_eq!(status.stack.as_str(), "site");
    sandbox.settles_on(&["extra.1=v1", "web.1=v2"]);
    for line in [format!("plan --exit-code {flags}"), format!("{first} plan {rest} --exit-code")] {
        run_bare(&sandbox, &line).exits(0);
    }
    run_bare(&sandbox, &format!("{first} plan --exit-code")).exits(10);
    for verb in ["status", "ps", "history", "events", "logs", "wait", "scale web=1"] {
        run_bare(&sandbox, &format!("-p site --data-dir ../data {verb}")).exits(0);
        run_bare(&sandbox, &format!("{verb} -p site --data-dir ../data")).exits(0);
    }
}

#[test]
fn the_env_file_beside_the_compose_file_is_read_and_the_shell_wins() {
    let sandbox = Sandbox::new();
    sandbox.write(".env", "# The release to run\nMAJOR=7\nRELEASE=\"v${MAJOR}\"\n");
    let web = Service::web("unused").set("environment.APP_VERSION", "${RELEASE}-${FLAVOUR:-plain}");
    sandbox.up([web]).exits(0);
    assert_eq!(sandbox.get("/"), "v7-plain");

    let mut config = sandbox.command(&["config", "--format=json"]);
    let config =
        Running::start(config.env("RELEASE", "v8").current_dir(sandbox.project.join("web"))).finish();
    assert_eq!(config.exits(0).json::<Value>()["services"]["web"]["environment"]["APP_VERSION"], "v8-plain");
}

#[test]
fn the_default_data_folder_is_in_the_xdg_state_folder() {
    let sandbox = Sandbox::new();
    for (variable, folder) in [("", ".local/state/rollwright"), ("state", "state/rollwright")] {
        let state = if variable.is_empty() { "".into() } else { sandbox.home().join(variable) };
        for verb in ["start", "stop"] {
            let mut command = sandbox.command(&["daemon", verb]);
            Running::start(command.env_remove("ROLLWRIGHT_DATA_DIR").env("XDG_STATE_HOME", &state))
                .finish()
                .exits(0);
        }
        assert!(ipc::DataDir::new(&sandbox.home().join(folder)).unwrap().manager_store().exists());
    }
}

#[test]
fn server_names_a_daemon_and_never_starts_one() {
    let sandbox = Sandbox::new();
    sandbox.define([Service::web("v1")]);
    let server = "--server unix://../data/run/api.sock";
    run_bare(&sandbox, &format!("up {server}")).exits(1).says("no daemon");
    assert_eq!(sandbox.processes(), [0; 0]);
    sandbox.run("daemon start").exits(0);
    run_bare(&sandbox, &format!("up {server}")).exits(0);
    let stacks: Vec<StackSummary> = sandbox.run("ls --format json").exits(0).json();
    assert_eq!((stacks.len(), sandbox.get("/").as_str()), (1, "v1"));
}

#[test]
fn flags_that_compose_users_pass_are_accepted_and_up_still_waits() {
    let sandbox = Sandbox::running([Service::web("v1")]);
    sandbox.define([Service::web("v2").app("EXIT", 7)]);
    for flags in ["-d", "--wait", "-d --build --pull always"] {
        sandbox.run(&format!("up {flags}")).exits(3);
    }
}
