//! Ranges of addresses.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    first: IpAddr,
    prefix: u32,
}

fn bits(address: IpAddr) -> (u128, u32) {
    match address {
        IpAddr::V4(address) => (address.to_bits().into(), Ipv4Addr::BITS),
        IpAddr::V6(address) => (address.to_bits(), Ipv6Addr::BITS),
    }
}

impl Subnet {
    pub fn parse(text: &str) -> Option<Self> {
        let (address, prefix) = text.split_once('/')?;
        let written = Self { first: address.parse().ok()?, prefix: prefix.parse().ok()? };
        let (number, width) = bits(written.first);
        (written.prefix <= width)
            .then(|| Self { first: written.address(number & !written.hosts()), ..written })
    }

    pub fn is_ipv4(self) -> bool {
        self.first.is_ipv4()
    }

    pub fn contains(self, address: IpAddr) -> bool {
        address.is_ipv4() == self.is_ipv4() && bits(address).0 & !self.hosts() == bits(self.first).0
    }

    /// The engine hands addresses out from the bottom, so one at the top stays free while its holder is away.
    pub fn highest_free(self, taken: &BTreeSet<IpAddr>) -> Option<IpAddr> {
        // The first two and the last are the network's, the gateway's and the broadcast address.
        let offsets = (2..self.hosts().min(u32::MAX.into())).rev();
        offsets
            .map(|offset| self.address(bits(self.first).0 + offset))
            .find(|address| !taken.contains(address))
    }

    pub fn size(self) -> u128 {
        self.hosts().saturating_add(1)
    }

    fn hosts(self) -> u128 {
        u128::MAX.checked_shr(128 - (bits(self.first).1 - self.prefix)).unwrap_or(0)
    }

    fn address(self, number: u128) -> IpAddr {
        if self.is_ipv4() {
            Ipv4Addr::from_bits(number as u32).into()
        } else {
            Ipv6Addr::from_bits(number).into()
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_free_address_is_never_a_reserved_or_a_taken_one() {
        let free = |subnet, taken: &[&str]| {
            let taken = taken.iter().map(|address| address.parse().unwrap()).collect();
            Subnet::parse(subnet).unwrap().highest_free(&taken).map(|address| address.to_string())
        };
        assert_eq!(free("10.1.2.3/16", &[]).unwrap(), "10.1.255.254");
        assert_eq!(free("10.1.0.0/24", &["10.1.0.254"]).unwrap(), "10.1.0.253");
        assert_eq!(free("fd00::/64", &[]).unwrap(), "fd00::ffff:fffe");
        assert_eq!(free("10.1.0.0/30", &["10.1.0.2"]), None);
        assert_eq!(free("10.1.0.0/32", &[]), None);
        assert_eq!(Subnet::parse("10.1.0.0/33"), None);
    }
}
