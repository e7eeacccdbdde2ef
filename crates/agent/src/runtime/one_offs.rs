//! The agent's calls for one-offs. Each runs in a task, so that a caller who gives up leaves nothing half done.

use model::api::{ApiError, OneOff, OneOffRequest};
use model::{Millis, StackName};

use super::Agent;

impl Agent {
    /// The request's configs, secrets and bundle are in the blob store.
    pub async fn create_one_off(&self, stack: StackName, request: OneOffRequest) -> Result<OneOff, ApiError> {
        tokio::spawn(self.drivers.clone().create_one_off(stack, request)).await.map_err(ApiError::internal)?
    }

    pub async fn one_offs(&self, stack: StackName) -> Result<Vec<OneOff>, ApiError> {
        let drivers = self.drivers.clone();
        tokio::spawn(async move { drivers.list_one_offs(&stack).await }).await.map_err(ApiError::internal)?
    }

    /// `grace` replaces the `stop_grace` of each.
    pub async fn remove_one_offs(&self, stack: StackName, grace: Option<Millis>) -> Result<(), ApiError> {
        tokio::spawn(self.drivers.clone().remove_one_offs(stack, grace)).await.map_err(ApiError::internal)?
    }
}
