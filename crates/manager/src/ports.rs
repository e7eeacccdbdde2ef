//! Finds out before anything changes whether ports are free, and picks those that the file leaves open.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::sync::Arc;

use model::api::ApiError;
use model::port::{BindCause, BindError, Listen, Port, Transport};
use model::spec::StackSpec;
use model::{ServiceName, StackName};
use planner::StackState;
use tokio::net::TcpSocket;

/// How often the kernel is asked for a port that this same spec does not already name.
const RANDOM_TRIES: usize = 16;

fn ports(spec: &StackSpec) -> impl Iterator<Item = (&ServiceName, usize, &Port)> {
    let services = spec.services.iter();
    services.flat_map(|(name, service)| {
        service.launch.ports.iter().enumerate().map(move |(i, port)| (name, i, port))
    })
}

fn address(port: &Port) -> Option<Listen> {
    Some(Listen { ip: port.host_ip, port: port.host_port()? })
}

/// Picks a number for each port of `merged` that has none, and notes it in `file`. Returns whether there was one.
pub(crate) fn choose(merged: &StackSpec, file: &mut StackSpec) -> Result<bool, ApiError> {
    let mut used: Vec<u16> = ports(merged).filter_map(|(_, _, port)| port.host_port()).collect();
    let known = used.len();
    for (name, index, port) in ports(merged).filter(|(_, _, port)| port.host_port().is_none()) {
        let candidates: Vec<u16> = match port.published {
            Some(range) => (range.first..=range.last).collect(),
            None => vec![0; RANDOM_TRIES],
        };
        let mut cause = BindCause::InUse;
        let mut try_port = |number| {
            probe(port.transport, Listen { ip: port.host_ip, port: number }).map_err(|e| cause = e.cause).ok()
        };
        let Some(chosen) =
            candidates.into_iter().filter_map(&mut try_port).find(|number| !used.contains(number))
        else {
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
/// `others` says what other stacks hold, and `probes` picks the ports to ask the kernel about.
pub(crate) fn check(
    state: &StackState,
    spec: &StackSpec,
    others: &[(StackName, Listen)],
    probes: impl Fn(&Port) -> bool,
) -> Result<(), ApiError> {
    let listens = planner::listens(state);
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
            let other =
                others.iter().find(|(_, held)| port.transport == Transport::Tcp && held.overlaps(address));
            let free = match other {
                Some((stack, _)) => {
                    Err(BindError { listen: address, cause: BindCause::OtherStack(stack.clone()) })
                }
                None if probes(port) => probe(port.transport, address),
                None => Ok(address.port),
            };
            free.map_err(|error| explain(&error).about(name, Some(index)))?;
        }
    }
    Ok(())
}

/// A failed bind, pointed at the entry of `ports` that asked for it.
pub(crate) fn refusal(spec: &StackSpec, error: &BindError) -> ApiError {
    match ports(spec).find(|(_, _, port)| port.listen() == Some(error.listen)) {
        Some((name, index, _)) => explain(error).about(name, Some(index)),
        None => explain(error),
    }
}

fn explain(error: &BindError) -> ApiError {
    let port = error.listen.port;
    ApiError::refused(error).hint(match &error.cause {
        BindCause::InUse => format!("publish another port, or stop what holds this one: `ss -ltunp 'sport = :{port}'` shows it"),
        BindCause::OtherStack(other) => format!("publish another port, or run `rollwright -p {other} down`"),
        BindCause::Denied => format!("publish a port from 1024 up, or allow this one: `sysctl net.ipv4.ip_unprivileged_port_start={port}`"),
        BindCause::NoSuchAddress => "name one of this machine's addresses, or none for all of them".to_owned(),
        BindCause::Other(_) => "publish another address".to_owned(),
    })
}

/// Binds and lets go. Returns the port's number, which the kernel picks for 0.
fn probe(transport: Transport, listen: Listen) -> Result<u16, BindError> {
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
