//! Rolls ten processes beside a bare loop that does the same, then measures memory at 100 instances.
//!
//! `cargo bench --bench roll` exits 1 if a target is missed. docs/benchmarks.md has the method.

mod common;

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use common::{Result, compile_app, output, spread, timed};

const SLOTS: u32 = 10;
const ROUNDS: usize = 15;
const INSTANCES: u32 = 100;
const PSS_TARGET_MIB: f64 = 50.0;

fn main() -> Result<ExitCode> {
    let site = Site::new()?;
    let mut met = true;
    for order in ["start-first", "stop-first"] {
        met &= compare(&site, order)?;
    }
    site.up(INSTANCES, "start-first", 0)?;
    site.up(INSTANCES, "start-first", 1)?;
    let pss = site.own_memory_mib()?;
    println!(
        "memory at {INSTANCES} instances, after rolling them: {pss:.1} MiB PSS (target {PSS_TARGET_MIB})"
    );
    Ok(if met && pss <= PSS_TARGET_MIB { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Takes turns, so that both sides meet the same noise.
fn compare(site: &Site, order: &str) -> Result<bool> {
    site.up(SLOTS, order, 0)?;
    let mut bare = BareLoop::start(site)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 1..=ROUNDS {
        ours.push(timed(|| site.up(SLOTS, order, round))?);
        theirs.push(timed(|| bare.roll(order == "start-first"))?);
    }
    let ([ours_min, ours, ours_max], [bare_min, bare, bare_max]) = (spread(ours), spread(theirs));
    let target = 1.5 * bare + 10.0 * f64::from(SLOTS);
    println!(
        "{order}: rollwright {ours:.0} ms ({ours_min:.0} to {ours_max:.0}), bare loop {bare:.0} ms \
         ({bare_min:.0} to {bare_max:.0}), target {target:.0} ms, ratio to target {:.2}",
        ours / target
    );
    Ok(ours <= target)
}

/// A project and a data folder of its own, taken down on drop.
struct Site(TempDir);

impl Site {
    fn new() -> Result<Self> {
        // Beside the build and not in /tmp, which may be memory: the store must reach a real disk.
        let site = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?);
        compile_app(&site.app(), &[])?;
        Ok(site)
    }

    fn app(&self) -> PathBuf {
        self.0.path().join("app")
    }

    fn rollwright(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rollwright"));
        output(
            command.current_dir(self.0.path()).args(["-p", "bench", "--data-dir", "state"]).args(arguments),
        )
    }

    fn up(&self, replicas: u32, order: &str, version: usize) -> Result<()> {
        let file = json!({"services": {"web": {
            "command": [self.app(), self.0.path()],
            "environment": {"APP_VERSION": format!("{order}-{version}")},
            "ports": ["127.0.0.1::8080"],
            "deploy": {"replicas": replicas, "update_config": {"order": order, "monitor": "0s"}},
            "x-rollwright": {"driver": "process", "ready": {"http": "/health"}},
        }}});
        fs::write(self.0.path().join("compose.yaml"), file.to_string())?;
        self.rollwright(&["up"]).map(drop)
    }

    fn own_memory_mib(&self) -> Result<f64> {
        let status: Value =
            serde_json::from_slice(&self.rollwright(&["daemon", "status", "--format", "json"])?)?;
        let helpers = status["helper_pids"].as_array().ok_or("the daemon names no helpers")?;
        let mut kib = 0.0;
        for pid in helpers.iter().chain([&status["pid"]]) {
            let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
            let pss = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).ok_or("no Pss line")?;
            kib += pss.trim().trim_end_matches(" kB").parse::<f64>()?;
        }
        Ok(kib / 1024.0)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        for arguments in [&["down"][..], &["daemon", "stop"]] {
            if let Err(error) = self.rollwright(arguments) {
                eprintln!("cannot clean up: {error}");
            }
        }
    }
}

/// Spawns, probes and stops the same app, with no store, proxy or log.
struct BareLoop<'a> {
    site: &'a Site,
    running: Vec<Child>,
}

impl<'a> BareLoop<'a> {
    fn start(site: &'a Site) -> Result<Self> {
        let mut bare = Self { site, running: Vec::new() };
        (1..=SLOTS).try_for_each(|slot| bare.spawn_and_probe(slot))?;
        Ok(bare)
    }

    fn roll(&mut self, start_first: bool) -> Result<()> {
        for slot in 1..=SLOTS {
            if start_first {
                self.spawn_and_probe(slot)?;
            }
            let mut oldest = self.running.remove(0);
            if kill_process(Pid::from_child(&oldest), Signal::TERM).is_err() {
                let _ = oldest.kill();
            }
            oldest.wait()?;
            if !start_first {
                self.spawn_and_probe(slot)?;
            }
        }
        Ok(())
    }

    fn spawn_and_probe(&mut self, slot: u32) -> Result<()> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let mut command = Command::new(self.site.app());
        command.arg(self.site.0.path()).env("PORT", port.to_string()).stdout(Stdio::null());
        self.running.push(
            command.env("ROLLWRIGHT_SERVICE", "bare").env("ROLLWRIGHT_SLOT", slot.to_string()).spawn()?,
        );
        let began = Instant::now();
        while !is_healthy(port) {
            if began.elapsed() > Duration::from_secs(10) {
                return Err("the app did not get ready".into());
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

impl Drop for BareLoop<'_> {
    fn drop(&mut self) {
        for child in &mut self.running {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

fn is_healthy(port: u16) -> bool {
    let ask = || {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.write_all(b"GET /health HTTP/1.1\r\nHost: bench\r\n\r\n")?;
        let mut head = [0; 12];
        stream.read_exact(&mut head).map(|()| head)
    };
    ask().is_ok_and(|head| &head == b"HTTP/1.1 200")
}
