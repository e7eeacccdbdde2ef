//! A client on one connection. It never retries, so it hides no failure.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use super::PATIENCE;

pub struct Connection(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// By lowercase name.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

/// The body of a 200 on a new connection.
#[track_caller]
pub fn get(port: u16, path: &str) -> String {
    get_at((Ipv4Addr::LOCALHOST, port).into(), path)
}

#[track_caller]
pub fn get_at(address: SocketAddr, path: &str) -> String {
    let answer = Connection::open_at(address).unwrap().request("GET", path, "").unwrap();
    assert_eq!(answer.status, 200, "GET {path}: {answer:?}");
    answer.body
}

impl Connection {
    pub fn open(port: u16) -> io::Result<Self> {
        Self::open_at((Ipv4Addr::LOCALHOST, port).into())
    }

    pub fn open_at(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(*PATIENCE))?;
        stream.set_write_timeout(Some(*PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn line(&mut self) -> io::Result<String> {
        (&mut self.0).lines().next().unwrap_or_else(|| Err(ErrorKind::UnexpectedEof.into()))
    }

    fn text(&mut self, length: usize) -> io::Result<String> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }

    pub fn request(&mut self, method: &str, path: &str, body: &str) -> io::Result<Answer> {
        self.send(method, path, body)?;
        self.answer()
    }

    pub fn send(&mut self, method: &str, path: &str, body: &str) -> io::Result<()> {
        let length =
            if body.is_empty() { String::new() } else { format!("content-length: {}\r\n", body.len()) };
        self.write(format!("{method} {path} HTTP/1.1\r\nhost: shop.test\r\n{length}\r\n{body}"))
    }

    pub fn answer(&mut self) -> io::Result<Answer> {
        let mut answer = self.head()?;
        if let Some(length) = answer.headers.get("content-length") {
            answer.body = self.text(length.parse().map_err(io::Error::other)?)?;
        } else if answer.headers.contains_key("transfer-encoding") {
            while let Some(chunk) = self.chunk()? {
                answer.body += &chunk;
            }
        } else {
            self.0.read_to_string(&mut answer.body)?;
        }
        Ok(answer)
    }

    /// An answer whose body is still to be read.
    pub fn head(&mut self) -> io::Result<Answer> {
        let line = self.line()?;
        let status = line.split(' ').nth(1).and_then(|status| status.parse().ok());
        let status = status.ok_or_else(|| io::Error::other(format!("not a status line: {line:?}")))?;
        let mut headers = BTreeMap::new();
        while let Some((name, value)) = self.line()?.split_once(':') {
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        Ok(Answer { status, headers, body: String::new() })
    }

    /// `None` at the end of the body.
    pub fn chunk(&mut self) -> io::Result<Option<String>> {
        let size = usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?;
        let chunk = self.text(size)?;
        self.line()?;
        Ok((size > 0).then_some(chunk))
    }

    #[track_caller]
    pub fn websocket(port: u16) -> Self {
        let mut socket = Self::open(port).unwrap();
        let upgrade = "connection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-version: 13";
        let key = "sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ==";
        socket
            .write(format!("GET /socket HTTP/1.1\r\nhost: shop.test\r\n{upgrade}\r\n{key}\r\n\r\n"))
            .unwrap();
        let answer = socket.head().unwrap();
        assert_eq!(answer.status, 101, "{answer:?}");
        assert_eq!(answer.headers["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        socket
    }

    /// Sends a short text frame on a WebSocket, and returns the one that comes back.
    pub fn echo(&mut self, text: &str) -> io::Result<String> {
        let mask = [1, 2, 3, 4];
        let masked: Vec<u8> = text.bytes().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        self.write([&[0x81, 0x80 | text.len() as u8], &mask[..], &masked].concat())?;
        let mut head = [0; 2];
        self.0.read_exact(&mut head)?;
        self.text(head[1].into())
    }
}
