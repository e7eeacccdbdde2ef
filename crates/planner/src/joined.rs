//! A container that others join has a launch of its own kind. The loader knows only the joiners of the active
//! profiles, so which profiles those are must replace nothing.

use std::collections::BTreeMap;

use model::ServiceName;
use model::container::ContainerSpec;
use model::spec::{Driver, Launch, ServiceSpec};

use crate::StackState;

/// Whether one of the services that `up` leaves as they are runs in a namespace of `owner`.
pub(crate) fn has_guest(
    state: &StackState,
    owner: &ServiceName,
    staying: &BTreeMap<ServiceName, ServiceSpec>,
) -> bool {
    staying.iter().any(|(name, spec)| {
        spec.launch.container().is_some_and(|guest| guest.joins.values().any(|joined| joined == owner))
            && state.occupied(name).any(|slot| !slot.stopped)
    })
}

/// `launch`, as open to others as `deployed` is. `None` if that is not open.
pub(crate) fn opened_like(launch: &Launch, deployed: &Launch) -> Option<Launch> {
    let (own, deployed) = (launch.container()?, deployed.container().filter(|old| old.is_joined)?);
    let mut opened = ContainerSpec { is_joined: true, ..own.clone() };
    if let Some(ipc) = deployed.settings.get("ipc").filter(|ipc| ipc["HostConfig"]["IpcMode"] == "shareable")
    {
        opened.settings.entry("ipc".to_owned()).or_insert_with(|| ipc.clone());
    }
    Some(Launch { driver: Driver::Docker(Box::new(opened)), ..launch.clone() })
}
