//! As much of netfilter's netlink protocol as the anchor needs.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketType, netlink, sockopt};

pub const ACK: u16 = libc::NLM_F_ACK as u16;
pub const IPV4: u8 = libc::NFPROTO_IPV4 as u8;

const HEADER_BYTES: usize = 16;
/// What follows the header in every netfilter message: family, version and resource.
const FAMILY_BYTES: usize = 4;
const NESTED: u16 = libc::NLA_F_NESTED as u16;
/// The kernel puts at most 32 KiB of a dump in one datagram.
const DATAGRAM_BYTES: usize = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend(((4 + value.len()) as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    pub fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    pub fn number(self, kind: u16, value: i32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    pub fn nested(self, kind: u16, inner: &Self) -> Self {
        self.nested_bytes(kind, &inner.0)
    }

    pub fn nested_bytes(self, kind: u16, inner: &[u8]) -> Self {
        self.bytes(kind | NESTED, inner)
    }
}

/// The value of the first attribute of this kind.
pub fn find(mut attributes: &[u8], kind: u16) -> Option<&[u8]> {
    loop {
        let [a, b, c, d] = *attributes.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = attributes.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !NESTED == kind {
            return Some(value);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

pub fn message(kind: u16, flags: u16, family: u8, resource: u16, attributes: &Attributes) -> Vec<u8> {
    let length = (HEADER_BYTES + FAMILY_BYTES + attributes.0.len()) as u32;
    let flags = flags | libc::NLM_F_REQUEST as u16;
    let header = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8]].concat();
    [&header[..], &[family, 0], &resource.to_be_bytes(), &attributes.0].concat()
}

/// After an error, answers may be left in it: open another.
pub struct Socket(OwnedFd);

impl Socket {
    pub fn open() -> io::Result<Self> {
        let socket = net::socket(AddressFamily::NETLINK, SocketType::RAW, Some(netlink::NETFILTER))?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// Reads up to the first acknowledgement, error or end of a dump. `each` gets every answer's attributes.
    pub fn call(&self, request: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        if request.len() > DATAGRAM_BYTES {
            // A batch has to go in one piece. If the buffer stays too small, sending says so.
            let _ = sockopt::set_socket_send_buffer_size_force(&self.0, request.len() + DATAGRAM_BYTES);
        }
        net::send(&self.0, request, SendFlags::empty())?;
        let mut buffer = vec![0; DATAGRAM_BYTES];
        loop {
            let (count, _) = net::recv(&self.0, &mut buffer[..], RecvFlags::empty())?;
            let mut rest = &buffer[..count];
            while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
                let length = u32::from_ne_bytes([a, b, c, d]) as usize;
                let body = rest.get(HEADER_BYTES..length.min(rest.len()));
                let (first, attributes) = body
                    .and_then(<[u8]>::split_first_chunk::<FAMILY_BYTES>)
                    .ok_or_else(|| io::Error::other("a netlink answer is cut short"))?;
                match (i32::from(u16::from_ne_bytes([e, f])), i32::from_ne_bytes(*first)) {
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, 0) => return Ok(()),
                    (libc::NLMSG_ERROR | libc::NLMSG_DONE, code) => {
                        return Err(io::Error::from_raw_os_error(code.saturating_neg()));
                    }
                    _ => each(attributes),
                }
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}
