//! The forms that an answer takes.

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use model::api::{ApiError, ErrorKind};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::mpsc;

use super::{Draft, Reply};

pub(super) const JSON: &str = "application/json";
pub(super) const BYTES: &str = "application/octet-stream";
const JSON_LINES: &str = "application/x-ndjson";

pub type Answer<T> = Result<Json<T>, Failure>;

impl<T: JsonSchema> Reply for Json<T> {
    fn describe(draft: &mut Draft) {
        draft.answers::<T>(JSON, "The answer.");
    }
}

/// An error as an answer.
pub struct Failure(pub ApiError);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let status = match self.0.kind {
            ErrorKind::Refused => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            ErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        (status, Json(self.0)).into_response()
    }
}

/// Every operation is described with the errors.
impl<T: Reply> Reply for Result<T, Failure> {
    fn describe(draft: &mut Draft) {
        T::describe(draft);
    }
}

/// An answer that goes on, with one JSON value a line, until the sender is dropped.
pub struct Lines<T>(pub mpsc::Receiver<T>);

impl<T: Serialize + Send + 'static> IntoResponse for Lines<T> {
    fn into_response(mut self) -> Response {
        let values = stream::poll_fn(move |context| self.0.poll_recv(context));
        let chunks = values.ready_chunks(256).map(|values| {
            let mut chunk = Vec::new();
            for value in values {
                serde_json::to_writer(&mut chunk, &value)?;
                chunk.push(b'\n');
            }
            Ok::<_, serde_json::Error>(chunk)
        });
        ([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(chunks)).into_response()
    }
}

impl<T: JsonSchema> Reply for Lines<T> {
    fn describe(draft: &mut Draft) {
        draft.answers::<T>(JSON_LINES, "A stream of one JSON value a line. The schema is that of each line.");
    }
}

/// An answer that is not JSON, or that is passed on as it came.
pub struct Raw(pub Response);

impl IntoResponse for Raw {
    fn into_response(mut self) -> Response {
        self.0.headers_mut().entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(BYTES));
        self.0
    }
}

impl Reply for Raw {
    fn describe(draft: &mut Draft) {
        draft.answers_in(&[BYTES], "Bytes, as the operation describes them.");
    }
}

/// The answer to `HEAD`.
pub struct Exists(pub bool);

impl IntoResponse for Exists {
    fn into_response(self) -> Response {
        if self.0 { StatusCode::OK } else { StatusCode::NOT_FOUND }.into_response()
    }
}

impl Reply for Exists {
    fn describe(draft: &mut Draft) {
        draft.answers_in(&[], "It exists.");
    }
}
