//! A light, steady stream of GETs and POSTs that notes every failure.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Connection, Sandbox, wait_until};

/// For each client, how many requests it sends on a connection. The last one keeps the listener busy.
const REQUESTS_PER_CONNECTION: [u64; 3] = [u64::MAX, u64::MAX, 4];
const PAUSE: Duration = Duration::from_millis(4);
const MOST_REQUESTS: u64 = 1_000_000;

static NEXT_ORDER: AtomicU64 = AtomicU64::new(0);

pub struct Load<'a> {
    sandbox: &'a Sandbox,
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    stopped: AtomicBool,
    tally: Mutex<Tally>,
}

#[derive(Default)]
pub struct Tally {
    answered: [u64; REQUESTS_PER_CONNECTION.len()],
    /// The POSTs that were answered with 200.
    orders: Vec<String>,
    pub bodies: BTreeSet<String>,
    pub failures: Vec<String>,
}

impl<'a> Load<'a> {
    /// Against the test app, on the sandbox's port.
    #[track_caller]
    pub fn start(sandbox: &'a Sandbox) -> Self {
        Self::with(sandbox, &[(Ipv4Addr::LOCALHOST, sandbox.port()).into()], true)
    }

    /// Against any app that answers `GET /`.
    #[track_caller]
    pub fn of_gets(sandbox: &'a Sandbox) -> Self {
        Self::with(sandbox, &[(Ipv4Addr::LOCALHOST, sandbox.port()).into()], false)
    }

    /// Against the test app, with each new connection at the next of these addresses.
    #[track_caller]
    pub fn across(sandbox: &'a Sandbox, addresses: &[SocketAddr]) -> Self {
        Self::with(sandbox, addresses, true)
    }

    #[track_caller]
    fn with(sandbox: &'a Sandbox, addresses: &[SocketAddr], posts: bool) -> Self {
        let shared = Arc::new(Shared::default());
        let start = |client| {
            let (shared, addresses) = (shared.clone(), addresses.to_vec());
            thread::spawn(move || run_client(&shared, client, &addresses, posts))
        };
        let clients = (0..REQUESTS_PER_CONNECTION.len()).map(start).collect();
        let load = Self { sandbox, shared, clients };
        load.flows();
        load
    }

    /// Waits until every client has had several more answers.
    #[track_caller]
    pub fn flows(&self) {
        let answered = || self.shared.tally.lock().unwrap().answered;
        let before = answered();
        wait_until("traffic flows", || answered().iter().zip(before).all(|(now, before)| *now >= before + 5));
    }

    #[track_caller]
    pub fn assert_no_failure(&self) {
        let failures = self.shared.tally.lock().unwrap().failures.clone();
        assert!(failures.is_empty(), "{} requests failed, first with: {}", failures.len(), failures[0]);
    }

    /// Checks that no request failed, and that each POST arrived exactly once.
    #[track_caller]
    pub fn finish(mut self) -> Tally {
        self.flows();
        self.stop();
        self.assert_no_failure();
        self.tally()
    }

    /// For when something was killed: requests may have failed, but no POST arrived twice.
    #[track_caller]
    pub fn finish_despite_failures(mut self) -> Tally {
        self.flows();
        self.stop();
        self.tally()
    }

    #[track_caller]
    fn tally(&self) -> Tally {
        let tally = std::mem::take(&mut *self.shared.tally.lock().unwrap());
        let mut deliveries = BTreeMap::<String, u32>::new();
        self.sandbox
            .recorded("post")
            .into_iter()
            .for_each(|order| *deliveries.entry(order).or_default() += 1);
        assert_eq!(deliveries.iter().find(|(_, count)| **count > 1), None, "a POST was delivered twice");
        let lost = tally.orders.iter().find(|order| !deliveries.contains_key(*order));
        assert_eq!(lost, None, "a POST was answered and never delivered");
        tally
    }

    fn stop(&mut self) {
        self.shared.stopped.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }
}

impl Drop for Load<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run_client(shared: &Shared, client: usize, addresses: &[SocketAddr], posts: bool) {
    let mut kept = None;
    for count in (0..MOST_REQUESTS).take_while(|_| !shared.stopped.load(Relaxed)) {
        if count % REQUESTS_PER_CONNECTION[client] == 0 {
            kept = None;
        }
        let order = (posts && count % 2 == 1).then(|| NEXT_ORDER.fetch_add(1, Relaxed).to_string());
        let address =
            addresses[(client + (count / REQUESTS_PER_CONNECTION[client]) as usize) % addresses.len()];
        let result = exchange(&mut kept, address, order.as_deref());
        let mut tally = shared.tally.lock().unwrap();
        match result {
            Ok(body) => {
                tally.answered[client] += 1;
                tally.bodies.insert(body);
                tally.orders.extend(order);
            }
            Err(error) => {
                let method = if order.is_some() { "POST" } else { "GET" };
                tally.failures.push(format!(
                    "{method} of client {client} to {address} at {}: {error}",
                    model::Timestamp::now()
                ));
            }
        }
        drop(tally);
        thread::sleep(PAUSE);
    }
}

fn exchange(kept: &mut Option<Connection>, address: SocketAddr, order: Option<&str>) -> io::Result<String> {
    let mut connection = kept.take().map_or_else(|| Connection::open_at(address), Ok)?;
    let answer = match order {
        Some(order) => connection.request("POST", &format!("/orders/{order}"), "one of each")?,
        None => connection.request("GET", "/", "")?,
    };
    if answer.status != 200 {
        return Err(io::Error::other(format!("{answer:?}")));
    }
    if answer.headers.get("connection").is_none_or(|value| !value.eq_ignore_ascii_case("close")) {
        *kept = Some(connection);
    }
    Ok(answer.body)
}
