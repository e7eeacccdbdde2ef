//! Bad input, and how it is reported.

use model::api::{ApiError, Subject};
use rollwright_compose::load;
use serde_json::json;

use crate::Folder;

#[test]
fn an_error_shows_its_place_its_line_and_a_hint() {
    let refusal = load(&Folder::new("services:\n  web:\n    imagee: app\n").options).unwrap_err();
    let expected = "\
error: unknown key `imagee` in a service
 --> compose.yaml:3:5
  |
3 |     imagee: app
  |     ^^^^^^
  |
  = hint: did you mean `image`?
";
    assert_eq!(refusal.render(false), expected);
    let expected = json!([{
        "severity": "error", "message": "unknown key `imagee` in a service", "file": "compose.yaml", "line": 3, "column": 5,
        "hint": "did you mean `image`?",
    }]);
    assert_eq!(json!(refusal), expected);
}

#[test]
fn all_mistakes_come_at_once_and_each_once() {
    let folder = Folder::new(
        "\
x-base: &base
  comand: app
  x-rollwright: {driver: process, drian: 1s}
services:
  a:
    <<: *base
    replicas: 2
    ports: ['80:http']
    stop_signal: SIGTREM
  b:
    <<: *base
    depends_on: [aa]
    deploy: {update_config: {delay: 5, order: start_first}}
",
    );
    let expected = [
        (":2:3:", "did you mean `command`?"),
        (":3:35:", "did you mean `drain`?"),
        (":7:5:", "`replicas` belongs under `deploy`"),
        (":8:13:", "a port is a number"),
        (":9:18:", "did you mean `SIGTERM`?"),
        (":12:18:", "did you mean `a`?"),
        (":13:37:", "expected a duration"),
        (":13:47:", "did you mean `start-first`?"),
    ];
    let errors = folder.errors();
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    for (error, (place, words)) in errors.iter().zip(expected) {
        assert!(error.contains(place) && error.contains(words), "{error}");
    }
}

#[test]
fn bad_files_are_refused_with_their_cause() {
    for (text, cause) in [
        ("", "is empty"),
        ("- a", "expected a mapping in a Compose file"),
        ("services:\n\tweb: {}", ":2:2: invalid YAML"),
        ("services:\n  web: {image: a}\n  web: {image: b}", ":3:3: the key `web` is written twice"),
        ("services: *none", "define `&name`"),
        ("x-a: &a [*a]", "inside its own anchor"),
        ("services: {web: {}}", "has no image"),
        ("services: {web: }", "found an empty value"),
        ("services: {web: {image: '${A:?ask ops}'}}", "`A` needs a value: ask ops"),
        ("services: {web: {image: '${A'}}", "invalid interpolation"),
        ("services: {web: {image: a, env_file: none}}", "cannot read `none`: no such file"),
        ("services: {web: {image: a, volumes: ['data:/d']}}", "`data` is not one of the project's volumes"),
        ("services: {web: {image: a, ports: [{published: 80}]}}", "has no `target`"),
        ("services: {web: {image: a, command: 'a \"b'}}", "a quote is never closed"),
    ] {
        Folder::new(text).assert_refused(cause);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let level = |n: usize| format!("x-{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(10));
    Folder::new(format!("x-0: &a0 a\n{}", (1..12).map(level).collect::<String>()))
        .assert_refused("more than 1000000 values");
    Folder::new(format!("x-a: {}{}", "[".repeat(100), "]".repeat(100))).assert_refused("more than 64 deep");
    Folder::new("---\nx-a: 1\n".repeat(65)).assert_refused("at most 64 YAML documents");
    Folder::new("#".repeat((4 << 20) + 1)).assert_refused("larger than 4 MiB");
    Folder::service(&format!("user: '{}{}'", "${A:-".repeat(100), "}".repeat(100)))
        .assert_refused("more than 64 deep");
    let doubling = format!("A=aaaaaaaa\n{}", "A=$A$A\n".repeat(20));
    Folder::process("", "").file(".env", doubling).assert_refused("expands to more than 4 MiB");
    Folder::process("expose: [1-65535]", "").assert_refused("at most 2000 ports");
    let services = (0..501).map(|n| format!("  s{n}: {{command: a, x-rollwright: {{driver: process}}}}\n"));
    Folder::new(format!("services:\n{}", services.collect::<String>()))
        .assert_refused("at most 500 services");
}

#[test]
fn no_value_from_outside_the_file_is_shown() {
    let settings = "ports: [$S], restart: $S, scale: $S, env_file: [$S, bad.env], depends_on: [$S], user: '${U:?$S}', \
                    stop_signal: $S, expose: [$S], networks: [$S]";
    let folder =
        Folder::process(settings, "bundle: $S, drain: $S, ready: {http: $S}").variable("S", "hunter2");
    let folder = folder.file("bad.env", "A=x$hunter2\nhunter2!\nB=\"hunter2");
    let refusal = folder.resolve().unwrap_err();
    assert!(refusal.iter().count() >= 14, "{refusal}");
    assert!(refusal.render(false).contains("bad.env:2:1"), "{refusal}");
    assert!(!format!("{refusal}{}", json!(refusal)).contains("hunter2"), "{refusal}");
}

#[test]
fn control_characters_never_reach_the_terminal() {
    for text in [
        "services: {web: {\"\\e[2J\": a}}",
        "services: {web: {a: b}} # \u{1b}[2J \u{9b}",
        "services: \u{1b}[2J: [",
    ] {
        let rendered = Folder::new(text).resolve().unwrap_err().render(false);
        assert!(rendered.chars().all(|c| c == '\n' || !c.is_control()), "{rendered:?}");
    }
}

#[test]
fn a_refusal_from_the_daemon_points_at_the_port() {
    let folder = Folder::new("services:\n  web:\n    image: a\n    ports:\n      - 1-2:1-2\n      - 80:80\n");
    let subject = Some(Subject { service: "web".parse().unwrap(), port: Some(2), canary: None });
    let rendered = load(&folder.options)
        .unwrap()
        .explain(&ApiError { subject, ..ApiError::refused("taken") })
        .render(false);
    assert!(rendered.starts_with("error: taken\n --> compose.yaml:6:9"), "{rendered}");
}

#[test]
fn check_looks_at_our_keys_but_not_at_the_driver() {
    let check =
        |folder: Folder| load(&folder.options).unwrap().check().map_err(|refusal| refusal.render(false));
    assert_eq!(check(Folder::service("")), Ok(()));
    assert!(check(Folder::process("", "bundle: none")).unwrap_err().contains("does not exist"));
    assert!(
        check(Folder::service("x-rollwright: {canary: {steps: [{slots: 0}]}}"))
            .unwrap_err()
            .contains("`slots` cannot be")
    );
}

#[test]
fn an_error_with_no_place_has_no_margin() {
    let error = ApiError { hint: Some("try later".into()), ..ApiError::refused("busy") };
    let rendered = load(&Folder::service("").options).unwrap().explain(&error).render(false);
    assert_eq!(rendered.lines().map(str::trim).collect::<Vec<_>>(), ["error: busy", "= hint: try later"]);
}

#[test]
fn a_warning_is_shown_once_with_all_its_places_and_many_of_a_kind_take_a_line_each() {
    let values = "A B C D A D".split(' ').zip(1..).map(|(name, key)| format!("      K{key}: ${name}\n"));
    let text = format!("services:\n  web:\n    image: a\n    environment:\n{}", String::from_iter(values));
    let warnings = Folder::new(text).resolve().unwrap().1;
    let rendered = warnings.render(false);
    assert_eq!((warnings.iter().count(), rendered.matches("-->").count()), (6, 3), "{rendered}");
    assert!(rendered.contains("note: also at compose.yaml:9\n"), "{rendered}");
    assert!(
        rendered.ends_with("`D` is not set, so it stands for nothing (compose.yaml:8, 10)\n"),
        "{rendered}"
    );
}
