//! `x-rollwright.canary`, in a file and alone.

use model::Millis;
use model::api::{ApiError, CanaryPart};
use model::canary::{Amount, Canary, CheckProbe, OnNoEvidence, PreviewHeader, Share, Step};
use model::hook::Hook;
use rollwright_compose::{QueryServer, load, lower_canary, lower_canary_asking};

use crate::Folder;

const WHOLE: &str = r#"
services:
  web:
    image: app
    ports: ["8080:80"]
    expose: [90]
    scale: 4
    x-rollwright:
      canary:
        steps:
          - {slots: 1, traffic: 12.5%, observe: 30s}
          - {slots: 50%, hold: true}
        deadline: 10m
        on_no_evidence: hold
        tolerance: {errors: 1.5, slow: 3}
        slow_after: 300ms
        warm_up: 0s
        false_alarms: 0.1%
        preview: {header: "X-Preview: ${TOKEN}", port: "8081:90"}
        checks:
          - {command: ./bin/smoke.sh -q, environment: [A=1], interval: 1s}
          - name: errors
            timeout: 3s
            prometheus:
              url: https://prom:9090/base/
              query: up{revision="{{ revision }}"}
              min: 0
              max: 0.123456789012
              headers: {Authorization: "Bearer ${TOKEN}"}
              new_metrics: [up]
"#;

fn web(canary: &str) -> Folder {
    Folder::process("ports: ['8080:80'], scale: 4", &format!("canary: {canary}"))
}

fn with_query(settings: &str) -> Folder {
    web(&format!("{{checks: [{{prometheus: {{{settings}}}}}]}}"))
}

#[test]
fn every_key_is_lowered_and_reads_back_from_config() {
    let folder = Folder::new(WHOLE).variable("TOKEN", "t0k3n");
    let canary = folder.web().canary.unwrap();
    let first = Step {
        slots: Some(Amount::Count(1)),
        traffic: Some(Share::of(0.125)),
        observe: Some(Millis::seconds(30)),
        hold: false,
    };
    let second = Step { slots: Some(Amount::Share(Share::of(0.5))), hold: true, ..Step::default() };
    assert_eq!(canary.steps, [first, second]);
    assert_eq!((canary.deadline, canary.on_no_evidence), (Some(Millis::seconds(600)), OnNoEvidence::Hold));
    let judge = canary.judge;
    assert_eq!((judge.error_ratio, judge.slow_ratio, judge.false_alarms), (1.5, 3.0, 0.001));
    assert_eq!((judge.slow_after_ms, judge.warm_up_ms), (Some(300), 0));
    let header = PreviewHeader { name: "x-preview".into(), value: Some("t0k3n".into()) };
    assert_eq!(canary.preview.header, Some(header));

    let [smoke, errors] = &canary.checks[..] else { panic!("{:?}", canary.checks) };
    let command = Hook::new(vec!["./bin/smoke.sh".into(), "-q".into()], Millis::seconds(60));
    let command = CheckProbe::Command(Hook { environment: [("A".into(), "1".into())].into(), ..command });
    assert_eq!((smoke.name.as_str(), smoke.interval, &smoke.probe), ("smoke.sh", Millis(1_000), &command));
    let CheckProbe::Prometheus(query) = &errors.probe else { panic!("{errors:?}") };
    assert_eq!((errors.interval, query.timeout), (Millis::seconds(10), Millis::seconds(3)));
    assert_eq!([&query.url, &query.query], ["https://prom:9090/base", r#"up{revision="{{revision}}"}"#]);
    assert_eq!((query.min, query.max), (Some(0.0), Some(0.123_456_789_012)));
    assert_eq!(query.headers, [("authorization".into(), "Bearer t0k3n".into())].into());
    assert_eq!(query.new_metrics, ["up".into()].into());

    assert_eq!(Folder::new(load(&folder.options).unwrap().to_yaml()).web().canary, Some(canary));
}

#[test]
fn a_file_that_says_nothing_has_the_default_canary() {
    for folder in [Folder::process("", ""), web("true"), web("{}"), web("{steps: []}")] {
        assert_eq!(folder.web().canary, Some(Canary::default()));
    }
    assert_eq!(web("false").web().canary, None);
}

#[test]
fn a_later_file_replaces_the_whole_canary() {
    let later = "services: {web: {x-rollwright: {canary: {steps: [{hold: true}]}}}}";
    let canary = web("{steps: [{slots: 2}], deadline: 1m}").and(later).web().canary.unwrap();
    assert_eq!((canary.steps, canary.deadline), (vec![Step { hold: true, ..Step::default() }], None));
}

#[test]
fn a_preview_port_is_on_loopback_and_leads_to_the_first_target_unless_it_says_otherwise() {
    for (written, listen, target) in [
        ("8081", "127.0.0.1:8081", 80),
        ("'8081:90'", "127.0.0.1:8081", 90),
        ("'0.0.0.0:8081'", "0.0.0.0:8081", 80),
        ("'[::1]:8081:90'", "[::1]:8081", 90),
    ] {
        let folder =
            Folder::process("expose: [80, 90]", &format!("canary: {{preview: {{port: {written}}}}}"));
        let port = folder.web().canary.unwrap().preview.port.unwrap();
        assert_eq!((port.listen.to_string().as_str(), port.target), (listen, target));
    }
}

#[test]
fn checks_with_no_name_get_different_ones() {
    let checks = web("{checks: [{command: sh a}, {command: sh b}, {command: c, name: sh}, {command: é}]}");
    let names: Vec<_> = checks.web().canary.unwrap().checks.into_iter().map(|check| check.name).collect();
    assert_eq!(names, ["sh-2", "sh-3", "sh", "command"]);
}

#[test]
fn what_cannot_be_meant_is_refused_once() {
    let many = |key: &str, item: &str, count| format!("{{{key}: [{}]}}", vec![item; count].join(", "));
    for (canary, cause) in [
        ("{step: []}", "unknown key `step` in `canary`; did you mean `steps`?"),
        ("{steps: [{trafic: 5%}]}", "did you mean `traffic`?"),
        ("{steps: [{x-note: a}]}", "unknown key `x-note`"),
        ("{steps: [{slots: 0}]}", "`slots` cannot be `0`"),
        ("{steps: [{slots: 0%}]}", "`slots` cannot be `0%`"),
        ("{steps: [{slots: 1.5}]}", "`slots` cannot be `1.5`"),
        ("{steps: [{slots: 101%}]}", "`slots` cannot be `101%`"),
        ("{steps: [{traffic: 100.5%}]}", "`traffic` cannot be"),
        ("{steps: [{traffic: -5%}]}", "`traffic` cannot be"),
        ("{steps: [{traffic: 0.1}]}", "with the sign"),
        ("{steps: [{slots: 3}, {hold: true}, {slots: 2}]}", "`2` is fewer slots"),
        ("{steps: [{slots: 3}, {slots: 50%}]}", "`50%` is fewer slots"),
        ("{steps: [{traffic: 50%}, {traffic: 10%}]}", "`10%` is less traffic"),
        ("{steps: [{observe: 1m}, {observe: 1m}], deadline: 90s}", "observed for 2 min"),
        ("{deadline: 0s}", "can never be met"),
        ("{on_no_evidence: rolback}", "did you mean `rollback`?"),
        ("{tolerance: {errors: 0.5}}", "a tolerance cannot be `0.5`"),
        ("{tolerance: {slow: .nan}}", "expected a number"),
        ("{false_alarms: 0%}", "`false_alarms` cannot be"),
        ("{false_alarms: 1}", "write a percentage"),
        ("{slow_after: 0s}", "every request is slow"),
        ("{preview: {header: 'X Preview'}}", "its name is not a word"),
        ("{preview: {header: Host}}", "HTTP itself uses"),
        ("{preview: {header: 'X-Preview: ${UNSET:-}'}}", "its value is empty"),
        ("{preview: {header: \"X-Preview: a\\r\\nb\"}}", "on one line"),
        ("{preview: {port: 0}}", "the preview's port cannot be"),
        ("{preview: {port: 'localhost:8081'}}", "the preview's port cannot be"),
        ("{preview: {port: '8081:8080'}}", "does not end in a TCP target"),
        ("{preview: {port: 8080}}", "already published by the service `web`"),
        ("{checks: [{name: a}]}", "exactly one of"),
        ("{checks: [{comand: a}]}", "did you mean `command`?"),
        ("{checks: [{command: []}]}", "this check has no command"),
        ("{checks: [{command: a, interval: 1ms}]}", "`interval` cannot be"),
        ("{checks: [{command: a, user: root}]}", "`user`"),
        ("{checks: [{command: a, name: a b}]}", "not a valid name"),
        ("{checks: [{command: a, name: x}, {command: b, name: x}]}", "already named `x`"),
        (&many("steps", "{}", 101), "at most 100 steps"),
        (&many("checks", "{command: a}", 33), "at most 32 checks"),
    ] {
        web(canary).assert_refused(cause);
    }
    Folder::process("", "canary: {preview: {port: 8081}}").assert_refused("no port to lead to");
    Folder::service("network_mode: host, expose: [80], x-rollwright: {canary: {preview: {port: 8081}}}")
        .assert_refused("no preview port on the host's network");
    let later = "services: {worker: {image: app, ports: ['8081:80']}}";
    web("{preview: {port: 8081}}").and(later).assert_refused("already the preview port of the service `web`");
}

#[test]
fn a_query_that_cannot_be_meant_is_refused_once() {
    for (settings, cause) in [
        ("url: 'http://p', query: up", "has no bound"),
        ("url: 'http://p', query: up, max: null", "has no bound"),
        ("url: 'http://p', query: up, maxx: 1", "did you mean `max`?"),
        ("url: 'http://p', query: up, max: .inf", "expected a number"),
        ("url: 'http://p', query: up, min: 2, max: 1", "could never pass"),
        ("url: 'http://p', max: 1", "has no `query`"),
        ("url: 'http://p', query: ' ', max: 1", "empty"),
        ("url: 'http://p', query: 'a{r=\"{{revison}}\"}', max: 1", "`{{revison}}`; did you mean `revision`?"),
        ("url: 'http://p', query: 'a{r=\"{{revision\"}', max: 1", "never closed"),
        ("url: 'p:9090', query: up, max: 1", "does not start with"),
        ("url: 'http://p:99999', query: up, max: 1", "host or port"),
        ("url: 'http://p/?a=b', query: up, max: 1", "a query or a fragment"),
        ("url: 'http://p', query: up, max: 1, headers: {a b: c}", "its name is not a word"),
        ("url: 'http://p', query: up, max: 1, headers: {a: c, A: d}", "twice"),
    ] {
        with_query(settings).assert_refused(cause);
    }
}

#[test]
fn a_refusal_shows_no_password_and_no_header_value() {
    for (folder, cause) in [
        (with_query("url: 'http://me:s3cret@p', query: up, max: 1"), "credentials"),
        (with_query("url: 'http://p', query: up, headers: {Authorization: s3cret}"), "no bound"),
        (web("{preview: {header: 'X Y: s3cret'}}"), "its name"),
    ] {
        let checked = load(&folder.options).unwrap().check();
        for refusal in [folder.resolve().unwrap_err(), checked.unwrap_err()] {
            let shown = refusal.render(false);
            assert!(shown.contains(cause) && !shown.contains("s3cret"), "{shown}");
        }
    }
}

#[test]
fn the_daemon_s_refusal_points_at_the_check_or_the_preview_port() {
    let project = load(&Folder::new(WHOLE).variable("TOKEN", "t").options).unwrap();
    let line = |part| {
        let error = ApiError::refused("no").about_canary(&"web".parse().unwrap(), part);
        project.explain(&error).iter().next().unwrap().line
    };
    assert_eq!([line(CanaryPart::PreviewPort), line(CanaryPart::Check(1))], [Some(19), Some(24)]);
}

#[test]
fn a_text_alone_is_read_as_in_a_file() {
    let json = r#"{"steps": [{"slots": 1, "observe": "1m"}, {"slots": "50%", "hold": true}],
        "checks": [{"prometheus": {"url": "http://p", "query": "up", "min": 1}}]}"#;
    let yaml = "steps:\n- {slots: 1, observe: 1m}\n- {slots: 50%, hold: true}\n\
                checks:\n- prometheus: {url: 'http://p', query: up, min: 1}\n";
    let in_file = web(&json.replace('\n', "")).web().canary.unwrap();
    assert_eq!((in_file.steps.len(), in_file.checks.len()), (2, 1));
    assert_eq!([lower_canary(json), lower_canary(yaml)], [Ok(in_file.clone()), Ok(in_file)]);

    assert_eq!(
        lower_canary("steps:\n- {slot: 1}").unwrap_err(),
        "line 2, column 4: unknown key `slot` in `steps`; did you mean `slots`?"
    );
    for text in ["", "[", "[]", "true", "{}\n---\n{}", "checks: [{command: a}]", "preview: {port: 1}"] {
        assert!(lower_canary(text).is_err(), "{text}");
    }
}

#[test]
fn a_text_whose_server_is_given_names_none() {
    let lower = |query: &str, url| {
        lower_canary_asking(
            &format!("checks: [prometheus: {query}]"),
            QueryServer { url, origin: "--server" },
        )
    };
    let named =
        lower_canary("checks: [prometheus: {url: 'http://p', query: 'a{query: b}', min: 1}]").unwrap();
    assert_eq!(lower("{query: 'a{query: b}', min: 1}", Some("http://p/")), Ok(named));
    for (query, url, error) in [
        ("{query: up, min: 1}", None, "a query needs --server, which is not set"),
        (r#"{query: up, min: 1, "\u0075rl": "http://q"}"#, Some("http://p"), "`url` is not accepted"),
        ("{query: up, min: 1, headers: {a: b}}", Some("http://p"), "`headers` is not accepted"),
    ] {
        let found = lower(query, url).unwrap_err();
        assert!(found.contains(error) && found.lines().count() == 1, "{found}");
    }
}
