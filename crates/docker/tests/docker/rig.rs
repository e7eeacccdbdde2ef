//! A data folder with a stack of a unique name, and the `docker` command to look at the engine with.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use ipc::DataDir;
use model::api::ApiError;
use model::container::{Attachment, ContainerSpec, Image, Mount, Networking, Resource, Source};
use model::node::Provision;
use model::port::{AppProtocol, Listen};
use model::routes::{Backend, Route};
use model::spec::{Driver, Launch};
use model::{RevisionNumber, ServiceName, StackName};
use rollwright_docker::{Stacks, labels};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use store::SqliteStore;
use supervisor::{Notice, Supervisor};
use tempfile::TempDir;
use tokio::sync::mpsc::Receiver;

use crate::roles::TCP_PORT;

pub const SOCKET: &str = "/var/run/docker.sock";
const LONG_GRACE: Duration = Duration::from_secs(3600);

pub struct Rig {
    stacks: Option<Stacks>,
    pub supervisor: Supervisor,
    pub notices: Receiver<Notice>,
    pub data_dir: DataDir,
    pub stack: StackName,
    /// The id of an image that is this rig's alone.
    pub image: String,
    images: Vec<String>,
    root: TempDir,
}

pub fn try_docker(arguments: &[&str]) -> Result<String, String> {
    let output =
        Command::new("docker").arg(format!("--host=unix://{SOCKET}")).args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub fn docker(arguments: &[&str]) -> String {
    try_docker(arguments).unwrap()
}

pub fn inspect(kind: &str, name: &str) -> Option<Value> {
    Some(serde_json::from_str::<Value>(&try_docker(&[kind, "inspect", name]).ok()?).unwrap()[0].take())
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(180), future).await.expect("it never happened")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    })
    .await;
}

pub fn service(name: &str) -> ServiceName {
    name.parse().unwrap()
}

pub fn container(launch: &mut Launch) -> &mut ContainerSpec {
    let Driver::Docker(container) = &mut launch.driver else { unreachable!() };
    container
}

pub fn attachment(network: Resource) -> Attachment {
    Attachment { network, aliases: vec![], links: vec![], ipv4_address: None, ipv6_address: None }
}

pub fn mount(volume: Resource) -> Mount {
    Mount {
        target: format!("/{}", volume.key),
        read_only: false,
        source: Source::Volume { volume, no_copy: false },
    }
}

pub fn kill(pid: u32) {
    let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL);
}

impl Rig {
    pub async fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let data_dir = DataDir::new(&root.path().join("data")).unwrap();
        data_dir.create().unwrap();
        let unique =
            root.path().file_name().unwrap().to_str().unwrap().trim_start_matches('.').to_lowercase();
        let stack = format!("stacks-test-{unique}").parse().unwrap();
        let (supervisor, notices) = Supervisor::attach(data_dir.clone());
        let mut rig = Self {
            stacks: None,
            supervisor,
            notices,
            data_dir,
            stack,
            image: String::new(),
            images: vec![],
            root,
        };
        rig.image = rig.import("first");
        rig.reopen(LONG_GRACE).await;
        rig
    }

    pub fn stacks(&self) -> &Stacks {
        self.stacks.as_ref().unwrap()
    }

    /// As a new daemon would. Whatever the one before was doing is cut off.
    pub async fn reopen(&mut self, tag_grace: Duration) {
        self.open(&self.data_dir.root().join("store/docker.db"), tag_grace).await;
    }

    pub async fn restart(&mut self) {
        self.reopen(LONG_GRACE).await;
    }

    pub async fn lose_store(&mut self) {
        self.open(&self.data_dir.root().join("store/another.db"), LONG_GRACE).await;
    }

    async fn open(&mut self, path: &Path, tag_grace: Duration) {
        self.stacks = None;
        let mut store = None;
        until(|| {
            store = SqliteStore::open(path).ok();
            store.is_some()
        })
        .await;
        let stacks = Stacks::open_with_grace(
            self.data_dir.clone(),
            Box::new(store.unwrap()),
            self.supervisor.clone(),
            tag_grace,
        );
        self.stacks = Some(stacks.unwrap());
    }

    pub fn owner(&self) -> Option<String> {
        self.stacks().connection().borrow().as_ref().map(|connection| connection.owner.clone())
    }

    /// An image with nothing to run, tagged `STACK:TAG`.
    pub fn import(&mut self, tag: &str) -> String {
        let (archive, name) = (self.root.path().join("empty.tar"), format!("{}:{tag}", self.stack));
        fs::write(&archive, [0; 1024]).unwrap();
        let id = docker(&["import", "--message", &name, archive.to_str().unwrap(), &name]);
        self.images.push(id.clone());
        id
    }

    pub fn resource(&self, key: &str) -> Resource {
        Resource {
            name: format!("{}_{key}", self.stack),
            key: key.to_owned(),
            external: false,
            settings: json!({}),
        }
    }

    /// On the network `default`.
    pub fn launch(&self, expose: &[u16]) -> Launch {
        let spec = ContainerSpec {
            image: Image {
                name: format!("{}:first", self.stack),
                id: Some(self.image.clone()),
                exposed: vec![],
            },
            name: None,
            settings: [].into(),
            mounts: vec![],
            files: vec![],
            networking: Networking::Networks(vec![attachment(self.resource("default"))]),
            joins: [].into(),
            is_joined: false,
        };
        Launch { expose: expose.to_vec(), ..Launch::new(Driver::Docker(Box::new(spec))) }
    }

    pub async fn check(&self, launch: &Launch, dry_run: bool) -> Result<(), ApiError> {
        let launches = vec![(service("web"), Arc::new(launch.clone()))];
        self.stacks().check(&self.stack, Some(SOCKET.into()), launches, dry_run).await
    }

    /// A service that comes twice has both launches, the wanted one first.
    pub fn provide(&self, launches: &[(&str, &Launch)]) {
        let mut provision = Provision::nothing(self.stack.clone());
        for &(name, launch) in launches {
            provision.services.entry(service(name)).or_default().push(Arc::new(launch.clone()));
            provision.images.extend(launch.container().unwrap().image.id.clone());
        }
        self.stacks().provide(provision);
    }

    pub async fn up(&self, launches: &[(&str, &Launch)]) {
        self.provide(launches);
        soon(self.stacks().ready(&self.stack, launches[0].1)).await.unwrap();
    }

    pub async fn down(&self) {
        self.provide(&[]);
        soon(self.stacks().state().wait_for(|state| state.provisioned.is_empty())).await.unwrap();
    }

    pub fn listen(&self, name: &str, port: u16) -> Listen {
        self.stacks().state().borrow().addresses[&(self.stack.clone(), service(name))][&port]
    }

    pub fn anchor(&self, name: &str) -> Option<Value> {
        inspect("container", &format!("{}.{name}.anchor-{}", self.stack, self.owner()?))
    }

    pub fn anchor_id(&self, name: &str) -> String {
        self.anchor(name).unwrap()["Id"].as_str().unwrap().to_owned()
    }

    /// The tags of ours that the stack has.
    pub fn tags(&self) -> Vec<String> {
        let repository = format!("rollwright-{}/{}", self.owner().unwrap(), self.stack);
        docker(&["images", "--format={{.Tag}}", &repository]).lines().map(str::to_owned).collect()
    }

    /// Runs this binary as a server in a container named `STACK-WORD`, on the network `default`.
    pub fn serve(&self, word: &str, options: &[&str]) -> Server {
        let (name, network) = (format!("{}-{word}", self.stack), self.resource("default").name);
        let binary = std::env::current_exe().unwrap();
        let needed = String::from_utf8(Command::new("ldd").arg(&binary).output().unwrap().stdout).unwrap();
        let libraries = needed.split_whitespace().filter(|word| word.starts_with('/'));
        let mut mounts: Vec<_> =
            libraries.map(|library| format!("--volume={library}:{library}:ro")).collect();
        mounts.push(format!("--volume={}:/play:ro", binary.display()));
        let mounts: Vec<_> = mounts.iter().map(String::as_str).collect();
        let run = ["run", "--detach", "--name", &name, "--network", &network];
        docker(&[&run, options, &mounts, &[&self.image, "/play", "play", "server", word]].concat());
        let networks = inspect("container", &name).unwrap()["NetworkSettings"]["Networks"].take();
        Server { address: networks[network]["IPAddress"].as_str().unwrap().parse().unwrap(), name }
    }

    /// The option that labels a container as one of the stack's own.
    pub fn own_labels(&self) -> [String; 2] {
        [
            format!("--label={}={}", labels::OWNER, self.owner().unwrap()),
            format!("--label={}={}", labels::STACK, self.stack),
        ]
    }

    /// Lets the anchor see an instance on these ports, whose routes must answer, and then takes it away.
    pub async fn open_ports(&self, name: &str, ports: &[u16], instance: &Server) {
        self.stacks().forward(&self.stack, &service(name), Some(instance.address));
        for &port in ports {
            instance.listen(port);
            until(|| !["", "direct"].contains(&instance.call(&format!("{name}:{port}")).as_str())).await;
        }
        self.stacks().forward(&self.stack, &service(name), None);
        until(|| instance.call(&format!("{name}:{TCP_PORT}")).is_empty()).await;
    }

    pub async fn route(&self, listens: &[Listen], protocol: AppProtocol, address: SocketAddr) {
        let backend = Backend {
            instance: "shop.web.1.1".parse().unwrap(),
            revision: RevisionNumber(1),
            address,
            proxy_protocol: None,
        };
        let route = |&listen| Route {
            service: None,
            remotes: Vec::new(),
            is_preview: false,
            trust: Default::default(),
            trial: None,
            listen,
            protocol: Some(protocol),
            hold_until: None,
            backends: vec![backend.clone()],
        };
        self.supervisor.helper_pids().await.unwrap();
        proxy::Proxies::new(self.data_dir.clone())
            .publish(listens.iter().map(route).collect())
            .await
            .unwrap();
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let owner = self.stacks.as_ref().and_then(|_| self.owner());
        self.stacks = None;
        let pids =
            fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let names_folder = |pid: &u32| {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            line.split('\0').any(|word| Path::new(word) == self.data_dir.root())
        };
        let helpers: Vec<u32> = pids.filter(names_folder).collect();
        // With the folder gone, no helper starts another.
        let _ = fs::remove_dir_all(self.data_dir.run());
        helpers.into_iter().for_each(kill);
        let mut filters = vec![format!("--filter=name={}", self.stack)];
        filters.extend(owner.iter().map(|owner| format!("--filter=label={}={owner}", labels::OWNER)));
        for (list, remove) in [
            (&["ps", "-aq"][..], &["rm", "-f"][..]),
            (&["network", "ls", "-q"], &["network", "rm"]),
            (&["volume", "ls", "-q"], &["volume", "rm"]),
        ] {
            for filter in &filters {
                let found = try_docker(&[list, &[filter]].concat()).unwrap_or_default();
                let _ = found.is_empty()
                    || try_docker(&[remove, &found.lines().collect::<Vec<_>>()].concat()).is_ok();
            }
        }
        self.images.extend(owner.map(|owner| format!("rollwright-{owner}:anchor")));
        let _ = try_docker(
            &[&["rmi", "-f"][..], &self.images.iter().map(String::as_str).collect::<Vec<_>>()].concat(),
        );
    }
}

pub struct Server {
    pub name: String,
    pub address: IpAddr,
}

impl Server {
    pub fn tcp(&self) -> SocketAddr {
        (self.address, TCP_PORT).into()
    }

    /// Has it answer "direct" on one more port.
    pub fn listen(&self, port: u16) {
        docker(&["exec", "--detach", &self.name, "/play", "play", "listen", &port.to_string()]);
    }

    /// What this container hears when it calls the address. Nothing, if the call fails.
    pub fn call(&self, address: &str) -> String {
        docker(&["exec", &self.name, "/play", "play", "call", address])
    }

    pub fn resolve(&self, name: &str) -> Vec<IpAddr> {
        let found = docker(&["exec", &self.name, "/play", "play", "resolve", name]);
        found.lines().map(|address| address.parse().unwrap()).collect()
    }
}
