//! What a page takes for granted: machines on a network that leads nowhere, and the servers that it names.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use super::control_plane::Cluster;
use super::machine::Machine;
use super::marks::Stage;
use super::page::checkout;
use super::scene::{Act, Scene};
use super::shell::{Shell, quoted};
use crate::cluster::servers::{S3_VARIABLES, Servers};
use crate::docker::harness::compose;
use crate::harness::network::{Host, Lan};
use crate::harness::{PrivateEngine, wait_until};

/// The name of a machine whose prompt has none.
const NAMELESS: &str = "server";
const SSH_SERVER: &str = "shop.example";

/// The base of examples/containers.
const IMPORT_BUSYBOX: &str = r#"mkdir -p /run/image/bin /run/image/tmp && cp /bin/busybox /run/image/bin &&
for applet in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "/run/image/bin/$applet"; done &&
tar -C /run/image -c . | docker import - busybox:1.37"#;

/// The keys pass through the folder that the machines share. sshd ends with the shell.
const START_SSHD: &str = r#"echo "deploy:*:0:0::$HOME:/bin/sh" >> /etc/passwd && mkdir -p ~/.ssh /run/sshd &&
ssh-keygen -q -t ed25519 -N '' -f /run/host_key && ssh-keygen -q -t ed25519 -N '' -f ../id_ed25519 &&
cp ../id_ed25519.pub ~/.ssh/authorized_keys && echo "$HOSTNAME $(cat /run/host_key.pub)" > ../known_hosts &&
{ setpriv --pdeathsig KILL /usr/sbin/sshd -D -E /run/sshd.log -f /dev/null -h /run/host_key -o StrictModes=no & }"#;

const START_CONTROLLER: &str =
    "rollwright kube controller --lease-namespace default --prometheus-url http://localhost:9090 &>~/log &";

/// Dropped in the order of its fields.
pub struct Lab {
    machines: BTreeMap<String, Machine>,
    engines: Vec<PrivateEngine>,
    servers: Option<Servers>,
    kubernetes: Option<Cluster>,
    /// All machines work in this one, so a file that the reader would carry over is there.
    folder: TempDir,
}

impl Lab {
    /// It takes over the calling thread's network. The scene's first host is 10.0.0.1, the next 10.0.0.2.
    pub fn build(scene: &Scene) -> Self {
        let lan = Lan::private();
        let names = scene.hosts().into_iter().chain((scene.stage == Stage::Ssh).then_some(SSH_SERVER));
        let hosts = Vec::from_iter(names.map(|name| (name, lan.add_host())));
        let wants_etcd = scene
            .steps
            .iter()
            .any(|step| matches!(&step.act, Act::Run(run) if run.command.contains("--etcd")));
        let mut lab = Self {
            machines: BTreeMap::new(),
            engines: Vec::new(),
            servers: wants_etcd.then(|| Servers::start(&lan)),
            kubernetes: (scene.stage == Stage::Kubernetes).then(|| hosts[0].1.within(start_control_plane)),
            folder: tempfile::Builder::new().prefix("rollwright-manual-").tempdir().unwrap(),
        };
        let known = lab.hosts_file(&hosts);
        for (name, host) in &hosts {
            let has_engine = scene.stage == Stage::Docker || *name == SSH_SERVER;
            lab.add_machine(name, host, &known, has_engine);
        }
        let examples = quoted(checkout().join("examples").to_str().unwrap());
        lab.shell(hosts[0].0).must(&format!("cp -R {examples} ."));
        if scene.stage == Stage::Ssh {
            lab.start_sshd(hosts[0].0);
        }
        lab.hand_out_s3_keys();
        lab.start_controller(hosts[0].0);
        lab
    }

    /// Where the reader starts.
    pub fn folder(&self) -> PathBuf {
        self.folder.path().join("shop")
    }

    pub fn shells(&mut self) -> BTreeMap<&str, &mut Shell> {
        self.machines.iter_mut().map(|(name, machine)| (&**name, &mut machine.shell)).collect()
    }

    fn shell(&mut self, name: &str) -> &mut Shell {
        &mut self.machines.get_mut(name).unwrap().shell
    }

    fn hosts_file(&self, hosts: &[(&str, Host)]) -> String {
        let mut lines = Vec::from_iter(hosts.iter().map(|(name, host)| (host.address, host_name(name))));
        if let Some(servers) = &self.servers {
            lines.extend([(servers.etcd[0].address(), "etcd.example"), (servers.s3.address(), "s3.example")]);
        }
        lines.iter().map(|(address, name)| format!("{address} {name}\n")).collect()
    }

    fn add_machine(&mut self, name: &str, host: &Host, known: &str, has_engine: bool) {
        let engine = has_engine.then(|| host.within(PrivateEngine::start));
        let socket =
            engine.as_ref().map(|engine| PathBuf::from(engine.address().trim_start_matches("unix://")));
        let mut shared = vec![self.folder.path()];
        shared.extend(socket.as_deref().and_then(Path::parent));
        shared.extend(self.kubernetes.as_ref().map(Cluster::folder));
        let shared = Vec::from_iter(shared.into_iter().map(PathBuf::from));
        let mut machine = Machine::start(host_name(name), host, known, &shared);
        machine.shell.must(&format!("mkdir -p {0} && cd {0}", quoted(self.folder().to_str().unwrap())));
        if let Some((mut engine, socket)) = engine.zip(socket) {
            engine.wait_until_up();
            self.engines.push(engine);
            machine.link("/run/docker.sock", &socket);
            machine.link("~/.docker/cli-plugins/docker-compose", &compose::program());
            machine.shell.must(IMPORT_BUSYBOX);
        }
        self.machines.insert(name.into(), machine);
    }

    fn start_sshd(&mut self, client: &str) {
        let server = self.shell(SSH_SERVER);
        server.must(START_SSHD);
        wait_until("sshd listens", || server.must("cat /run/sshd.log || true").contains("Server listening"));
        self.shell(client).must("mkdir -p ~/.ssh && cp -p ../id_ed25519 ../known_hosts ~/.ssh");
    }

    fn hand_out_s3_keys(&mut self) {
        let Some(servers) = &self.servers else { return };
        servers.wait_until_up();
        for shell in self.shells().into_values() {
            S3_VARIABLES.iter().for_each(|(name, value)| _ = shell.must(&format!("export {name}={value}")));
        }
    }

    /// No pod runs here, so the controller runs beside the reader.
    fn start_controller(&mut self, name: &str) {
        let Some(cluster) = &self.kubernetes else { return };
        let machine = self.machines.get_mut(name).unwrap();
        machine.link("~/.kube/config", &cluster.kubeconfig());
        let installed = || checkout().join("target/tools/kubernetes/bin");
        let tools = env::var_os("ROLLWRIGHT_KUBE_TOOLS").map_or_else(installed, PathBuf::from);
        let tools = quoted(std::path::absolute(tools).unwrap().to_str().unwrap());
        machine.shell.must(&format!("PATH={tools}:$PATH"));
        machine.shell.must(START_CONTROLLER);
    }
}

/// On the calling thread's loopback, with a StatefulSet `db`.
fn start_control_plane() -> Cluster {
    let cluster = Cluster::start("MaxUnavailableStatefulSet=false");
    let labels = json!({"app": "db"});
    let pod = json!({"containers": [{"name": "db", "image": "postgres:17"}]});
    let set = json!({"metadata": {"name": "db"}, "spec": {
        "replicas": 3, "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }});
    let sets = "/apis/apps/v1/namespaces/default/statefulsets";
    cluster.api.post(sets, &set);
    wait_until("db is ready", || cluster.api.get(&format!("{sets}/db"))["status"]["readyReplicas"] == 3);
    cluster
}

fn host_name(prompt: &str) -> &str {
    if prompt.is_empty() { NAMELESS } else { prompt }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.machines.clear();
        // An engine that is told to stop gives each container ten seconds.
        for engine in &self.engines {
            let running = engine.docker(&["ps", "--quiet"]).stdout;
            let _ = engine.docker(&[vec!["rm", "--force"], running.lines().collect()].concat());
        }
    }
}
