//! The images that are asked for, and what is taken from them.

use model::Millis;
use model::spec::{Completion, Healthcheck};
use rollwright_compose::{PullPolicy, load};
use serde_json::{Value, json};

use crate::{Folder, StandIn};

fn checked_image() -> Value {
    let check = json!({"Test": ["CMD-SHELL", "probe"], "Interval": 2_000_000_000_u64, "Retries": 5});
    json!({"Healthcheck": check, "Shell": ["/bin/bash", "-c"], "StopSignal": "SIGQUIT"})
}

#[test]
fn an_images_ports_are_noted_but_make_no_server() {
    let image = json!({"ExposedPorts": {"8080/tcp": {}, "90": {}, "53/udp": {}}});
    let launch = Folder::service("").image(image).web().launch;
    assert_eq!(
        json!(launch.container().unwrap().image),
        json!({"name": "app", "id": "id of app", "exposed": [90, 8080]})
    );
    assert_eq!((launch.completion, launch.tcp_targets().count()), (Completion::Allowed, 0));
}

#[test]
fn a_healthcheck_is_laid_over_the_images_field_by_field() {
    let check = |written| Folder::service(written).image(checked_image()).web().launch.healthcheck.clone();
    let command = ["/bin/bash", "-c", "probe"].map(String::from).to_vec();
    let images = Healthcheck {
        command,
        interval: Millis(2_000),
        timeout: Millis(30_000),
        retries: 5,
        start_period: Millis::ZERO,
    };
    assert_eq!(check(""), Some(images.clone()));
    assert_eq!(
        check("healthcheck: {retries: 1, interval: 0s}"),
        Some(Healthcheck { retries: 1, ..images.clone() })
    );
    assert_eq!(
        check("healthcheck: {test: [CMD, own]}"),
        Some(Healthcheck { command: vec!["own".into()], ..images })
    );
    assert_eq!((check("healthcheck: {disable: true}"), check("healthcheck: {test: [NONE]}")), (None, None));

    let off =
        Folder::service("healthcheck: {interval: 1s}").image(json!({"Healthcheck": {"Test": ["NONE"]}}));
    assert_eq!(off.web().launch.healthcheck, None);
    Folder::service("healthcheck: {interval: 1s}").assert_warned("nothing is checked");
}

#[test]
fn the_files_stop_signal_wins_over_the_images() {
    let signal = |written| Folder::service(written).image(checked_image()).web().launch.stop_signal;
    assert_eq!((signal(""), signal("stop_signal: INT")), (3, 2));
    Folder::service("").image(json!({"StopSignal": "SIGNONE"})).assert_warned("SIGTERM is used");
}

#[test]
fn an_image_that_is_not_here_yet_still_lowers() {
    let folder = Folder::service("healthcheck: {interval: 1s}, volumes: [/data]");
    let mut inputs = StandIn { absent: true, ..StandIn::default() };
    let (spec, warnings) = load(&folder.options).unwrap().resolve(&mut inputs).unwrap();
    let container = spec.services.values().next().unwrap().launch.container().unwrap();
    assert_eq!((&container.image.id, container.mounts.len(), warnings.is_empty()), (&None, 1, true));
}

#[test]
fn pull_policies_are_read() {
    for (written, policy) in [
        ("", PullPolicy::Missing),
        ("pull_policy: if_not_present", PullPolicy::Missing),
        ("pull_policy: never", PullPolicy::Never),
        ("pull_policy: daily", PullPolicy::Every(Millis::seconds(86_400))),
        ("pull_policy: every_2h", PullPolicy::Every(Millis::seconds(7_200))),
        ("pull_policy: refresh, pull_refresh_after: 1m", PullPolicy::Every(Millis::seconds(60))),
    ] {
        assert_eq!(Folder::service(written).asked().1.requests[0].pull_policy, policy, "{written}");
    }
}

#[test]
fn a_build_becomes_the_arguments_of_docker_build() {
    let folder = Folder::new(
        "services: {Web: {platform: linux/arm64, build: {context: app, dockerfile: ci/File, target: prod, pull: true, \
         args: [A=1, FROM_ENV, UNSET], tags: [b], ulimits: {nofile: 9}, secrets: [token, {source: key, target: 'a,b'}]}}}\n\
         secrets: {token: {environment: TOKEN}, key: {file: key}}",
    );
    let folder = folder.variable("FROM_ENV", "2").variable("TOKEN", "hunter2");
    let request = folder.asked().1.requests.remove(0);
    let build = request.build.unwrap();
    assert_eq!(
        build.arguments.join(" ").replace(folder.path.to_str().unwrap(), "DIR"),
        "--tag shop-web --file DIR/app/ci/File --tag b --target prod --build-arg A=1 --build-arg FROM_ENV=2 --pull \
         --ulimit nofile=9:9 --platform linux/arm64 --secret id=token,env=TOKEN --secret \"id=a,b\",src=DIR/key DIR/app"
    );
    assert_eq!((request.name.as_str(), json!(build.environment)), ("shop-web", json!({"TOKEN": "hunter2"})));

    let inline =
        Folder::service("build: {dockerfile_inline: FROM a}").asked().1.requests.remove(0).build.unwrap();
    assert_eq!((inline.arguments[2..4].join(" "), inline.stdin), ("--file -".into(), Some("FROM a".into())));
}

#[test]
fn builds_come_first_and_serve_those_that_name_their_images() {
    let folder = Folder::new(
        "services: {a: {image: extra}, b: {build: {additional_contexts: {base: 'service:c'}}}, \
         c: {build: {tags: ['extra:latest']}}}",
    );
    let requests = folder.asked().1.requests;
    let asked: Vec<_> =
        requests.iter().map(|request| format!("{} {}", request.service, request.name)).collect();
    assert_eq!(asked, ["c shop-c", "b shop-b", "a shop-c"]);
    assert!(requests[1].build.as_ref().unwrap().arguments.contains(&"base=docker-image://shop-c".into()));
    assert_eq!(
        (requests[2].pull_policy, folder.container("a").image.name),
        (PullPolicy::Never, "extra".into())
    );
}

#[test]
fn no_image_is_asked_for_while_anything_is_wrong_or_for_processes() {
    for folder in
        [Folder::service("working_dir: a"), Folder::service("platform: --help"), Folder::process("", "")]
    {
        let mut inputs = StandIn::default();
        drop(load(&folder.options).unwrap().resolve(&mut inputs));
        assert_eq!(inputs.requests, []);
    }
    Folder::new("services: {web: {image: 'app:${TAG:-}'}}").assert_refused("is not an image's name");
}

#[test]
fn an_images_failure_points_at_its_line() {
    let folder =
        Folder::new("services:\n  a:\n    image: app:$TAG\n  b:\n    build: .\n").variable("TAG", "hunter2");
    let mut inputs = StandIn { failure: Some("cannot pull app:hunter2".into()), ..StandIn::default() };
    let refusal = load(&folder.options).unwrap().resolve(&mut inputs).unwrap_err();
    assert_eq!(refusal.iter().map(|one| one.line).collect::<Vec<_>>(), [Some(3), Some(5)]);
    assert_eq!(refusal.iter().next().unwrap().message, "cannot pull app:$TAG");
}

#[test]
fn an_images_healthcheck_makes_no_server_but_the_files_does() {
    let completion = |written| Folder::service(written).image(checked_image()).web().launch.completion;
    assert_eq!(
        (completion(""), completion("healthcheck: {retries: 1}")),
        (Completion::Allowed, Completion::Never)
    );
}
