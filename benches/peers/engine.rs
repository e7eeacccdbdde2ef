//! A Docker engine that shares nothing with the machine's, and has the app as an image.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::bench::Bench;
use crate::cgroups;
use crate::children::{Server, wait_until};
use crate::common::{Result, output};
use crate::http::{self, items};

/// In the sandbox's own /run.
pub const HOST: &str = "unix:///run/bench-docker.sock";
pub const IMAGE: &str = "bench-app";
pub const COMMAND: [&str; 2] = ["/app", "/control"];
pub const HEALTHCHECK: &str = "/bin/busybox wget -q -O /dev/null http://127.0.0.1:8080/health";

const CGROUP: &str = "rollwright-bench";

/// It is a swarm of one. On drop it stops its containers and its containerd.
pub struct Engine {
    dockerd: RefCell<Server>,
    folder: PathBuf,
}

fn start_dockerd(folder: &Path) -> Result<Server> {
    let mut command = command("dockerd", folder);
    command.args(["--config-file=daemon.json", "--host", HOST, "--cgroup-parent", &format!("/{CGROUP}")]);
    command.args(["--exec-opt", "native.cgroupdriver=cgroupfs", "--data-root"]).arg(folder.join("docker"));
    command.env("DOCKER_SERVICE_PREFER_OFFLINE_IMAGE", "1");
    let mut dockerd = Server::start(&mut command, &folder.join("dockerd.log"))?;
    dockerd.wait_until("the engine answers", || Ok(get("/version").is_ok()))?;
    Ok(dockerd)
}

fn command(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.env("HOME", folder).env("DOCKER_HOST", HOST).current_dir(folder);
    command
}

pub fn get(path: &str) -> Result<Value> {
    let stream = UnixStream::connect(HOST.trim_start_matches("unix://"))?;
    stream.set_read_timeout(Some(http::TIMEOUT))?;
    http::call(stream, &format!("GET {path}"), "")
}

/// Where the app listens in a container on the default bridge.
pub fn address_of(container: &Value) -> Option<SocketAddr> {
    let address = container["NetworkSettings"]["Networks"]["bridge"]["IPAddress"].as_str()?;
    Some(SocketAddr::new(address.parse().ok()?, 8080))
}

pub fn wait_until_empty() -> Result<()> {
    wait_until("no container is left", || Ok(items(&get("/containers/json?all=1")?).count() == 0))
}

impl Engine {
    pub fn start(bench: &Bench) -> Result<Self> {
        let folder = bench.folder("engine")?;
        cgroups::expect(bench, &[CGROUP])?;
        fs::write(folder.join("daemon.json"), "{}")?;
        let engine = Self { dockerd: start_dockerd(&folder)?.into(), folder };
        engine.make_image(&bench.app)?;
        output(&mut engine.docker("swarm init --advertise-addr 127.0.0.1 --listen-addr 127.0.0.1"))?;
        Ok(engine)
    }

    /// `docker` with the words of `line`.
    pub fn docker(&self, line: &str) -> Command {
        let mut docker = command("docker", &self.folder);
        docker.args(line.split_whitespace());
        docker
    }

    pub fn kill_and_restart(&self) -> Result<()> {
        self.dockerd.borrow_mut().kill()?;
        self.dockerd.replace(start_dockerd(&self.folder)?);
        Ok(())
    }

    fn make_image(&self, app: &Path) -> Result<()> {
        let root = self.folder.join("image");
        fs::create_dir_all(root.join("bin"))?;
        fs::create_dir(root.join("control"))?;
        fs::copy(app, root.join("app"))?;
        fs::copy("/bin/busybox", root.join("bin/busybox"))
            .map_err(|cause| format!("/bin/busybox: {cause}"))?;
        std::os::unix::fs::symlink("busybox", root.join("bin/sh"))?;
        output(Command::new("tar").current_dir(&root).args(["-cf", "../image.tar", "."]))?;
        output(&mut self.docker(&format!("import image.tar {IMAGE}"))).map(drop)
    }
}
