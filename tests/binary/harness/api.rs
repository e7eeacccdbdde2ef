//! Calls the daemon's API without the command line.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use super::{PATIENCE, Sandbox};

impl Sandbox {
    /// The lines of an answer's body. HTTP/1.0 keeps them from being cut into chunks.
    pub fn call(&self, request: &str, body: &Value) -> impl Iterator<Item = String> + use<> {
        let (mut socket, body) = (UnixStream::connect(self.data.api_socket()).unwrap(), body.to_string());
        socket.set_read_timeout(Some(*PATIENCE)).unwrap();
        let request = format!("{request} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        socket.write_all(request.as_bytes()).unwrap();
        BufReader::new(socket).lines().map(Result::unwrap).skip_while(|line| !line.is_empty()).skip(1)
    }
}
