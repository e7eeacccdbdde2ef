//! Whether a service starts or stops first, and why.

use model::policy::{Order, UpdatePolicy};
use model::spec::ServiceSpec;

pub(crate) fn order(spec: &ServiceSpec, policy: &UpdatePolicy) -> (Order, String) {
    if let Some(reason) = spec.launch.exclusive_because() {
        return (Order::StopFirst, reason);
    }
    chosen_order(spec, policy)
}

/// For a move to another node, where ports and names are no obstacle. Data and shared namespaces are.
pub(crate) fn order_across_nodes(spec: &ServiceSpec) -> Order {
    let shares =
        spec.launch.container().is_some_and(|container| container.is_joined || !container.joins.is_empty());
    if shares || spec.launch.is_stateful() { Order::StopFirst } else { chosen_order(spec, &spec.update).0 }
}

fn chosen_order(spec: &ServiceSpec, policy: &UpdatePolicy) -> (Order, String) {
    // A service that cannot run twice on the way forward cannot on the way back.
    let (order, reason) = match policy.order.or(spec.update.order) {
        Some(order) => (order, "the file says so"),
        None if spec.launch.is_stateful() => {
            let place = spec.launch.container().and_then(|container| container.data_mounts().next());
            let place = place.map(|mount| format!(" in {}", mount.target)).unwrap_or_default();
            return (Order::StopFirst, format!("it keeps data{place}"));
        }
        None if spec.launch.tcp_targets().next().is_none() => (Order::StopFirst, "it has no TCP port"),
        None => (Order::StartFirst, "it has a TCP port and keeps no data"),
    };
    (order, reason.to_owned())
}
