//! What each Compose key means to a container. docs/reference/file.md has the same tables, and tests hold them to the
//! schema and to that page. Where only some values of an honoured key work, its lowering reports the others.

use crate::lower::keys::Treatment::{self, Honoured, Ignored, Refused};
use crate::tree::Node;
use crate::{Diagnostics, consistency};

/// A treatment, the path of a mapping, and keys of that mapping.
type Row = (Treatment, &'static str, &'static str);

const NEWER_ENGINE: &str = "this build keeps to API 1.41 of the engine, which has no such setting";
const SWARM_LABELS: &str = "only Swarm's API shows them";

const SERVICE_KEYS: &[Row] = &[
    (Honoured, "", "image platform pull_policy pull_refresh_after"),
    (
        Honoured,
        "",
        "command entrypoint working_dir user group_add environment env_file init tty stdin_open attach \
         container_name labels label_file",
    ),
    (Honoured, "", "restart scale stop_signal stop_grace_period profiles extends x-rollwright"),
    (
        Honoured,
        "",
        "expose network_mode hostname domainname dns dns_opt dns_search extra_hosts links external_links \
         mac_address",
    ),
    (
        Honoured,
        "",
        "cap_add cap_drop privileged read_only security_opt sysctls runtime pid ipc uts userns_mode cgroup \
         cgroup_parent device_cgroup_rules",
    ),
    (
        Honoured,
        "",
        "cpus cpu_period cpu_quota cpu_rt_period cpu_rt_runtime cpu_shares cpuset mem_limit mem_reservation \
         mem_swappiness memswap_limit oom_kill_disable oom_score_adj pids_limit shm_size storage_opt ulimits",
    ),
    (Honoured, "", "tmpfs volumes_from"),
    (Honoured, "", "pre_start post_start pre_stop"),
    (
        Honoured,
        "blkio_config",
        "weight weight_device device_read_bps device_read_iops device_write_bps device_write_iops",
    ),
    (
        Honoured,
        "build",
        "context dockerfile dockerfile_inline args target tags labels network extra_hosts no_cache pull \
         cache_from platforms shm_size ulimits isolation",
    ),
    (
        Honoured,
        "build",
        "additional_contexts cache_to entitlements privileged no_cache_filter provenance sbom ssh \
         secrets.*.source secrets.*.target",
    ),
    (Honoured, "configs.*", "source target uid gid mode"),
    (Honoured, "secrets.*", "source target uid gid mode"),
    (Honoured, "depends_on.*", "condition required restart"),
    (Honoured, "deploy", "mode replicas update_config rollback_config restart_policy"),
    (Honoured, "deploy.placement", "constraints preferences max_replicas_per_node"),
    (
        Honoured,
        "deploy.resources",
        "limits.cpus limits.memory limits.pids reservations.cpus reservations.memory reservations.devices",
    ),
    (Honoured, "devices.*", "source target permissions"),
    (Honoured, "gpus.*", "driver count device_ids capabilities options"),
    (Honoured, "healthcheck", "test interval timeout retries start_period disable"),
    (Honoured, "logging", "driver options"),
    (Honoured, "networks.*", "aliases priority ipv4_address ipv6_address mac_address"),
    (Honoured, "ports.*", "target published host_ip protocol mode app_protocol name"),
    (
        Honoured,
        "volumes.*",
        "type source target read_only consistency bind.create_host_path bind.propagation bind.selinux \
         volume.nocopy tmpfs.size tmpfs.mode",
    ),
    (Ignored("files are not watched; run `up --build` after a change"), "", "develop"),
    (Ignored("it is for Windows containers"), "", "cpu_count cpu_percent credential_spec"),
    (Ignored(NEWER_ENGINE), "", "annotations"),
    (Ignored(NEWER_ENGINE), "networks.*", "gw_priority interface_name"),
    (Ignored("this build does not pass it to the engine"), "networks.*", "driver_opts link_local_ips"),
    (
        Ignored(
            "only Swarm's API shows them, so no router, cron scheduler or metrics discovery acts on them; a tool \
             that reads containers needs `labels`",
        ),
        "deploy",
        "labels",
    ),
    (Ignored("a service's name always resolves to one address, as with `vip`"), "deploy", "endpoint_mode"),
    (
        Ignored("nodes have no such resources; use a node label and a constraint"),
        "deploy.resources.reservations",
        "generic_resources",
    ),
    (
        Ignored("a starting instance is probed at once, and then less and less often"),
        "healthcheck",
        "start_interval",
    ),
    (Ignored("set it on the Dockerfile's `RUN --mount`"), "build.secrets.*", "uid gid mode"),
    (Ignored("label the volume under `volumes` at the top of the file"), "volumes.*", "volume.labels"),
    (Refused("this build starts no providers or models"), "", "provider models"),
    (Refused("Linux has only the `default` isolation"), "", "isolation"),
    (
        Refused(
            "this build hands a container none of your credentials; bind the engine's socket under `volumes`",
        ),
        "",
        "use_api_socket",
    ),
    (Refused("this build mounts only whole volumes, and no images"), "volumes.*", "volume.subpath image"),
    (
        Refused("mounts under a bind are always included, and keep their own write access"),
        "volumes.*",
        "bind.recursive",
    ),
];

const TOP_KEYS: &[Row] = &[
    (Honoured, "", "name version include services x-rollwright"),
    (Honoured, "networks.*", "name external driver driver_opts internal attachable enable_ipv6 labels"),
    (
        Honoured,
        "networks.*.ipam",
        "driver options config.*.subnet config.*.ip_range config.*.gateway config.*.aux_addresses",
    ),
    (Honoured, "volumes.*", "name external driver driver_opts labels"),
    (Honoured, "configs.*", "name external file content environment template_driver"),
    (Honoured, "secrets.*", "name external file environment template_driver"),
    (Ignored(NEWER_ENGINE), "networks.*", "enable_ipv4"),
    (Ignored(SWARM_LABELS), "configs.*", "labels"),
    (Ignored(SWARM_LABELS), "secrets.*", "labels"),
    (
        Refused(
            "no plugin is asked for secrets; store this one with `secret create`, and mark it `external`",
        ),
        "secrets.*",
        "driver driver_opts",
    ),
    (Refused("this build starts no providers or models"), "", "models"),
];

fn paths(rows: &[Row]) -> impl Iterator<Item = (Treatment, String)> {
    rows.iter().flat_map(|(treatment, parent, keys)| {
        let dot = if parent.is_empty() { "" } else { "." };
        keys.split_whitespace().map(move |key| (*treatment, format!("{parent}{dot}{key}")))
    })
}

/// Reports the service's own keys, and those of the networks, volumes, configs and secrets that it uses.
pub fn report(service: &Node, root: &Node, diagnostics: &mut Diagnostics) {
    for (treatment, path) in paths(SERVICE_KEYS) {
        let asks = |node: &Node| asks_for_something(&path, node);
        treatment.report(service, &path, "for a container", asks, diagnostics);
    }
    report_resources(service, root, &["networks", "volumes", "configs", "secrets"], diagnostics);
}

/// Reports the keys of what the service uses of these `kinds` at the top of the file.
pub fn report_resources(service: &Node, root: &Node, kinds: &[&str], diagnostics: &mut Diagnostics) {
    let references = consistency::references(service).into_iter();
    for (kind, key, _) in references.filter(|(kind, ..)| kinds.contains(kind)) {
        let Some(resource) = root.get(kind).and_then(|all| all.get(key)) else { continue };
        let (parent, whom) = (format!("{kind}.*."), format!("for `{kind}.{key}`"));
        for (treatment, path) in paths(TOP_KEYS) {
            if let Some(path) = path.strip_prefix(&parent) {
                treatment.report(resource, path, &whom, |node| asks_for_something(path, node), diagnostics);
            }
        }
    }
}

/// Whether the value asks for more than a container has anyway.
fn asks_for_something(path: &str, node: &Node) -> bool {
    match (path, node.text()) {
        // Traefik's have messages of their own.
        ("deploy.labels", _) => node.entries().any(|(name, _)| !model::traefik::is_label(name)),
        ("enable_ipv4", _) => node.is_blank(),
        ("deploy.endpoint_mode", Some("vip"))
        | ("isolation", Some("default"))
        | ("volumes.*.bind.recursive", Some("enabled" | "writable")) => false,
        _ => !node.is_blank(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::lower::keys::{code, documented};
    use crate::schema::{FILE, SERVICE, Shape};

    /// Walks down the schema until it meets a listed path, and fails on a value that it reaches first.
    fn cover(shape: Shape, path: &str, unmet: &mut Vec<String>) {
        if let Some(index) = unmet.iter().position(|listed| listed == path) {
            unmet.remove(index);
            return;
        }
        match shape.long() {
            Shape::List(inner, _) | Shape::Named(inner) => cover(*inner, &format!("{path}.*"), unmet),
            Shape::Object(fields) => fields.iter().for_each(|field| {
                cover(field.shape, format!("{path}.{}", field.name).trim_start_matches('.'), unmet)
            }),
            _ => panic!("`{path}` has no treatment"),
        }
    }

    #[test]
    fn every_key_of_the_schema_has_exactly_one_treatment() {
        for (shape, rows) in [(SERVICE, SERVICE_KEYS), (FILE, TOP_KEYS)] {
            let mut unmet = paths(rows).map(|(_, path)| path).collect();
            cover(shape, "", &mut unmet);
            assert_eq!(unmet, [""; 0], "listed twice, or not in the schema");
        }
    }

    #[test]
    fn the_manual_has_the_same_tables() {
        for (heading, rows) in [("Every key of a container", SERVICE_KEYS), ("Every top-level key", TOP_KEYS)]
        {
            let mut manual = BTreeSet::new();
            for row in documented(heading) {
                let parent = code(&row[1]).map(|parent| format!("{parent}.")).collect::<String>();
                manual.extend(code(&row[2]).map(|key| (row[0].clone(), format!("{parent}{key}"))));
            }
            let ours = paths(rows).map(|(treatment, path)| (treatment.word().to_owned(), path)).collect();
            assert_eq!(
                manual.symmetric_difference(&ours).collect::<Vec<_>>(),
                Vec::<&(String, String)>::new()
            );
        }
    }
}
