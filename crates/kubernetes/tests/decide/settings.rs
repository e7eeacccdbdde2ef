//! Annotations that are right, and that are wrong.

use rollwright_kubernetes::decide::REQUEST;

use crate::world::World;

#[test]
fn a_bad_annotation_is_named_once_and_holds_the_rollout_until_it_is_mended() {
    let cases = [
        ("enabled", "yes", "not one of: true, false", "true"),
        ("monitor", "5", "not a duration", "0s"),
        ("monitor", "-1s", "not a duration", "0s"),
        ("deadline", "0s", "zero", "1m"),
        ("failure-action", "explode", "rollback, pause, continue", "pause"),
        ("max-unavailable", "0", "count", "1"),
        ("max-unavailable", "2", "MaxUnavailableStatefulSet", "10%"),
        ("steps", "[{traffic: 10%}]", "traffic", "- slots: 1\n- slots: 100%"),
        ("steps", "[{slot: 1}]", "slots", r#"[{"slots": 2}]"#),
        ("steps", "[]\ndeadline: 1s", "", "[]"),
        ("checks", "- command: [x]", "command", "[]"),
        ("checks", r#"[{"comm\u0061nd": ["x"]}]"#, "command", "[]"),
        ("checks", "[{prometheus: {url: 'http://127.0.0.1', query: up, max: 1}}]", "--prometheus-url", "[]"),
        ("checks", "[{prometheus: {query: up, max: 1, headers: {a: b}}}]", "headers", "[]"),
        ("checks", "[{prometheus: {query: '{{stack}}', max: 1}}]", "namespace, name", "[]"),
        ("checks", "[{prometheus: {query: up}}]", "no bound", "[]"),
        ("checks", "[{prometheus: {max: 1}}]", "query", "[]"),
    ];
    for (key, bad, cause, good) in cases {
        let (key, mut db) = (format!("rollwright/{key}"), World::settled("OrderedReady", 2, &[]));
        let reason = db.annotate(&key, bad).settle().update("v2").pass(1000.0).is("Paused", "v1 v1");
        assert!(reason.contains(&key) && reason.contains(cause), "{reason}");
        assert_eq!(db.warnings(), ["BadAnnotation"], "{bad}");
        assert_eq!(db.annotate(&key, good).report().exit_code, None);
        db.is("Done", "v2 v2");
    }
}

#[test]
fn a_misspelt_key_gets_a_suggestion() {
    let reason = World::settled("Parallel", 1, &[("moniter", "5s")]).is("Paused", "v1");
    assert!(reason.ends_with("did you mean rollwright/monitor?"), "{reason}");
}

#[test]
fn checks_can_be_written_in_each_style() {
    let query = "sum(a, query:rate5m)";
    for text in [
        format!(r#"[{{"prometheus":{{"query":"{query}","max":1}}}}]"#),
        format!("[\n {{\n  \"prometheus\": {{\n   \"max\": 1,\n   \"query\": \"{query}\"\n  }}\n }}\n]"),
        format!("- prometheus: {{max: 1, query: '{query}'}}"),
        format!("- name: query\n  prometheus:\n    max: 1\n    # one, two,\n    query: >\n      {query}\n"),
        format!("- prometheus:\r\n    query: {query}\r\n    max: 1\r\n"),
    ] {
        let mut db = World::settled("Parallel", 2, &[("checks", &text)]);
        db.update("v2").is("Canary", "v1 v2");
        let order = db.decide(&db.pods.values().cloned().collect::<Vec<_>>()).checks.remove(0).query;
        assert_eq!((order.query.as_str(), order.url.as_str()), (query, "http://127.0.0.1:9"));
    }
}

#[test]
fn a_request_that_cannot_be_read_is_removed() {
    let mut db = World::settled("Parallel", 1, &[]);
    db.annotate(REQUEST, "promote").is("Done", "v1");
    assert_eq!((db.warnings(), db.report().exit_code), (vec!["BadAnnotation"], Some(0)));
}
