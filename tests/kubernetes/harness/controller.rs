//! One process of `kube controller`.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

use super::{Running, wait_until};
use crate::cluster::Port;

pub struct Controller {
    process: Running,
    port: Port,
}

/// Has the process killed when the test's thread ends, however that happens.
pub fn tied_to_test(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) }
}

impl Controller {
    pub fn start(command: &mut Command) -> Self {
        let port = Port::reserve();
        command.args(["--listen", &format!("127.0.0.1:{}", port.number)]);
        Self { process: Running::start(tied_to_test(command)), port }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// The body of one of its pages, if that answers 200.
    pub fn page(&self, path: &str) -> Option<String> {
        let mut connection = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number)).ok()?;
        connection.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).ok()?;
        let mut answer = String::new();
        connection.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        (head.split(' ').nth(1) == Some("200")).then(|| body.to_owned())
    }

    /// The value of `rollwright_kube_NAME`.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let (page, prefix) = (self.page("/metrics").unwrap(), format!("rollwright_kube_{name} "));
        page.lines().find_map(|line| line.strip_prefix(&prefix)).unwrap().parse().unwrap()
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("the controller is ready", || {
            assert!(self.is_running(), "the controller has exited");
            self.page("/readyz").is_some()
        });
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_raw(self.process.pid().cast_signed()).unwrap(), signal).unwrap();
        }
    }

    /// Until `Signal::CONT`.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
        let status = format!("/proc/{}/status", self.process.pid());
        wait_until("it is stopped", || std::fs::read_to_string(&status).unwrap().contains("State:\tT"));
    }

    /// As Kubernetes ends a pod. Returns its log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal(Signal::TERM);
        self.process.try_finish().expect("the controller ends on SIGTERM").exits(0).stderr.clone()
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        if std::thread::panicking()
            && let Some(outcome) = self.process.try_finish()
        {
            eprintln!("{outcome}");
        }
    }
}
