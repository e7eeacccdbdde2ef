//! Reads requests so that whatever is wrong with one comes back as an `ApiError`.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use model::api::ApiError;
use serde::de::DeserializeOwned;

use super::Failure;

/// A JSON body, whatever its content type says. An empty one is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let bytes =
            Bytes::from_request(request, state).await.map_err(|e| ApiError::refused(e.body_text()))?;
        let value = serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
        Ok(Self(
            value.map_err(|error| ApiError::refused(format!("the request's body is not valid: {error}")))?,
        ))
    }
}

/// The variable parts of the path.
pub struct Segments<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Segments<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let Path(value) =
            Path::from_request_parts(parts, state).await.map_err(|e| ApiError::refused(e.body_text()))?;
        Ok(Self(value))
    }
}

/// The query string.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let Query(value) = Query::try_from_uri(&parts.uri).map_err(|e| ApiError::refused(e.body_text()))?;
        Ok(Self(value))
    }
}
