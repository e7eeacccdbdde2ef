//! What `plan` and `up` warn of.

use std::collections::BTreeMap;

use model::ServiceName;
use model::container::{Attachment, Networking};
use model::policy::Order;
use model::port::{Port, Transport};
use model::rollout::RolloutKind;
use model::spec::{Completion, Driver, Launch};

use crate::leg::Leg;
use crate::work::Work;
use crate::{Heard, StackState, explain_clients, explain_hooks, explain_names, explain_traefik, keep, trial};

/// Names each promise that cannot hold for a service that is about to change.
pub(crate) fn warnings(
    state: &StackState,
    heard: &Heard,
    work: &BTreeMap<ServiceName, Work>,
    notes: Vec<String>,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, Work { leg, survey }) in work.iter().filter(|(_, work)| !work.is_empty()) {
        let launch = &leg.spec.launch;
        warnings.extend(unproxied_ports(name, launch));
        let is_called = || work.values().any(|other| other.leg.spec.depends_on.contains_key(name));
        warnings.extend(explain_names::local_name(heard, name, launch).filter(|_| is_called()));
        warnings.extend(explain_hooks::late_install(state, leg).filter(|_| survey.replace > 0));
        warnings.extend(trial::plan_warnings(state, heard, leg));
        if survey.replace == survey.reload {
            continue;
        }
        let before = state.current_service(name).into_iter().flat_map(|before| &before.launch.ports);
        for listen in before.filter_map(Port::listen) {
            if !launch.ports.iter().filter_map(Port::listen).any(|kept| kept == listen) {
                warnings.push(format!(
                    "{name}: it gives up {listen}, so requests there may fail once its slots move"
                ));
            }
        }
        let process_has_no_bundle =
            matches!(&launch.driver, Driver::Process(process) if process.bundle.is_none());
        if process_has_no_bundle {
            warnings.push(format!(
                "{name}: it has no bundle, so a rollback restores its settings but not its files"
            ));
        }
        if launch.is_stateful() {
            warnings.push(format!("{name}: a rollback does not undo changes to its data"));
        }
        if leg.order == Order::StartFirst && launch.is_stateful() {
            warnings.push(format!("{name}: start-first lets two instances share a slot's data for a moment"));
        }
        warnings.extend(unprotected_calls(work, leg));
    }
    let changing = work
        .values()
        .filter(|work| !work.is_empty() && work.changes(state) && work.leg.kind == RolloutKind::Update);
    let legs: Vec<&Leg> = changing.map(|work| &work.leg).filter(|_| state.last_good().is_some()).collect();
    for (name, why) in keep::to_keep(state, &legs, |_| true) {
        warnings.push(format!(
            "{name}: keep_on_rollback leaves it on the new revision if another service fails, as {why}"
        ));
    }
    let launches = work.iter().filter(|(_, work)| !work.is_empty()).map(|(name, work)| {
        (name, state.current_service(name).map(|before| &*before.launch), &*work.leg.spec.launch)
    });
    warnings.extend(explain_clients::hidden_clients(launches));
    warnings.extend(explain_traefik::warnings(state, work));
    warnings.extend(notes);
    warnings
}

fn unproxied_ports(name: &ServiceName, launch: &Launch) -> Option<String> {
    let describe = |port: &Port| {
        let kind = if port.transport == Transport::Udp { "UDP" } else { "host-mode" };
        format!("{kind} port {}", port.host_port().unwrap_or(port.target))
    };
    let ports: Vec<_> = launch.ports.iter().filter(|port| !port.is_proxied()).map(describe).collect();
    let (named, more) = ports.split_at(ports.len().min(4));
    let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
    (!ports.is_empty()).then(|| {
        format!(
            "{name}: traffic on {}{more} bypasses the proxy, so it is neither drained nor held",
            named.join(", ")
        )
    })
}

/// Calls from other containers to one that is about to be replaced, where they bypass the proxy.
fn unprotected_calls(work: &BTreeMap<ServiceName, Work>, leg: &Leg) -> Option<String> {
    let (name, launch) = (&leg.name, &leg.spec.launch);
    let container = launch.container().filter(|_| launch.completion != Completion::Required)?;
    let is_called = work.values().any(|other| other.leg.spec.depends_on.contains_key(name));
    let why = if container.attachments().iter().any(Attachment::has_fixed_address) {
        "it has a fixed address"
    } else if container.networking == Networking::Host {
        "it uses the host's network"
    } else if let Some(fixed) =
        container.name.as_ref().filter(|fixed| work.len() > 1 && *fixed != name.as_str())
    {
        return Some(format!(
            "{name}: calls to its container_name, {fixed}, are neither drained nor held; calls to {name} are"
        ));
    } else if let Some(fixed) = container.name.as_ref().filter(|_| work.len() > 1) {
        return Some(format!(
            "{name}: its container_name is also {fixed}, so some calls to that name go straight to the container, and are neither drained nor held"
        ));
    } else if is_called && container.anchored().next().is_some() && launch.named_ports().is_empty() {
        "it declares no TCP port; list its ports under `expose`"
    } else {
        return None;
    };
    Some(format!("{name}: calls from other services are neither drained nor held, as {why}"))
}
