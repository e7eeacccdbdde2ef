//! HTTP/1.1 with keep-alive.
//!
//! | Path | Answer |
//! |---|---|
//! | `/` | The version. |
//! | `/orders/ID` | The version, once the ID is recorded. |
//! | `/health`, `/sicken`, `/recover` | 200 or 503; the other two switch between those. |
//! | `/config`, `/reload` | Its config `site` as it was last read; the second reads it first. |
//! | `/slow/GATE` | The version, once the gate is open. |
//! | `/stream/GATE` | One chunk at once, and another once the gate is open. |
//! | `/echo`, `/headers` | The request's body; its header lines. |
//! | `/socket` | A WebSocket that echoes. |
//! | `/environment`, `/arguments` | Its own, one a line. |
//! | `/file/PATH` | That file. |
//! | `/resolve/NAME` | The name's IPv4 addresses, one a line. |
//! | `/call/HOST:PORT` | What that app answers to `/`. |
//! | `/knock/HOST:PORT` | The same, but it gives up soon: for a call that must not get through. |
//! | `/exit/CODE` | Answers, then exits. |
//!
//! What fails is answered with 502 and the cause.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs};

use crate::control::{App, variable};
use crate::{calls, faults, websocket};

struct Request {
    path: String,
    headers: Vec<String>,
    body: Vec<u8>,
}

impl Request {
    fn header(&self, wanted: &str) -> Option<&str> {
        let mut headers = self.headers.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }
}

pub fn serve(app: &App, stream: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let request = read(&mut reader)?;
        if let ("/socket", Some(key)) = (request.path.as_str(), request.header("sec-websocket-key")) {
            return websocket::serve(key, &mut reader, &stream);
        }
        answer(app, &request, &stream)?;
        if request.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close")) {
            return Ok(());
        }
    }
}

fn answer(app: &App, request: &Request, mut stream: &TcpStream) -> io::Result<()> {
    let path = request.path.trim_start_matches('/');
    let (route, word) = path.split_once('/').unwrap_or((path, ""));
    let lines = |lines: Vec<String>| send(stream, 200, lines.join("\n").as_bytes());
    let report = |result: io::Result<String>| match result {
        Ok(text) => send(stream, 200, text.as_bytes()),
        Err(error) => send(stream, 502, error.to_string().as_bytes()),
    };
    if let ("" | "orders", Some(name)) = (route, app.setting("CALLS"))
        && let Err(error) = calls::get(&variable(&name), "/", Duration::from_secs(120))
    {
        return report(Err(error));
    }
    match route {
        "" | "orders" if faults::strike(app) => return send(stream, 500, app.version().as_bytes()),
        "" => {}
        "orders" => {
            app.record(&format!("post {word}"))?;
            if let Some(Err(error)) = app.setting("REDIS").map(|redis| calls::push_order(&redis, word)) {
                return report(Err(error));
            }
        }
        "health" if app.sick.load(Relaxed) => return send(stream, 503, b"feeling sick"),
        "health" => {}
        "sicken" | "recover" => app.sick.store(route == "sicken", Relaxed),
        "config" => return report(Ok(app.config())),
        "reload" => return report(app.reload().map(|()| app.config())),
        "slow" => {
            app.record(&format!("holding {word}"))?;
            app.wait_for(word);
        }
        "stream" => {
            stream.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n5\r\nfirst\r\n")?;
            app.wait_for(word);
            return stream.write_all(b"4\r\nlast\r\n0\r\n\r\n");
        }
        "echo" => return send(stream, 200, &request.body),
        "headers" => return lines(request.headers.clone()),
        "environment" => return lines(env::vars().map(|(name, value)| format!("{name}={value}")).collect()),
        "arguments" => return lines(env::args().skip(2).collect()),
        "file" => return report(fs::read_to_string(format!("/{word}"))),
        "resolve" => return report(calls::resolve(word)),
        "call" => return report(calls::get(word, "/", Duration::from_secs(120))),
        "knock" => return report(calls::get(word, "/", Duration::from_secs(1))),
        "exit" => {
            send(stream, 200, b"")?;
            app.exit(word.parse().map_err(io::Error::other)?);
        }
        _ => return send(stream, 404, b""),
    }
    send(stream, 200, app.version().as_bytes())
}

fn send(mut stream: &TcpStream, status: u16, body: &[u8]) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat())
}

fn read(reader: &mut impl BufRead) -> io::Result<Request> {
    let path = line(reader)?.split(' ').nth(1).unwrap_or_default().to_owned();
    let mut request = Request { path, headers: Vec::new(), body: Vec::new() };
    while let Some(header) = Some(line(reader)?).filter(|line| !line.is_empty()) {
        request.headers.push(header);
    }
    if request.header("transfer-encoding").is_some() {
        loop {
            let size = u64::from_str_radix(&line(reader)?, 16).map_err(io::Error::other)?;
            reader.take(size).read_to_end(&mut request.body)?;
            line(reader)?;
            if size == 0 {
                return Ok(request);
            }
        }
    }
    let length = request.header("content-length").unwrap_or("0").parse().map_err(io::Error::other)?;
    reader.take(length).read_to_end(&mut request.body)?;
    Ok(request)
}

fn line(reader: &mut impl BufRead) -> io::Result<String> {
    reader.lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}
