//! The process inside an anchor: the container that holds a service's names and address.
//!
//! It carries no traffic. It binds ports for the proxy to serve, and has the kernel forward the rest.

mod conntrack;
mod gate;
mod nat;
mod netlink;
pub mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, IoSlice, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketType, sockopt,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::gate::Gate;
use self::wire::{Reply, Request};

/// Callers take turns, so a silent one is not waited for without end.
const CALLER_PATIENCE: Duration = Duration::from_secs(120);
/// The kernel cuts it down to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;

#[derive(Debug, thiserror::Error)]
pub enum AnchorError {
    #[error("an anchor takes one argument, the path of its socket")]
    Usage,
    #[error("an anchor changes the firewall, so it runs only as the first process of its own container")]
    NotContained,
    #[error("the anchor cannot listen on {}: {source}", socket.display())]
    Listen { socket: PathBuf, source: io::Error },
    #[error("the anchor cannot start the thread that probes its ports: {0}")]
    Thread(io::Error),
}

#[derive(Default)]
struct Anchor {
    /// Kept here too, so that calls queue up even while no proxy or supervisor runs.
    listeners: BTreeMap<u16, OwnedFd>,
    /// The listeners' ports on which no instance has been seen to listen. They count as any other port.
    closed: BTreeSet<u16>,
    target: Option<Ipv4Addr>,
    /// Counts new targets and new ports, each of which is probed at once.
    changes: u64,
    /// What the kernel was last told with success.
    applied: Option<(BTreeSet<u16>, Option<Ipv4Addr>)>,
}

/// Runs until SIGTERM. It changes the firewall of its network namespace, which must be its own.
pub fn run_anchor(args: Vec<OsString>) -> Result<(), AnchorError> {
    let [socket] = &args[..] else { return Err(AnchorError::Usage) };
    if std::process::id() != 1 {
        return Err(AnchorError::NotContained);
    }
    exit_on_signals();
    // A range of ports can take more than the usual soft limit.
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let failed = |source| AnchorError::Listen { socket: socket.into(), source };
    let control = listen(Path::new(socket)).map_err(failed)?;
    let gate = Arc::new(Gate::default());
    let kept = Arc::clone(&gate);
    thread::Builder::new().spawn(move || kept.keep()).map_err(AnchorError::Thread)?;
    loop {
        match control.accept() {
            // A caller that went away calls again.
            Ok((stream, _)) => drop(converse(&gate, &stream)),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => return Err(failed(error)),
        }
    }
}

/// The first process of a container gets no signal that it has no handler for.
fn exit_on_signals() {
    extern "C" fn exit(_: libc::c_int) {
        // SAFETY: `_exit` may be called in a signal handler.
        unsafe { libc::_exit(0) }
    }
    for signal in [libc::SIGTERM, libc::SIGINT] {
        // SAFETY: the handler touches no memory.
        unsafe { libc::signal(signal, exit as extern "C" fn(libc::c_int) as libc::sighandler_t) };
    }
}

/// The daemon's user is not ours, so the socket is open to all. A folder above it keeps others out.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let draft = path.with_added_extension("new");
    let _ = fs::remove_file(&draft);
    let listener = UnixListener::bind(&draft)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o666))?;
    fs::rename(&draft, path)?;
    Ok(listener)
}

fn converse(gate: &Gate, stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(CALLER_PATIENCE))?;
    stream.set_write_timeout(Some(CALLER_PATIENCE))?;
    for line in BufReader::new(stream).lines() {
        let request = serde_json::from_str(&line?);
        let mut anchor = gate.lock();
        let (reply, socket) = match request {
            Ok(Request::Ports(ports)) => (anchor.set_ports(&ports), None),
            Ok(Request::Forward(target)) => (anchor.forward(target), None),
            Ok(Request::Lend(port)) => match anchor.listeners.get(&port) {
                Some(socket) => (Reply::Done, Some(socket.as_fd())),
                None => (Reply::Refused(format!("it does not listen on port {port}")), None),
            },
            Err(error) => (Reply::Refused(format!("it does not know this request: {error}")), None),
        };
        gate.wake();
        send(stream, &reply, socket)?;
    }
    Ok(())
}

impl Anchor {
    fn set_ports(&mut self, ports: &BTreeSet<u16>) -> Reply {
        self.listeners.retain(|port, _| ports.contains(port));
        self.closed.retain(|port| ports.contains(port));
        // The rules come first, so that no call reaches a new listener.
        let reply = self.apply();
        for &port in ports {
            if self.listeners.contains_key(&port) {
                continue;
            }
            match bind(port) {
                Ok(socket) => drop(self.listeners.insert(port, socket)),
                Err(error) => return Reply::Refused(format!("it cannot listen on port {port}: {error}")),
            }
            self.closed.insert(port);
            self.changes += 1;
        }
        reply
    }

    fn forward(&mut self, target: Option<IpAddr>) -> Reply {
        let before = self.target;
        self.target = match target.map(|address| address.to_canonical()) {
            Some(IpAddr::V4(address)) => Some(address),
            Some(IpAddr::V6(_)) => {
                // Only the proxy can reach it.
                self.closed.clear();
                None
            }
            None => None,
        };
        self.changes += u64::from(self.target != before);
        match self.apply() {
            Reply::Done if self.target.is_none() && target.is_some() => {
                Reply::NoNat("only IPv4 is forwarded".to_owned())
            }
            reply => reply,
        }
    }

    fn apply(&mut self) -> Reply {
        let open = self.listeners.keys().filter(|port| !self.closed.contains(port));
        let wanted = (open.copied().collect(), self.target);
        if self.applied.as_ref() == Some(&wanted) {
            return Reply::Done;
        }
        if let Err(error) = nat::set(&wanted.0, self.target) {
            return Reply::NoNat(format!("the kernel refused its nf_tables rules: {error}"));
        }
        if self.applied.replace(wanted).and_then(|(_, target)| target) != self.target {
            // Without this, a flow follows once it has been silent for a while.
            let _ = conntrack::forget_udp_flows();
        }
        Reply::Done
    }
}

fn bind(port: u16) -> Result<OwnedFd, Errno> {
    let (socket, address) = match net::socket(AddressFamily::INET6, SocketType::STREAM, None) {
        Ok(socket) => {
            sockopt::set_ipv6_v6only(&socket, false)?;
            (socket, IpAddr::from(Ipv6Addr::UNSPECIFIED))
        }
        Err(_) => (net::socket(AddressFamily::INET, SocketType::STREAM, None)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    rustix::io::ioctl_fionbio(&socket, true)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &SocketAddr::new(address, port))?;
    net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

/// In the framing of `ipc::Channel`.
fn send(mut stream: &UnixStream, reply: &Reply, socket: Option<BorrowedFd<'_>>) -> io::Result<()> {
    let mut line = serde_json::to_vec(reply)?;
    line.push(b'\n');
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if socket.is_some() {
        control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
    }
    let sent = net::sendmsg(stream, &[IoSlice::new(&line)], &mut control, SendFlags::NOSIGNAL)?;
    stream.write_all(&line[sent..])
}
