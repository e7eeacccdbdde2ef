//! The listening sockets of each stack.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use model::StackName;
use model::port::{BindCause, BindError, Listen};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Shutdown, SocketFlags, SocketType, sockopt};

use crate::os::describe;

/// The kernel cuts it down to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[derive(Default)]
pub struct Ports {
    bound: BTreeMap<Listen, (StackName, OwnedFd)>,
    /// Bound by others, in other network namespaces: they overlap with nothing, and are never shut down.
    pub handed: BTreeMap<Listen, (StackName, OwnedFd)>,
}

/// What it takes for a stack to hold exactly some addresses. Dropping it changes nothing.
pub struct Change {
    /// The request, with every port known.
    pub wanted: Vec<Listen>,
    pub added: BTreeMap<Listen, OwnedFd>,
    pub removed: Vec<Listen>,
}

impl Ports {
    pub fn bound(&self) -> impl Iterator<Item = (Listen, &StackName, BorrowedFd<'_>)> {
        self.bound.iter().map(|(listen, (stack, socket))| (*listen, stack, socket.as_fd()))
    }

    /// All that the proxy serves.
    pub fn sockets(&self) -> impl Iterator<Item = (Listen, BorrowedFd<'_>)> {
        self.bound.iter().chain(&self.handed).map(|(listen, (_, socket))| (*listen, socket.as_fd()))
    }

    pub fn holds(&self, listen: Listen) -> bool {
        self.bound.contains_key(&listen)
    }

    pub fn insert(&mut self, stack: &StackName, listen: Listen, socket: OwnedFd) {
        self.bound.insert(listen, (stack.clone(), socket));
    }

    /// Frees the port even if some process still has a copy of the socket.
    pub fn close(&mut self, listen: Listen) {
        if let Some((_, socket)) = self.bound.remove(&listen) {
            let _ = net::shutdown(socket, Shutdown::Read);
        }
    }

    pub fn prepare(&self, stack: &StackName, request: &[Listen]) -> Result<Change, BindError> {
        let (mut wanted, mut added) = (request.to_vec(), BTreeMap::<Listen, OwnedFd>::new());
        // Fixed ports go first, or the kernel's pick could be one of them.
        let (picked, fixed): (Vec<_>, Vec<_>) = wanted.iter_mut().partition(|listen| listen.port == 0);
        for listen in fixed.into_iter().chain(picked) {
            let refuse = |cause| BindError { listen: *listen, cause };
            if self.handed.contains_key(listen) {
                return Err(refuse(BindCause::InUse));
            }
            let mut siblings = Vec::new();
            for (_, owner, socket) in self.bound().filter(|(held, ..)| held.overlaps(*listen)) {
                if owner != stack {
                    return Err(refuse(BindCause::OtherStack(owner.clone())));
                }
                siblings.push(socket);
            }
            if !self.holds(*listen) && !added.contains_key(listen) {
                siblings.extend(
                    added.iter().filter(|(new, _)| new.overlaps(*listen)).map(|(_, new)| new.as_fd()),
                );
                let (socket, port) =
                    bind_beside(*listen, &siblings).map_err(|error| refuse(cause_of(error)))?;
                listen.port = port;
                added.insert(*listen, socket);
            }
        }
        let removed = self.bound().filter(|&(held, owner, _)| owner == stack && !wanted.contains(&held));
        Ok(Change { removed: removed.map(|(held, ..)| held).collect(), wanted, added })
    }
}

/// Linux lets overlapping addresses listen together only if all allow sharing at that moment.
/// It is switched off again, so that no other process can join them.
fn bind_beside(listen: Listen, siblings: &[BorrowedFd<'_>]) -> Result<(OwnedFd, u16), Errno> {
    let (socket, ip) = open(listen.ip)?;
    let sharers = if siblings.is_empty() { Vec::new() } else { [siblings, &[socket.as_fd()]].concat() };
    let share =
        |allowed| sharers.iter().try_for_each(|sharer| sockopt::set_socket_reuseport(sharer, allowed));
    let bound = share(true)
        .and_then(|()| net::bind(&socket, &SocketAddr::new(ip, listen.port)))
        .and_then(|()| net::listen(&socket, BACKLOG));
    share(false).and(bound)?;
    let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
    Ok((socket, port))
}

fn open(ip: Option<IpAddr>) -> Result<(OwnedFd, IpAddr), Errno> {
    let address = ip.unwrap_or(Ipv6Addr::UNSPECIFIED.into());
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = match net::socket_with(
        family,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    ) {
        Err(Errno::AFNOSUPPORT) if ip.is_none() => return open(Some(Ipv4Addr::UNSPECIFIED.into())),
        result => result?,
    };
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, ip.is_some())?;
    }
    Ok((socket, address))
}

fn cause_of(error: Errno) -> BindCause {
    match error {
        Errno::ADDRINUSE => BindCause::InUse,
        Errno::ACCESS | Errno::PERM => BindCause::Denied,
        Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT => BindCause::NoSuchAddress,
        other => BindCause::Other(describe(&other.into())),
    }
}
