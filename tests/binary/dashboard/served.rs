//! A running `dashboard`, and a client for it that is no browser.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Answer, Connection, Running, Sandbox, process, wait_for};

pub struct Served {
    pub running: Running,
    pub port: u16,
}

/// The events of one page.
pub struct Frames {
    connection: Connection,
    unread: String,
}

impl Served {
    #[track_caller]
    pub fn start(sandbox: &Sandbox) -> Self {
        Self::of(sandbox.start("dashboard"))
    }

    #[track_caller]
    pub fn of(running: Running) -> Self {
        running.wait_for_output("Ctrl-C ends the dashboard");
        let mut served = Self { running, port: 0 };
        let url = served.url(0);
        served.port = url.trim_start_matches("http://127.0.0.1:").split('/').next().unwrap().parse().unwrap();
        served
    }

    pub fn origin(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    fn urls(&self) -> Vec<String> {
        let output = self.running.output();
        let ends = output
            .match_indices("http://127.0.0.1:")
            .filter_map(|(at, _)| output[at..].split_once(['\n', '\r', '"', '\x1b']));
        ends.map(|(url, _)| url.to_owned()).collect()
    }

    /// Waits for the address that it prints after so many others.
    #[track_caller]
    pub fn url(&self, index: usize) -> String {
        wait_for("an address is printed", || self.urls().into_iter().nth(index))
    }

    #[track_caller]
    pub fn new_url(&self) -> String {
        let printed = self.urls().len();
        assert!(process::signal(self.running.pid(), Signal::USR1));
        self.url(printed)
    }

    /// With the headers that its own page would send, apart from those that are given. An empty one is left out.
    fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Connection {
        let (host, origin) = (format!("127.0.0.1:{}", self.port), self.origin());
        let mut all = std::collections::BTreeMap::from([("host", &*host), ("origin", &*origin)]);
        all.extend(headers.iter().copied());
        all.retain(|_, value| !value.is_empty());
        let head: String = all.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let mut connection = Connection::open(self.port).unwrap();
        connection
            .write(format!("{line} HTTP/1.1\r\n{head}content-length: {}\r\n\r\n{body}", body.len()))
            .unwrap();
        connection
    }

    pub fn ask(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let mut connection = self.send(line, headers, body);
        // A stream has no end.
        if line.starts_with("GET /live") { connection.head() } else { connection.answer() }.unwrap()
    }

    pub fn redeem(&self, url: &str) -> Answer {
        self.ask("POST /sign-in", &[], url.split_once("#sign-in=").unwrap().1)
    }

    /// Returns the value for `authorization`.
    #[track_caller]
    pub fn sign_in(&self) -> String {
        let answer: Value = serde_json::from_str(&self.redeem(&self.new_url()).body).unwrap();
        format!("Bearer {}", answer["key"].as_str().unwrap())
    }

    pub fn order(&self, key: &str, rollout: u64, verb: Value) -> Answer {
        let order = serde_json::json!({"stack": "shop", "rollout": rollout, "verb": verb});
        self.ask("POST /order", &[("authorization", key)], &order.to_string())
    }

    #[track_caller]
    pub fn frames(&self, key: &str, page: &str) -> Frames {
        let mut connection = self.send(&format!("GET /live{page}"), &[("authorization", key)], "");
        let head = connection.head().unwrap();
        assert_eq!((head.status, &*head.headers["content-type"]), (200, "text/event-stream"));
        Frames { connection, unread: String::new() }
    }
}

impl Frames {
    /// `None` at the stream's end, and `Null` for a sign of life.
    pub fn next(&mut self) -> Option<Value> {
        while !self.unread.contains("\n\n") {
            self.unread += &self.connection.chunk().unwrap()?;
        }
        let event: String = self.unread.drain(..self.unread.find("\n\n").unwrap() + 2).collect();
        Some(event.strip_prefix("data:").map_or(Value::Null, |data| serde_json::from_str(data).unwrap()))
    }

    /// Waits for a live page with that text in its markup.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> String {
        wait_for(&format!("the page shows {text:?}"), || {
            let frame = self.next().unwrap();
            frame["body"]
                .as_str()
                .filter(|body| frame["away"].is_null() && body.contains(text))
                .map(str::to_owned)
        })
    }

    #[track_caller]
    pub fn is_away(&mut self) -> String {
        wait_for("the page says that it is not live", || {
            self.next().unwrap()["away"].as_str().map(str::to_owned)
        })
    }
}
