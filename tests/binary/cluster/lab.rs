//! A cluster of a test's own, and the machine outside it from which it is used.

use std::net::SocketAddr;
use std::ops::Deref;
use std::thread;

use serde_json::Value;

use super::servers::{S3_VARIABLES, Servers};
use crate::harness::network::{Host, Lan};
use crate::harness::{Load, Sandbox, wait_for, wait_until};

/// Long enough that a busy machine is not taken for a lost one.
pub const NODE_TIMEOUT: &str = "8s";
/// Each host has its own.
pub const WEB_PORT: u16 = 8000;

pub struct Machine {
    pub name: &'static str,
    pub sandbox: Sandbox,
}

impl Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Machine {
    pub fn new(lan: &Lan, name: &'static str) -> Self {
        let mut sandbox = Sandbox::new();
        sandbox.host = Some(lan.add_host());
        sandbox.variables.extend(S3_VARIABLES.map(|(name, value)| (name, value.to_owned())));
        Self { name, sandbox }
    }

    pub fn host(&self) -> &Host {
        self.sandbox.host.as_ref().unwrap()
    }

    pub fn web(&self) -> SocketAddr {
        (self.host().address, WEB_PORT).into()
    }

    pub fn control_address(&self) -> String {
        format!("{}:7420", self.host().address)
    }

    pub fn identity(&self) -> String {
        format!("--name {} --advertise {}", self.name, self.host().address)
    }

    /// Returns the token for agents.
    #[track_caller]
    pub fn init(&self, flags: &str) -> String {
        self.token_from(&format!("cluster init {} --node-timeout {NODE_TIMEOUT} {flags}", self.identity()))
    }

    #[track_caller]
    pub fn token(&self, role: &str) -> String {
        self.token_from(&format!("cluster token create --role {role}"))
    }

    #[track_caller]
    fn token_from(&self, line: &str) -> String {
        let answer: Value = self.run(&format!("{line} --format json")).exits(0).json();
        answer["token"].as_str().unwrap().to_owned()
    }

    pub fn join_line(&self, manager: &Machine, token: &str) -> String {
        format!("node join {} --token {token} {}", manager.control_address(), self.identity())
    }

    /// What `node ls` says of a node, if a leader answers.
    pub fn node(&self, name: &str) -> Option<Value> {
        let outcome = self.run("node ls --format json");
        let nodes: Vec<Value> = outcome.status.success().then(|| outcome.json())?;
        nodes.into_iter().find(|node| node["name"] == name)
    }

    #[track_caller]
    pub fn sees(&self, name: &str, state: &str) {
        wait_until(&format!("{name} is {state}"), || {
            self.node(name).is_some_and(|node| node["state"] == state)
        });
    }
}

impl Drop for Machine {
    /// A `down` would wait for machines that have gone before this one.
    fn drop(&mut self) {
        self.end_processes();
        if thread::panicking() {
            eprintln!("===== {}", self.name);
        }
    }
}

/// Managers `m1` to `m3` on etcd, and agents `a1` to `a3`.
pub struct Lab {
    /// It has the project and a deploy token. Every instance reports to its control folder.
    pub laptop: Sandbox,
    pub managers: [Machine; 3],
    pub agents: [Machine; 3],
    pub servers: Servers,
    pub lan: Lan,
}

impl Lab {
    #[track_caller]
    pub fn new() -> Self {
        let lab = Self::on_sqlite();
        lab.move_to_etcd();
        lab
    }

    /// With `m2` and `m3` still outside.
    #[track_caller]
    pub fn on_sqlite() -> Self {
        let lan = Lan::new();
        let servers = Servers::start(&lan);
        let [managers, agents] =
            [["m1", "m2", "m3"], ["a1", "a2", "a3"]].map(|names| names.map(|name| Machine::new(&lan, name)));
        let first = &managers[0];
        let token = first.init("");
        let joins = agents.each_ref().map(|agent| agent.start(&agent.join_line(first, &token)));
        joins.into_iter().for_each(|join| _ = join.finish().exits(0));
        let mut laptop = Sandbox::new();
        let addresses = managers.each_ref().map(Machine::control_address).join(",");
        laptop.variables.insert("ROLLWRIGHT_SERVER", format!("https://{addresses}"));
        laptop.variables.insert("ROLLWRIGHT_TOKEN", first.token("deploy"));
        Self { laptop, managers, agents, servers, lan }
    }

    #[track_caller]
    pub fn move_to_etcd(&self) {
        let [first, others @ ..] = &self.managers;
        first.run(&format!("cluster move {}", self.servers.flags("first"))).exits(0);
        let token = first.token("manager");
        others.iter().for_each(|other| _ = other.run(&other.join_line(first, &token)).exits(0));
        self.wait_until_whole();
    }

    pub fn machines(&self) -> impl Iterator<Item = &Machine> {
        self.managers.iter().chain(&self.agents)
    }

    #[track_caller]
    pub fn machine(&self, name: &str) -> &Machine {
        self.machines().find(|machine| machine.name == name).unwrap()
    }

    #[track_caller]
    pub fn wait_until_whole(&self) {
        self.machines().for_each(|machine| self.managers[0].sees(machine.name, "ready"));
    }

    #[track_caller]
    pub fn leader(&self) -> &Machine {
        wait_for("a manager leads", || {
            let outcome = self.laptop.run("cluster status --format json");
            let status: Value = outcome.status.success().then(|| outcome.json())?;
            Some(self.machine(status["leader"].as_str()?))
        })
    }

    /// On every machine's published port, but for those named.
    #[track_caller]
    pub fn load_without(&self, spared: &[&str]) -> Load<'_> {
        let entrances = self.machines().filter(|machine| !spared.contains(&machine.name));
        Load::across(&self.laptop, &entrances.map(Machine::web).collect::<Vec<_>>())
    }

    /// The slots of a service whose instances are alive on a machine, by the kernel's account.
    pub fn slots_on(&self, machine: &Machine, service: &str) -> Vec<u32> {
        let own = machine.processes();
        let starts = self.laptop.alive().into_iter().filter(|start| start.service == service);
        starts.filter(|start| own.contains(&start.pid)).map(|start| start.slot).collect()
    }

    #[track_caller]
    pub fn home_of(&self, service: &str, slot: u32) -> &Machine {
        self.machines().find(|machine| self.slots_on(machine, service).contains(&slot)).unwrap()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        if thread::panicking() {
            for line in ["node ls", "status --all", "events"] {
                if let Some(outcome) = self.laptop.start(line).try_finish() {
                    eprintln!("{outcome}");
                }
            }
        }
        self.machines().for_each(|machine| machine.end_processes());
        // So that the sandbox does not wait for a cluster that is gone.
        self.laptop.variables.remove("ROLLWRIGHT_SERVER");
    }
}
