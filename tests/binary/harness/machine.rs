//! A node of a cluster on loopback.

use serde_json::Value;

use super::{Outcome, Port, Running, Sandbox};

/// A sandbox with the two ports of a node.
pub struct Machine {
    pub sandbox: Sandbox,
    pub control: Port,
    pub traffic: Port,
}

impl std::ops::Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Machine {
    pub fn new() -> Self {
        Self { sandbox: Sandbox::new(), control: Port::reserve(), traffic: Port::reserve() }
    }

    pub fn place(&self, name: &str) -> String {
        let (control, traffic) = (self.control.number, self.traffic.number);
        format!("--name {name} --listen 127.0.0.1 --port {control} --traffic-port {traffic}")
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.control.number)
    }

    /// Returns the token that it prints.
    #[track_caller]
    pub fn init(&self) -> String {
        let made = self.json(&format!("cluster init {}", self.place("a")));
        let token = made["token"].as_str().unwrap();
        assert_eq!(made["join_command"], format!("rollwright node join {} --token {token}", self.address()));
        token.to_owned()
    }

    #[track_caller]
    pub fn join(&self, name: &str, manager: &Self, token: &str) -> Outcome {
        self.run(&format!("node join {} --token {token} {}", manager.address(), self.place(name)))
    }

    #[track_caller]
    pub fn token(&self, flags: &str) -> String {
        self.json(&format!("cluster token create {flags}"))["token"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.run(&format!("{line} --format json")).exits(0).json()
    }

    /// A command with `--server`.
    pub fn start_remote(&self, server: &str, token: &str, line: &str) -> Running {
        let mut command = self.command(&line.split(' ').collect::<Vec<_>>());
        Running::start(
            command.env("ROLLWRIGHT_SERVER", format!("https://{server}")).env("ROLLWRIGHT_TOKEN", token),
        )
    }

    /// The pid of the instance that runs on that node.
    #[track_caller]
    pub fn pid_on(&self, node: &str) -> u32 {
        let status = self.json("status");
        let instances = status["services"][0]["instances"].as_array().unwrap();
        let found = instances.iter().find(|instance| instance["node"] == node);
        found.unwrap_or_else(|| panic!("nothing runs on {node}: {status}"))["pid"].as_u64().unwrap() as u32
    }
}
