//! What a one-off's container needs of its stack. No provision names it, and there may be no stack yet.

use std::path::PathBuf;

use model::api::ApiError;
use model::spec::Launch;
use model::{ServiceName, StackName};
use tokio::sync::OwnedRwLockReadGuard;

use super::scope::Scope;
use super::{Connection, Stacks, WakeOnDrop, check};

/// While it lasts, nothing of the stack is collected. Afterwards the container itself keeps its networks.
pub struct Room {
    pub connection: Connection,
    _hold: OwnedRwLockReadGuard<()>,
    _keeper: WakeOnDrop,
}

impl Stacks {
    /// Checks the launch, and makes the networks and volumes that it lacks.
    pub async fn make_room(
        &self,
        stack: &StackName,
        engine: Option<PathBuf>,
        service: &ServiceName,
        launch: &Launch,
    ) -> Result<Room, ApiError> {
        let container =
            launch.container().ok_or_else(|| ApiError::refused(format!("{service} has no image")))?;
        let engine = check::choose_engine(&self.shared, engine, false).await?;
        let scope = Scope { shared: self.shared.clone(), engine: engine.clone(), stack: stack.clone() };
        scope.check(&[], &[(service, launch, container)], false, false).await?;
        let keeper = self.keeper(stack);
        let room = Room {
            connection: Connection { engine, owner: self.shared.owner.clone() },
            _hold: keeper.holds.clone().read_owned().await,
            _keeper: WakeOnDrop(keeper),
        };
        self.ready(stack, launch).await.map_err(ApiError::refused)?;
        Ok(room)
    }

    /// Has the networks removed that only one-offs have used. The wish is stored when it returns.
    pub async fn clear_room(&self, stack: &StackName) -> Result<(), String> {
        if self.shared.connection.borrow().is_none() {
            return Ok(());
        }
        self.shared.ledger().edit(stack, |record| record.is_provisioned = true);
        self.shared.publish();
        self.keeper(stack).wake();
        self.shared.store().await.map_err(|trouble| trouble.to_string())
    }
}
