//! Just enough HTTP. It costs far less than a peer's own client, so that watching does not slow what is watched.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::Value;

use crate::common::Result;

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Calls a JSON API. `request` is the method and the path.
pub fn call(mut stream: impl Read + Write, request: &str, body: &str) -> Result<Value> {
    let message = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(message.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(serde_json::from_str(body)?),
        _ => Err(format!("{request}: {answer}").into()),
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A keep-alive connection to the app.
pub struct Connection(BufReader<TcpStream>);

impl Connection {
    /// The address of a container that is gone gives no refusal, so `patience` is all that ends the try.
    pub fn open(address: SocketAddr, patience: Duration) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, patience)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// The status, and whether the connection stays open.
    pub fn get(&mut self, path: &str) -> io::Result<(u16, bool)> {
        self.0.get_mut().write_all(format!("GET {path} HTTP/1.1\r\nHost: bench\r\n\r\n").as_bytes())?;
        let status = self.line()?.split(' ').nth(1).unwrap_or_default().parse().map_err(io::Error::other)?;
        let (mut length, mut stays) = (0, true);
        while let Some((name, value)) = self.line()?.to_ascii_lowercase().split_once(':') {
            match (name, value.trim()) {
                ("content-length", value) => length = value.parse().map_err(io::Error::other)?,
                ("connection", "close") => stays = false,
                _ => {}
            }
        }
        self.0.read_exact(&mut vec![0; length])?;
        Ok((status, stays))
    }

    fn line(&mut self) -> io::Result<String> {
        (&mut self.0).lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }
}

pub fn is_healthy(address: SocketAddr) -> bool {
    let answer = Connection::open(address, TIMEOUT).and_then(|mut connection| connection.get("/health"));
    answer.is_ok_and(|(status, _)| status == 200)
}

pub fn loopback(port: u16) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], port))
}
