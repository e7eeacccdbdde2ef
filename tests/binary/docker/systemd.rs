//! The unit under the machine's own systemd, which runs as the init of a container.

use std::fs;
use std::path::Path;
use std::process::Command;

use model::api::{DaemonStatus, StackStatus};
use serde_json::{Value, json};

use super::harness::{Container, Site, command, docker, try_docker};
use crate::harness::{Outcome, Running, wait_for, wait_until};

/// Every character that means something in a unit.
const DATA: &str = r#"/srv/my "data" $HOME 100%i\x"#;

/// It sees no unit and no generator of the machine's.
const BOOT: &str = r#"set -e
umount -R /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
mkdir -p /etc/systemd/system
cd /etc/systemd/system
for target in sysinit basic multi-user shutdown; do printf '[Unit]\nDefaultDependencies=no\n' > $target.target; done
printf '[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\nSuccessAction=exit-force\n' > off.service
echo 0123456789abcdef0123456789abcdef > /etc/machine-id
export SYSTEMD_UNIT_PATH=/etc/systemd/system SYSTEMD_GENERATOR_PATH=/none container=docker
exec /lib/systemd/systemd --unit=multi-user.target --default-standard-output=null
"#;

pub struct Machine {
    pub site: Site,
    name: String,
}

impl Machine {
    pub fn boot() -> Self {
        let site = Site::new();
        let (image, name) = (site.app_image("v1"), format!("{}-machine", site.name()));
        let shared = ["/usr", "/lib", "/lib64"].into_iter().filter(|folder| Path::new(folder).exists());
        let mut mounts: Vec<_> = shared.map(|folder| format!("--volume={folder}:{folder}:ro")).collect();
        // A copy, since a build may replace the original meanwhile.
        let binary = site.copy(&site.binary, "rollwright");
        mounts.push(format!("--volume={}:/opt/100% $x/rollwright:ro", binary.display()));
        mounts.push(format!("--volume={}:/shop:ro", site.project.display()));
        let options = "--detach --network=none --cgroupns=private --cap-add=SYS_ADMIN \
                       --security-opt=apparmor=unconfined --tmpfs=/run --workdir=/shop --name";
        let mut words = vec!["run"];
        words.extend(options.split(' ').chain([&*name]).chain(mounts.iter().map(String::as_str)));
        docker(&[&words[..], &[&image, "/usr/bin/sh", "-c", BOOT]].concat());
        let machine = Self { site, name };
        machine.wait_for_systemd();
        machine
    }

    fn wait_for_systemd(&self) {
        wait_until("systemd has booted", || {
            assert!(self.is_on(), "{}", try_docker(&["logs", &self.name]));
            matches!(self.exec(&["systemctl", "is-system-running"]).stdout.trim(), "running" | "degraded")
        });
    }

    fn is_on(&self) -> bool {
        Container::inspect(&[&self.name])[0].is_running()
    }

    /// One that reads its commands from its input.
    pub fn bash(&self) -> Command {
        command(&["exec", "--interactive", &self.name, "/usr/bin/bash"])
    }

    fn exec(&self, words: &[&str]) -> Outcome {
        try_docker(&[&["exec", &self.name], words].concat())
    }

    fn run(&self, line: &str) -> Outcome {
        let program = ["/opt/100% $x/rollwright", "--data-dir", DATA];
        self.exec(&[&program[..], &line.split(' ').collect::<Vec<_>>()].concat())
    }

    #[track_caller]
    fn daemon(&self) -> DaemonStatus {
        self.run("daemon status --format json").exits(0).json()
    }

    /// Waits until both services are ready.
    #[track_caller]
    fn workloads(&self) -> Vec<u32> {
        wait_for("both services are ready", || {
            let status: StackStatus = self.run("status --format json").exits(0).json();
            let instances = status.services.iter().flat_map(|service| &service.instances);
            let pids: Vec<_> = instances.filter(|each| each.ready).filter_map(|each| each.pid).collect();
            (pids.len() == 2).then_some(pids)
        })
    }

    #[track_caller]
    fn assert_serves(&self) {
        assert_eq!(self.exec(&["/bin/wget", "-qO-", "http://127.0.0.1:80/"]).exits(0).stdout, "v1");
    }

    #[track_caller]
    fn assert_runs_in(&self, unit: &str, pid: u32) {
        self.exec(&["cat", &format!("/proc/{pid}/cgroup")]).says(unit);
    }
}

#[test]
#[ignore = "needs Docker and systemd"]
fn the_unit_starts_the_daemon_at_boot_and_leaves_workloads_and_the_proxy_alone() {
    let machine = Machine::boot();
    let process = json!({"driver": "process"});
    let update = json!({"update_config": {"monitor": "100ms"}});
    // The worker exits 0 on SIGTERM, which at any other time would complete it for good.
    let services = json!({
        "web": {"command": ["/bin/app", "/srv"], "environment": {"APP_VERSION": "v1"}, "ports": ["80:8080"],
                "deploy": update, "x-rollwright": process},
        "worker": {"command": ["/bin/sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"],
                   "deploy": update, "x-rollwright": process},
    });
    machine.site.write("compose.yaml", &json!({"services": services}).to_string());
    machine.run("up").exits(0).says("warning: nothing starts the daemon after a reboot");
    let (stray, workloads) = (machine.daemon(), machine.workloads());

    let installed: Value = machine.run("daemon install --format json").exits(0).json();
    let unit = installed["unit"].as_str().unwrap();
    assert_eq!(installed["warnings"], json!([]));
    machine.run("status").exits(0).never_says("warning");
    machine.assert_runs_in(unit, machine.daemon().pid);
    assert_eq!((machine.daemon().helper_pids, machine.workloads()), (stray.helper_pids, workloads.clone()));

    // A shutdown that reaches the worker while the daemon still runs.
    let late = format!(
        "[Unit]\nAfter={unit}\n[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStop=/bin/sh -c \"kill {}; \
         until grep -q 'shutting down' /srv/*/logs/daemon.log; do sleep 0.1; done\"\nTimeoutStopSec=infinity\n",
        workloads[1]
    );
    machine.exec(&["sh", "-c", "printf %s \"$0\" > /etc/systemd/system/late.service", &late]).exits(0);
    machine.exec(&["systemctl", "start", "late.service"]).exits(0);
    let _ = machine.exec(&["systemctl", "start", "--no-block", "off.service"]);
    wait_until("the machine is off", || !machine.is_on());
    docker(&["start", &machine.name]);
    machine.wait_for_systemd();
    wait_until("status tells of this boot", || {
        machine.run("status --all").stdout.matches("was lost").count() == 2
    });
    let (booted, workloads) = (machine.daemon(), machine.workloads());
    machine.assert_serves();
    machine.assert_runs_in(unit, workloads[0]);

    machine.exec(&["systemctl", "restart", unit]).exits(0);
    let restarted = machine.daemon().pid;
    assert_ne!(restarted, booted.pid);
    machine.exec(&["/bin/kill", "-9", &restarted.to_string()]).exits(0);
    wait_until("the supervisor has replaced the daemon", || {
        let outcome = machine.run("daemon status --format json");
        outcome.status.success() && outcome.json::<DaemonStatus>().pid != restarted
    });
    machine.exec(&["systemctl", "stop", unit]).exits(0);
    machine.run("daemon status").exits(1);
    machine.assert_serves();
    for way_to_stop in ["daemon stop", "daemon uninstall"] {
        machine.run("up").exits(0);
        machine.assert_runs_in(unit, machine.daemon().pid);
        machine.run(way_to_stop).exits(0);
    }
    machine.assert_serves();
    machine.run("up").exits(0).says("nothing starts the daemon");
    assert_eq!((machine.daemon().helper_pids, machine.workloads()), (booted.helper_pids, workloads));
}

#[test]
#[ignore = "needs systemd"]
fn systemd_analyze_accepts_both_kinds_of_unit() {
    let site = Site::new();
    let odd = site.root.join(&DATA[1..]);
    for (scope, path) in [("--system", "/etc/systemd/system"), ("--user", ".config/systemd/user")] {
        let print =
            ["daemon", "install", scope, "--print", "--format", "json", "--data-dir", odd.to_str().unwrap()];
        let printed: Value = Running::start(&mut site.command(&print)).finish().exits(0).json();
        let name = printed["unit"].as_str().unwrap();
        let path = site.home().join(path).join(name);
        assert_eq!(printed["path"], path.to_str().unwrap());
        assert!(!path.exists() && !odd.exists());
        let file = site.root.join(name);
        fs::write(&file, printed["text"].as_str().unwrap()).unwrap();
        let mut verify = site.command_of("systemd-analyze", &["verify", scope, file.to_str().unwrap()]);
        // It only warns of a line that it ignores.
        Running::start(verify.env("XDG_RUNTIME_DIR", site.temporary())).finish().exits(0).never_says(name);
    }
}
