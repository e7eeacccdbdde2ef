//! Finding files, and joining them.

use rollwright_compose::{load, project_name};
use serde_json::json;

use crate::Folder;

#[test]
fn the_file_its_override_and_its_env_are_found_from_a_folder_below() {
    let folder = Folder::service("user: $A$B").file(".env", "A=1\nB=1").variable("B", "2");
    let mut folder =
        folder.file("compose.override.yaml", "services: {web: {tty: true}}").file("src/main.c", "");
    folder.options.working_dir.push("src");
    assert_eq!((&folder.web_json()["user"], &folder.web_json()["tty"]), (&json!("12"), &json!(true)));
    folder.options.files = vec!["../compose.yaml".into()];
    assert_eq!(folder.web_json().get("tty"), None);
}

#[test]
fn an_env_file_can_choose_the_files_and_replace_the_default_one() {
    let folder =
        Folder::service("user: a$A").file(".env", "A=1").file("more.yml", "services: {web: {tty: true}}");
    let mut folder = folder.file("other.env", "COMPOSE_FILE=compose.yaml:more.yml");
    folder.options.env_files = vec!["other.env".into()];
    assert_eq!((&folder.web_json()["user"], &folder.web_json()["tty"]), (&json!("a"), &json!(true)));
}

#[test]
fn the_name_comes_from_the_flag_the_environment_the_file_or_the_folder() {
    let name = |folder: &Folder| {
        assert_eq!(&project_name(&folder.options).unwrap(), load(&folder.options).unwrap().name());
        project_name(&folder.options).unwrap().to_string()
    };
    assert_eq!(name(&Folder::service("")), "shop");
    let folder = Folder::new("name: ${N:-My App}\nservices: {}");
    assert_eq!(name(&folder), "myapp");
    let mut folder = folder.file(".env", "COMPOSE_PROJECT_NAME=from-env");
    assert_eq!(name(&folder), "from-env");
    folder.options.project_name = Some("flag".into());
    assert_eq!(name(&folder), "flag");
}

#[test]
fn the_name_is_found_in_a_broken_file_but_never_guessed() {
    let name = |text: &str| project_name(&Folder::new(text).options).ok().map(|name| name.to_string());
    assert_eq!(name("services: [\n  name: inner\nname: outer # note\n").as_deref(), Some("outer"));
    assert_eq!(name("services: {web: {image: '${A:?}', nonsense: [}}").as_deref(), Some("shop"));
    assert_eq!(name("{name: hidden, services: ["), None);
    assert_eq!(name("name:\n  hidden\nservices: ["), None);
}

#[test]
fn a_later_file_adds_replaces_and_resets() {
    let folder = Folder::service(
        "command: a b, environment: [A=1, B=1, C=1], expose: [1], dns: a, user: u, volumes: ['/a:/m'], logging: {driver: a, options: {a: 1}}",
    );
    let later = "services: {web: {command: [c], environment: {B: 2, C: !reset null}, expose: [1, 2], dns: !override [b], \
                 user: !reset null, volumes: ['/b:/m'], logging: {driver: b}}}";
    let expected = json!({
        "image": "app", "command": ["c"], "entrypoint": null, "environment": {"A": "1", "B": "2"}, "expose": ["1", "2"],
        "dns": ["b"], "volumes": [{"type": "bind", "source": "/b", "target": "/m", "bind": {}}],
        "logging": {"driver": "b"}, "networks": {"default": null},
    });
    assert_eq!(folder.file("compose.override.yaml", later).web_json(), expected);
}

#[test]
fn extends_keeps_paths_relative_to_the_file_that_has_them() {
    let folder = Folder::new(
        "services: {web: {extends: {file: base/b.yml, service: b}, environment: {A: !reset null}}}",
    )
    .file("base/b.yml", "services: {b: {extends: c, env_file: e}, c: {build: ., environment: {A: 1, B: 1}}}")
    .file("base/e", "C=1");
    assert_eq!(folder.web_json()["environment"], json!({"B": "1", "C": "1"}));
    assert_eq!(folder.web_json()["build"]["context"], json!(folder.path.join("base")));
}

#[test]
fn an_included_project_has_its_own_folder_and_variables() {
    let folder = Folder::new(
        "include: [db/compose.yaml]\nservices: {web: {image: app, depends_on: [db]}, db: {tty: true}}",
    )
    .file("db/compose.yaml", "name: other\nservices: {db: {build: {target: $T}, environment: [T]}}")
    .file("db/.env", "T=inner");
    let (project, context) = (folder.json(), folder.path.join("db"));
    let db = &project["services"]["db"];
    assert_eq!(db["build"], json!({"context": context, "dockerfile": "Dockerfile", "target": "inner"}));
    assert_eq!(
        [&project["name"], &db["environment"]["T"], &db["tty"]],
        [&json!("shop"), &json!("inner"), &json!(true)]
    );
}

#[test]
fn cycles_of_files_and_services_are_refused() {
    Folder::new("include: [b.yml]")
        .file("b.yml", "include: [compose.yaml]")
        .assert_refused("b.yml:1:11: this file ends up including itself");
    Folder::service("extends: web").assert_refused("ends up extending itself");
    Folder::service("extends: {file: compose.yaml, service: web}").assert_refused("ends up extending itself");
    Folder::new("services: {a: {image: a, depends_on: [b]}, b: {image: b, links: [a]}}")
        .assert_refused("a -> b -> a");
    Folder::new("include: [oci://example.test/app]").assert_refused("cannot read remote");
}

#[test]
fn a_profile_is_activated_by_flag_variable_or_service_name() {
    let new = || Folder::new("services: {web: {image: a}, debug: {image: a, profiles: [dev]}}");
    let inactive = |folder: &Folder| load(&folder.options).unwrap().inactive().len();
    let (mut flagged, mut named) = (new(), new());
    flagged.options.profiles = vec!["dev".into()];
    named.options.services = vec!["debug".into()];
    assert_eq!(
        [&new(), &flagged, &named, &new().variable("COMPOSE_PROFILES", "x, dev")].map(inactive),
        [1, 0, 0, 0]
    );
    named.options.services = vec!["debog".into()];
    named.assert_refused("did you mean `debug`?");
}
