//! What `plan` asks the engine itself, when there is no daemon yet to do so.

use std::collections::BTreeSet;

use docker::Engine;
use docker::engine::escape;
use model::api::{Plan, UpRequest};
use model::container::Source;
use serde_json::Value;

/// A warning for each external network or volume that the planned services need and the engine lacks.
pub async fn missing_externals(plan: &Plan, request: &UpRequest) -> Vec<String> {
    let Some(engine) = request.engine.as_deref().map(crate::engine::reach).map(Engine::new) else {
        return Vec::new();
    };
    let mut needed = BTreeSet::new();
    let services = plan.services.iter().filter_map(|service| request.spec.services.get(&service.name));
    for container in services.filter_map(|service| service.launch.container()) {
        let networks = container.attachments().iter().map(|attachment| ("network", &attachment.network));
        let volumes = container.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Volume { volume, .. } => Some(("volume", volume)),
            _ => None,
        });
        let external = networks.chain(volumes).filter(|(_, it)| it.external && !it.name.contains("{{"));
        needed.extend(external.map(|(kind, resource)| (kind, &resource.name)));
    }
    let mut warnings = Vec::new();
    for (kind, name) in needed {
        if let Ok(None) = engine.find::<Value>(&format!("/{kind}s/{}", escape(name))).await {
            let word = crate::output::words::shell_word(name);
            warnings.push(format!(
                "`up` would be refused: external {kind} {name} does not exist; make it with `docker {kind} create {word}`"
            ));
        }
    }
    warnings
}
