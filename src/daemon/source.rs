//! Where the agent of a cluster's node gets what its slots need.

use std::io;

use cluster::Member;
use docker::images::Chunks;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt};
use model::api::ApiError;

pub struct Leader(pub Member);

impl agent::Source for Leader {
    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Chunks, ApiError>> {
        Box::pin(async move {
            let body = self.0.get(path).await?.into_body();
            Ok(body.into_data_stream().map_err(io::Error::other).boxed())
        })
    }
}
