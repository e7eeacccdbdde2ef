//! A Docker engine that shares nothing with the machine's.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Result, output};

const WAIT_AT_MOST: Duration = Duration::from_secs(300);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

/// Stopped and deleted on drop.
pub struct Engine {
    dockerd: Child,
    /// A socket's path is short, so this one is not beside the build.
    sockets: TempDir,
    folder: TempDir,
}

impl Engine {
    /// Moves the calling thread, and so every command that it starts, into a new network namespace.
    pub fn start() -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Err("this benchmark starts a Docker engine of its own, which takes root".into());
        }
        catch_interrupts();
        // SAFETY: only unsharing the table of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?;
        output(Command::new("busybox").args(["ip", "link", "set", "lo", "up"]))?;

        // Beside the build and not in /tmp, which may be memory: both sides' stores must reach a real disk.
        let (folder, sockets) = (tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?, tempfile::tempdir()?);
        fs::write(folder.path().join("daemon.json"), "{}")?;
        let log = File::create(folder.path().join("dockerd.log"))?;
        // Its mounts end with it, and with a /run of its own it starts a containerd of its own.
        let mut dockerd = Command::new("unshare");
        dockerd.args(["--mount", "sh", "-c", r#"mount -t tmpfs tmpfs /run && exec dockerd "$@""#, "sh"]);
        dockerd.arg("--config-file").arg(folder.path().join("daemon.json"));
        dockerd.arg("--data-root").arg(folder.path().join("docker"));
        dockerd.arg("--exec-root").arg(sockets.path().join("exec"));
        dockerd.arg("--pidfile").arg(sockets.path().join("pid"));
        dockerd.arg(format!("--host=unix://{}/docker.sock", sockets.path().display()));
        dockerd.env("DOCKER_SERVICE_PREFER_OFFLINE_IMAGE", "1").process_group(0);
        let dockerd = dockerd.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;

        let mut engine = Self { dockerd, sockets, folder };
        wait_until("the engine answers", || match engine.dockerd.try_wait()? {
            Some(_) => Err(fs::read_to_string(engine.folder().join("dockerd.log"))?.into()),
            None => Ok(engine.get("/version").is_ok()),
        })?;
        Ok(engine)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn socket(&self) -> PathBuf {
        self.sockets.path().join("docker.sock")
    }

    /// A command that knows no other engine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("HOME", self.folder()).env("DOCKER_HOST", format!("unix://{}", self.socket().display()));
        command.current_dir(self.folder());
        command
    }

    /// Runs `docker` with the words of `line`.
    pub fn docker(&self, line: &str) -> Result<()> {
        output(self.command("docker").args(line.split_whitespace())).map(drop)
    }

    /// Far cheaper than running `docker`, so that watching does not slow what is watched.
    pub fn get(&self, path: &str) -> Result<Value> {
        let mut stream = UnixStream::connect(self.socket())?;
        stream.set_read_timeout(Some(WAIT_AT_MOST))?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        match answer.split_once("\r\n\r\n") {
            Some((head, body)) if head.split(' ').nth(1) == Some("200") => Ok(serde_json::from_str(body)?),
            _ => Err(format!("GET {path}: {answer}").into()),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.get(path)?)?)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // It stops its containers and its containerd before it exits.
        if matches!(self.dockerd.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.dockerd), Signal::TERM);
            let _ = self.dockerd.wait();
        }
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !holds()? {
        if INTERRUPTED.load(Ordering::Relaxed) || began.elapsed() > WAIT_AT_MOST {
            return Err(format!("gave up waiting until {what}").into());
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Ctrl-C then fails the next wait, so that everything is taken down.
fn catch_interrupts() {
    extern "C" fn note(_: i32) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for number in [Signal::INT, Signal::TERM].map(Signal::as_raw) {
        // SAFETY: the handler only stores to an atomic.
        unsafe { signal(number, note) };
    }
}
