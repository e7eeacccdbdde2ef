//! Whether the process that will bind a low port may do so, and what would let it.
//!
//! That is never the daemon: the supervisor binds what the proxy serves, the engine a container's other
//! ports, and a process its own.

use std::fs;
use std::path::{Path, PathBuf};

use model::api::ApiError;
use model::port::Port;
use model::shell::{places, shell_word};
use model::spec::{Driver, Launch, StackSpec};

const CAP_NET_BIND_SERVICE: u64 = 1 << 10;
const SETTING: &str = "net.ipv4.ip_unprivileged_port_start";
const RENEWS: &str = "on its machine, between rollouts; that restarts its supervisor and drops no traffic";

pub(crate) struct Rights {
    /// Anyone may bind the ports from here up.
    open_from: u16,
    /// The stack's lowest, so that one change of the setting does for all of them.
    lowest: u16,
    own: Powers,
    /// Our own, where there is none yet: it will get them from us.
    supervisor: Powers,
    supervisor_pid: Option<u32>,
}

#[derive(Clone, Default)]
struct Powers {
    may_bind: bool,
    /// What it starts may too. A capability that came from its file does not pass on.
    children_may_bind: bool,
    ignores_setcap: bool,
    /// Our systemd system unit, if it runs in one.
    unit: Option<String>,
}

impl Rights {
    /// Where no daemon runs yet.
    pub fn of_caller(spec: &StackSpec) -> Self {
        // The engine binds a container's other ports.
        let published = spec.services.values().map(|service| &service.launch).flat_map(|launch| {
            launch.ports.iter().filter(|port| port.is_proxied() || launch.container().is_none())
        });
        let previews = spec.services.values().filter_map(|service| service.canary.as_ref()?.preview.port);
        let numbers = published.filter_map(|port| Some(port.published?.first));
        let lowest = numbers.chain(previews.map(|preview| preview.listen.port)).min().unwrap_or(u16::MAX);
        Self::down_to(lowest)
    }

    /// This process's own.
    pub fn down_to(lowest: u16) -> Self {
        let setting = fs::read_to_string(Path::new("/proc/sys").join(SETTING.replace('.', "/")));
        let open_from = setting.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(1024);
        // With no low port, none of them is ever looked at.
        let own = if lowest < open_from { Powers::of("self").unwrap_or_default() } else { Powers::default() };
        Self { open_from, lowest, supervisor: own.clone(), own, supervisor_pid: None }
    }

    /// Whether the stack has a port that not everyone may bind.
    pub fn matter(&self) -> bool {
        self.lowest < self.open_from
    }

    pub fn with_supervisor(mut self, pid: Option<u32>) -> Self {
        if let Some(supervisor) = pid.and_then(|pid| Powers::of(&pid.to_string())) {
            (self.supervisor, self.supervisor_pid) = (supervisor, pid);
        }
        self
    }

    pub fn check(&self, launch: &Launch, port: &Port, number: u16) -> Result<(), ApiError> {
        let process = match &launch.driver {
            _ if port.is_proxied() => return self.check_proxied(number),
            Driver::Process(process) if number < self.open_from && !self.supervisor.children_may_bind => {
                process
            }
            _ => return Ok(()),
        };
        let program = process.command.first().and_then(|name| locate(name, launch));
        if !self.supervisor.ignores_setcap && program.as_deref().is_some_and(has_capability) {
            return Ok(());
        }
        let own_way = match (self.unit_fix(), program.filter(|_| !self.supervisor.ignores_setcap)) {
            (Some(fix), _) => Some(format!("or allow rollwright and its processes: {fix}")),
            (None, program) => program.map(|program| {
                format!("or allow only its program: {}", setcap(&shell_word(&program.to_string_lossy())))
            }),
        };
        Err(self.refusal(number, "the process binds this port itself, and", own_way))
    }

    pub fn check_proxied(&self, number: u16) -> Result<(), ApiError> {
        if number >= self.open_from || self.supervisor.may_bind {
            return Ok(());
        }
        let binary = std::env::current_exe().ok().filter(|_| !self.supervisor.ignores_setcap);
        let binary = binary.map(|path| shell_word(path.to_string_lossy().trim_end_matches(" (deleted)")));
        // A capability from a file takes effect at the next `exec`. Unlike a `kill`, that loses no exit code.
        let upgrade =
            |binary| format!("`rollwright daemon upgrade --binary {binary}`, which drops no traffic");
        let fix = match (self.supervisor_pid, binary) {
            (Some(_), Some(binary)) if self.own.may_bind && !self.own.children_may_bind => {
                Some(format!("its binary has that right already, so run {}", upgrade(binary)))
            }
            (Some(pid), _) if self.own.may_bind => {
                Some(format!("the daemon has that right already, so run `kill {pid}` {RENEWS}"))
            }
            (pid, binary) => self.unit_fix().or_else(|| {
                let (binary, runs) = (binary?, pid.is_some());
                let command = format!("{} (again for each new binary)", setcap(&binary));
                Some(if runs { format!("{command}, then {}", upgrade(binary)) } else { command })
            }),
        };
        Err(self.refusal(number, "rollwright", fix.map(|fix| format!("or allow only rollwright: {fix}"))))
    }

    /// Whether a bind that is denied to this process would be denied to the one that counts.
    pub fn are_ours(&self, port: Option<&Port>) -> bool {
        port.is_none_or(Port::is_proxied) && self.own.may_bind == self.supervisor.may_bind
    }

    fn unit_fix(&self) -> Option<String> {
        let (unit, pid) = self.supervisor.unit.as_ref().zip(self.supervisor_pid)?;
        Some(format!(
            "add `AmbientCapabilities=CAP_NET_BIND_SERVICE` under `[Service]` with `sudo systemctl edit {unit}`, \
             then `sudo systemctl restart {unit} && kill {pid}` {RENEWS}"
        ))
    }

    fn refusal(&self, number: u16, who: &str, other_way: Option<String>) -> ApiError {
        let Self { open_from, lowest, .. } = self;
        let for_all = format!(
            "allow every user, at once and after reboots: \
             `echo {SETTING}={lowest} | sudo tee /etc/sysctl.d/50-rollwright.conf && sudo sysctl --system`"
        );
        let hint: Vec<String> = [for_all].into_iter().chain(other_way).collect();
        ApiError::refused(format!(
            "cannot listen on port {number}: {who} has no right to ports below {open_from}"
        ))
        .hint(hint.join("; "))
    }
}

impl Powers {
    fn of(process: &str) -> Option<Self> {
        let read = |file| {
            fs::read(format!("/proc/{process}/{file}"))
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        };
        Some(Self::parse(&read("status").ok()?, &read("cgroup").unwrap_or_default()))
    }

    fn parse(status: &str, cgroup: &str) -> Self {
        let field =
            |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let has =
            |set| u64::from_str_radix(field(set), 16).is_ok_and(|bits| bits & CAP_NET_BIND_SERVICE != 0);
        let is_root = field("Uid:").split_whitespace().nth(1) == Some("0");
        // A user's own systemd has no capability to give.
        let mut units = cgroup
            .lines()
            .filter_map(|line| line.split_once(":/system.slice/"))
            .flat_map(|(_, path)| path.split('/'));
        Self {
            may_bind: has("CapEff:"),
            children_may_bind: has("CapAmb:") || (is_root && has("CapEff:")),
            ignores_setcap: field("NoNewPrivs:") == "1" || !has("CapBnd:"),
            unit: units
                .find(|unit| unit.starts_with("rollwright") && unit.ends_with(".service"))
                .map(str::to_owned),
        }
    }
}

fn setcap(quoted_program: &str) -> String {
    format!("`sudo setcap cap_net_bind_service=+ep {quoted_program}`")
}

/// The file that a process's command names, unless that is one of its own folder.
fn locate(name: &str, launch: &Launch) -> Option<PathBuf> {
    let search =
        launch.environment.get("PATH").cloned().or_else(|| std::env::var("PATH").ok()).unwrap_or_default();
    // `setcap` refuses a symbolic link.
    places(name, &search).into_iter().find(|path| path.is_absolute() && path.is_file())?.canonicalize().ok()
}

fn has_capability(program: &Path) -> bool {
    // After four bytes of version and flags come the first 32 permitted capabilities.
    let mut value = [0; 24];
    rustix::fs::getxattr(program, "security.capability", &mut value[..]).is_ok()
        && u64::from(u32::from_le_bytes([value[4], value[5], value[6], value[7]])) & CAP_NET_BIND_SERVICE != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn powers(effective: &str, no_new_privileges: u8, cgroup: &str) -> Powers {
        let status = format!(
            "Uid:\t1000\t1000\t1000\t1000\nCapEff:\t{effective}\nCapBnd:\t000001ffffffffff\nCapAmb:\t0\nNoNewPrivs:\t{no_new_privileges}\n"
        );
        Powers::parse(&status, cgroup)
    }

    fn hint(own: &Powers, supervisor: &Powers) -> Option<String> {
        let (own, supervisor) = (own.clone(), supervisor.clone());
        let rights = Rights { open_from: 1024, lowest: 80, own, supervisor, supervisor_pid: Some(7) };
        assert_eq!(rights.check_proxied(1024), Ok(()));
        rights.check_proxied(443).err()?.hint
    }

    #[test]
    fn the_fix_is_one_that_works_for_the_supervisor() {
        let (plain, able) =
            (powers("0", 0, "0::/user.slice/session-1.scope"), powers("0000000000000400", 0, ""));
        assert_eq!(hint(&plain, &able), None);
        assert!(!able.children_may_bind);
        for (own, supervisor, fix) in [
            (&plain, &plain, "each new binary), then `rollwright daemon upgrade --binary /"),
            (&able, &plain, "already, so run `rollwright daemon upgrade"),
            (&Powers { children_may_bind: true, ..able.clone() }, &plain, "already, so run `kill 7`"),
            (
                &plain,
                &powers("0", 0, "0::/system.slice/rollwright.service"),
                "systemctl edit rollwright.service",
            ),
            (&plain, &powers("0", 0, "0::/system.slice/cron.service"), "setcap"),
            (
                &plain,
                &powers("0", 0, "0::/user.slice/user@1000.service/app.slice/rollwright.service"),
                "setcap",
            ),
        ] {
            let hint = hint(own, supervisor).unwrap();
            assert!(hint.contains(fix) && hint.contains("port_start=80 "), "{hint}");
        }
        assert!(!hint(&plain, &powers("0", 1, "")).unwrap().contains("setcap"));
    }
}
