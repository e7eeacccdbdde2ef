//! Timeouts and limits. docs/reference/proxy.md lists them for users.

use std::time::Duration;

/// The request line or status line and all headers together.
pub(crate) const HEAD_BYTES: u32 = 64 << 10;
/// The most that is buffered for one direction of one request.
pub(crate) const BUFFER_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The least time for which a request waits for a backend.
    pub hold: Duration,
    /// How many requests and connections may wait on one port.
    pub held_count: usize,
    /// How much memory they may take.
    pub held_bytes: usize,
    /// Past this many clients, new ones wait in the kernel's queue.
    pub connections: usize,
    /// From the first byte of a request's head to the last.
    pub header: Duration,
    /// Between a client's requests, and for a client that takes no bytes of a response.
    pub idle: Duration,
    /// For a client of unknown protocol, while neither side has spoken.
    pub silent: Duration,
    /// How long a client is silent before we see whether the server speaks first.
    pub probe_after: Duration,
    /// The same on a port that has answered HTTP.
    pub probe_after_http: Duration,
    pub connect: Duration,
    /// From the last byte of a request to the head of its response.
    pub response: Duration,
    /// How long an unused connection to a backend is kept.
    pub pool_idle: Duration,
    /// A request that cannot be resent only takes a connection that has been unused for less than
    /// this. It is far below any server's keep-alive timeout, so the two cannot race.
    pub brief_idle: Duration,
    /// The same for h2c, where a new connection costs more and servers wait longer.
    pub brief_idle_h2: Duration,
    /// Another node's proxy that is silent for so long gets nothing new.
    pub peer_silent: Duration,
    /// After so long, what is open to it or from it is cut.
    pub peer_lost: Duration,
    /// Without it hyper reads and writes every HTTP message, so that tests can compare the two.
    pub direct: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            hold: Duration::from_secs(10),
            held_count: 10_000,
            held_bytes: 64 << 20,
            connections: usize::MAX,
            header: Duration::from_secs(30),
            idle: Duration::from_secs(120),
            silent: Duration::from_secs(600),
            probe_after: Duration::from_millis(10),
            probe_after_http: Duration::from_secs(1),
            connect: Duration::from_secs(5),
            response: Duration::from_secs(300),
            pool_idle: Duration::from_secs(15),
            brief_idle: Duration::from_millis(25),
            brief_idle_h2: Duration::from_millis(500),
            peer_silent: Duration::from_millis(1_500),
            peer_lost: Duration::from_secs(10),
            direct: true,
        }
    }
}
