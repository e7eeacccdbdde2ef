//! What the binary says about the sandbox's stack and daemon.

use model::api::{DaemonStatus, History, InstanceStatus, RolloutStatus, StackStatus};

use super::{Sandbox, get, wait_for};

impl Sandbox {
    /// The body of `GET path` on the sandbox's port.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        get(self.port(), path)
    }

    #[track_caller]
    pub fn status(&self) -> StackStatus {
        self.run("status --format json").exits(0).json()
    }

    #[track_caller]
    pub fn rollout(&self) -> RolloutStatus {
        self.status().rollout.unwrap()
    }

    #[track_caller]
    pub fn history(&self) -> History {
        self.run("history --format json").exits(0).json()
    }

    /// Waits for `look` to find something in `status --all`. The daemon may be away meanwhile.
    #[track_caller]
    pub fn watch<T>(&self, what: &str, mut look: impl FnMut(StackStatus) -> Option<T>) -> T {
        wait_for(what, || {
            let outcome = self.run("status --all --format json");
            outcome.status.success().then(|| outcome.json()).and_then(&mut look)
        })
    }

    /// Waits for an instance, ended or not.
    #[track_caller]
    pub fn instance(&self, what: &str, matches: impl Fn(&InstanceStatus) -> bool) -> InstanceStatus {
        self.watch(what, |status| status.services.into_iter().flat_map(|s| s.instances).find(&matches))
    }

    /// Waits until `status` lists exactly the instances that are alive, all of them ready.
    #[track_caller]
    pub fn wait_for_true_status(&self) {
        self.watch("status agrees with the kernel", |status| {
            let listed = status.services.into_iter().flat_map(|service| service.instances);
            let live = listed.filter(|instance| instance.ended_at.is_none());
            let mut listed: Vec<_> = live.map(|instance| instance.pid.filter(|_| instance.ready)).collect();
            let mut alive: Vec<_> = self.alive().iter().map(|start| Some(start.pid)).collect();
            listed.sort();
            alive.sort();
            (listed == alive).then_some(())
        });
    }

    #[track_caller]
    pub fn daemon(&self) -> DaemonStatus {
        self.run("daemon status --format json").exits(0).json()
    }

    /// Waits for a daemon that matches. `daemon status` starts none.
    #[track_caller]
    pub fn daemon_that(&self, what: &str, matches: impl Fn(&DaemonStatus) -> bool) -> DaemonStatus {
        wait_for(what, || {
            let outcome = self.run("daemon status --format json");
            outcome.status.success().then(|| outcome.json()).filter(&matches)
        })
    }
}
