//! The keys that only the engine has to understand, each as its part of the body that creates a container.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::engine::{self, plain, said};
use super::{files, mounts, resources};
use crate::Project;
use crate::lower::read::Reader;
use crate::tree::Node;

/// No two parts set the same field, so it does not matter how lists are merged.
#[derive(Default)]
pub struct Settings(BTreeMap<String, Value>);

impl Settings {
    fn set(&mut self, key: &str, field: &str, value: Value) {
        self.0.insert(key.to_owned(), json!({field: value}));
    }

    /// Sets a field of `HostConfig`, unless the value is an empty collection.
    pub fn host(&mut self, key: &str, field: &str, value: impl Into<Value>) {
        let value = value.into();
        if value != json!([]) && value != json!({}) {
            self.0.entry(key.to_owned()).or_default()["HostConfig"][field] = value;
        }
    }
}

const CONFIG: &[(&str, &str)] = &[
    ("domainname", "Domainname"),
    ("hostname", "Hostname"),
    ("labels", "Labels"),
    ("mac_address", "MacAddress"),
    ("stdin_open", "OpenStdin"),
    ("tty", "Tty"),
    ("user", "User"),
    ("working_dir", "WorkingDir"),
];

const HOST_CONFIG: &[(&str, &str)] = &[
    ("cap_add", "CapAdd"),
    ("cap_drop", "CapDrop"),
    ("cgroup", "CgroupnsMode"),
    ("cgroup_parent", "CgroupParent"),
    ("cpu_period", "CpuPeriod"),
    ("cpu_quota", "CpuQuota"),
    ("cpu_rt_period", "CpuRealtimePeriod"),
    ("cpu_rt_runtime", "CpuRealtimeRuntime"),
    ("cpu_shares", "CpuShares"),
    ("cpuset", "CpusetCpus"),
    ("device_cgroup_rules", "DeviceCgroupRules"),
    ("dns", "Dns"),
    ("dns_opt", "DnsOptions"),
    ("dns_search", "DnsSearch"),
    ("group_add", "GroupAdd"),
    ("memswap_limit", "MemorySwap"),
    ("oom_kill_disable", "OomKillDisable"),
    ("oom_score_adj", "OomScoreAdj"),
    ("privileged", "Privileged"),
    ("read_only", "ReadonlyRootfs"),
    ("runtime", "Runtime"),
    ("shm_size", "ShmSize"),
    ("storage_opt", "StorageOpt"),
    ("sysctls", "Sysctls"),
    ("userns_mode", "UsernsMode"),
];

pub fn lower(reader: &mut Reader, project: &Project) -> BTreeMap<String, Value> {
    let (service, mut settings) = (reader.node, Settings::default());
    for (key, field) in CONFIG {
        said(service, key).into_iter().for_each(|node| settings.set(key, field, plain(node)));
    }
    for (key, field) in HOST_CONFIG {
        said(service, key).into_iter().for_each(|node| settings.host(key, field, plain(node)));
    }
    // An empty list says something here: it clears what the image has.
    for (key, field) in [("command", "Cmd"), ("entrypoint", "Entrypoint")] {
        if let Some(words) = service.get(key).filter(|words| !words.is_null()) {
            settings.set(key, field, reader.words(words.items()).into());
        }
    }
    // False overrides an engine that runs an init by default.
    if let Some(init) = service.bool_at("init") {
        settings.host("init", "Init", init);
    }
    let logging = engine::object(service, &[("logging.driver", "Type"), ("logging.options", "Config")]);
    settings.host("logging", "LogConfig", logging);
    settings.host("extra_hosts", "ExtraHosts", extra_hosts(reader, "extra_hosts"));
    settings.host("tmpfs", "Tmpfs", tmpfs(reader));
    namespaces(reader, &mut settings);
    security(reader, &project.folder, &mut settings);
    resources::lower(reader, &mut settings);
    engine::refuse_our_labels(service, reader.diagnostics);
    settings.0
}

/// Each as `HOST:ADDRESS`.
pub fn extra_hosts(reader: &mut Reader, path: &str) -> Vec<String> {
    let items = reader.node.items_at(path);
    let entry = |item: &Node| match item.text()?.split_once('=')? {
        (host, address) if address == "host-gateway" || address.parse::<IpAddr>().is_ok() => {
            Some(format!("{host}:{address}"))
        }
        _ => {
            reader.refuse(item, "this host has no valid address", "give it an IP address, or `host-gateway`")
        }
    };
    items.iter().filter_map(entry).collect()
}

/// `tmpfs`, and the mounts of that type: the options of each, by target.
fn tmpfs(reader: &mut Reader) -> Map<String, Value> {
    let (service, mut all) = (reader.node, Map::new());
    for item in service.items_at("tmpfs") {
        let Some(text) = item.text() else { continue };
        let (target, options) = text.split_once(':').unwrap_or((text, ""));
        all.extend(mounts::target(reader, item, target).map(|target| (target, options.into())));
    }
    for mount in service.items_at("volumes").iter().filter(|mount| mount.text_at("type") == Some("tmpfs")) {
        let number = |path| said(mount, path).and_then(Node::int);
        let options = [
            said(mount, "read_only").map(|_| "ro".to_owned()),
            number("tmpfs.mode").map(|mode| format!("mode={mode:o}")),
            number("tmpfs.size").map(|bytes| format!("size={bytes}")),
        ];
        let options = options.into_iter().flatten().collect::<Vec<_>>().join(",");
        let target = mount.text_at("target").and_then(|target| mounts::target(reader, mount, target));
        all.extend(target.map(|target| (target, options.into())));
    }
    all
}

/// The namespaces that are not another service's.
fn namespaces(reader: &mut Reader, settings: &mut Settings) {
    for (key, field, words) in [
        ("pid", "PidMode", &["host", "service:NAME", "container:NAME"][..]),
        ("ipc", "IpcMode", &["host", "none", "private", "shareable", "service:NAME", "container:NAME"]),
        ("uts", "UTSMode", &["host"]),
    ] {
        let Some((node, text)) = said(reader.node, key).and_then(|node| Some((node, node.text()?))) else {
            continue;
        };
        let form = match text.split_once(':') {
            Some((kind, name)) if !name.is_empty() => format!("{kind}:NAME"),
            _ => text.to_owned(),
        };
        if !words.contains(&form.as_str()) {
            let hint = format!("use one of: {}", words.join(", "));
            reader.diagnostics.error(node.place(), format!("`{key}` cannot be {}", node.quoted()), hint);
        } else if form != "service:NAME" {
            settings.host(key, field, text);
        }
    }
}

fn security(reader: &mut Reader, folder: &Path, settings: &mut Settings) {
    let mut options = Vec::new();
    for item in reader.node.items_at("security_opt") {
        let Some(text) = item.text() else { continue };
        match text.split_once('=').or_else(|| text.split_once(':')) {
            // The engine has no such option: its client asks for no masks instead.
            Some(("systempaths", "unconfined")) => {
                let unmasked = json!({"HostConfig": {"MaskedPaths": [], "ReadonlyPaths": []}});
                settings.0.insert("security_opt".to_owned(), unmasked);
            }
            Some(("seccomp", file)) if !matches!(file, "unconfined" | "builtin") => {
                options.extend(seccomp(reader, item, &folder.join(file)));
            }
            None if text != "no-new-privileges" => {
                let hint = "write `NAME=value`, such as `apparmor=unconfined`";
                reader.diagnostics.error(item.place(), format!("cannot read {}", item.quoted()), hint);
            }
            _ => options.push(text.to_owned()),
        }
    }
    settings.host("security_opt", "SecurityOpt", options);
}

/// The engine takes the profile itself, not its path.
fn seccomp(reader: &mut Reader, item: &Node, path: &Path) -> Option<String> {
    let profile = files::read(path).and_then(|bytes| {
        serde_json::from_slice::<Value>(&bytes).map_err(|error| format!("line {} is not JSON", error.line()))
    });
    match profile {
        Ok(profile) => Some(format!("seccomp={profile}")),
        Err(cause) => reader.refuse(
            item,
            format!("cannot read this seccomp profile: {cause}"),
            "name a JSON file, relative to the project folder",
        ),
    }
}
