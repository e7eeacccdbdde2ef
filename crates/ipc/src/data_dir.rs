//! The layout of a data folder.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use model::{SlotKey, StackName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataDir(PathBuf);

impl DataDir {
    /// The path is made absolute, since the helpers do not share the caller's working folder.
    pub fn new(root: &Path) -> io::Result<Self> {
        std::path::absolute(root).map(Self)
    }

    /// Makes the folders. Sockets, stores and logs rely on their mode to keep other users out.
    pub fn create(&self) -> io::Result<()> {
        for folder in [self.run(), self.proxy_sockets(), self.stores(), self.blobs(), self.logs()] {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        }
        Ok(())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// Sockets, locks and whatever else means nothing after a reboot.
    pub fn run(&self) -> PathBuf {
        self.0.join("run")
    }

    pub fn api_socket(&self) -> PathBuf {
        self.run().join("api.sock")
    }

    /// The running daemon holds an exclusive `flock` on this file.
    pub fn daemon_lock(&self) -> PathBuf {
        self.run().join("daemon.lock")
    }

    pub fn supervisor_socket(&self) -> PathBuf {
        self.run().join("supervisor.sock")
    }

    /// Holds `PID.sock` for each proxy. There are several while an old one finishes its connections.
    pub fn proxy_sockets(&self) -> PathBuf {
        self.run().join("proxies")
    }

    pub fn routes(&self) -> PathBuf {
        self.run().join("routes.json")
    }

    fn stores(&self) -> PathBuf {
        self.0.join("store")
    }

    pub fn manager_store(&self) -> PathBuf {
        self.stores().join("manager.db")
    }

    pub fn agent_store(&self) -> PathBuf {
        self.stores().join("agent.db")
    }

    pub fn docker_store(&self) -> PathBuf {
        self.stores().join("docker.db")
    }

    /// The key that configs and secrets are encrypted with.
    pub fn secrets_key(&self) -> PathBuf {
        self.stores().join("secrets.key")
    }

    /// The node's key, its certificate and the cluster's CA. A lone machine has none.
    pub fn node_identity(&self) -> PathBuf {
        self.stores().join("identity.pem")
    }

    /// The node's role and addresses in its cluster. A lone machine has none.
    pub fn membership(&self) -> PathBuf {
        self.stores().join("membership.json")
    }

    pub fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    /// In a cluster: the node's own copies of the bundles, configs and secrets that its slots need.
    pub fn supplies(&self) -> PathBuf {
        self.0.join("supplies")
    }

    /// The key that the configs and secrets among them are encrypted with.
    pub fn supplies_key(&self) -> PathBuf {
        self.stores().join("supplies.key")
    }

    /// Holds each unpacked bundle under its digest.
    pub fn bundles(&self) -> PathBuf {
        self.0.join("bundles")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// The log of one of our own processes: `daemon`, `supervisor` or `proxy`.
    pub fn own_log(&self, process: &str) -> PathBuf {
        self.logs().join(format!("{process}.log"))
    }

    pub fn stack_data(&self, stack: &StackName) -> PathBuf {
        self.0.join("data").join(stack.as_str())
    }

    pub fn slot_data(&self, key: &SlotKey) -> PathBuf {
        self.stack_data(&key.stack).join(key.slot.to_string())
    }
}

/// Changes with every boot of the kernel.
pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}
