//! Starting other programs, waiting for them, and measuring them.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::common::Result;

const WAIT_AT_MOST: Duration = Duration::from_secs(600);
const GRACE: Duration = Duration::from_secs(60);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Fails every wait from now on, so that the row unwinds and takes its servers down.
pub fn interrupt() {
    INTERRUPTED.store(true, Ordering::Relaxed);
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn check_interrupt() -> Result<()> {
    if interrupted() { Err("interrupted".into()) } else { Ok(()) }
}

pub fn wait_until(what: &str, holds: impl FnMut() -> Result<bool>) -> Result<()> {
    match holds_within(WAIT_AT_MOST, holds)? {
        true => Ok(()),
        false => Err(format!("gave up waiting until {what}").into()),
    }
}

/// Looks again after a hundredth of the time that has passed, so that looking costs little and errs little.
pub fn holds_within(limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<bool> {
    let began = Instant::now();
    while !holds()? {
        check_interrupt()?;
        if began.elapsed() > limit {
            return Ok(false);
        }
        let pause = began.elapsed() / 100;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), Duration::from_millis(50)));
    }
    Ok(true)
}

/// For a time that is part of what is measured. Ctrl-C cuts it short.
pub fn let_pass(time: Duration) -> Result<()> {
    holds_within(time, || Ok(false)).map(drop)
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

/// A program that is stopped on drop: by SIGTERM, and by SIGKILL if that does not do it.
pub struct Server {
    child: Child,
    log: PathBuf,
}

impl Server {
    /// What it prints is added to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: child.map_err(|cause| format!("{command:?}: {cause}"))?, log: log.into() })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// None while it runs.
    pub fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    pub fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill().and_then(|()| self.child.wait()).map(drop)?)
    }

    /// Quicker than a drop, for a program that is sure to obey SIGTERM.
    pub fn terminate(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        Ok(self.child.wait().map(drop)?)
    }

    /// Fails with the end of its log if it exits first.
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
        wait_until(what, || match self.child.try_wait()? {
            Some(status) => Err(format!("{status} before {what}:\n{}", self.last_words()).into()),
            None => holds(),
        })
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines = Vec::from_iter(log.lines());
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let began = Instant::now();
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
        }
        while matches!(self.child.try_wait(), Ok(None)) {
            if began.elapsed() > GRACE {
                let _ = self.child.kill();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

pub fn pss_mib(pids: &[u32]) -> Result<f64> {
    let mut kib = 0.0;
    for pid in pids {
        let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
        let pss = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).ok_or("no Pss line")?;
        kib += pss.trim().trim_end_matches(" kB").parse::<f64>()?;
    }
    Ok(kib / 1024.0)
}

/// User and system time of all threads, ended ones too. Children are not counted.
pub fn cpu_seconds(pids: &[u32]) -> Result<f64> {
    let mut seconds = 0.0;
    for &pid in pids {
        let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
        // SAFETY: both calls write only through the pointers, which are to live values.
        let read = unsafe {
            libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        if !read {
            return Err(format!("cannot read the CPU time of process {pid}").into());
        }
        seconds += time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
    }
    Ok(seconds)
}
