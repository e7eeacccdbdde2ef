//! Puts the operations together as an OpenAPI 3.1 document.

use std::collections::BTreeSet;

use axum::http::Method;
use model::api::ApiError;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::draft::segment_names;
use super::reply::JSON;
use super::{Draft, Operation, tidy};

/// The roles of the tokens that allow a method on a path.
pub type Rights = fn(&Method, &str) -> Vec<String>;

const INTRODUCTION: &str = "\
The API of a Rollwright daemon. The command line uses nothing else, and `--format json` prints these same bodies.

**Reaching it.** The daemon serves every operation, with no token, on the Unix socket `run/api.sock` in its data folder. \
A cluster's managers also serve those that have `x-token-roles` over HTTPS on their control port, to a token with one of those roles.

**Later releases** add operations, parameters, fields, enum values and variants, and remove none. \
So ignore the fields that you do not know, and read each `enum` and `oneOf` in an answer as a list that will grow. \
Messages, reasons and summaries are for people, and their wording changes.

**`x-command-line-only`** marks an operation whose request or answer only the `rollwright` command can make or read. \
What this document does not describe, such as the fields of an object that has no `properties`, may change in any release.";

const FOR_COMMAND_LINE: &str = "Meant for the `rollwright` command only.";

/// Each with its name in the document.
const ERRORS: [(&str, &str, &str); 6] = [
    ("400", "Refused", "`refused`: bad input or an impossible plan. Nothing changed."),
    ("401", "Unauthorized", "`refused`, over HTTPS: the token is missing, wrong, expired or revoked."),
    ("403", "Forbidden", "`refused`, over HTTPS: the token's role does not allow this."),
    ("404", "NotFound", "`not_found`: what the request names does not exist."),
    ("500", "Internal", "`internal`: such as a full disk."),
    ("503", "Unavailable", "`unavailable`: the daemon is stopping or busy, or no manager leads. Try again."),
];

/// It fails only for a mistake in a declaration, which the test of the committed document finds.
pub fn document(operations: &[Operation], rights: Rights) -> Result<Value, ApiError> {
    let mut requests = generator(SchemaSettings::draft2020_12().for_deserialize(), tidy::of_request);
    let mut answers = generator(SchemaSettings::draft2020_12().for_serialize(), tidy::of_answer);
    let (mut paths, mut ids, mut tags) = (json!({}), BTreeSet::new(), Vec::new());
    for operation in operations {
        let Operation { method, path, tag, about, .. } = operation;
        if !ids.insert(about.id) {
            return Err(ApiError::internal(format!("two operations have the id {}", about.id)));
        }
        if !tags.contains(tag) {
            tags.push(*tag);
        }
        let described = describe(operation, &mut requests, &mut answers, rights(method, path))?;
        paths[path][method.as_str().to_lowercase()] = described;
    }
    let error = json!({JSON: {"schema": answers.subschema_for::<ApiError>()}});
    let errors =
        ERRORS.map(|(_, name, meaning)| (name.into(), json!({"description": meaning, "content": error})));
    Ok(json!({
        "openapi": "3.1.0",
        "info": {"title": "Rollwright", "version": "1", "description": INTRODUCTION},
        "tags": tags.iter().map(|name| json!({"name": name})).collect::<Value>(),
        "paths": paths,
        "components": {
            "schemas": schemas(requests, answers)?,
            "responses": Map::from_iter(errors),
            "securitySchemes": {"token": {
                "type": "http",
                "scheme": "bearer",
                "description": "From `rollwright cluster token create --role read|deploy`. The socket needs none.",
            }},
        },
    }))
}

fn generator(mut settings: SchemaSettings, tidy: fn(&mut Schema)) -> SchemaGenerator {
    settings.definitions_path = "/components/schemas".into();
    settings.with_transform(RecursiveTransform(tidy)).into_generator()
}

fn describe(
    operation: &Operation,
    requests: &mut SchemaGenerator,
    answers: &mut SchemaGenerator,
    roles: Vec<String>,
) -> Result<Value, ApiError> {
    let Operation { path, tag, about, .. } = *operation;
    let mut draft =
        Draft { path, requests, answers, parameters: Vec::new(), body: None, answer: Value::Null };
    (operation.describe)(&mut draft);
    let Draft { parameters, body, answer, .. } = draft;
    let is_typed = |name| parameters.iter().any(|one| one["name"] == name && one["schema"].is_object());
    if let Some(name) = segment_names(path).find(|&name| !is_typed(name)) {
        return Err(ApiError::internal(format!("the handler of {} does not take `{name}`", about.id)));
    }

    let mut responses = json!({"200": answer});
    for (status, name, meaning) in ERRORS {
        responses[status] = match operation.method {
            Method::HEAD => json!({"description": meaning}),
            _ => json!({"$ref": format!("#/components/responses/{name}")}),
        };
    }
    let mut described =
        json!({"operationId": about.id, "summary": about.summary, "tags": [tag], "responses": responses});
    let mut details = about.details.to_owned();
    if about.is_for_command_line {
        details = format!("{FOR_COMMAND_LINE} {details}").trim_end().to_owned();
        described["x-command-line-only"] = true.into();
    }
    if !details.is_empty() {
        described["description"] = details.into();
    }
    if !parameters.is_empty() {
        described["parameters"] = parameters.into();
    }
    if let Some(body) = body {
        described["requestBody"] = body;
    }
    if roles.is_empty() {
        described["security"] = json!([]);
    } else {
        described["security"] = json!([{"token": []}, {}]);
        described["x-token-roles"] = roles.into();
    }
    Ok(described)
}

fn schemas(
    mut requests: SchemaGenerator,
    mut answers: SchemaGenerator,
) -> Result<Map<String, Value>, ApiError> {
    let mut all = answers.take_definitions(true);
    for (name, schema) in requests.take_definitions(true) {
        if *all.entry(&name).or_insert_with(|| schema.clone()) != schema {
            let why = format!("{name} is read in one form and written in another, so it needs two types");
            return Err(ApiError::internal(why));
        }
    }
    Ok(all)
}
