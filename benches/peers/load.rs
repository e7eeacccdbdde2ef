//! Clients that call the app while it changes, and count what fails.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::http::{Connection, TIMEOUT};

#[derive(Clone, Copy)]
pub enum Client {
    /// Sends as fast as it is answered, on one connection, and repeats no request.
    KeepAlive,
    /// Makes a connection for each request, and pauses for 5 ms after it. Like a load balancer, it takes the
    /// addresses in turn, and tries the others when one gives no answer.
    Balancing,
}

#[derive(Default)]
struct Shared {
    addresses: Mutex<Vec<SocketAddr>>,
    over: AtomicBool,
    sent: AtomicU64,
    failed: AtomicU64,
    first_failure: OnceLock<String>,
}

pub struct Tally {
    pub sent: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
}

/// Ends on drop.
pub struct Load {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(addresses: Vec<SocketAddr>, clients: &[Client]) -> Self {
        let shared = Arc::new(Shared { addresses: addresses.into(), ..Shared::default() });
        let start = |&client: &Client| {
            let shared = shared.clone();
            thread::spawn(move || shared.send(client))
        };
        Self { threads: clients.iter().map(start).collect(), shared }
    }

    pub fn aim(&self, addresses: Vec<SocketAddr>) {
        *self.shared.addresses.lock().unwrap_or_else(PoisonError::into_inner) = addresses;
    }

    pub fn sent(&self) -> u64 {
        self.shared.sent.load(Relaxed)
    }

    /// Waits for the requests in flight, so that one that hangs is counted.
    pub fn finish(self) -> Tally {
        let shared = self.shared.clone();
        drop(self);
        let (sent, failed) = (shared.sent.load(Relaxed), shared.failed.load(Relaxed));
        Tally { sent, failed, first_failure: shared.first_failure.get().cloned() }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.over.store(true, Relaxed);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Shared {
    fn send(&self, client: Client) {
        let mut kept = None;
        for turn in (0..).take_while(|_| !self.over.load(Relaxed)) {
            let addresses = self.addresses.lock().unwrap_or_else(PoisonError::into_inner).clone();
            let patience = if addresses.len() > 1 { Duration::from_millis(200) } else { TIMEOUT };
            let mut answer = Err("no instance is listed".to_owned());
            for &address in addresses.iter().cycle().skip(turn % addresses.len().max(1)).take(addresses.len())
            {
                let connection = kept.take().map_or_else(|| Connection::open(address, patience), Ok);
                let asked = connection.and_then(|mut connection| {
                    let (status, stays) = connection.get("/")?;
                    kept = (stays && matches!(client, Client::KeepAlive)).then_some(connection);
                    Ok(status)
                });
                answer = asked.map_err(|error| error.to_string());
                if answer.is_ok() {
                    break;
                }
            }
            self.sent.fetch_add(1, Relaxed);
            if answer != Ok(200) {
                self.failed.fetch_add(1, Relaxed);
                self.first_failure.get_or_init(|| answer.map_or_else(|e| e, |code| format!("status {code}")));
            }
            if matches!(client, Client::Balancing) {
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
}
