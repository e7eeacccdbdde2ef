//! What a stack relies on outside its store, for `doctor` and the warnings of `status`.

use std::collections::{BTreeMap, BTreeSet};

use model::api::ApiError;
use model::port::{BindCause, BindError, Listen, Transport};
use model::spec::Completion;
use model::{RevisionNumber, ServiceName, StackName};
use planner::StackState;
use serde::{Deserialize, Serialize};

use crate::port_rights::Rights;
use crate::{Manager, ports};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub stack: StackName,
    pub listens: BTreeSet<Listen>,
    /// By id.
    pub images: BTreeMap<String, NeededImage>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NeededImage {
    pub name: String,
    pub service: ServiceName,
    pub revision: RevisionNumber,
    /// No slot is on it or on its way to it, but a bare `rollback` or a failure would go back to it.
    pub is_way_back: bool,
}

impl Holdings {
    pub(crate) fn of(state: &StackState) -> Self {
        let stack = &state.stack;
        let targets = stack.targets.iter().map(|(name, target)| (name, target.revision));
        let pins =
            state.slots.values().flat_map(|slot| slot.pins().map(|pin| (&slot.name.service, pin.revision)));
        let origins = stack.origins.iter().map(|(name, origin)| (name, origin.revision));
        let earlier = stack.good.iter().rfind(|&&good| good != stack.revision);
        let earlier = earlier.and_then(|number| state.revisions.get(number)).into_iter();
        let earlier = earlier.flat_map(|good| good.spec.services.keys().map(|name| (name, good.number)));
        let present = targets.chain(pins).map(|used| (used, false));
        let mut images = BTreeMap::new();
        for ((service, revision), is_way_back) in
            present.chain(origins.chain(earlier).map(|used| (used, true)))
        {
            // Completed work is not run again.
            let launch = state.service(revision, service).map(|spec| &spec.launch);
            let launch = launch.filter(|launch| launch.completion != Completion::Required);
            if let Some(image) = launch.and_then(|launch| Some(&launch.container()?.image))
                && let Some(id) = &image.id
                && !images.contains_key(id)
            {
                let (name, service) = (image.name.clone(), service.clone());
                images.insert(id.clone(), NeededImage { name, service, revision, is_way_back });
            }
        }
        Self { stack: stack.name.clone(), listens: planner::listens(state), images }
    }
}

/// Whether this process could listen there. It takes no connection, and is in the way of no bind.
pub fn try_port(listen: Listen) -> Result<(), BindError> {
    ports::probe(Transport::Tcp, listen).map(drop)
}

/// Whether this process may bind a port such as 80.
pub fn may_bind_low_ports() -> bool {
    Rights::down_to(80).check_proxied(80).is_ok()
}

/// As `plan` would.
pub fn explain_port(error: &BindError) -> ApiError {
    let port = error.listen.port;
    let lack = (error.cause == BindCause::Denied).then(|| Rights::down_to(port).check_proxied(port).err());
    lack.flatten().unwrap_or_else(|| ports::explain(error))
}

impl Manager {
    /// Of every stack.
    pub async fn holdings(&self) -> Result<Vec<Holdings>, ApiError> {
        self.look(|control| {
            let stacks = control.stacks.values().filter(|tracked| tracked.exists());
            Ok(stacks.map(|tracked| Holdings::of(&tracked.state)).collect())
        })
        .await
    }
}
