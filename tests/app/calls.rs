//! What the app asks of other services.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

pub fn resolve(name: &str) -> io::Result<String> {
    let addresses = (name, 0).to_socket_addrs()?.filter(SocketAddr::is_ipv4);
    let addresses: BTreeSet<_> = addresses.map(|address| address.ip().to_string()).collect();
    Ok(Vec::from_iter(addresses).join("\n"))
}

pub fn get(other: &str, path: &str, patience: Duration) -> io::Result<String> {
    let address = other.to_socket_addrs()?.find(SocketAddr::is_ipv4).ok_or(io::ErrorKind::NotFound)?;
    let mut stream = TcpStream::connect_timeout(&address, patience)?;
    stream.set_read_timeout(Some(patience))?;
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nhost: {other}\r\nconnection: close\r\n\r\n").as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    match answer.split_once("\r\n\r\n") {
        Some((head, body)) if head.starts_with("HTTP/1.1 200") => Ok(body.to_owned()),
        _ => Err(io::Error::other(format!("{other} answered {answer:?}"))),
    }
}

pub fn push_order(redis: &str, order: &str) -> io::Result<()> {
    let mut stream = TcpStream::connect(redis)?;
    stream.write_all(format!("RPUSH orders {order}\r\n").as_bytes())?;
    let mut answer = String::new();
    BufReader::new(stream).read_line(&mut answer)?;
    if answer.starts_with(':') { Ok(()) } else { Err(io::Error::other(format!("Redis answered {answer:?}"))) }
}
