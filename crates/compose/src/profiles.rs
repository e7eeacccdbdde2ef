//! Sets aside the services whose profiles are not active.

use std::collections::BTreeSet;

use crate::diagnostics::suggest;
use crate::tree::{Map, Node};
use crate::{Diagnostics, Options, Variables, discover};

/// Takes the inactive services out of the tree, and returns them.
pub fn set_aside(
    root: &mut Node,
    options: &Options,
    variables: &Variables,
    diagnostics: &mut Diagnostics,
) -> Map {
    let Some(services) = root.get_mut("services").and_then(Node::map_mut) else { return Map::new() };
    let mut active: BTreeSet<String> = options.profiles.iter().cloned().collect();
    if active.is_empty() {
        active.extend(discover::list(variables, "COMPOSE_PROFILES", ",").map(str::to_owned));
    }
    for name in &options.services {
        match services.get(name) {
            Some(service) => active.extend(profiles(service).map(str::to_owned)),
            None => {
                let hint =
                    suggest(name, services.keys().map(String::as_str), "name a service of the Compose file");
                diagnostics.bare_error(format!("there is no service `{name}`"), hint);
            }
        }
    }
    let is_active = |service: &Node| {
        active.contains("*")
            || profiles(service).next().is_none()
            || profiles(service).any(|name| active.contains(name))
    };
    services.extract_if(.., |_, service| !is_active(service)).collect()
}

fn profiles(service: &Node) -> impl Iterator<Item = &str> {
    service.items_at("profiles").iter().filter_map(Node::text)
}
