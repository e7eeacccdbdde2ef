//! Runs the Rollwright under test.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::bench::Bench;
use crate::common::{Result, output};

/// A project and a data folder of its own, taken down on drop.
pub struct Rollwright {
    binary: PathBuf,
    /// The project's folder, which also serves as the app's.
    pub folder: PathBuf,
}

impl Rollwright {
    /// Starts nothing: the first `up` starts the daemon.
    pub fn new(bench: &Bench) -> Result<Self> {
        Ok(Self { binary: bench.binary.clone(), folder: bench.folder("ours")? })
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).env("HOME", &self.folder);
        command.current_dir(&self.folder).args(["-p", "bench", "--data-dir", "state"]).args(arguments);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Result<()> {
        output(&mut self.command(arguments)).map(drop)
    }

    pub fn json(&self, arguments: &[&str]) -> Result<Value> {
        Ok(serde_json::from_slice(&output(self.command(arguments).args(["--format", "json"]))?)?)
    }

    /// Writes a Compose file whose one service, `web`, is this.
    pub fn write(&self, web: &Value) -> Result<()> {
        Ok(fs::write(self.folder.join("compose.yaml"), json!({"services": {"web": web}}).to_string())?)
    }

    pub fn up(&self, web: &Value) -> Result<()> {
        self.write(web)?;
        self.run(&["up"])
    }

    /// The daemon's, and then its helpers'.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let mut status = self.json(&["daemon", "status"])?;
        let helpers: Vec<u32> = serde_json::from_value(status["helper_pids"].take())?;
        Ok([vec![serde_json::from_value(status["pid"].take())?], helpers].concat())
    }
}

impl Drop for Rollwright {
    fn drop(&mut self) {
        // What these fail to stop ends with the sandbox.
        for arguments in [&["down"][..], &["daemon", "stop"]] {
            let _ = self.run(arguments);
        }
    }
}
