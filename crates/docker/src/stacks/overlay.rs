//! Swarm's overlay networks that are already on the engine. The host has no route into one.

use std::collections::BTreeSet;

use model::api::ApiError;
use model::spec::Launch;

pub fn replace_with_bridge(name: &str) -> String {
    format!(
        "put a bridge in its place: remove the Swarm stacks that use it, then run \
         `docker network rm {name}` and `docker network create {name}`"
    )
}

/// Refuses a service that the proxy and the checks have to reach, and that is on `overlays` alone.
pub fn check(launch: &Launch, overlays: &BTreeSet<&str>) -> Result<(), ApiError> {
    let attachments = launch.container().map(|container| container.attachments()).unwrap_or_default();
    let mut names = attachments.iter().map(|attachment| attachment.network.name.as_str());
    let is_called = launch.tcp_targets().next().is_some() || !launch.named_ports().is_empty();
    match names.clone().next() {
        Some(name) if is_called && names.all(|name| overlays.contains(name)) => {
            let message = format!(
                "network {name} is a Swarm overlay, through which the proxy cannot reach this service"
            );
            let hint = format!("add `default` to the service's `networks`, or {}", replace_with_bridge(name));
            Err(ApiError::refused(message).hint(hint))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use model::spec::Driver;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_service_with_a_port_needs_a_network_beside_an_overlay() {
        let is_refused = |networks: &[&str], exposed: &[u16]| {
            let attach = |name| {
                let network = json!({"name": name, "key": name, "external": true, "settings": {}});
                json!({"network": network, "aliases": [], "links": []})
            };
            let container = json!({
                "image": {"name": "app", "exposed": exposed}, "settings": {}, "mounts": [], "files": [],
                "networking": {"networks": Vec::from_iter(networks.iter().map(attach))},
                "joins": {}, "is_joined": false,
            });
            let launch = Launch::new(Driver::Docker(serde_json::from_value(container).unwrap()));
            check(&launch, &["public"].into()).is_err()
        };
        assert!(is_refused(&["public"], &[80]));
        assert!(!is_refused(&["public"], &[]) && !is_refused(&["public", "default"], &[80]));
    }
}
