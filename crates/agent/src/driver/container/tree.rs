//! Finds and signals the processes of an exec, for which the engine has no call.
//!
//! Root does that from the host. Another user may see or signal too little there, and runs a shell in
//! the container instead.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use docker::{Engine, EngineError};
use rustix::process::{Signal, geteuid};
use serde_json::json;

use super::exec::passes;
use super::pid::Process;

/// Signals each process that has the variable `$1`, with its group. It fails if there is none.
const SEARCH: &str = r#"found=1
for process in /proc/[0-9]*; do
    tr '\0' '\n' < "$process/environ" | grep -qxF "$1" || continue
    found=0
    kill "-$2" "-${process#/proc/}" || kill "-$2" "${process#/proc/}"
done 2>/dev/null
exit $found"#;

#[derive(Clone)]
pub struct Tree {
    pub container: String,
    /// `None` once the container has ended.
    pub container_pid: Option<u32>,
    /// The exec's first process, which leads a session.
    pub session: Option<u32>,
    /// `NAME=VALUE` in its environment. That finds what has left the session.
    pub mark: String,
    pub user: Option<String>,
}

impl Tree {
    /// Returns whether it found any process. With no signal it only looks.
    pub async fn signal(self, engine: &Engine, signal: Option<Signal>) -> Result<bool, EngineError> {
        let Some(container_pid) = self.container_pid else { return Ok(false) };
        let mut is_found = false;
        if Process::open(container_pid, &self.container).is_some() {
            let tree = self.clone();
            let members = tokio::task::spawn_blocking(move || tree.members()).await;
            let members = members.map_err(|error| engine.unknown(error))?;
            let refused = members.iter().filter(|member| signal.is_some_and(|it| !member.signal(it))).count();
            is_found = !members.is_empty();
            if geteuid().is_root() || (is_found && refused == 0) {
                return Ok(is_found);
            }
        }
        // As the hook's own user, since not even root in a container may read another's environment.
        let number = signal.map_or(0, Signal::as_raw).to_string();
        let body = json!({ "Cmd": ["/bin/sh", "-c", SEARCH, "sh", self.mark, number], "User": self.user });
        Ok(passes(engine, &self.container, body).await? || is_found)
    }

    /// Those in its session or with its mark, and their descendants.
    fn members(&self) -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        let (mut others, mut members) = (BTreeMap::new(), BTreeMap::new());
        for (pid, process) in pids.filter_map(|pid| Some((pid, Process::open(pid, &self.container)?))) {
            let Some((parent, session)) = parent_and_session(pid) else { continue };
            if Some(session) == self.session || self.is_marked(pid) {
                members.insert(pid, process);
            } else {
                others.insert(pid, (parent, process));
            }
        }
        loop {
            let parents: BTreeSet<u32> = members.keys().copied().collect();
            let children = others.extract_if(.., |_, (parent, _)| parents.contains(parent));
            members.extend(children.map(|(pid, (_, process))| (pid, process)));
            if members.len() == parents.len() {
                return members.into_values().collect();
            }
        }
    }

    fn is_marked(&self, pid: u32) -> bool {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable == self.mark.as_bytes())
    }
}

/// `None` for one that has ended. A container's first process may never reap it.
fn parent_and_session(pid: u32) -> Option<(u32, u32)> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The name comes first, and may itself hold spaces and brackets.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_ascii_whitespace().take(4).collect();
    let [state, parent, _, session] = fields[..] else { return None };
    (!matches!(state, "Z" | "X")).then_some((parent.parse().ok()?, session.parse().ok()?))
}
