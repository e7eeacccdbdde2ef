//! Turns the schemas that are derived from Rust into the forms that readers and code generators know best.

use schemars::Schema;
use serde_json::{Map, Value, json};

type Keywords = Map<String, Value>;

pub(super) fn of_request(schema: &mut Schema) {
    let Some(keywords) = schema.as_object_mut() else { return };
    join_words(keywords);
    open_map(keywords);
    if keywords.get("format").is_some_and(|format| format == "uint32") {
        keywords.insert("maximum".into(), u32::MAX.into());
    }
    if let Some(Value::String(text)) = keywords.get_mut("description") {
        *text = text.replace("`None`", "`null`");
    }
}

pub(super) fn of_answer(schema: &mut Schema) {
    of_request(schema);
    // It says how an older answer is read, which is nothing to a client.
    schema.remove("default");
}

/// An enum with a comment on a variant is derived as a choice between schemas. It becomes one `enum`.
fn join_words(keywords: &mut Keywords) {
    let Some(choices) = keywords.get("oneOf").and_then(Value::as_array) else { return };
    if choices.iter().any(|choice| choice["type"] != "string") {
        return;
    }
    let (mut words, mut meanings) = (Vec::new(), String::new());
    for choice in choices {
        words.extend(choice["enum"].as_array().into_iter().flatten().chain(choice.get("const")).cloned());
        if let (Some(word), Some(meaning)) = (choice["const"].as_str(), choice["description"].as_str()) {
            meanings.push_str(&format!("\n- `{word}`: {meaning}"));
        }
    }
    let own = keywords.get("description").and_then(Value::as_str).unwrap_or_default();
    let description = format!("{own}\n{meanings}").trim().into();
    keywords.remove("oneOf");
    keywords.extend([
        ("type".into(), "string".into()),
        ("enum".into(), words.into()),
        ("description".into(), description),
    ]);
}

/// A map whose keys are names is derived with `patternProperties`, which few generators read.
fn open_map(keywords: &mut Keywords) {
    let Some(Value::Object(patterns)) = keywords.remove("patternProperties") else { return };
    for (pattern, values) in patterns {
        keywords.insert("propertyNames".into(), json!({"pattern": pattern}));
        keywords.insert("additionalProperties".into(), values);
    }
}
