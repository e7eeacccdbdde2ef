//! Finds out what a new connection speaks.

use std::time::Duration;

use bytes::Bytes;
use model::port::AppProtocol;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::client::Client;
use crate::lease::Admission;
use crate::outlet::Outlet;
use crate::port::{Habit, Port};
use crate::preamble::Ends;
use crate::splitter::Ask;

pub const H2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const READ_BYTES: usize = 1 << 10;
const METHOD_BYTES: usize = 20;
/// A line this long that began like a request is taken for one.
const LINE_BYTES: usize = 8 << 10;
/// How long to wait for more after bytes that many protocols could begin with.
const AMBIGUOUS_WAIT: Duration = Duration::from_millis(200);
const PROBE_RETRY: Duration = Duration::from_secs(1);

pub enum Spoken {
    Http1,
    Http2,
    /// With the connection that was opened to see whether the backend speaks first.
    Tcp(Option<Outlet>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Guess {
    Http1,
    Http2,
    Other,
    /// The start of a request line, down to the slash.
    LikelyHttp,
    Ambiguous,
}

/// Leaves all the client's bytes unread. `None` means that the connection is to be closed.
pub async fn sniff(client: &mut Client, port: &Port, ends: Ends) -> Option<Spoken> {
    let limit = match port.protocol() {
        Some(AppProtocol::Tcp) => return Some(Spoken::Tcp(None)),
        Some(_) => port.settings.idle,
        None => port.settings.silent,
    };
    let mut first = Vec::with_capacity(READ_BYTES);
    let mut probe = None;
    if !client.read_arrived(&mut first).ok()? {
        tokio::select! {
            biased;
            read = timeout(limit, client.read_buf(&mut first)) => read.ok()?.ok()?,
            () = server_speaks_first(port, ends, &mut probe) => return Some(Spoken::Tcp(probe)),
        };
    }
    if first.is_empty() {
        // A client may close its half at once and still want a greeting.
        let wants_greeting = port.protocol().is_none() && port.habit() != Habit::Http;
        return wants_greeting.then_some(Spoken::Tcp(probe));
    }
    // Kept any longer, the probe would hold up a drain.
    let probe = probe.filter(|probe| guess(&first) == Guess::Other && !probe.has_left_routes());
    let guess = read_until_known(client, port, &mut first).await?;
    client.unread(Bytes::from(first));
    Some(match (port.protocol(), guess) {
        (Some(AppProtocol::Tcp), _) => Spoken::Tcp(probe),
        (_, Guess::Http2) => Spoken::Http2,
        (Some(_), _) | (None, Guess::Http1) => Spoken::Http1,
        (None, _) => Spoken::Tcp(probe),
    })
}

async fn read_until_known(client: &mut Client, port: &Port, first: &mut Vec<u8>) -> Option<Guess> {
    let deadline = Instant::now() + port.settings.header;
    loop {
        let guess = guess(first);
        let patient = match guess {
            Guess::LikelyHttp => true,
            Guess::Ambiguous => port.protocol().is_some() || port.habit() == Habit::Http,
            _ => return Some(guess),
        };
        let until = if patient { deadline } else { Instant::now() + AMBIGUOUS_WAIT };
        first.reserve(READ_BYTES);
        match timeout_at(until, client.read_buf(first)).await {
            Ok(Ok(1..)) => {}
            Ok(Err(_)) => return None,
            Err(_) if guess == Guess::LikelyHttp => return None,
            Ok(Ok(0)) | Err(_) => return Some(Guess::Other),
        }
    }
}

fn guess(first: &[u8]) -> Guess {
    if first.starts_with(H2_PREFACE) {
        return Guess::Http2;
    }
    if H2_PREFACE.starts_with(first) {
        return if first.len() > 4 { Guess::LikelyHttp } else { Guess::Ambiguous };
    }
    let first = first.strip_prefix(b"\r\n").unwrap_or(first);
    let method = first.iter().take_while(|&&byte| byte.is_ascii_uppercase() || byte == b'-').count();
    let rest = match &first[method..] {
        _ if method > METHOD_BYTES => return Guess::Other,
        [] => return Guess::Ambiguous,
        [b' ', rest @ ..] if method > 0 => rest,
        _ => return Guess::Other,
    };
    match rest.iter().position(|&byte| byte == b'\n') {
        Some(end) => {
            let line = rest[..end].trim_ascii_end();
            let is_http = line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0");
            if is_http { Guess::Http1 } else { Guess::Other }
        }
        None if !rest.starts_with(b"/") && rest.len() >= LINE_BYTES => Guess::Other,
        None if !rest.starts_with(b"/") => Guess::Ambiguous,
        None if rest.len() >= LINE_BYTES => Guess::Http1,
        None => Guess::LikelyHttp,
    }
}

/// Whether these bytes begin the SETTINGS frame that an h2 server sends first.
pub fn is_h2_settings(bytes: &[u8]) -> bool {
    matches!(bytes, [0, 0, length, 4, 0, 0, 0, 0, 0, ..] if length % 6 == 0)
}

/// Returns once the connection is known to be plain TCP although the client has said nothing.
///
/// Nothing has passed over a probe, so it is dropped whenever the port changes, and made anew.
async fn server_speaks_first(port: &Port, ends: Ends, probe: &mut Option<Outlet>) {
    loop {
        let changed = port.changed();
        match port.protocol() {
            Some(AppProtocol::Tcp) => return,
            Some(_) => changed.await,
            None => tokio::select! {
                biased;
                () = changed => *probe = None,
                () = Box::pin(await_greeting(port, ends, probe)) => return,
            },
        }
    }
}

async fn await_greeting(port: &Port, ends: Ends, probe: &mut Option<Outlet>) {
    let habit = port.habit();
    let turn = match habit {
        Habit::SpeaksFirst => None,
        Habit::Unknown => {
            sleep(port.settings.probe_after).await;
            None
        }
        Habit::Http => {
            sleep(port.settings.probe_after_http).await;
            port.probes.acquire().await.ok()
        }
    };
    while let Some(opened) = open_probe(port, ends, habit).await {
        let outlet = probe.insert(opened);
        if let Ok(1..) = outlet.read_greeting().await {
            // An HTTP server may also speak first: a 408 for our silence, or its h2 settings.
            if !outlet.greeting.starts_with(b"HTTP/") && !is_h2_settings(&outlet.greeting) {
                return port.set_habit(Habit::SpeaksFirst);
            }
            outlet.mark_http();
            port.set_habit(Habit::Http);
        }
        *probe = None;
        sleep(PROBE_RETRY).await;
    }
    // On a port that speaks first, the connection is held like any other TCP connection.
    if habit != Habit::SpeaksFirst {
        drop(turn);
        std::future::pending().await
    }
}

/// `None` when there is no backend worth asking.
async fn open_probe(port: &Port, ends: Ends, habit: Habit) -> Option<Outlet> {
    loop {
        let now = Instant::now();
        let Some(admission) = port.try_admit(Ask::Connection, now) else {
            sleep(port.next_retry(now).filter(|_| habit != Habit::SpeaksFirst)?).await;
            continue;
        };
        let speaks_http = match &admission {
            Admission::Here(lease) => lease.endpoint.speaks_http(),
            Admission::There(passage) => passage.endpoint.speaks_http(),
        };
        if speaks_http && habit != Habit::SpeaksFirst {
            return None;
        }
        if let Some(outlet) = Outlet::open(admission, ends, true).await {
            return Some(outlet);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_prefix_of_a_request_line_waits_for_more() {
        for (line, whole) in
            [(&b"M-SEARCH /a?b=c HTTP/1.1\r\n"[..], Guess::Http1), (H2_PREFACE, Guess::Http2)]
        {
            for end in 1..line.len() {
                assert!(matches!(guess(&line[..end]), Guess::Ambiguous | Guess::LikelyHttp), "{end}");
            }
            assert_eq!(guess(line), whole);
        }
    }

    #[test]
    fn other_protocols_are_not_taken_for_http() {
        let openings: [&[u8]; 8] = [
            b"GET key\r\n",
            b"GET /key\r\n",
            b"PING\r\n",
            b"*1\r\n$4\r\nPING\r\n",
            b"\x16\x03\x01\x02\x00",
            b"\0\0\0\x08\x04\xd2\x16\x2f",
            b"SSH-2.0-client\r\n",
            b"OPTIONS rtsp://host/a RTSP/1.0\r\n",
        ];
        for opening in openings {
            assert_eq!(guess(opening), Guess::Other, "{}", opening.escape_ascii());
        }
    }
}
