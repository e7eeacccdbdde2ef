//! Chooses and checks a node's name, address and ports. It sends no packet.

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use model::api::ApiError;
use model::cluster::{NodeId, Role};

use super::membership::Membership;
use super::requests::Place;
use crate::output::words;

pub const CONTROL_PORT: u16 = 7420;
const TRAFFIC_PORT: u16 = 7421;

impl Place {
    /// The membership that this asks for, but for what only the cluster can say: a new one is the first
    /// manager's. `manager` is the one that it joins.
    pub async fn settle(
        self,
        before: Option<&Membership>,
        manager: Option<&str>,
    ) -> Result<Membership, ApiError> {
        let listen = self.listen.or(before.map(|before| before.listen));
        let host = match self.advertise.or_else(|| before.map(|before| before.host.clone())) {
            Some(host) => checked_host(&host)?,
            None => match (listen.filter(|ip| !ip.is_unspecified()), manager) {
                (Some(ip), _) => ip,
                (None, Some(manager)) => address_towards(manager).await?,
                (None, None) => own_address()?,
            }
            .to_string(),
        };
        let everywhere: IpAddr =
            if host.contains(':') { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        let name = self.name.or_else(|| before.map(|before| before.name.clone()));
        let settled = Membership {
            node: before.map_or(NodeId::FIRST, |before| before.node),
            name: name.map_or_else(super::facts::default_name, Ok)?,
            role: before.map_or(Role::Manager, |before| before.role),
            host,
            listen: listen.unwrap_or(everywhere),
            control_port: self.port.or(before.map(|before| before.control_port)).unwrap_or(CONTROL_PORT),
            traffic_port: self
                .traffic_port
                .or(before.map(|before| before.traffic_port))
                .unwrap_or(TRAFFIC_PORT),
            managers: before.map(|before| before.managers.clone()).unwrap_or_default(),
            shared: before.and_then(|before| before.shared.clone()),
            has_left: false,
        };
        if settled.control_port == settled.traffic_port || settled.control_port.min(settled.traffic_port) == 0
        {
            return Err(ApiError::refused("--port and --traffic-port must be two different ports"));
        }
        Ok(settled)
    }
}

/// Refuses ports that the node could not listen on. Those that it has `before` are its own.
pub fn check_ports(wanted: &Membership, before: Option<&Membership>) -> Result<(), ApiError> {
    let control = |of: &Membership| (of.role == Role::Manager).then_some(of.control_port);
    let ports = [
        (control(wanted), before.and_then(control), "--port"),
        (Some(wanted.traffic_port), before.map(|before| before.traffic_port), "--traffic-port"),
    ];
    for (port, held, flag) in ports {
        let Some(port) = port else { continue };
        // Port 0 still tries the address.
        let tried = SocketAddr::new(wanted.listen, if held == Some(port) { 0 } else { port });
        let Err(cause) = TcpListener::bind(tried) else { continue };
        let hint = match cause.kind() {
            std::io::ErrorKind::AddrNotAvailable => "--listen must be an address of this machine".to_owned(),
            _ => format!("free it, or choose another with {flag}"),
        };
        let socket = SocketAddr::new(wanted.listen, port);
        return Err(ApiError::refused(format!("cannot listen on {socket}: {cause}")).hint(hint));
    }
    Ok(())
}

fn checked_host(given: &str) -> Result<String, ApiError> {
    let refusal = |why| ApiError::refused(format!("cannot advertise {given:?}: {why}"));
    let bare = given.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(given);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
    };
    match bare.parse::<IpAddr>() {
        Ok(ip) if ip.is_unspecified() || ip.is_multicast() => {
            Err(refusal("no other machine can connect to it")
                .hint("--advertise is where others reach this machine, and --listen is what it binds"))
        }
        Ok(ip) => Ok(ip.to_string()),
        Err(_) if given.len() <= 253 && given.split('.').all(is_label) => Ok(given.to_owned()),
        Err(_) => Err(refusal("it is not a host name or an IP address").hint("the port goes in --port")),
    }
}

/// Connecting a UDP socket only consults the routing table.
async fn address_towards(manager: &str) -> Result<IpAddr, ApiError> {
    let unknown =
        |cause: &dyn ToString| ApiError::refused(format!("cannot reach {manager}: {}", cause.to_string()));
    let mut found = Err(unknown(&"it has no address"));
    let mut places: Vec<_> =
        tokio::net::lookup_host(manager).await.map_err(|cause| unknown(&cause))?.collect();
    places.sort_by_key(SocketAddr::is_ipv6);
    for place in places {
        let any: IpAddr =
            if place.is_ipv6() { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        match UdpSocket::bind((any, 0))
            .and_then(|socket| socket.connect(place).and_then(|()| socket.local_addr()))
        {
            Ok(own) => return Ok(own.ip()),
            Err(cause) => found = Err(unknown(&cause)),
        }
    }
    found
}

fn own_address() -> Result<IpAddr, ApiError> {
    choose(&addresses(), &std::fs::read_to_string("/proc/net/route").unwrap_or_default())
}

/// The address on the default route's interface, or else the only one.
fn choose(addresses: &[(String, IpAddr)], routes: &str) -> Result<IpAddr, ApiError> {
    let defaults = routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse::<u32>().ok()?, interface))
        }
        _ => None,
    });
    let default = defaults.min().map(|(_, interface)| interface);
    let is_engines = |interface: &str| interface.starts_with("docker") || interface.starts_with("br-");
    let is_usable = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => !ip.is_loopback() && !ip.is_link_local(),
        IpAddr::V6(ip) => !ip.is_loopback() && !ip.is_unicast_link_local(),
    };
    let mut usable: Vec<_> = addresses.iter().filter(|(_, ip)| is_usable(ip)).collect();
    if let Some((_, ip)) = usable.iter().find(|(interface, ip)| Some(&**interface) == default && ip.is_ipv4())
    {
        return Ok(*ip);
    }
    usable.retain(|(interface, _)| !is_engines(interface));
    if usable.iter().any(|(_, ip)| ip.is_ipv4()) {
        usable.retain(|(_, ip)| ip.is_ipv4());
    }
    let why = match usable[..] {
        [(_, ip)] => return Ok(*ip),
        [] => "it has none but loopback".to_owned(),
        _ => format!("it has {}, and no default route", words::list(usable.iter().map(|(_, ip)| ip))),
    };
    Err(ApiError::refused(format!("cannot tell at which address others reach this machine: {why}"))
        .hint("name it with --advertise"))
}

/// Of the interfaces that are up, each with its interface's name.
fn addresses() -> Vec<(String, IpAddr)> {
    let (mut first, mut found) = (std::ptr::null_mut(), Vec::new());
    // SAFETY: the list is read only between its making and its release, and each address as its family says.
    unsafe {
        if libc::getifaddrs(&mut first) != 0 {
            return found;
        }
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let is_up = entry.ifa_flags & libc::IFF_UP as u32 != 0;
            let ip: IpAddr = match entry.ifa_addr.as_ref().filter(|_| is_up).map(|any| any.sa_family.into()) {
                Some(libc::AF_INET) => entry
                    .ifa_addr
                    .cast::<libc::sockaddr_in>()
                    .read_unaligned()
                    .sin_addr
                    .s_addr
                    .to_ne_bytes()
                    .into(),
                Some(libc::AF_INET6) => {
                    entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into()
                }
                _ => continue,
            };
            found.push((CStr::from_ptr(entry.ifa_name).to_string_lossy().into_owned(), ip));
        }
        libc::freeifaddrs(first);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(addresses: &[(&str, &str)], routes: &str) -> Result<String, String> {
        let addresses: Vec<_> =
            addresses.iter().map(|(name, ip)| (name.to_string(), ip.parse().unwrap())).collect();
        choose(&addresses, routes).map(|ip| ip.to_string()).map_err(|error| error.message)
    }

    #[test]
    fn the_default_route_decides_and_without_one_there_must_be_no_doubt() {
        let all = [
            ("lo", "127.0.0.1"),
            ("docker0", "172.17.0.1"),
            ("a", "fe80::1"),
            ("a", "10.0.0.1"),
            ("b", "10.1.0.1"),
        ];
        let routes = "Iface Destination Gateway Flags RefCnt Use Metric Mask\n\
                      a 00000000 0100000A 0003 0 0 600 00000000 0\n\
                      a 0000000A 00000000 0001 0 0 0 00FFFFFF 0\n\
                      b 00000000 0100010A 0003 0 0 100 00000000 0\n";
        assert_eq!(chosen(&all, routes).unwrap(), "10.1.0.1");
        assert_eq!(chosen(&all[..4], "").unwrap(), "10.0.0.1");
        assert!(chosen(&all, "").unwrap_err().contains("10.0.0.1, 10.1.0.1"));
        assert!(chosen(&all[..3], "").unwrap_err().contains("none but loopback"));
        assert!(addresses().iter().any(|(_, ip)| ip.is_loopback()));
    }

    #[test]
    fn only_a_host_can_be_advertised() {
        assert_eq!(checked_host("[::1]").unwrap(), "::1");
        assert_eq!(checked_host("a-1.example").unwrap(), "a-1.example");
        for host in ["", "0.0.0.0", "::", "a:7420", "a b", "https://a", "a..b"] {
            assert!(checked_host(host).is_err(), "{host}");
        }
    }
}
