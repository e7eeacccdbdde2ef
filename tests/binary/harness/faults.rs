//! Ways for our own processes to go away.

use rustix::process::Signal;

use super::{Sandbox, process, wait_until};

impl Sandbox {
    /// Waits until it is back.
    #[track_caller]
    pub fn kill_daemon(&self) {
        let pid = self.daemon().pid;
        process::kill(pid);
        self.daemon_that("the daemon is back", |daemon| daemon.pid != pid);
    }

    /// Keeps the daemon from seeing anything, and the supervisor from replacing it, until it is killed.
    #[track_caller]
    pub fn freeze_daemon(&self) -> u32 {
        let pid = self.daemon().pid;
        assert!(process::signal(pid, Signal::STOP));
        wait_until("the daemon is frozen", || process::field(pid, "State").unwrap() == "T");
        pid
    }

    /// Workloads, hooks and running commands too.
    #[track_caller]
    pub fn kill_everything(&self) {
        self.end_processes();
        self.wait_until_empty();
    }

    /// The boot's id stays, so the records of this boot are removed by hand. With them, the next supervisor
    /// could read exit codes from the processes that init has yet to reap.
    #[track_caller]
    pub fn power_off(&self) {
        self.kill_everything();
        std::fs::remove_dir_all(self.data.run()).unwrap();
    }

    #[track_caller]
    pub fn reboot(&self) {
        self.power_off();
        self.run("daemon start").exits(0);
    }
}
