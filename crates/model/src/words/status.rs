//! Instances, ports, revisions and nodes.

use std::net::SocketAddr;

use super::Style;
use crate::api::{InstanceStatus, LogEntry, NodeState, NodeStatus, PortStatus, RevisionSummary};
use crate::cluster::{Availability, Role};
use crate::instance::InstanceState;
use crate::port::Transport;

pub fn instance_state(instance: &InstanceStatus) -> (Style, String) {
    match instance.state {
        _ if instance.ready => (Style::Good, "ready".to_owned()),
        InstanceState::Ended => (Style::Faint, instance.state.to_string()),
        _ if !instance.node_state.is_ready() => (Style::Warning, "unknown".to_owned()),
        state => (Style::Warning, state.to_string()),
    }
}

/// Why it ended, or is not ready.
pub fn instance_note(instance: &InstanceStatus) -> Option<String> {
    let unheard = (!instance.node_state.is_ready()).then(|| format!("its node is {}", instance.node_state));
    let probe = instance.probe_output.as_deref().filter(|_| !instance.ready);
    let probe = probe.and_then(|output| output.lines().next()).map(|first| format!("not ready: {first}"));
    instance.reason.clone().or(unheard).or(probe)
}

/// "web.1", and for a hook's run "web.1 (install)".
pub fn log_source(LogEntry { line, hook, .. }: &LogEntry) -> String {
    let slot = &line.instance.key.slot;
    match line.instance.hook_number() {
        Some(_) => format!("{slot} ({})", hook.as_deref().unwrap_or("hook")),
        None => slot.to_string(),
    }
}

/// Where a port is published: "127.0.0.1:8080", "*:53/udp".
pub fn address(port: &PortStatus) -> String {
    let suffix = if port.protocol == Transport::Udp { "/udp" } else { "" };
    match port.host_ip {
        Some(ip) => format!("{}{suffix}", SocketAddr::new(ip, port.published)),
        None => format!("*:{}{suffix}", port.published),
    }
}

pub fn standing(revision: &RevisionSummary) -> (Style, &'static str) {
    match (revision.current, revision.good) {
        (true, true) => (Style::Good, "current, good"),
        (true, false) => (Style::Plain, "current"),
        (false, true) => (Style::Plain, "good"),
        (false, false) => (Style::Plain, "-"),
    }
}

pub fn role(node: &NodeStatus) -> &'static str {
    match node.role {
        _ if node.is_leader => "leader",
        Role::Manager => "manager",
        Role::Agent => "agent",
    }
}

pub fn node_style(state: NodeState) -> Style {
    match state {
        NodeState::Ready => Style::Good,
        NodeState::Silent => Style::Warning,
        NodeState::Down => Style::Bad,
    }
}

pub fn availability(availability: Availability) -> (Style, &'static str) {
    match availability {
        Availability::Active => (Style::Plain, "active"),
        Availability::Paused => (Style::Warning, "paused"),
        Availability::Drain => (Style::Warning, "drain"),
    }
}
