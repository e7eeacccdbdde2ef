//! The direct path against hyper's: given the same bytes, instance and client must see the same messages.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rollwright_proxy::Settings;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;

use crate::rig::*;
use crate::wire::*;

const SEEDS: u64 = 2_000;
/// Follows every request, so that a disagreement about where that ends shows.
const LAST: &str = "GET /last HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
const LAST_ANSWER: &str = "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlast";

const HEADERS: &[&str] = &[
    "accept: */*",
    "X-HOP: 1",
    "x-hop:2 ",
    "x-3d--a_b:",
    "Cookie: caf\u{e9}\tb",
    "Connection: x-hop",
    "Connection: keep-alive",
    "Connection: content-length, host",
    "connection: x-hop , CLOSE",
    "Keep-Alive: timeout=5",
    "Proxy-Authorization: a",
    "X-Forwarded-For: 198.51.100.1",
    "X-Forwarded-Proto: https",
    "X_Forwarded_For: a",
    "Date: now",
];
const ODD_HEADERS: &[&str] = &["A : b", " folded", "A: \0", ": b", "A: b\rC: d", "A: b\nC: d", "Upgrade: a"];
const REQUEST_HEADERS: &[&str] = &["Host: b", "TE: trailers", "Expect: 100-continue", "Connection: upgrade"];
const ODD_LENGTHS: &[&str] = &[
    "Content-Length: 2\r\nContent-Length: 2",
    "Content-Length: 2\r\nContent-Length: 1",
    "Content-Length: 2, 1",
    "Content-Length: 2, 2",
    "Content-Length: +2",
    "Content-Length: -2",
    "Content-Length: 0x2",
    "Content-Length:",
    "Content-Length: 18446744073709551618",
];
const CODINGS: &[&str] = &[
    "Transfer-Encoding: chunked",
    "transfer-encoding: Chunked",
    "Content-Length: 3\r\nTransfer-Encoding: chunked",
    "Transfer-Encoding: chunked\r\nContent-Length: 3",
    "Transfer-Encoding: gzip, chunked",
    "Transfer-Encoding: identity",
];

fn pick(rng: &mut Rng, among: &[&'static str]) -> &'static str {
    among[rng.usize(..among.len())]
}

/// The first, mostly.
fn usually(rng: &mut Rng, among: &[&'static str]) -> &'static str {
    if rng.u8(..5) == 0 { pick(rng, among) } else { among[0] }
}

fn headers(rng: &mut Rng) -> String {
    let mut lines = Vec::from_iter((0..rng.u8(..4)).map(|_| pick(rng, HEADERS)));
    match rng.u8(..30) {
        0..3 => lines.push(pick(rng, ODD_HEADERS)),
        3 => lines.extend(vec!["A: b"; rng.usize(95..101)]),
        _ => {}
    }
    lines.iter().map(|line| format!("{line}\r\n")).collect()
}

fn request(rng: &mut Rng) -> Vec<u8> {
    let method = usually(rng, &["GET", "POST", "PUT", "OPTIONS", "get", "M-SEARCH", "CONNECT"]);
    let method = if rng.u8(..8) == 0 { "HEAD" } else { method };
    let target =
        usually(rng, &["/", "/a?b=%20", "/?", "//a#b", "*", "http://b/c", "/\u{e9}", "/a<b", "/{\"a\"}"]);
    let version = usually(rng, &["1.1", "1.1", "1.0", "1.2"]);
    let host = usually(rng, &["Host: a\r\n", "host:\r\n", ""]);
    let mut head = format!("{method} {target} HTTP/{version}\r\n{host}{}", headers(rng)).into_bytes();
    if rng.u8(..8) == 0 {
        head.insert(rng.usize(..head.len()), rng.u8(..));
    }
    let rest = match rng.u8(..12) {
        0 => format!("{}\r\n\r\nhi", pick(rng, ODD_LENGTHS)),
        1 => format!("{}\r\n\r\n2\r\nhi\r\n0\r\n\r\n", pick(rng, CODINGS)),
        2 => format!("{}\r\n\r\n", pick(rng, REQUEST_HEADERS)),
        3..7 => format!("Content-Length: {}\r\n\r\nhi", pick(rng, &["2", "2", "02", "1", "0"])),
        _ => "\r\n".into(),
    };
    [&head, rest.as_bytes(), LAST.as_bytes()].concat()
}

#[derive(Clone, Debug, Default)]
struct Answer {
    head: String,
    /// Left out where the request or the status rules it out.
    body: String,
    /// After the body.
    closes: bool,
}

fn answer(rng: &mut Rng) -> Answer {
    let before =
        usually(rng, &["", "HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\n", "HTTP/1.1 100 Continue\r\n\r\n"]);
    let version = usually(rng, &["1.1", "1.0", "1.0", "2"]);
    let statuses =
        ["200 OK", "200 Fine", "200", "204 No Content", "304 x", "503 ", "799 \u{e9}", "99 a", "101 a"];
    let status = if rng.bool() { statuses[0] } else { pick(rng, &statuses) };
    let text = "0123456789".repeat([0, 1, 1, 1, 1, 1, 1, 7_000][rng.usize(..8)]);
    let (framing, body, closes) = match rng.u8(..12) {
        0 => (format!("{}\r\n", pick(rng, ODD_LENGTHS)), "hi".into(), false),
        1 => (String::new(), text, true),
        2 => (format!("Content-Length: {}\r\n", text.len() + 1), text, true),
        3..7 => {
            let size = usually(rng, &["2", "002", "2;a=b", "2 ", "z", "", "2\n", "1", "+2"]);
            let end = usually(rng, &["0\r\n\r\n", "0\r\nX: 1\r\n\r\n", "0\r\nX\r\n\r\n", "0\r\n", ""]);
            let body = format!("{size}\r\nhi\r\n{:x}\r\n{text}.\r\n{end}", text.len() + 1);
            (format!("{}\r\n", usually(rng, CODINGS)), body, !end.ends_with("\r\n\r\n"))
        }
        _ => (format!("Content-Length: {}\r\n", text.len()), text, false),
    };
    let body = if status.starts_with("204") || status.starts_with("304") { String::new() } else { body };
    let closes = closes && !status.starts_with("204") && !status.starts_with("304");
    // On a connection that an HTTP/1.0 instance keeps alive, hyper alone goes on in that version.
    let headers = if version == "1.0" { headers(rng).replace("keep-alive", "a") } else { headers(rng) };
    Answer { head: format!("{before}HTTP/{version} {status}\r\n{headers}{framing}\r\n"), body, closes }
}

/// One proxy, and an instance that gives the answer that is set.
struct Path {
    rig: Rig,
    answer: Arc<Mutex<Answer>>,
    journal: Journal,
    _instance: JoinSet<()>,
}

impl Path {
    async fn new(direct: bool) -> Self {
        let (rig, server) = Rig::serving(HTTP, Settings { direct, brief_idle: LONG, ..patient() }).await;
        let mut path =
            Self { rig, answer: Arc::default(), journal: Arc::default(), _instance: JoinSet::new() };
        let (answer, journal) = (path.answer.clone(), path.journal.clone());
        path._instance.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = server.listener.accept().await {
                connections.spawn(play_instance(Wire::new(stream), answer.clone(), journal.clone()));
            }
        });
        path
    }

    /// What the instance and the client saw.
    async fn run(&self, request: &[u8], answer: &Answer) -> (Vec<String>, Vec<String>) {
        *self.answer.lock().unwrap() = answer.clone();
        let received = self.rig.send(request).await.rest().await;
        let (mut rest, mut answers) = (&*String::from_utf8_lossy(&received), Vec::new());
        let mut is_head = request.trim_ascii_start().starts_with(b"HEAD ");
        // How much of a broken answer gets out depends on timing, so only whole ones are compared.
        while let Some((message, after)) = split_answer(rest, is_head) {
            if !message.contains(" 100 Continue") {
                answers.push(message);
                is_head = false;
            }
            rest = after;
        }
        let port = self.rig.listen.port.to_string();
        let requests = std::mem::take(&mut *self.journal.lock().unwrap());
        (requests.iter().map(|request| request.replace(&port, "PORT")).collect(), answers)
    }
}

async fn play_instance(mut wire: Wire, answer: Arc<Mutex<Answer>>, journal: Journal) -> Option<()> {
    loop {
        let head = read_through(&mut wire, "\r\n\r\n").await?;
        let mut body = vec![0; header(&head, "Content-Length").map_or(0, |length| length.parse().unwrap())];
        wire.0.read_exact(&mut body).await.ok()?;
        if header(&head, "Transfer-Encoding").is_some() {
            body = read_through(&mut wire, "0\r\n\r\n").await?.into();
        }
        journal.lock().unwrap().push(format!("{}{}", sorted(&head), body.escape_ascii()));
        let answer = answer.lock().unwrap().clone();
        let (text, closes) = match head {
            _ if head.contains(" /last ") => (LAST_ANSWER.into(), false),
            _ if head.starts_with("HEAD ") => (answer.head, false),
            _ => (answer.head + &answer.body, answer.closes),
        };
        wire.0.write_all(text.as_bytes()).await.ok().filter(|()| !closes)?;
    }
}

async fn read_through(wire: &mut Wire, end: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        wire.0.read_until(b'\n', &mut bytes).await.ok().filter(|&count| count > 0)?;
    }
    Some(String::from_utf8_lossy(&bytes).into())
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

/// Only the order among headers of one name has a meaning, and a length is a number.
fn sorted(head: &str) -> String {
    let mut lines = Vec::from_iter(head.trim_end_matches("\r\n").split("\r\n").map(|line| match line {
        _ if line.starts_with("Date: ") && line.ends_with("GMT") => "Date: ours".into(),
        _ => line.replace("Content-Length: 02", "Content-Length: 2"),
    }));
    lines[1..].sort_by_key(|line| line.split(':').next().map(str::to_owned));
    lines.join("\n") + "\n\n"
}

/// The first answer with its chunks joined, and what follows. `None` unless it is whole.
fn split_answer(text: &str, is_head: bool) -> Option<(String, &str)> {
    let (head, mut rest) = text.split_once("\r\n\r\n")?;
    let mut message = sorted(head);
    if is_head || ["100", "101", "204", "304"].contains(&&head[9..12]) {
        return Some((message, rest));
    }
    if let Some(length) = header(head, "Content-Length") {
        let (body, rest) = rest.split_at_checked(length.parse().unwrap())?;
        return Some((message + body, rest));
    }
    // An HTTP/1.0 client cannot tell whether it has all.
    header(head, "Transfer-Encoding")?;
    loop {
        let (size, after) = rest.split_once("\r\n")?;
        let (data, after) = after.split_at_checked(usize::from_str_radix(size, 16).unwrap())?;
        rest = after.strip_prefix("\r\n")?;
        message += data;
        if data.is_empty() {
            return Some((message, rest));
        }
    }
}

#[tokio::test]
async fn both_paths_pass_on_the_same_messages() {
    let (direct, hyper, mut complete) = (Path::new(true).await, Path::new(false).await, 0);
    let mut differences = Vec::new();
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (request, answer) = (request(&mut rng), answer(&mut rng));
        let seen = tokio::join!(direct.run(&request, &answer), hyper.run(&request, &answer));
        let short = |text: String| text.replace("0123456789", "");
        let case = || {
            short(format!("seed {seed}: {}\n{answer:?}\n{:?}\n{:?}", request.escape_ascii(), seen.0, seen.1))
        };
        differences.extend((seen.0 != seen.1).then(case));
        complete += u64::from(seen.0.0.len() == 2 && seen.0.1.len() == 2);
    }
    let some = differences[..differences.len().min(10)].join("\n\n");
    assert!(differences.is_empty(), "{} cases differ:\n{some}", differences.len());
    assert!((SEEDS / 3..SEEDS * 9 / 10).contains(&complete), "{complete} cases got to their last request");
}
