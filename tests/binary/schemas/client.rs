//! curl as a client of the API, which keeps what it sent and got.

use std::cell::RefCell;
use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Machine, Running};

pub struct Client<'a> {
    machine: &'a Machine,
    exchanges: RefCell<Vec<Value>>,
}

pub struct Answer {
    pub status: u16,
    pub body: String,
}

impl<'a> Client<'a> {
    pub fn new(machine: &'a Machine) -> Self {
        Self { machine, exchanges: RefCell::default() }
    }

    /// The first value of a 200. `request` is a method, a target and maybe a body, with spaces between.
    #[track_caller]
    pub fn ok(&self, request: &str) -> Value {
        let Answer { status, body } = self.send(request, None);
        assert_eq!(status, 200, "{request}: {body}");
        body.lines().next().and_then(|line| serde_json::from_str(line).ok()).unwrap_or_default()
    }

    #[track_caller]
    pub fn fails(&self, request: &str, expected: u16) {
        let Answer { status, body } = self.send(request, None);
        assert_eq!(status, expected, "{request}: {body}");
    }

    /// With a token it goes to the control port, and otherwise to the socket.
    #[track_caller]
    pub fn send(&self, request: &str, token: Option<&str>) -> Answer {
        let mut words = request.splitn(3, ' ');
        let (method, target, sent) = (words.next().unwrap(), words.next().unwrap(), words.next());
        let saved = self.machine.root.join("answer");
        fs::write(&saved, "").unwrap();
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "--noproxy", "*", "-w", "%{http_code} %{content_type}", "-o"]).arg(&saved);
        curl.args(if method == "HEAD" { vec!["--head"] } else { vec!["-X", method] });
        curl.args(sent.into_iter().flat_map(|body| ["--data-raw", body]));
        match token {
            Some(token) => self.aim_at_control_port(&mut curl, token, target),
            None => {
                curl.arg("--unix-socket").arg(self.machine.data.api_socket());
                curl.arg(format!("http://rollwright{target}"));
            }
        }
        let head = Running::start(&mut curl).finish().exits(0).stdout.clone();
        let (status, media_type) = head.split_once(' ').unwrap();
        let status = status.parse().unwrap();
        let body = String::from_utf8_lossy(&fs::read(saved).unwrap()).into_owned();
        self.exchanges.borrow_mut().push(json!({
            "method": method, "target": target, "sent": sent, "status": status, "type": media_type, "body": body,
        }));
        Answer { status, body }
    }

    fn aim_at_control_port(&self, curl: &mut Command, token: &str, target: &str) {
        let identity = fs::read_to_string(self.machine.data.node_identity()).unwrap();
        let ca = self.machine.root.join("ca.pem");
        fs::write(&ca, &identity[identity.rfind("-----BEGIN CERTIFICATE").unwrap()..]).unwrap();
        curl.arg("--cacert").arg(ca).args(["--oauth2-bearer", token]);
        curl.args(["--connect-to", &format!("::{}", self.machine.address())]);
        curl.arg(format!("https://manager.rollwright{target}"));
    }

    pub fn into_exchanges(self) -> Vec<Value> {
        self.exchanges.into_inner()
    }
}
