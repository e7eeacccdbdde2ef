//! Moving a project between Docker Compose and a stack.

mod eject;
mod handover;
mod heritage;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;

use model::StackName;
use model::adoption::{ComposeContainer, ComposeProject, Handover, ReusedVolume};
use model::api::ApiError;
use model::spec::StackSpec;

pub use self::heritage::{Heritage, anonymous_volume};
pub(super) use self::survey::is_composed;
pub use self::survey::{needs_adoption, survey};
use super::ledger::Volume;
use super::scope::Scope;
use super::{Stacks, check};
use crate::engine::escape;

impl Stacks {
    /// The volumes that stand in for those of [`anonymous_volume`], by that name.
    pub fn inherited_volumes(&self, stack: &StackName) -> BTreeMap<String, String> {
        self.shared.ledger().heritage(stack).volumes
    }

    /// Compose's containers of the project, unless an earlier adoption has left all of them as they are.
    pub async fn survey(
        &self,
        stack: &StackName,
        engine: Option<PathBuf>,
        dry_run: bool,
    ) -> Result<Vec<ComposeContainer>, ApiError> {
        let found = survey(&check::choose_engine(&self.shared, engine, dry_run).await?, stack).await?;
        let heritage = self.shared.ledger().heritage(stack);
        let is_adopted =
            found.iter().all(|container| !container.running && heritage.has_retired(&container.id));
        Ok(if is_adopted { Vec::new() } else { found })
    }

    /// It waits on while the engine is down, and fails only when the engine refuses.
    pub async fn hand_over(
        &self,
        stack: &StackName,
        handover: Handover,
        project: &ComposeProject,
    ) -> Result<(), String> {
        Scope::new(&self.shared, stack).hand_over(handover, project).await
    }

    /// Prepares for Compose to find the stack's volumes, and returns them. The stack itself is not touched.
    pub async fn eject(
        &self,
        stack: &StackName,
        spec: &StackSpec,
        dry_run: bool,
    ) -> Result<Vec<ReusedVolume>, ApiError> {
        if spec.services.values().all(|service| service.launch.container().is_none()) {
            return Ok(Vec::new());
        }
        Scope::new(&self.shared, stack).eject(spec, dry_run).await
    }
}

impl Scope {
    /// Before the volumes are deleted: removes the adopted containers, which would keep them in use.
    /// It refuses if the project has others, as after an `eject` or a failed adoption: the data is then theirs.
    pub(super) async fn release_volumes(&self) -> Result<(), String> {
        let heritage = self.shared.ledger().heritage(&self.stack);
        let composed = match self.composed().await {
            // With no volume known, the stack may never have had a container.
            Err(_) if self.shared.ledger().volumes(&self.stack).is_empty() => return Ok(()),
            result => result.map_err(|error| error.to_string())?,
        };
        if let Some(other) = composed.iter().find(|it| it.is_running() || !heritage.has_retired(&it.id)) {
            let name = other.name();
            return Err(format!(
                "every volume is kept, as Docker Compose has the project, with container {name}"
            ));
        }
        for container in &composed {
            let removed = self.engine.delete(&format!("/containers/{}", escape(&container.id))).await;
            removed.map_err(|error| format!("cannot remove container {}: {error}", container.name()))?;
        }
        let mut ledger = self.shared.ledger();
        for (key, name) in heritage.volumes {
            let volume = Volume { key, external: false, socket: self.engine.socket().into() };
            ledger.set_volume(&self.stack, &name, Some(volume));
        }
        ledger.edit_heritage(&self.stack, |heritage| *heritage = Heritage::default());
        Ok(())
    }
}
