//! What sets two kept revisions apart, in the words of `plan`.

use std::collections::BTreeSet;

use model::api::{ApiError, Change, Difference, ServiceDifference};
use model::spec::ServiceSpec;
use model::{RevisionNumber, ServiceName};

use crate::StackState;
use crate::explain::{launch_differences, setting_differences};
use crate::goal::kept;

/// Without `to` it is the current revision. Without `from` it is the kept one before `to`, or else `to` itself.
pub fn difference(
    state: &StackState,
    from: Option<RevisionNumber>,
    to: Option<RevisionNumber>,
) -> Result<Difference, ApiError> {
    let to = to.unwrap_or(state.stack.revision);
    let from =
        from.or_else(|| state.revisions.range(..to).next_back().map(|(&number, _)| number)).unwrap_or(to);
    let (old, new) = (&kept(state, from)?.spec, &kept(state, to)?.spec);
    let service = |name: &ServiceName| {
        let (change, differences) = match (old.services.get(name), new.services.get(name)) {
            (was, is) if was == is => return None,
            (Some(was), Some(is)) => (Change::Changed, service_differences(was, is)),
            (None, _) => (Change::Added, Vec::new()),
            (_, None) => (Change::Removed, Vec::new()),
        };
        Some(ServiceDifference { name: name.clone(), change, differences })
    };
    let names: BTreeSet<_> = old.services.keys().chain(new.services.keys()).collect();
    let (was, is) = (old.stop_first_parallelism, new.stop_first_parallelism);
    Ok(Difference {
        stack: state.stack.name.clone(),
        from,
        to,
        services: names.into_iter().filter_map(service).collect(),
        differences: (was != is)
            .then(|| format!("stop_first_parallelism: {was} to {is}"))
            .into_iter()
            .collect(),
    })
}

fn service_differences(old: &ServiceSpec, new: &ServiceSpec) -> Vec<String> {
    let mut found = launch_differences(&old.launch, &new.launch);
    if old.replicas != new.replicas {
        found.push(format!("replicas: {} to {}", old.replicas, new.replicas));
    }
    found.extend(setting_differences(old, new));
    if found.is_empty() {
        found.push("other settings changed".to_owned());
    }
    found
}
