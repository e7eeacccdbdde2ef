//! Requests and answers in JSON, as every route here has them.

use std::error::Error;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header::HOST;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use manager::Failure;
use model::api::{ApiError, ErrorKind};
use model::limits::REQUEST_BYTES;
use serde::Serialize;
use serde::de::DeserializeOwned;

const ERROR_BYTES: usize = 1 << 20;

pub(crate) fn request(method: Method, path: &str, body: Body) -> Result<Request, ApiError> {
    let request = Request::builder().method(method).uri(path).header(HOST, tls::MANAGER_NAME);
    request.body(body).map_err(ApiError::internal)
}

pub(crate) fn post(path: &str, value: &impl Serialize) -> Result<Request, ApiError> {
    request(Method::POST, path, serde_json::to_vec(value).map_err(ApiError::internal)?.into())
}

pub(crate) async fn read<T: DeserializeOwned>(body: Body, most_bytes: usize) -> Result<T, ApiError> {
    let bytes = axum::body::to_bytes(body, most_bytes).await.map_err(|error| {
        match error.source().is_some_and(|cause| cause.is::<http_body_util::LengthLimitError>()) {
            true => ApiError::refused(format!("the message is larger than the limit of {most_bytes} bytes")),
            false => unavailable(format!("the message broke off: {}", root_cause(&error))),
        }
    })?;
    serde_json::from_slice(&bytes)
        .map_err(|cause| ApiError::refused(format!("the message is not valid: {cause}")))
}

pub(crate) async fn decode<T: DeserializeOwned>(response: Response) -> Result<T, ApiError> {
    read(successful(response).await?.into_body(), REQUEST_BYTES).await
}

pub(crate) async fn successful(response: Response) -> Result<Response, ApiError> {
    if response.status().is_success() { Ok(response) } else { Err(error_of(response).await) }
}

pub(crate) async fn error_of(response: Response) -> ApiError {
    let status = response.status();
    read(response.into_body(), ERROR_BYTES).await.unwrap_or_else(|error| match error.kind {
        ErrorKind::Unavailable => error,
        _ => ApiError::internal(format!("the answer was {status}")),
    })
}

pub(crate) async fn route(router: &Router, request: Request) -> Response {
    let Ok(response) = TowerToHyperService::new(router.clone()).call(request).await;
    response
}

pub(crate) fn failure(error: ApiError) -> Response {
    Failure(error).into_response()
}

/// For an error that is the fault of the caller's token or certificate. Any other keeps its status.
pub(crate) fn unauthorized(error: ApiError) -> Response {
    match error.kind {
        ErrorKind::Refused | ErrorKind::NotFound => {
            (StatusCode::UNAUTHORIZED, Failure(error)).into_response()
        }
        ErrorKind::Unavailable | ErrorKind::Internal => failure(error),
    }
}

pub(crate) fn forbidden(error: ApiError) -> Response {
    (StatusCode::FORBIDDEN, Failure(error)).into_response()
}

pub(crate) fn unavailable(message: impl ToString) -> ApiError {
    ApiError::new(ErrorKind::Unavailable, message)
}

/// The messages of hyper itself only say in which layer something went wrong.
pub(crate) fn root_cause(mut error: &dyn Error) -> String {
    while let Some(cause) = error.source() {
        error = cause;
    }
    error.to_string()
}
