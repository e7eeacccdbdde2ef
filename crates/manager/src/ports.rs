//! Finds out before anything changes whether ports are free, and picks those that the file leaves open.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use model::api::{ApiError, CanaryPart};
use model::canary::Canary;
use model::port::{BindCause, BindError, Listen, Port, Transport};
use model::spec::StackSpec;
use model::{NodeName, ServiceName, StackName};
use planner::{Proposal, StackState};
use tokio::net::TcpSocket;

use crate::canaries;
use crate::nodes::Nodes;
use crate::port_rights::Rights;

/// How often the kernel is asked for a port that this same spec does not already name.
const RANDOM_TRIES: usize = 16;

/// What ports are judged by before the nodes are asked to bind them.
pub(crate) struct Setting<'a> {
    /// What other stacks hold.
    others: &'a [(StackName, Listen)],
    rights: Rights,
    /// This machine, if it is one of several. What it finds then goes only for the ports that every node holds.
    pub node: Option<NodeName>,
    /// What the nodes have been asked to hold for the stack.
    pub held: Vec<Listen>,
}

impl<'a> Setting<'a> {
    pub fn new(
        spec: &StackSpec,
        others: &'a [(StackName, Listen)],
        supervisor: Option<u32>,
        nodes: Option<&Nodes>,
    ) -> Self {
        let own = nodes.filter(|nodes| nodes.are_several()).and_then(|nodes| nodes.get(nodes.own));
        let rights = Rights::of_caller(spec).with_supervisor(supervisor);
        Self { others, rights, node: own.map(|own| own.record.name.clone()), held: Vec::new() }
    }

    fn here(&self, error: ApiError) -> ApiError {
        match &self.node {
            Some(node) => ApiError { message: crate::reach::about(node, &error.message), ..error },
            None => error,
        }
    }

    fn explain(&self, error: &BindError) -> ApiError {
        match error.cause {
            BindCause::OtherStack(_) => explain(error),
            _ => self.here(explain(error)),
        }
    }

    /// A denial says nothing about a process with other rights than ours, and another node may have the address.
    fn probe(&self, port: Option<&Port>, listen: Listen) -> Result<u16, BindError> {
        match probe(port.map_or(Transport::Tcp, |port| port.transport), listen) {
            Err(BindError { cause: BindCause::Denied, .. }) if !self.rights.are_ours(port) => Ok(listen.port),
            Err(BindError { cause: BindCause::NoSuchAddress, .. }) if self.node.is_some() => Ok(listen.port),
            result => result,
        }
    }
}

fn ports(spec: &StackSpec) -> impl Iterator<Item = (&ServiceName, usize, &Port)> {
    let services = spec.services.iter();
    services.flat_map(|(name, service)| {
        service.launch.ports.iter().enumerate().map(move |(i, port)| (name, i, port))
    })
}

fn address(port: &Port) -> Option<Listen> {
    Some(Listen { ip: port.host_ip, port: port.host_port()? })
}

fn preview(canary: &Canary) -> Option<Listen> {
    canary.preview.port.map(|port| port.listen)
}

/// Picks a number for each port of `merged` that has none, and notes it in `file`. Returns whether there was one.
pub(crate) fn choose(
    merged: &StackSpec,
    file: &mut StackSpec,
    taken: &[u16],
    are_several: bool,
) -> Result<bool, ApiError> {
    let mut used: Vec<u16> = ports(merged).filter_map(|(_, _, port)| port.host_port()).collect();
    used.extend(merged.services.values().filter_map(|spec| Some(preview(spec.canary.as_ref()?)?.port)));
    used.extend(taken);
    let known = used.len();
    for (name, index, port) in ports(merged).filter(|(_, _, port)| port.host_port().is_none()) {
        let candidates: Vec<u16> = match port.published {
            Some(range) => (range.first..=range.last).collect(),
            None => vec![0; RANDOM_TRIES],
        };
        let mut cause = BindCause::InUse;
        // One that is denied to us may not be to whoever binds it, which `check` finds out.
        let mut denied = None;
        let try_port = |number| {
            // The address may be another node's.
            let ip = port.host_ip.filter(|_| !are_several);
            let error = match probe(port.transport, Listen { ip, port: number }) {
                Ok(number) => return Some(number),
                Err(error) => error,
            };
            if error.cause == BindCause::Denied && number > 0 && !used.contains(&number) {
                denied.get_or_insert(number);
            }
            cause = error.cause;
            None
        };
        let free = candidates.into_iter().filter_map(try_port).find(|number| !used.contains(number));
        let Some(chosen) = free.or(denied) else {
            let error =
                ApiError::refused(format!("{name} has no free host port for port {}: {cause}", port.target));
            return Err(error.hint("widen the range, or name one port").about(name, Some(index)));
        };
        used.push(chosen);
        let ports = file.services.get_mut(name).map(|service| &mut Arc::make_mut(&mut service.launch).ports);
        if let Some(port) = ports.and_then(|ports| ports.get_mut(index)) {
            port.chosen = Some(chosen);
        }
    }
    Ok(used.len() > known)
}

/// Refuses a spec with a port that something other than the stack holds.
/// `probes` picks the ports to ask the kernel about.
pub(crate) fn check(
    state: &StackState,
    proposal: &Proposal,
    setting: &Setting,
    probes: impl Fn(&Port) -> bool,
) -> Result<(), ApiError> {
    let (spec, leaving) = (&proposal.spec, crate::handover::leaving(state, proposal));
    let (Setting { others, rights, .. }, listens) = (setting, planner::listens(state));
    let is_held_by_instance = |name: &ServiceName, port: &Port| {
        let specs = state
            .occupied(name)
            .flat_map(|slot| slot.pins())
            .filter_map(|pin| state.service(pin.revision, name));
        let is_same = |held: &Port| held.transport == port.transport && held.host_port() == port.host_port();
        specs.flat_map(|spec| &spec.launch.ports).any(|held| !held.is_proxied() && is_same(held))
    };
    for (name, index, port) in ports(spec) {
        let Some(address) = address(port) else { continue };
        let in_proxy = port.transport == Transport::Tcp && listens.iter().any(|held| held.overlaps(address));
        let in_instance = is_held_by_instance(name, port);
        let changes_hands = if port.is_proxied() { in_instance } else { in_proxy };
        if changes_hands {
            let error = ApiError::refused(format!(
                "port {} cannot change its mode while the stack holds it",
                address.port
            ));
            return Err(error
                .hint("publish another port, or run `rollwright down` first")
                .about(name, Some(index)));
        }
        if !in_proxy && !in_instance {
            let launch = &spec.services[name].launch;
            let is_bound_here = port.is_proxied() || setting.node.is_none();
            if is_bound_here {
                let allowed = rights.check(launch, port, address.port);
                allowed.map_err(|error| setting.here(error).about(name, Some(index)))?;
            }
            let other =
                others.iter().find(|(_, held)| port.transport == Transport::Tcp && held.overlaps(address));
            let free = match other {
                Some((stack, _)) => {
                    Err(BindError { listen: address, cause: BindCause::OtherStack(stack.clone()) })
                }
                None if is_bound_here && probes(port) => setting.probe(Some(port), address),
                None => Ok(address.port),
            };
            // The kernel names a missing right before a holder, so that is found here too.
            let is_leaving = |error: &BindError| {
                error.cause == BindCause::InUse
                    && leaving.is_some_and(|old| old.holds(port.transport, address))
            };
            if let Some(error) = free.err().filter(|error| !is_leaving(error)) {
                return Err(setting.explain(&error).about(name, Some(index)));
            }
        }
    }
    Ok(())
}

/// The preview ports of the services that would go on trial. Refuses one that is not free.
pub(crate) fn check_previews(
    state: &StackState,
    proposal: &Proposal,
    setting: &Setting,
) -> Result<Vec<Listen>, ApiError> {
    let mut previews: Vec<Listen> = Vec::new();
    for (name, canary) in canaries::on_trial(proposal) {
        let Some(listen) = preview(canary) else { continue };
        let about = |error: ApiError| error.about_canary(name, CanaryPart::PreviewPort);
        // The instances that are to be replaced serve their ports all through the trial.
        let pinned = state
            .slots
            .values()
            .flat_map(|slot| slot.pins().filter_map(|pin| state.service(pin.revision, &slot.name.service)));
        let all = pinned.chain(proposal.spec.services.values()).flat_map(|spec| &spec.launch.ports);
        let published = all.filter(|port| port.transport == Transport::Tcp).filter_map(address);
        if published.chain(previews.iter().copied()).any(|used| used.overlaps(listen)) {
            let message =
                format!("the stack already uses port {}, so {name} cannot be previewed on it", listen.port);
            return Err(about(ApiError::refused(message).hint("give the preview a port of its own")));
        }
        let free = match setting.others.iter().find(|(_, held)| held.overlaps(listen)) {
            Some((stack, _)) => Err(BindError { listen, cause: BindCause::OtherStack(stack.clone()) }),
            // It is the preview port of the rollout that this one supersedes.
            None if planner::listens(state).contains(&listen) || setting.held.contains(&listen) => {
                Ok(listen.port)
            }
            None => {
                setting.rights.check_proxied(listen.port).map_err(|error| about(setting.here(error)))?;
                setting.probe(None, listen)
            }
        };
        free.map_err(|error| about(setting.explain(&error)))?;
        previews.push(listen);
    }
    Ok(previews)
}

/// A failed bind, pointed at the entry of `ports` that asked for it.
pub(crate) fn refusal(spec: &StackSpec, error: &BindError) -> ApiError {
    match ports(spec).find(|(_, _, port)| port.listen() == Some(error.listen)) {
        Some((name, index, _)) => explain(error).about(name, Some(index)),
        None => explain(error),
    }
}

pub(crate) fn explain(error: &BindError) -> ApiError {
    let port = error.listen.port;
    ApiError::refused(error).hint(match &error.cause {
        BindCause::InUse => format!(
            "publish another port, or stop what holds this one: `ss -ltunp 'sport = :{port}'` shows it"
        ),
        BindCause::OtherStack(other) => format!("publish another port, or run `rollwright -p {other} down`"),
        BindCause::Denied => {
            "publish another port, or look for what forbids this one, such as SELinux or a user namespace"
                .to_owned()
        }
        BindCause::NoSuchAddress => {
            "name one of this machine's addresses, or none for all of them".to_owned()
        }
        BindCause::Other(_) => "publish another address".to_owned(),
    })
}

/// Binds and lets go. Returns the port's number, which the kernel picks for 0.
pub(crate) fn probe(transport: Transport, listen: Listen) -> Result<u16, BindError> {
    let bind = |ip: IpAddr| -> io::Result<SocketAddr> {
        match transport {
            Transport::Tcp => {
                // Bound but never listening, it is in the way neither of another probe nor of the real bind.
                let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
                socket.set_reuseaddr(true)?;
                socket.bind((ip, listen.port).into())?;
                socket.local_addr()
            }
            Transport::Udp => UdpSocket::bind((ip, listen.port))?.local_addr(),
        }
    };
    let bound = match listen.ip {
        Some(ip) => bind(ip),
        None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            ErrorKind::AddrInUse => Err(error),
            _ => bind(Ipv4Addr::UNSPECIFIED.into()),
        }),
    };
    let cause = |error: io::Error| match error.kind() {
        ErrorKind::AddrInUse => BindCause::InUse,
        ErrorKind::PermissionDenied => BindCause::Denied,
        ErrorKind::AddrNotAvailable => BindCause::NoSuchAddress,
        _ => BindCause::Other(error.to_string()),
    };
    bound.map(|address| address.port()).map_err(|error| BindError { listen, cause: cause(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_of_one_port_find_a_listener_but_never_each_other() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let taken =
            Listen { ip: Some(Ipv4Addr::LOCALHOST.into()), port: listener.local_addr().unwrap().port() };
        for listen in [taken, Listen { ip: None, ..taken }] {
            assert_eq!(probe(Transport::Tcp, listen).unwrap_err().cause, BindCause::InUse);
        }
        // The listener keeps the number from being handed out, and holds only its own address.
        let free = Listen { ip: Some(Ipv4Addr::new(127, 0, 0, 2).into()), ..taken };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    (0..2_000).for_each(|_| assert_eq!(probe(Transport::Tcp, free), Ok(free.port)))
                });
            }
        });
    }
}
