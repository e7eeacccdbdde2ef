//! Passes bytes to a server, and can hold them back as a bad network would.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub const REQUESTS: usize = 0;
pub const ANSWERS: usize = 1;

pub struct Relay {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// For each connection and direction.
    is_held: Vec<[bool; 2]>,
    is_closed: bool,
    stall_at: Option<&'static [u8]>,
    /// How each chunk began.
    seen: Vec<Vec<u8>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = relay.state.clone();
        std::thread::spawn(move || {
            let clients = listener.incoming().flatten().filter(|_| !state.lock().unwrap().is_closed);
            for (number, client) in clients.enumerate() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { return };
                state.lock().unwrap().is_held.push([false; 2]);
                for (direction, ends) in [(REQUESTS, [&client, &server]), (ANSWERS, [&server, &client])] {
                    let (state, ends) = (state.clone(), ends.map(|end| end.try_clone().unwrap()));
                    std::thread::spawn(move || pump(&state, number, direction, ends));
                }
            }
        });
        relay
    }

    /// For the connections that are open now.
    pub fn hold(&self, direction: usize, is_held: bool) {
        self.state.lock().unwrap().is_held.iter_mut().for_each(|held| held[direction] = is_held);
    }

    /// Whether new connections are hung up on.
    pub fn close(&self, is_closed: bool) {
        self.state.lock().unwrap().is_closed = is_closed;
    }

    /// Holds back whatever begins with these bytes.
    pub fn stall_at(&self, start: Option<&'static [u8]>) {
        self.state.lock().unwrap().stall_at = start;
    }

    pub fn has_seen(&self, start: &[u8]) -> bool {
        self.state.lock().unwrap().seen.iter().any(|seen| seen.starts_with(start))
    }
}

fn pump(state: &Mutex<State>, number: usize, direction: usize, [mut from, mut to]: [TcpStream; 2]) {
    let mut buffer = vec![0; 64 << 10];
    to.set_nodelay(true).unwrap();
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let chunk = &buffer[..length];
        state.lock().unwrap().seen.push(chunk[..length.min(16)].to_vec());
        let waits = |state: &State| {
            state.is_held[number][direction] || state.stall_at.is_some_and(|start| chunk.starts_with(start))
        };
        while waits(&state.lock().unwrap()) {
            std::thread::sleep(Duration::from_millis(10));
        }
        let _ = to.write_all(chunk);
    }
    let _ = to.shutdown(Shutdown::Write);
}
