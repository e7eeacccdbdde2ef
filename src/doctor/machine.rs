//! The machine's side: rights, ports and disks.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ipc::DataDir;
use manager::Holdings;
use model::api::{Diagnosis, Topic};
use model::port::{BindCause, BindError, Listen};
use rustix::fs::Access;

use crate::output::words::{list, shell_word};

const MIB: u64 = 1 << 20;
const TOO_LITTLE: u64 = 100 * MIB;
const LITTLE: u64 = 1024 * MIB;
const FEW_INODES: u64 = 1000;

pub fn rights(folder: &DataDir) -> Diagnosis {
    let (root, user) = (folder.root(), rustix::process::geteuid().as_raw());
    let (shown, word) = (root.display(), shell_word(&root.to_string_lossy()));
    let parts = [folder.run(), folder.blobs(), folder.logs(), folder.manager_store()];
    let owners = parts.iter().filter_map(|part| Some(part.metadata().ok()?.uid()));
    if let Some(owner) = owners.into_iter().find(|&owner| owner != user) {
        let fix = format!("run rollwright as that user, or `sudo chown -R {user} {word}`");
        return Topic::Rights.problem(format!("files in {shown} belong to user {owner}, not to {user}"), fix);
    }
    let existing = root.ancestors().find(|path| path.exists()).unwrap_or(root);
    match rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK) {
        Ok(()) => Topic::Rights.ok(format!("user {user} may write in {shown}")),
        Err(cause) => Topic::Rights.problem(
            format!("user {user} cannot write in {}: {}", existing.display(), cause.kind()),
            "give it that right, or choose another folder with --data-dir",
        ),
    }
}

/// Most stacks need none, so their lack is no fault.
pub fn low_ports() -> Diagnosis {
    Topic::Rights.ok(match manager::may_bind_low_ports() {
        true => "low ports such as 80 may be published",
        false => "low ports such as 80 may not be published; for a file that has one, `plan` names the fix",
    })
}

/// `are_held` says whether a helper of ours lives, which then has every port that it could get.
pub fn ports(stacks: &[Holdings], are_held: bool) -> Vec<Diagnosis> {
    let mut found = Vec::new();
    for Holdings { stack, listens, .. } in stacks.iter().filter(|stack| !stack.listens.is_empty()) {
        let fault = |&listen: &Listen| {
            let error = manager::try_port(listen).err()?;
            // The supervisor may have rights that we lack, and says so itself if it has not.
            let is_ours = are_held && matches!(error.cause, BindCause::InUse | BindCause::Denied);
            (!is_ours).then(|| refusal(&error, &format!("{stack} ")))
        };
        let faults: Vec<_> = listens.iter().filter_map(fault).collect();
        let state = if are_held { "listens" } else { "can listen" };
        found.extend(
            faults.is_empty().then(|| Topic::Ports.ok(format!("{stack} {state} on {}", list(listens)))),
        );
        found.extend(faults);
    }
    if found.is_empty() {
        found.push(Topic::Ports.ok("no deployed stack publishes a port"));
    }
    found
}

fn refusal(error: &BindError, subject: &str) -> Diagnosis {
    let fix = match &error.cause {
        BindCause::InUse => {
            Some(format!("stop what holds it, which `ss -ltnp sport = {}` names", error.listen.port))
        }
        BindCause::NoSuchAddress => Some("bring that address up, and the port opens by itself".to_owned()),
        _ => manager::explain_port(error).hint.map(|hint| hint.replace('\n', "; ")),
    };
    Topic::Ports.problem(format!("{subject}{error}"), fix.as_deref().unwrap_or("publish another port"))
}

/// `None` if the path cannot be looked at.
pub fn disk(path: &Path, what: &str) -> Option<Diagnosis> {
    let room = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    let free = room.f_bavail.saturating_mul(room.f_frsize);
    let amount = if free < LITTLE { format!("{} MiB", free / MIB) } else { format!("{} GiB", free / LITTLE) };
    let (message, fix) =
        (format!("{what} has {amount} free"), format!("make room on the disk of {}", path.display()));
    Some(match free {
        // A file system that counts no inodes has 0 of them.
        _ if room.f_files > 0 && room.f_favail < FEW_INODES => {
            Topic::Disk.problem(format!("{what} has room for only {} more files", room.f_favail), fix)
        }
        ..TOO_LITTLE => Topic::Disk.problem(message, fix),
        TOO_LITTLE..LITTLE => Topic::Disk.warning(message, fix),
        _ => Topic::Disk.ok(message),
    })
}
