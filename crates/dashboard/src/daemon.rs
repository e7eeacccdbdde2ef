//! The way to the daemon, which the command line provides.

use futures_util::stream::BoxStream;
use model::api::ApiError;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The values of an answer that goes on.
pub type Lines<T> = BoxStream<'static, Result<T, ApiError>>;

/// The HTTP API, by its paths. A daemon that is out of reach is an error of the kind `Unavailable`.
pub trait Daemon: Send + Sync + 'static {
    fn get<T: DeserializeOwned>(&self, path: &str) -> impl Future<Output = Result<T, ApiError>> + Send;

    fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &(impl Serialize + Sync),
    ) -> impl Future<Output = Result<T, ApiError>> + Send;

    fn lines<T: DeserializeOwned + Send + 'static>(
        &self,
        path: &str,
    ) -> impl Future<Output = Result<Lines<T>, ApiError>> + Send;
}
