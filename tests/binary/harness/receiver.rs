//! A server that webhooks are sent to. It keeps what it is sent, and answers as the test says.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

use super::{Port, wait_for};

pub struct Receiver {
    pub address: SocketAddr,
    shared: Arc<Shared>,
    acceptor: Option<JoinHandle<()>>,
    _port: Port,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    calls: Vec<Call>,
    /// A status and what follows it in the head. While there is none, requests are held.
    answer: Option<String>,
    is_closed: bool,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// "POST /path HTTP/1.1"
    pub line: String,
    /// By their names in lowercase.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Call {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// "shop 2 held"
    pub fn label(&self) -> String {
        let body = self.json();
        let event = body["event"].as_str().unwrap().trim_start_matches("rollout.");
        format!("{} {} {event}", body["stack"].as_str().unwrap_or("-"), body["rollout"]["id"])
    }
}

impl Receiver {
    pub fn answering(answer: &str) -> Self {
        let receiver = Self::holding();
        receiver.answer(answer);
        receiver
    }

    pub fn holding() -> Self {
        Self::holding_at(Ipv4Addr::LOCALHOST, None)
    }

    pub fn holding_at(ip: Ipv4Addr, tls: Option<Arc<ServerConfig>>) -> Self {
        let (port, shared) = (Port::reserve(), Arc::<Shared>::default());
        let address = SocketAddr::from((ip, port.number));
        let (listener, own) = (TcpListener::bind(address).unwrap(), shared.clone());
        let acceptor = thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !own.state.lock().unwrap().is_closed) {
                let (own, tls) = (own.clone(), tls.clone());
                // A sender that is killed breaks its connection.
                thread::spawn(move || match tls {
                    Some(tls) => own.serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream)),
                    None => own.serve(stream),
                });
            }
        });
        Self { address, shared, acceptor: Some(acceptor), _port: port }
    }

    pub fn url(&self) -> String {
        format!("http://{}/hook", self.address)
    }

    /// Also to the requests that it holds.
    pub fn answer(&self, answer: &str) {
        self.shared.state.lock().unwrap().answer = Some(answer.to_owned());
        self.shared.changed.notify_all();
    }

    pub fn calls(&self) -> Vec<Call> {
        self.shared.state.lock().unwrap().calls.clone()
    }

    #[track_caller]
    pub fn wait_for_calls(&self, count: usize) -> Vec<Call> {
        wait_for(&format!("{count} requests"), || Some(self.calls()).filter(|calls| calls.len() >= count))
    }

    /// Leaves out a request only if it repeats the one just before it, byte for byte.
    pub fn labels(&self) -> Vec<String> {
        let mut calls = self.calls();
        calls.dedup_by_key(|call| (call.headers["webhook-id"].clone(), call.body.clone()));
        calls.iter().map(Call::label).collect()
    }

    #[track_caller]
    pub fn is_told(&self, labels: &[&str]) {
        let enough = || Some(self.labels()).filter(|told| told.len() >= labels.len());
        assert_eq!(wait_for(&format!("{labels:?}"), enough), labels);
    }
}

impl Shared {
    fn serve(&self, stream: impl Read + Write) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next().unwrap_or_default();
        let field =
            |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
        let headers: BTreeMap<_, String> = lines.filter_map(field).collect();
        let length = headers.get("content-length").ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body)?;

        let mut state = self.state.lock().unwrap();
        state.calls.push(Call { line, headers, body: String::from_utf8(body).unwrap() });
        let state = self.changed.wait_while(state, |state| state.answer.is_none() && !state.is_closed);
        let Some(answer) = state.unwrap().answer.clone() else { return Ok(()) };
        // Its body never ends.
        reader.get_mut().write_all(format!("HTTP/1.1 {answer}\r\n\r\nand so on").as_bytes())?;
        reader.get_mut().flush()?;
        reader.read_to_end(&mut Vec::new()).map(drop)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.state.lock().unwrap().is_closed = true;
        self.shared.changed.notify_all();
        if TcpStream::connect(self.address).is_ok() {
            self.acceptor.take().map(JoinHandle::join);
        }
    }
}
