//! Picks the ports that processes listen on.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::{Mutex, MutexGuard, PoisonError};

use model::InstanceId;
use model::port::Port;
use model::spec::Launch;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// Kubernetes captures these with packet rules, which binding does not reveal.
const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;
/// Each takes a descriptor. Past this, only chance keeps two daemons' picks apart.
const RESERVATIONS: usize = 256;
/// Addresses last, so they stay clear of the ports that people publish, as long as there is room.
const ADDRESSES_FROM: u16 = 61_000;
const TRIES: usize = 1000;

pub struct Ports {
    candidates: Vec<u16>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    by_instance: BTreeMap<InstanceId, Vec<u16>>,
    ports: BTreeSet<u16>,
    /// Abstract sockets named after the ports: other daemons see them, and they die with us.
    reservations: Vec<(InstanceId, UnixDatagram)>,
}

impl Ports {
    pub fn new() -> Self {
        Self { candidates: candidates(&ephemeral_range().unwrap_or(32768..=60999)), held: Mutex::default() }
    }

    /// The port on the host for each target.
    pub fn assign(&self, id: &InstanceId, launch: &Launch) -> Result<BTreeMap<u16, u16>, String> {
        let published: BTreeSet<u16> =
            launch.ports.iter().filter_map(Port::listen).map(|at| at.port).collect();
        let mut ports = BTreeMap::new();
        for direct in launch.ports.iter().filter(|port| !port.is_proxied()) {
            ports.entry(direct.target).or_insert(direct.host_port().unwrap_or(direct.target));
        }
        for proxied in launch.ports.iter().filter(|port| port.is_proxied()) {
            if let Some(port) = ports.get(&proxied.target).filter(|port| published.contains(port)) {
                return Err(format!(
                    "target {} would have to share port {port} with the proxy; give its TCP entry `mode: host` too",
                    proxied.target
                ));
            }
        }
        for target in launch.tcp_targets() {
            if let Entry::Vacant(entry) = ports.entry(target) {
                entry.insert(self.pick(id, &published).map_err(|error| format!("no free port: {error}"))?);
            }
        }
        Ok(ports)
    }

    fn pick(&self, id: &InstanceId, published: &BTreeSet<u16>) -> io::Result<u16> {
        let mut held = self.held();
        let (port, reservation) =
            find_free(&self.candidates, |port| held.ports.contains(&port) || published.contains(&port))?;
        held.add(id, port);
        if held.reservations.len() < RESERVATIONS {
            held.reservations.push((id.clone(), reservation));
        }
        Ok(port)
    }

    /// For a listener of the proxy. It is held until it is [exchanged](Self::exchange).
    pub fn pick_address(&self) -> io::Result<u16> {
        let mut held = self.held();
        let high = &self.candidates[self.candidates.partition_point(|port| *port < ADDRESSES_FROM)..];
        let is_taken = |port| held.ports.contains(&port);
        let (port, _) = find_free(high, is_taken).or_else(|_| find_free(&self.candidates, is_taken))?;
        held.ports.insert(port);
        Ok(port)
    }

    /// Of ports that belong to no instance.
    pub fn exchange(&self, freed: &[u16], kept: &[u16]) {
        let mut held = self.held();
        for port in freed {
            held.ports.remove(port);
        }
        held.ports.extend(kept);
    }

    pub fn remember(&self, id: &InstanceId, ports: impl Iterator<Item = u16>) {
        let mut held = self.held();
        ports.for_each(|port| held.add(id, port));
    }

    pub fn unreserve(&self, id: &InstanceId) {
        self.held().reservations.retain(|(owner, _)| owner != id);
    }

    pub fn release(&self, id: &InstanceId) {
        self.unreserve(id);
        let mut held = self.held();
        for port in held.by_instance.remove(id).unwrap_or_default() {
            held.ports.remove(&port);
        }
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Held {
    fn add(&mut self, id: &InstanceId, port: u16) {
        self.ports.insert(port);
        self.by_instance.entry(id.clone()).or_default().push(port);
    }
}

fn find_free(candidates: &[u16], is_taken: impl Fn(u16) -> bool) -> io::Result<(u16, UnixDatagram)> {
    let tried = std::iter::from_fn(|| fastrand::choice(candidates).copied()).take(TRIES);
    for port in tried.filter(|port| !is_taken(*port)) {
        match reserve(port).and_then(|reservation| try_to_bind(port).map(|()| reservation)) {
            Ok(reservation) => return Ok((port, reservation)),
            Err(error) if error.kind() == ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Err(io::Error::other(format!("all {TRIES} that were tried are taken")))
}

fn ephemeral_range() -> Option<RangeInclusive<u16>> {
    let text = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut bounds = text.split_whitespace();
    Some(bounds.next()?.parse().ok()?..=bounds.next()?.parse().ok()?)
}

/// An outgoing connection could take an ephemeral port before the process binds it.
fn candidates(ephemeral: &RangeInclusive<u16>) -> Vec<u16> {
    let all = (10_000..=u16::MAX).filter(|port| !NODE_PORTS.contains(port));
    let safe: Vec<u16> = all.clone().filter(|port| !ephemeral.contains(port)).collect();
    if safe.len() >= 1000 { safe } else { all.collect() }
}

fn reserve(port: u16) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&net::SocketAddr::from_abstract_name(format!("rollwright/port/{port}"))?)
}

/// On every address and without `SO_REUSEADDR`, so that it works however the process binds.
fn try_to_bind(port: u16) -> io::Result<()> {
    let bind = |family, ip: IpAddr| {
        let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        if ip.is_ipv6() {
            rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
        }
        rustix::net::bind(&socket, &SocketAddr::new(ip, port))
    };
    bind(AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into())?;
    match bind(AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into()) {
        Err(Errno::ADDRINUSE) => Err(ErrorKind::AddrInUse.into()),
        // The machine may have no IPv6.
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use model::port::{PortRange, Transport};
    use model::spec::{Driver, ProcessSpec};

    use super::*;

    fn launch(ports: &[(u16, Option<u16>, Transport, bool)]) -> Launch {
        let spec = ProcessSpec {
            files: Vec::new(),
            command: vec!["app".into()],
            bundle: None,
            working_dir: "/".into(),
        };
        let port = |&(target, published, transport, host_mode): &(u16, Option<u16>, Transport, bool)| {
            let published = published.map(|port| PortRange { first: port, last: port });
            Port { target, host_ip: None, published, chosen: None, transport, host_mode, app_protocol: None }
        };
        Launch { ports: ports.iter().map(port).collect(), ..Launch::new(Driver::Process(spec)) }
    }

    fn id(number: u64) -> InstanceId {
        format!("shop.web.1.{number}").parse().unwrap()
    }

    fn only(port: u16) -> Ports {
        Ports { candidates: vec![port], held: Mutex::default() }
    }

    #[test]
    fn direct_ports_are_kept_and_proxied_ones_are_picked() {
        use Transport::{Tcp, Udp};
        let mixed = [(53, Some(5353), Udp, false), (22, None, Tcp, true), (80, Some(8080), Tcp, false)];
        let ports = Ports::new().assign(&id(1), &launch(&mixed)).unwrap();
        assert_eq!((ports[&53], ports[&22], ports.len()), (5353, 22, 3));
        assert!(Ports::new().candidates.contains(&ports[&80]));

        let looped = launch(&[(53, Some(53), Udp, false), (53, Some(53), Tcp, false)]);
        assert!(Ports::new().assign(&id(1), &looped).unwrap_err().contains("mode: host"));
    }

    #[test]
    fn the_ephemeral_range_is_avoided_unless_it_covers_everything() {
        assert!(candidates(&(32768..=60999)).iter().all(|port| !(30000..=60999).contains(port)));
        assert!(candidates(&(1024..=65535)).len() > 50_000);
    }

    #[test]
    fn a_port_that_is_bound_is_not_picked() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let error = only(listener.local_addr().unwrap().port()).pick(&id(1), &BTreeSet::new()).unwrap_err();
        assert!(error.to_string().contains("taken"), "{error}");
    }

    #[test]
    fn a_port_goes_to_no_second_instance_or_daemon() {
        let (ours, none) = (Ports::new(), BTreeSet::new());
        let port = ours.pick(&id(1), &none).unwrap();
        assert!(only(port).pick(&id(1), &none).is_err());

        let ours = Ports { candidates: vec![port], ..ours };
        ours.unreserve(&id(1));
        assert!(ours.held().reservations.is_empty() && ours.pick(&id(2), &none).is_err());
        ours.release(&id(1));
        assert!(ours.held().ports.is_empty());
    }
}
