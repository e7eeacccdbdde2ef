//! What the JSON Schema tells an editor of our own keys. The suite `schemas` tests what it accepts.

use rollwright_compose::json_schema;
use serde_json::{Value, json};

use crate::Folder;

/// Every key in and under that schema, by its JSON pointer in a file. `web` stands for any name.
fn keys<'a>(schema: &'a Value, path: &str, found: &mut Vec<(String, &'a Value)>) {
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        found.push((format!("{path}/{name}"), inner));
        keys(inner, &format!("{path}/{name}"), found);
    }
    for (keyword, step) in [("additionalProperties", "web"), ("items", "0")] {
        if let Some(inner) = schema.get(keyword) {
            keys(inner, &format!("{path}/{step}"), found);
        }
    }
}

fn own_keys(schema: &Value) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    keys(schema, "", &mut found);
    found.retain(|(path, _)| path.contains("/x-rollwright"));
    found
}

#[test]
fn every_key_of_ours_is_explained() {
    let schema = json_schema();
    let keys = own_keys(&schema);
    assert!(keys.iter().any(|(path, _)| path == "/services/web/x-rollwright/canary/steps/0/hold"));
    for (path, key) in keys {
        assert!(key["description"].as_str().is_some_and(|text| text.ends_with('.')), "{path}");
    }
}

#[test]
fn writing_out_a_default_changes_nothing() {
    let (hook, step) = (json!({"command": "run"}), json!([{"command": "run", "x-rollwright": {}}]));
    let hooks = ["install", "upgrade", "remove", "config_changed", "update_status"];
    let file = json!({"x-rollwright": {}, "services": {"web": {
        "image": "app", "pre_start": step, "post_start": step, "pre_stop": step,
        "x-rollwright": {
            "hooks": Value::from_iter(hooks.map(|name| (name, hook.clone()))),
            "actions": {"web": hook},
            "canary": {"steps": [{}], "tolerance": {}, "checks": [hook]},
        },
    }}});
    let spec = |file: &Value| Folder::new(file.to_string()).resolve().expect("a valid stack").0;
    let (schema, mut tried) = (json_schema(), 0);
    for (path, key) in own_keys(&schema).into_iter().filter(|(path, _)| !path.contains("/develop/")) {
        let Some(default) = key.get("default") else { continue };
        let (parent, name) = path.rsplit_once('/').unwrap();
        let mut silent = file.clone();
        silent.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
        let mut explicit = silent.clone();
        explicit.pointer_mut(parent).unwrap()[name] = default.clone();
        assert_eq!(spec(&explicit), spec(&silent), "{path}");
        tried += 1;
    }
    assert!(tried > 20, "{tried}");
}
