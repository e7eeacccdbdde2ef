//! Network namespaces on a bridge that leads nowhere else. They end with the last process in them.

use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

pub struct Lan {
    network: [u8; 3],
    next_host: AtomicU8,
}

#[derive(Clone)]
pub struct Host {
    pub address: Ipv4Addr,
    namespace: Arc<File>,
}

/// Moves the calling thread, and so every thread and command that it starts, into a new network namespace.
pub fn isolate() {
    try_isolate().unwrap();
}

/// It takes root.
pub fn try_isolate() -> std::io::Result<()> {
    // SAFETY: only unsharing the table of descriptors is unsafe.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
    ip("link set lo up");
    Ok(())
}

#[track_caller]
fn ip(line: &str) {
    let output = Command::new("ip").args(line.split(' ')).output().unwrap();
    assert!(output.status.success(), "ip {line}: {}", String::from_utf8_lossy(&output.stderr));
}

fn address([a, b, c]: [u8; 3], number: u8) -> Ipv4Addr {
    Ipv4Addr::new(a, b, c, number)
}

impl Lan {
    /// [Isolates](isolate) the calling thread, which is from then on the world outside the hosts.
    pub fn new() -> Self {
        // A range that is set aside for tests of networks.
        Self::numbered([198, 18, 0], 1, 2)
    }

    /// The same, with the addresses that the manual uses: its hosts count from 10.0.0.1.
    pub fn private() -> Self {
        Self::numbered([10, 0, 0], 254, 1)
    }

    fn numbered(network: [u8; 3], bridge: u8, first_host: u8) -> Self {
        isolate();
        // Else the bridge takes the address of one of its ports, and changes it as they come and go.
        ip("link add lan address 02:00:00:00:00:01 type bridge");
        ip(&format!("address add {}/24 dev lan", address(network, bridge)));
        ip("link set lan up");
        Self { network, next_host: AtomicU8::new(first_host) }
    }

    pub fn add_host(&self) -> Host {
        let make = || {
            isolate();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        let namespace = Arc::new(thread::spawn(make).join().unwrap());
        let host = Host { address: address(self.network, self.next_host.fetch_add(1, Relaxed)), namespace };
        let path = format!("/proc/{}/fd/{}", std::process::id(), host.namespace.as_raw_fd());
        ip(&format!("link add {} up master lan type veth peer name eth0 netns {path}", host.cable()));
        host.within(|| {
            ip(&format!("address add {}/24 dev eth0", host.address));
            ip("link set eth0 up");
        });
        host
    }
}

impl Host {
    fn cable(&self) -> String {
        format!("host{}", self.address.octets()[3])
    }

    /// Its packets vanish, with no word to either end.
    pub fn cut_off(&self) {
        ip(&format!("link set {} nomaster", self.cable()));
    }

    pub fn reconnect(&self) {
        ip(&format!("link set {} master lan", self.cable()));
    }

    fn enter(&self) -> std::io::Result<()> {
        Ok(move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let work = || {
            self.enter().unwrap();
            work()
        };
        thread::scope(|scope| scope.spawn(work).join().unwrap())
    }

    pub fn confine(&self, command: &mut Command) {
        let host = self.clone();
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || host.enter()) };
    }
}
