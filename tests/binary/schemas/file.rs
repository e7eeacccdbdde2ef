//! The schema of the file judges as the loader does.

use std::fs;

use serde_json::{Value, json};

use super::{in_checkout, validate};
use crate::harness::Sandbox;

/// Each goes in a service's `x-rollwright`.
const GOOD: &[&str] = &[
    "ready: {http: '/health?deep=1', port: 80}, drain: 1m30s, deadline: 1.5h, max_attempts: '3', job: no",
    "drain: 0, canary: false, trusted_proxies: [private]",
    "drain: '${DRAIN:-5s}', max_attempts: $COUNT, data: '${DATA:-true}', canary: '${CANARY:-false}'",
    "canary: {on_no_evidence: '${THEN:-hold}', steps: [{slots: $COUNT, traffic: '${COUNT}%'}]}",
    "canary: {steps: [{slots: 1, traffic: 0}, {slots: 50%, traffic: 12.5%, observe: 30s, hold: true}]}",
    "canary: {tolerance: {errors: 1.5}, false_alarms: 0.1%, preview: {header: X-Preview, port: '[::1]:81:80'}}",
    "canary: {checks: [{command: ./smoke}, {prometheus: {url: 'http://metrics.test', query: up, min: 1}}]}",
    "hooks: {install: ./install, upgrade: [./upgrade, 2], lock: node, update_status: {command: a, interval: 1s}}",
    "actions: {backup: {command: [./backup], environment: [TO=disk], timeout: 2h}}",
];

/// With a word that the schema's complaint must hold.
const BAD: &[(&str, &str)] = &[
    ("drane: 5s", "drane"),
    ("x-note: hello", "x-note"),
    ("drain: 30", "drain"),
    ("drain: soon", "drain"),
    ("drain: -1s", "drain"),
    ("drain: $$DRAIN", "drain"),
    ("job: maybe", "job"),
    ("max_attempts: 0", "max_attempts"),
    ("ready: {http: health}", "http"),
    ("ready: {tcp: true, x-why: 1}", "x-why"),
    ("canary: [{slots: 1}]", "canary"),
    ("canary: {on_no_evidence: wait}", "on_no_evidence"),
    ("canary: {steps: [{traffic: 10}]}", "traffic"),
    ("canary: {steps: [{slots: 0}]}", "slots"),
    ("canary: {steps: [{slot: 1}]}", "slot"),
    ("canary: {tolerance: {slow: 0.5}}", "slow"),
    ("canary: {checks: [{prometheus: {query: up, min: 1}}]}", "url"),
    ("hooks: {pre_start: ./migrate}", "pre_start"),
    ("hooks: {install: {command: a, interval: 1s}}", "interval"),
    ("actions: {'back up': ./backup}", "back up"),
    ("proxy_protocol: [{port: 80, send: v3}]", "send"),
];

fn service(settings: &str, own: &str) -> String {
    format!(
        "services:\n  web: {{command: app, expose: [80], {settings} x-rollwright: {{driver: process, {own}}}}}\n"
    )
}

/// What the schema has against each file, if anything.
fn complaints<'a>(sandbox: &Sandbox, files: impl IntoIterator<Item = &'a String>) -> Vec<Option<String>> {
    validate(sandbox, "compose", &Vec::from_iter(files.into_iter().map(|file| json!(file))))
}

#[test]
#[ignore = "needs Python's validators"]
fn the_examples_and_good_files_pass_and_bad_ones_are_refused_by_both() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.insert("COUNT", "1".into());
    let mut good = Vec::from_iter(GOOD.iter().map(|own| service("", own)));
    good.extend([
        service("x-mine: 1, pre_start: [{command: a, x-rollwright: {timeout: 1m}}],", ""),
        service("", "") + "x-rollwright: {stop_first_parallelism: 0}\nx-shared: &shared {a: 1}\n",
    ]);
    good.iter().for_each(|file| {
        sandbox.write("compose.yaml", file);
        sandbox.run("config --quiet").exits(0);
    });
    let examples = fs::read_dir(in_checkout("examples")).unwrap();
    let written = good.len();
    good.extend(
        examples.filter_map(|folder| fs::read_to_string(folder.unwrap().path().join("compose.yaml")).ok()),
    );
    assert!(good.len() > written);
    for (file, complaint) in good.iter().zip(complaints(&sandbox, &good)) {
        assert_eq!(complaint, None, "{file}");
    }

    let mut bad = Vec::from_iter(BAD.iter().map(|&(own, word)| (service("", own), word)));
    bad.extend([
        (service("pre_stop: [{command: a, x-rollwright: {lock: stack}}],", ""), "lock"),
        (service("deploy: {update_config: {order: random}},", ""), "order"),
        (service("replicas: 2,", ""), "replicas"),
        (service("", "") + "x-rollwright: {drain: 5s}\n", "drain"),
    ]);
    for ((file, word), complaint) in bad.iter().zip(complaints(&sandbox, bad.iter().map(|(file, _)| file))) {
        assert!(complaint.as_ref().is_some_and(|text| text.contains(word)), "{file}: {complaint:?}");
        sandbox.write("compose.yaml", file);
        sandbox.run("plan").exits(2).says("compose.yaml");
    }
}

/// A value for each place that the schema knows, with `sample` in that place.
fn placings(schema: &Value, sample: &Value) -> Vec<Value> {
    let mut all = vec![sample.clone()];
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let siblings: Value = required.map(|name| (name, filler(name, &schema["properties"][name]))).collect();
    let any_key =
        Some(("web".to_owned(), &schema["additionalProperties"])).filter(|(_, one)| one.is_object());
    let keys = schema["properties"].as_object().into_iter().flatten().map(|(name, one)| (name.clone(), one));
    // Only `plan` and `up` look into that one.
    for (name, inner) in keys.chain(any_key).filter(|(name, _)| name != "proxy_protocol") {
        all.extend(placings(inner, sample).into_iter().map(|value| {
            let mut mapping = siblings.clone();
            mapping[&name] = value;
            mapping
        }));
    }
    if schema["items"].is_object() {
        all.extend(placings(&schema["items"], sample).into_iter().map(|value| json!([value])));
    }
    all
}

fn filler(name: &str, schema: &Value) -> Value {
    match schema.pointer("/anyOf/0/enum/0") {
        Some(word) => word.clone(),
        None if schema["$ref"].is_string() => json!(80),
        None if name == "url" => json!("http://metrics.test"),
        None => json!("/word"),
    }
}

/// The loader also refuses what no schema can know, such as a file that is missing. So it must refuse what
/// the schema does, and the schema must refuse where the loader names a wrong type or an unknown key.
#[test]
#[ignore = "needs Python's validators"]
fn at_every_key_the_two_agree_on_each_kind_of_value() {
    let sandbox = Sandbox::new();
    let schema: Value = sandbox.run("schema compose").exits(0).json();
    let samples = json!([true, 2, 1.5, "2", "5s", "word", ["word"], {"x-word": 1}, {"word": 1}]);
    let files = samples.as_array().unwrap().iter().flat_map(|sample| placings(&schema, sample));
    let files = Vec::from_iter(files.map(|mut file| {
        if let Some(web) = file.pointer_mut("/services/web").and_then(Value::as_object_mut) {
            web.entry("image").or_insert("app".into());
        }
        file.to_string()
    }));
    assert!(files.len() > 3_000, "{}", files.len());

    let options = compose::Options { working_dir: sandbox.project.clone(), ..compose::Options::default() };
    let mut disagreements = Vec::new();
    for (file, complaint) in files.iter().zip(complaints(&sandbox, &files)) {
        sandbox.write("compose.yaml", file);
        let errors = compose::load(&options).and_then(|project| project.check()).err();
        let errors = Vec::from_iter(errors.iter().flat_map(|all| all.iter()).map(|one| one.message.clone()));
        let is_about_form =
            |error: &String| error.starts_with("expected ") || error.starts_with("unknown key");
        if if complaint.is_some() { errors.is_empty() } else { errors.iter().any(is_about_form) } {
            disagreements.push(format!("{file}\n  schema: {complaint:?}\n  loader: {errors:?}"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
