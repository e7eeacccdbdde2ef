//! A blocking client of the API server, which shares no code with the controller's.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex};

use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::Value;

type Connection = BufReader<StreamOwned<ClientConnection, TcpStream>>;

#[derive(Clone)]
pub struct Api {
    port: u16,
    tls: Arc<ClientConfig>,
    token: String,
    idle: Arc<Mutex<Vec<Connection>>>,
}

impl Api {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds with only a C compiler"
    )]
    pub fn new(port: u16, certificate: CertificateDer<'static>, token: &str) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(certificate).unwrap();
        let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        Self { port, tls: tls.into(), token: token.to_owned(), idle: Arc::default() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.expect("GET", path, &Value::Null)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Value {
        self.expect("POST", path, body)
    }

    /// A merge patch, or a JSON patch if it is a list.
    #[track_caller]
    pub fn patch(&self, path: &str, body: &Value) -> Value {
        self.expect("PATCH", path, body)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.expect("DELETE", path, &Value::Null);
    }

    #[track_caller]
    fn expect(&self, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = self.send(method, path, body).unwrap();
        assert!(status < 300, "{method} {path} got {status}: {answer}");
        answer
    }

    /// Returns the status and the answer, which is null unless it is JSON.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> io::Result<(u16, Value)> {
        let idle = self.idle.lock().unwrap().pop();
        // The server closes a connection that has been idle for long.
        let reused = idle.and_then(|connection| self.ask(connection, method, path, body).ok());
        let (mut connection, status, length) = match reused {
            Some(answered) => answered,
            None => self.ask(self.connect()?, method, path, body)?,
        };
        let mut answer = vec![0; length.unwrap_or(0)];
        connection.read_exact(&mut answer)?;
        while length.is_none() && read_chunk(&mut connection, &mut answer)? {}
        self.idle.lock().unwrap().push(connection);
        Ok((status, serde_json::from_slice(&answer).unwrap_or_default()))
    }

    /// Hands over each change to a collection, and whether it is a deletion, until the server is gone.
    pub fn watch(&self, path: &str, mut seen: impl FnMut(Value, bool)) -> io::Result<()> {
        let mut version = "0".to_owned();
        loop {
            let path = format!("{path}?watch=true&resourceVersion={version}");
            let (mut connection, status, _) = self.ask(self.connect()?, "GET", &path, &Value::Null)?;
            assert_eq!(status, 200, "GET {path}");
            let mut bytes = Vec::new();
            while read_chunk(&mut connection, &mut bytes)? {
                while let Some(end) = bytes.iter().position(|&byte| byte == b'\n') {
                    let mut event: Value = serde_json::from_slice(bytes.drain(..=end).as_slice())?;
                    assert!(event["type"] != "ERROR", "GET {path}: {event}");
                    version = event["object"]["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
                    seen(event["object"].take(), event["type"] == "DELETED");
                }
            }
        }
    }

    fn connect(&self) -> io::Result<Connection> {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.set_nodelay(true)?;
        let tls = ClientConnection::new(self.tls.clone(), Ipv4Addr::LOCALHOST.into());
        Ok(BufReader::new(StreamOwned::new(tls.map_err(io::Error::other)?, socket)))
    }

    /// Reads up to the answer's body, and returns the status and the length, unless it comes in chunks.
    fn ask(
        &self,
        mut connection: Connection,
        method: &str,
        path: &str,
        body: &Value,
    ) -> io::Result<(Connection, u16, Option<usize>)> {
        let kind = match method {
            "PATCH" if body.is_array() => "json-patch+json",
            "PATCH" => "merge-patch+json",
            _ => "json",
        };
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer {}\r\nuser-agent: tests\r\n\
             content-type: application/{kind}\r\ncontent-length: {}\r\n\r\n{body}",
            self.token,
            body.len()
        );
        connection.get_mut().write_all(request.as_bytes())?;
        let status = read_line(&mut connection)?.split(' ').nth(1).and_then(|word| word.parse().ok());
        let mut length = None;
        loop {
            match read_line(&mut connection)?.to_lowercase().split_once(": ") {
                Some(("content-length", value)) => length = value.parse().ok(),
                Some(_) => {}
                None => return Ok((connection, status.ok_or(io::ErrorKind::InvalidData)?, length)),
            }
        }
    }
}

fn read_line(connection: &mut Connection) -> io::Result<String> {
    let mut line = String::new();
    match connection.read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim_end().to_owned()),
    }
}

/// Appends a chunk, and returns whether more follow.
fn read_chunk(connection: &mut Connection, bytes: &mut Vec<u8>) -> io::Result<bool> {
    let length = u64::from_str_radix(&read_line(connection)?, 16).map_err(io::Error::other)?;
    connection.take(length).read_to_end(bytes)?;
    read_line(connection)?;
    Ok(length > 0)
}
