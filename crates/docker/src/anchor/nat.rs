//! The anchor's rules, in a table of their own beside Docker's. In the words of `nft`:
//!
//! ```text
//! table ip rollwright {
//!     chain arriving { type nat hook prerouting priority -100
//!         tcp dport FIRST-LAST accept          # for each run of open ports
//!         meta l4proto tcp dnat to TARGET      # without a target to :0, which refuses
//!         meta l4proto udp dnat to TARGET }
//!     chain passing { type filter hook forward priority 0; policy drop
//!         ct status dnat accept }              # an anchor on two networks is no router between them
//!     chain leaving { type nat hook postrouting priority 100
//!         ip daddr TARGET masquerade }
//! }
//! ```
//!
//! The numbers of attributes are those of linux/netfilter/nf_tables.h.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;

use super::netlink::{self, ACK, Attributes, IPV4, Socket};

const TABLE: &str = "rollwright";
const ARRIVING: &str = "arriving";
const PASSING: &str = "passing";
const LEAVING: &str = "leaving";
const CREATE: u16 = libc::NLM_F_CREATE as u16;
const APPEND: u16 = CREATE | libc::NLM_F_APPEND as u16;
const SUBSYSTEM: u16 = libc::NFNL_SUBSYS_NFTABLES as u16;
/// Every expression works on this one.
const REGISTER: i32 = libc::NFT_REG_1;
/// `IPS_DST_NAT`.
const STATUS_DNAT: u32 = 1 << 5;

/// Replaces all rules at once. Connections that were forwarded before go on as they are.
pub fn set(local: &BTreeSet<u16>, target: Option<Ipv4Addr>) -> io::Result<()> {
    let edge = |kind: i32| netlink::message(kind as u16, 0, 0, SUBSYSTEM, &attributes());
    let table = attributes().text(1, TABLE);
    let mut batch = vec![
        edge(libc::NFNL_MSG_BATCH_BEGIN),
        command(libc::NFT_MSG_NEWTABLE, CREATE, &table),
        chain(ARRIVING, "nat", libc::NF_INET_PRE_ROUTING, -100, libc::NF_ACCEPT),
        chain(PASSING, "filter", libc::NF_INET_FORWARD, 0, libc::NF_DROP),
        chain(LEAVING, "nat", libc::NF_INET_POST_ROUTING, 100, libc::NF_ACCEPT),
        command(libc::NFT_MSG_DELRULE, 0, &table),
    ];
    for (first, last) in runs(local) {
        let port = Rule::default().protocol(libc::IPPROTO_TCP).load(libc::NFT_PAYLOAD_TRANSPORT_HEADER, 2, 2);
        let named = port.compare(libc::NFT_CMP_GTE, &first.to_be_bytes());
        batch.push(named.compare(libc::NFT_CMP_LTE, &last.to_be_bytes()).accept().add(ARRIVING, 0));
    }
    if let Some(target) = target {
        for protocol in [libc::IPPROTO_TCP, libc::IPPROTO_UDP] {
            batch.push(Rule::default().protocol(protocol).dnat(target).add(ARRIVING, 0));
        }
        let destination = Rule::default().load(libc::NFT_PAYLOAD_NETWORK_HEADER, 16, 4);
        let to_target = destination.compare(libc::NFT_CMP_EQ, &target.octets());
        batch.push(to_target.with("masq", &attributes()).add(LEAVING, 0));
    } else {
        batch.push(Rule::default().protocol(libc::IPPROTO_TCP).refuse().add(ARRIVING, 0));
    }
    // Errors are answered unasked and in order, so only the last command asks for an answer.
    batch.push(Rule::default().was_dnatted().accept().add(PASSING, ACK));
    batch.push(edge(libc::NFNL_MSG_BATCH_END));
    Socket::open()?.call(&batch.concat(), |_| ())
}

fn runs(ports: &BTreeSet<u16>) -> Vec<(u16, u16)> {
    let mut runs: Vec<(u16, u16)> = Vec::new();
    for &port in ports {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == port => *last = port,
            _ => runs.push((port, port)),
        }
    }
    runs
}

fn attributes() -> Attributes {
    Attributes::default()
}

fn value(bytes: &[u8]) -> Attributes {
    attributes().bytes(1, bytes)
}

fn command(kind: i32, flags: u16, attributes: &Attributes) -> Vec<u8> {
    netlink::message(SUBSYSTEM << 8 | kind as u16, flags, IPV4, 0, attributes)
}

fn chain(name: &str, kind: &str, hook: i32, priority: i32, policy: i32) -> Vec<u8> {
    let hook = attributes().number(1, hook).number(2, priority);
    let chain = attributes().text(1, TABLE).text(3, name).nested(4, &hook).number(5, policy).text(7, kind);
    command(libc::NFT_MSG_NEWCHAIN, CREATE, &chain)
}

/// A list of expressions.
#[derive(Default)]
struct Rule(Attributes);

impl Rule {
    fn with(self, expression: &str, data: &Attributes) -> Self {
        Self(self.0.nested(1, &attributes().text(1, expression).nested(2, data)))
    }

    fn load(self, header: i32, offset: i32, bytes: i32) -> Self {
        self.with(
            "payload",
            &attributes().number(1, REGISTER).number(2, header).number(3, offset).number(4, bytes),
        )
    }

    fn compare(self, operator: i32, with: &[u8]) -> Self {
        self.with("cmp", &attributes().number(1, REGISTER).number(2, operator).nested(3, &value(with)))
    }

    fn protocol(self, protocol: i32) -> Self {
        self.with("meta", &attributes().number(1, REGISTER).number(2, libc::NFT_META_L4PROTO))
            .compare(libc::NFT_CMP_EQ, &[protocol as u8])
    }

    fn was_dnatted(self) -> Self {
        let registers = attributes().number(1, REGISTER).number(2, REGISTER).number(3, 4);
        self.with("ct", &attributes().number(1, REGISTER).number(2, libc::NFT_CT_STATUS))
            .with(
                "bitwise",
                &registers.nested(4, &value(&STATUS_DNAT.to_ne_bytes())).nested(5, &value(&[0; 4])),
            )
            .compare(libc::NFT_CMP_NEQ, &[0; 4])
    }

    fn dnat(self, target: Ipv4Addr) -> Self {
        let nat = attributes().number(1, libc::NFT_NAT_DNAT).number(2, IPV4.into()).number(3, REGISTER);
        self.with("immediate", &attributes().number(1, REGISTER).nested(2, &value(&target.octets())))
            .with("nat", &nat)
    }

    /// Nothing can listen on port 0. Unlike `reject`, this needs no further kernel module.
    fn refuse(self) -> Self {
        let nat = attributes().number(1, libc::NFT_NAT_DNAT).number(2, IPV4.into()).number(5, REGISTER);
        self.with("immediate", &attributes().number(1, REGISTER).nested(2, &value(&[0; 2]))).with("nat", &nat)
    }

    fn accept(self) -> Self {
        let verdict = attributes().nested(2, &attributes().number(1, libc::NF_ACCEPT));
        self.with("immediate", &attributes().number(1, libc::NFT_REG_VERDICT).nested(2, &verdict))
    }

    fn add(self, chain: &str, flags: u16) -> Vec<u8> {
        command(
            libc::NFT_MSG_NEWRULE,
            APPEND | flags,
            &attributes().text(1, TABLE).text(2, chain).nested(4, &self.0),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_ports_share_a_rule() {
        assert_eq!(runs(&[80, 81, 82, 443, 65_534, 65_535].into()), [(80, 82), (443, 443), (65_534, 65_535)]);
    }
}
