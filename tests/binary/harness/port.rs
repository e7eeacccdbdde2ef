//! Ports that no other test, outgoing connection or instance will take.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Below both the kernel's ephemeral ports and those that the agent gives to instances.
const CANDIDATES: Range<u16> = 2_000..10_000;

pub struct Port {
    pub number: u16,
    /// An abstract socket named after the port, which other runs of the tests see too.
    _reservation: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Self {
        let reserve = |number| {
            let name = SocketAddr::from_abstract_name(format!("rollwright-tests/port/{number}")).ok()?;
            let port = Self { number, _reservation: UnixDatagram::bind_addr(&name).ok()? };
            is_free(number).then_some(port)
        };
        (0..1_000).find_map(|_| reserve(fastrand::u16(CANDIDATES))).expect("no free port")
    }

    /// Takes the port, as another program would.
    pub fn occupy(&self) -> TcpListener {
        TcpListener::bind((Ipv4Addr::LOCALHOST, self.number)).unwrap()
    }
}

/// Whether nothing listens on the port.
pub fn is_free(port: u16) -> bool {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt};
    // Unlike a `TcpListener`, this gets in nobody's way if a child that is being spawned inherits it.
    let socket = socket_with(AddressFamily::INET, SocketType::STREAM, SocketFlags::CLOEXEC, None).unwrap();
    sockopt::set_socket_reuseaddr(&socket, true).unwrap();
    bind(&socket, &std::net::SocketAddr::from((Ipv4Addr::LOCALHOST, port))).is_ok()
}
