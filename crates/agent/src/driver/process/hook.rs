//! What the supervisor runs for a hook.

use std::path::PathBuf;

use model::InstanceId;
use model::hook::Hook;
use model::spec::ProcessSpec;
use supervisor::Spawn;

use super::ProcessDriver;
use crate::driver::hooks::{target_of, variables_of};
use crate::resolver::HookOrder;

impl ProcessDriver {
    /// A hook sees the files of the instance that it acts on. Without one, it gets its own.
    pub async fn prepare_hook(
        &self,
        order: &HookOrder,
        spec: &ProcessSpec,
        hook: &Hook,
    ) -> Result<Spawn, String> {
        if let Some(digest) = spec.bundle.as_ref().filter(|digest| !self.bundles.has(digest)) {
            self.bundles.unpack(digest).await?;
        }
        let mut target = target_of(order);
        self.create_data_folder(&target)?;
        match &order.instance {
            Some(instance) => target.id = instance.clone(),
            None => self.files.lay(&order.id, &spec.files).await?,
        }
        let mut spawn = self.spawn(&target, spec, &hook.command);
        spawn.instance = order.id.clone();
        spawn.command.extend(order.arguments.iter().cloned());
        spawn.working_dir.extend(&hook.working_dir);
        let binary = std::env::current_exe().ok().filter(|path| path.exists()).unwrap_or_else(own_binary);
        spawn.environment.extend(variables_of(order, hook));
        spawn.environment.extend([
            ("ROLLWRIGHT_BIN".into(), binary.to_string_lossy().into_owned()),
            ("ROLLWRIGHT_DATA_DIR".into(), self.data_dir.root().to_string_lossy().into_owned()),
            ("COMPOSE_PROJECT_NAME".into(), order.id.key.stack.to_string()),
        ]);
        Ok(spawn)
    }

    /// This very release of our binary.
    pub fn helper(&self, id: &InstanceId, arguments: Vec<String>) -> Spawn {
        Spawn {
            instance: id.clone(),
            command: [own_binary().to_string_lossy().into_owned()].into_iter().chain(arguments).collect(),
            environment: self.base_environment.clone(),
            working_dir: "/".into(),
        }
    }
}

/// For another process to run. It works even if the file has been replaced or deleted.
fn own_binary() -> PathBuf {
    format!("/proc/{}/exe", std::process::id()).into()
}
