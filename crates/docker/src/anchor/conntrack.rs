//! Makes UDP flows meet the NAT rules again. TCP connections stay with the instance that has them.

use std::io;

use super::netlink::{self, ACK, Attributes, IPV4, Socket};

// From linux/netfilter/nfnetlink_conntrack.h.
const GET: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 1;
const DELETE: u16 = (libc::NFNL_SUBSYS_CTNETLINK as u16) << 8 | 2;
const ORIGINAL_TUPLE: u16 = 1;
const TUPLE_PROTOCOL: u16 = 2;
const PROTOCOL_NUMBER: u16 = 1;

pub fn forget_udp_flows() -> io::Result<()> {
    let (socket, mut flows) = (Socket::open()?, Vec::new());
    let is_udp = |tuple: &&[u8]| {
        let protocol = netlink::find(tuple, TUPLE_PROTOCOL);
        protocol.and_then(|protocol| netlink::find(protocol, PROTOCOL_NUMBER))
            == Some(&[libc::IPPROTO_UDP as u8])
    };
    let dump = netlink::message(GET, libc::NLM_F_DUMP as u16, IPV4, 0, &Attributes::default());
    socket.call(&dump, |flow| {
        flows.extend(netlink::find(flow, ORIGINAL_TUPLE).filter(is_udp).map(Vec::from))
    })?;
    for tuple in flows {
        let flow = Attributes::default().nested_bytes(ORIGINAL_TUPLE, &tuple);
        match socket.call(&netlink::message(DELETE, ACK, IPV4, 0, &flow), |_| ()) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
