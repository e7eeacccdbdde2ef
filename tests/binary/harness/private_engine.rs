//! A `dockerd` that shares nothing with the machine's. It is stopped and deleted on drop.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Outcome, Running, wait_until};

pub struct PrivateEngine {
    dockerd: Child,
    folder: TempDir,
}

impl PrivateEngine {
    /// It takes over the calling thread's network, so that must not be the machine's.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("daemon.json"), "{}").unwrap();
        let log = File::create(folder.path().join("log")).unwrap();
        // Its mounts end with it, and with a /run of its own it starts a containerd of its own.
        let script = r#"mount -t tmpfs tmpfs /run && exec dockerd --config-file "$0/daemon.json" --data-root "$0/data" \
            --exec-root "$0/exec" --pidfile "$0/pid" --host "unix://$0/docker.sock""#;
        let mut dockerd = Command::new("unshare");
        dockerd.args(["--mount", "sh", "-c", script]).arg(folder.path());
        dockerd.env("DOCKER_SERVICE_PREFER_OFFLINE_IMAGE", "1").stdin(Stdio::null());
        let dockerd = dockerd.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Self { dockerd, folder }
    }

    /// For `DOCKER_HOST`.
    pub fn address(&self) -> String {
        format!("unix://{}/docker.sock", self.folder.path().display())
    }

    #[track_caller]
    pub fn docker(&self, words: &[&str]) -> Outcome {
        let mut command = Command::new("docker");
        command.env("DOCKER_CONFIG", "/nonexistent").env("DOCKER_HOST", self.address()).args(words);
        Running::start(&mut command).finish()
    }

    #[track_caller]
    pub fn wait_until_up(&mut self) {
        wait_until("the engine answers", || {
            let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
            assert!(self.dockerd.try_wait().unwrap().is_none(), "dockerd has exited:\n{}", log());
            self.docker(&["version"]).status.success()
        });
    }
}

impl Drop for PrivateEngine {
    fn drop(&mut self) {
        // It stops its containers and its containerd before it exits.
        if matches!(self.dockerd.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.dockerd), Signal::TERM);
            let _ = self.dockerd.wait();
        }
    }
}
