//! Limits and devices. A limit that has two spellings is kept under the older one, so that moving it in the
//! file replaces nothing.

use serde_json::{Value, json};

use super::engine::{self, plain, said, texts};
use super::settings::Settings;
use crate::lower::read::Reader;
use crate::tree::Node;

/// The engine refuses less.
const LEAST_MEMORY_BYTES: i64 = 6 << 20;

pub fn lower(reader: &mut Reader, settings: &mut Settings) {
    let service = reader.node;
    let either =
        |old: &str, new: &str| said(service, &format!("deploy.resources.{new}")).or(said(service, old));
    if let Some(node) = either("cpus", "limits.cpus") {
        let cpus = node.float().unwrap_or_default();
        if cpus < 0.0 {
            let message = format!("`cpus` cannot be {}", node.quoted());
            reader.diagnostics.error(node.place(), message, "write a number such as `0.5`");
        }
        settings.host("cpus", "NanoCpus", (cpus * 1e9).round() as i64);
    }
    for (old, new, field) in [
        ("mem_limit", "limits.memory", "Memory"),
        ("mem_reservation", "reservations.memory", "MemoryReservation"),
    ] {
        let Some(node) = either(old, new) else { continue };
        if node.int().is_some_and(|bytes| (1..LEAST_MEMORY_BYTES).contains(&bytes)) {
            let message = format!("{} is less than the 6 MiB that the engine allows", node.quoted());
            reader.diagnostics.error(
                node.place(),
                message,
                "a bare number is bytes; write a size such as `512m`",
            );
        }
        settings.host(old, field, plain(node));
    }
    if let Some(node) = either("pids_limit", "limits.pids") {
        settings.host("pids_limit", "PidsLimit", plain(node));
    }
    if let Some(swappiness) = service.get("mem_swappiness").and_then(Node::int) {
        settings.host("mem_swappiness", "MemorySwappiness", swappiness);
    }
    for (key, least, most) in [("mem_swappiness", -1, 100), ("oom_score_adj", -1_000, 1_000)] {
        if let Some(node) = service.get(key).filter(|node| node.int().is_some_and(|n| n < least || n > most))
        {
            let hint = format!("use a number from {least} to {most}");
            reader.diagnostics.error(node.place(), format!("`{key}` cannot be {}", node.quoted()), hint);
        }
    }
    let limits = ulimits(service).map(|(name, soft, hard)| json!({"Name": name, "Soft": soft, "Hard": hard}));
    settings.host("ulimits", "Ulimits", limits.collect::<Value>());
    block_io(service, settings);
    devices(service, settings);
}

/// The name, the soft limit and the hard limit of each.
pub fn ulimits(owner: &Node) -> impl Iterator<Item = (&str, i64, i64)> {
    owner.entries_at("ulimits").filter_map(|(name, limit)| {
        let part = |key| limit.get(key).unwrap_or(limit).int();
        Some((name, part("soft")?, part("hard")?))
    })
}

fn block_io(service: &Node, settings: &mut Settings) {
    let Some(block) = service.get("blkio_config") else { return };
    if let Some(weight) = said(block, "weight") {
        settings.host("blkio_config", "BlkioWeight", plain(weight));
    }
    for (key, field) in [
        ("weight_device", "BlkioWeightDevice"),
        ("device_read_bps", "BlkioDeviceReadBps"),
        ("device_read_iops", "BlkioDeviceReadIOps"),
        ("device_write_bps", "BlkioDeviceWriteBps"),
        ("device_write_iops", "BlkioDeviceWriteIOps"),
    ] {
        let fields = [("path", "Path"), ("weight", "Weight"), ("rate", "Rate")];
        let devices = block.items_at(key).iter().map(|device| engine::object(device, &fields));
        settings.host("blkio_config", field, devices.collect::<Value>());
    }
}

fn devices(service: &Node, settings: &mut Settings) {
    let (mut nodes, mut named) = (Vec::new(), Vec::new());
    for device in service.items_at("devices") {
        let text = |key| said(device, key).and_then(Node::text);
        let Some(source) = text("source") else { continue };
        // Such as `nvidia.com/gpu=all`, a name of the Container Device Interface.
        if !source.starts_with('/') && source.contains('=') {
            named.push(source);
            continue;
        }
        let (target, permissions) = (text("target").unwrap_or(source), text("permissions").unwrap_or("rwm"));
        nodes
            .push(json!({"PathOnHost": source, "PathInContainer": target, "CgroupPermissions": permissions}));
    }
    settings.host("devices", "Devices", nodes);

    let reserved = service.items_at("deploy.resources.reservations.devices").iter();
    let mut requests: Vec<_> = reserved.map(|device| request(device, None)).collect();
    requests.extend(service.items_at("gpus").iter().map(|device| request(device, Some("gpu"))));
    if !named.is_empty() {
        requests.push(json!({"Driver": "cdi", "DeviceIDs": named}));
    }
    settings.host("gpus", "DeviceRequests", requests);
}

fn request(device: &Node, implied: Option<&str>) -> Value {
    let fields =
        [("driver", "Driver"), ("count", "Count"), ("device_ids", "DeviceIDs"), ("options", "Options")];
    let mut request = engine::object(device, &fields);
    let written = texts(device, "capabilities").filter(|capability| Some(*capability) != implied);
    request.insert("Capabilities".to_owned(), json!([written.chain(implied).collect::<Vec<_>>()]));
    request.into()
}
