//! Reads an operation's parameters, body and answer off the types in its handler's signature.

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::reply::{BYTES, JSON};
use super::{Body, Params, Segments};

/// An operation while it is being described.
pub struct Draft<'a> {
    pub(super) path: &'static str,
    /// The two differ: a field with a default may be left out of a request, and is in every answer.
    pub(super) requests: &'a mut SchemaGenerator,
    pub(super) answers: &'a mut SchemaGenerator,
    pub(super) parameters: Vec<Value>,
    pub(super) body: Option<Value>,
    pub(super) answer: Value,
}

/// A handler's argument.
pub trait Input {
    fn describe(_: &mut Draft) {}
}

/// What a handler returns.
pub trait Reply {
    fn describe(draft: &mut Draft);
}

/// A handler whose arguments `A` and result can all be described.
#[diagnostic::on_unimplemented(
    note = "each argument must be an `Input` and the result a `Reply`, over types that derive `JsonSchema`"
)]
pub trait Signature<A> {
    fn describe(draft: &mut Draft);
}

macro_rules! signature {
    ($($input:ident)*) => {
        impl<F, R, $($input: Input),*> Signature<($($input,)*)> for F
        where
            F: FnOnce($($input),*) -> R,
            R: Future<Output: Reply>,
        {
            fn describe(draft: &mut Draft) {
                $($input::describe(draft);)*
                R::Output::describe(draft);
            }
        }
    };
}

signature!();
signature!(A);
signature!(A B);
signature!(A B C);
signature!(A B C D);
signature!(A B C D E);

impl<S> Input for State<S> {}
impl Input for HeaderMap {}
/// To pass a query on. A `Params` beside it describes that.
impl Input for RawQuery {}

impl<T: JsonSchema> Input for Segments<T> {
    fn describe(draft: &mut Draft) {
        let parts = T::json_schema(draft.requests);
        draft.takes_segments(&parts, |requests| requests.subschema_for::<T>());
    }
}

impl<T: JsonSchema> Input for Params<T> {
    fn describe(draft: &mut Draft) {
        let fields = T::json_schema(draft.requests);
        draft.takes_query(&fields);
    }
}

impl<T: JsonSchema> Input for Body<T> {
    fn describe(draft: &mut Draft) {
        // An empty body is read as `{}`.
        let required = T::json_schema(draft.requests).get("required").is_some();
        let schema = draft.requests.subschema_for::<T>();
        draft.body = Some(json!({"required": required, "content": {JSON: {"schema": schema}}}));
    }
}

impl Input for axum::body::Body {
    fn describe(draft: &mut Draft) {
        let schema = json!({"type": "string", "format": "binary"});
        draft.body = Some(json!({"content": {BYTES: {"schema": schema}}}));
    }
}

impl Draft<'_> {
    pub fn answers<T: JsonSchema>(&mut self, media_type: &str, description: &str) {
        let mut schema = self.answers.subschema_for::<T>();
        // Some generators of clients stop at a schema that is only `true`.
        schema.ensure_object();
        self.answer = json!({"description": description, "content": {media_type: {"schema": schema}}});
    }

    /// For an answer that has no schema.
    pub fn answers_in(&mut self, media_types: &[&str], description: &str) {
        let content: Map<_, _> = media_types.iter().map(|&kind| (kind.to_owned(), json!({}))).collect();
        self.answer = json!({"description": description, "content": content});
    }

    /// As axum reads them: a tuple by position, a struct by name, and anything else as the only one.
    fn takes_segments(&mut self, parts: &Schema, whole: fn(&mut SchemaGenerator) -> Schema) {
        for (index, name) in segment_names(self.path).enumerate() {
            let schema = match (parts.get("prefixItems"), parts.get("properties")) {
                (Some(items), _) => items[index].clone(),
                (_, Some(fields)) => fields[name].clone(),
                _ => whole(self.requests).into(),
            };
            self.parameters.push(parameter(name, "path", true, schema));
        }
    }

    fn takes_query(&mut self, fields: &Schema) {
        let required = fields.get("required").and_then(Value::as_array);
        for (name, schema) in fields.get("properties").and_then(Value::as_object).into_iter().flatten() {
            let is_required = required.is_some_and(|names| names.iter().any(|other| other == name));
            self.parameters.push(parameter(name, "query", is_required, schema.clone()));
        }
    }
}

pub(super) fn segment_names(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'))
}

fn parameter(name: &str, place: &str, required: bool, mut schema: Value) -> Value {
    let mut parameter = json!({"name": name, "in": place, "required": required});
    if let Some(description) = schema.as_object_mut().and_then(|schema| schema.remove("description")) {
        parameter["description"] = description;
    }
    // A URL has no null: an `Option` is left out.
    if let Some(value) = schema.pointer("/anyOf/0").filter(|_| schema["anyOf"][1]["type"] == "null") {
        schema = value.clone();
    } else if schema["type"][1] == "null" {
        schema["type"] = schema["type"][0].take();
    }
    if let Some(schema) = schema.as_object_mut() {
        schema.retain(|keyword, value| keyword != "default" || !value.is_null());
    }
    parameter["schema"] = schema;
    parameter
}
