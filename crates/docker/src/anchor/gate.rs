//! Keeps a named port closed until an instance has listened on it.
//!
//! The proxy's listener accepts at any time, which would tell a script that waits for the port
//! that the service is up. Once open, a port stays so: that is what holds calls during an update.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::Anchor;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The instance is on this machine, so it answers at once or never.
const PATIENCE: Duration = Duration::from_millis(100);
/// Bounds what a wide range of unused ports costs.
const PORTS_A_ROUND: usize = 64;

#[derive(Default)]
pub struct Gate {
    anchor: Mutex<Anchor>,
    changed: Condvar,
}

impl Gate {
    pub fn lock(&self) -> MutexGuard<'_, Anchor> {
        self.anchor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// After a request that may have changed the ports or the target.
    pub fn wake(&self) {
        self.changed.notify_one();
    }

    /// Never returns. The anchor is not locked while a probe is out.
    pub fn keep(&self) {
        let (mut pause, mut last_port) = (FIRST_PAUSE, 0);
        loop {
            let idle = |anchor: &mut Anchor| anchor.target.is_none() || anchor.closed.is_empty();
            let anchor = self.changed.wait_while(self.lock(), idle).unwrap_or_else(PoisonError::into_inner);
            let Some(target) = anchor.target else { continue };
            let (changes, ports) = (anchor.changes, round(&anchor.closed, last_port));
            drop(anchor);
            last_port = ports.last().copied().unwrap_or_default();
            let current = ports.into_iter().take_while(|_| self.lock().changes == changes);
            let answered: BTreeSet<_> = current.filter(|&port| accepts(target, port)).collect();

            let mut anchor = self.lock();
            if !answered.is_empty() {
                anchor.closed.retain(|port| !answered.contains(port));
                // If this fails, the next request tries again and tells the daemon.
                anchor.apply();
            }
            let waited = self.changed.wait_timeout_while(anchor, pause, |anchor| anchor.changes == changes);
            let (anchor, _) = waited.unwrap_or_else(PoisonError::into_inner);
            pause = if anchor.changes == changes { longer(pause) } else { FIRST_PAUSE };
        }
    }
}

fn accepts(target: Ipv4Addr, port: u16) -> bool {
    TcpStream::connect_timeout(&(target, port).into(), PATIENCE).is_ok()
}

/// Slowly, since a call between the instance's listening and the next probe bypasses the proxy.
fn longer(pause: Duration) -> Duration {
    LONGEST_PAUSE.min(pause + pause / 32)
}

/// The ports whose turn it is.
fn round(closed: &BTreeSet<u16>, last: u16) -> Vec<u16> {
    let later = closed.range(last..).filter(|&&port| port != last);
    later.chain(closed.range(..=last)).take(PORTS_A_ROUND).copied().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_closed_ports_take_turns() {
        let closed = (1..=100).collect();
        assert_eq!(round(&closed, 0), Vec::from_iter(1..=64));
        assert_eq!(round(&closed, 64), Vec::from_iter((65..=100).chain(1..=28)));
        assert_eq!(round(&[80, 65_535].into(), 65_535), [80, 65_535]);
    }
}
