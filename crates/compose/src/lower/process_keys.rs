//! What each Compose key means to a process. docs/reference/file.md has the same table, and a test compares them.

use super::hooks;
use super::keys::Treatment::{self, Honoured, Ignored, Refused};
use crate::Diagnostics;
use crate::tree::Node;

const DAEMONS_USER: &str = "a process runs as the daemon's user; start the daemon as the user that you want";

const KEYS: &[(Treatment, &[&str])] = &[
    (
        Honoured,
        &[
            "command",
            "entrypoint",
            "working_dir",
            "environment",
            "env_file",
            "ports",
            "expose",
            "depends_on",
            "healthcheck",
            "restart",
            "scale",
            "stop_signal",
            "stop_grace_period",
            "profiles",
            "extends",
            "configs",
            "secrets",
            "pre_start",
            "post_start",
            "pre_stop",
            "deploy.mode",
            "deploy.placement",
            "deploy.resources",
            "deploy.replicas",
            "deploy.update_config",
            "deploy.rollback_config",
            "deploy.restart_policy",
            "x-rollwright",
        ],
    ),
    (
        Ignored("a process runs from the host's files or its bundle, not from an image"),
        &["image", "build", "platform", "pull_policy", "pull_refresh_after", "develop"],
    ),
    (
        Ignored("a process uses the host's network and names"),
        &[
            "networks",
            "hostname",
            "domainname",
            "dns",
            "dns_opt",
            "dns_search",
            "extra_hosts",
            "external_links",
            "mac_address",
            "deploy.endpoint_mode",
        ],
    ),
    (Ignored("it only orders the services, as `depends_on` does"), &["links"]),
    (
        Ignored("this build sets no resource limits on a process"),
        &[
            "deploy.resources.limits",
            "deploy.resources.reservations.devices",
            "deploy.resources.reservations.generic_resources",
            "cpus",
            "cpu_count",
            "cpu_percent",
            "cpu_period",
            "cpu_quota",
            "cpu_rt_period",
            "cpu_rt_runtime",
            "cpu_shares",
            "cpuset",
            "mem_limit",
            "mem_reservation",
            "mem_swappiness",
            "memswap_limit",
            "oom_kill_disable",
            "oom_score_adj",
            "pids_limit",
            "blkio_config",
            "ulimits",
            "shm_size",
            "storage_opt",
            "cgroup_parent",
        ],
    ),
    (
        Ignored("a process has the rights and devices of the daemon's user"),
        &["cap_add", "privileged", "group_add", "devices", "device_cgroup_rules", "gpus", "use_api_socket"],
    ),
    (
        Ignored("it describes a container"),
        &[
            "container_name",
            "labels",
            "label_file",
            "annotations",
            "deploy.labels",
            "init",
            "tty",
            "stdin_open",
            "attach",
            "sysctls",
        ],
    ),
    (Ignored("output is kept for `rollwright logs`"), &["logging"]),
    (
        Ignored("a starting instance is probed at once, and then less and less often"),
        &["healthcheck.start_interval"],
    ),
    (Refused(DAEMONS_USER), &["user", "credential_spec"]),
    (
        Refused("a process is not confined; remove the key if that is acceptable"),
        &[
            "read_only",
            "cap_drop",
            "security_opt",
            "runtime",
            "isolation",
            "network_mode",
            "ipc",
            "pid",
            "uts",
            "cgroup",
            "userns_mode",
        ],
    ),
    (
        Refused(
            "nothing is mounted for a process; use `x-rollwright.bundle` for files and `x-rollwright.data` for data",
        ),
        &["volumes", "volumes_from", "tmpfs"],
    ),
    (
        Refused("a process's files belong to the daemon's user"),
        &["configs.*.uid", "configs.*.gid", "secrets.*.uid", "secrets.*.gid"],
    ),
    (Refused("this build starts no providers or models"), &["provider", "models"]),
];

pub fn report(service: &Node, diagnostics: &mut Diagnostics) {
    for (treatment, keys) in KEYS {
        for key in *keys {
            treatment.report(service, key, "for a process", |node| !asks_for_nothing(key, node), diagnostics);
        }
    }
    for hook in hooks::written(service) {
        for (key, reason) in [
            ("user", DAEMONS_USER),
            ("privileged", DAEMONS_USER),
            ("image", "its hooks run on the host; to run an image first, make it a job and use `depends_on`"),
        ] {
            // Compose gives a step the service's image, which has had its warning.
            let is_inherited = |node: &Node| key == "image" && node.text() == service.text_at("image");
            let asks = |node: &Node| !node.is_blank() && !is_inherited(node);
            Refused(reason).report(hook, key, "for a hook of a process", asks, diagnostics);
        }
    }
}

/// Whether the value only asks for what a process has anyway.
fn asks_for_nothing(key: &str, node: &Node) -> bool {
    match key {
        "network_mode" | "ipc" | "pid" | "uts" | "cgroup" | "userns_mode" if node.text() == Some("host") => {
            true
        }
        "networks" => node.entries().all(|(name, settings)| name == "default" && settings.is_blank()),
        _ => node.is_blank(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::lower::keys::{code, documented};
    use crate::schema::SERVICE;

    #[test]
    fn every_key_of_a_service_has_exactly_one_treatment() {
        let listed: Vec<_> = KEYS.iter().flat_map(|(_, keys)| keys.iter().copied()).collect();
        let service = SERVICE.fields().iter().map(|field| field.name.to_owned());
        let deploy = SERVICE.child("deploy").fields().iter().map(|field| format!("deploy.{}", field.name));
        for key in service.chain(deploy).filter(|key| key != "deploy") {
            assert_eq!(listed.iter().filter(|other| **other == key).count(), 1, "{key}");
        }
    }

    #[test]
    fn the_manual_has_the_same_table() {
        let rows = documented("Every key of a process");
        let manual = rows.iter().flat_map(|row| code(&row[1]).map(|key| (row[0].as_str(), key)));
        let ours = KEYS.iter().flat_map(|(treatment, keys)| keys.iter().map(|key| (treatment.word(), *key)));
        assert_eq!(manual.collect::<BTreeSet<_>>(), ours.collect());
    }
}
