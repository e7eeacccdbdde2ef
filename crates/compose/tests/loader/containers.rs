//! A container's settings, and the keys that it cannot honour.

use model::policy::Order;
use serde_json::{Value, json};

use crate::Folder;

fn settings(written: &str) -> Value {
    json!(Folder::service(written).container("web").settings)
}

#[test]
fn a_bare_service_has_no_settings_and_no_warnings() {
    let folder = Folder::service("privileged: false, cap_add: [], command: null, attach: false");
    assert_eq!((folder.container("web").settings.len(), folder.warnings()), (0, vec![]));
}

#[test]
fn each_key_becomes_its_part_of_the_create_body() {
    let host = |field: &str, value: Value| json!({"HostConfig": {field: value}});
    for (written, part) in [
        ("command: serve 'a b'", json!({"Cmd": ["serve", "a b"]})),
        ("entrypoint: ''", json!({"Entrypoint": []})),
        ("user: '1:2'", json!({"User": "1:2"})),
        ("hostname: 'h-{{.Task.Slot}}'", json!({"Hostname": "h-{{.Task.Slot}}"})),
        ("labels: [a=1, b]", json!({"Labels": {"a": "1", "b": ""}})),
        ("stdin_open: true", json!({"OpenStdin": true})),
        ("init: false", host("Init", json!(false))),
        ("read_only: true", host("ReadonlyRootfs", json!(true))),
        ("group_add: [44, audio]", host("GroupAdd", json!(["44", "audio"]))),
        ("sysctls: {net.core.somaxconn: 1024}", host("Sysctls", json!({"net.core.somaxconn": "1024"}))),
        ("dns: 1.1.1.1", host("Dns", json!(["1.1.1.1"]))),
        (
            "extra_hosts: ['a:host-gateway', 'b=[::1]']",
            host("ExtraHosts", json!(["a:host-gateway", "b:::1"])),
        ),
        ("logging: {options: {max-file: 3}}", host("LogConfig", json!({"Config": {"max-file": "3"}}))),
        ("shm_size: 1m", host("ShmSize", json!(1 << 20))),
        ("cpus: 0.29", host("NanoCpus", json!(290_000_000))),
        ("memswap_limit: -1", host("MemorySwap", json!(-1))),
        ("mem_swappiness: 0", host("MemorySwappiness", json!(0))),
        ("pid: host", host("PidMode", json!("host"))),
        ("ipc: 'container:x'", host("IpcMode", json!("container:x"))),
        ("cgroup: private", host("CgroupnsMode", json!("private"))),
        (
            "ulimits: {core: 0, nofile: {soft: 1, hard: 2}}",
            host(
                "Ulimits",
                json!([{"Name": "core", "Soft": 0, "Hard": 0}, {"Name": "nofile", "Soft": 1, "Hard": 2}]),
            ),
        ),
        (
            "devices: [{source: /dev/a}]",
            host(
                "Devices",
                json!([{"PathOnHost": "/dev/a", "PathInContainer": "/dev/a", "CgroupPermissions": "rwm"}]),
            ),
        ),
        ("gpus: all", host("DeviceRequests", json!([{"Count": -1, "Capabilities": [["gpu"]]}]))),
        (
            "blkio_config: {weight: 10, device_read_bps: [{path: /dev/a, rate: 1k}]}",
            json!({"HostConfig": {"BlkioWeight": 10, "BlkioDeviceReadBps": [{"Path": "/dev/a", "Rate": 1024}]}}),
        ),
    ] {
        assert_eq!(settings(written), json!({written.split(':').next().unwrap(): part}), "{written}");
    }
}

#[test]
fn both_spellings_of_a_limit_give_the_same_launch() {
    let old = settings(
        "cpus: 1.5, mem_limit: 1g, mem_reservation: 64m, pids_limit: 9, gpus: [{driver: nvidia, count: 1}]",
    );
    let new = "deploy: {resources: {limits: {cpus: '1.5', memory: 1G, pids: 9}, \
               reservations: {memory: 64M, devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]}}}";
    assert_eq!(old, settings(new));
    assert_eq!(
        (old.as_object().unwrap().len(), &old["mem_limit"]["HostConfig"]["Memory"]),
        (5, &json!(1 << 30))
    );
}

#[test]
fn a_seccomp_profile_travels_with_the_revision() {
    let folder =
        Folder::service("security_opt: ['seccomp:p.json', systempaths=unconfined, no-new-privileges]");
    let options = ["seccomp={\"a\":1}", "no-new-privileges"];
    assert_eq!(
        folder.file("p.json", "{ \"a\": 1 }").container("web").settings["security_opt"],
        json!({"HostConfig": {"SecurityOpt": options, "MaskedPaths": [], "ReadonlyPaths": []}})
    );
}

#[test]
fn restart_and_required_couple_services_under_both_drivers() {
    let depends_on = "links: [linked], depends_on: {db: {condition: service_started, restart: true}, \
                      cache: {condition: service_healthy, required: false}}";
    for folder in [Folder::service(depends_on), Folder::process(depends_on, "")] {
        let web = folder.and("services: {db: {image: a}, cache: {image: a}, linked: {image: a}}").web();
        assert_eq!(json!([web.restarts_with, web.optional]), json!([["db"], ["cache"]]));
        assert_eq!(web.depends_on.len(), 3);
    }
}

#[test]
fn constraints_that_one_machine_meets_pass_in_silence() {
    let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let placed = |constraint: &str| {
        Folder::service(&format!("deploy: {{placement: {{constraints: ['{constraint}']}}}}"))
    };
    let (here, arch) = (format!("node.hostname=={}", hostname.trim()), std::env::consts::ARCH);
    let arch = format!("node.platform.arch == {arch}");
    for met in [
        "node.role==manager",
        "Node.Role != worker",
        "node.platform.os == Linux",
        "node.labels.a != b",
        &here,
        &arch,
    ] {
        assert_eq!(placed(met).warnings(), [""; 0], "{met}");
    }
    for unmet in
        ["node.role == worker", "engine.labels.a==b", "node.platform.os!=linux", "node.rol == manager"]
    {
        placed(unmet).assert_warned("runs here regardless");
    }
    for malformed in ["node.role = manager", "node.role ==", "== a", "a === b"] {
        placed(malformed).assert_refused("is not a constraint");
    }
}

#[test]
fn a_target_may_be_both_tcp_and_udp() {
    let folder = Folder::service("ports: ['53:53', '53:53/udp'], expose: [67/udp]");
    assert_eq!((folder.web().launch.ports.len(), folder.warnings()), (2, vec![]));
}

#[test]
fn a_mac_address_is_held_by_one_container_at_a_time() {
    let web = Folder::service("expose: [80], networks: {default: {mac_address: '02:00:00:00:00:01'}}").web();
    assert_eq!(
        web.launch.container().unwrap().settings["mac_address"],
        json!({"MacAddress": "02:00:00:00:00:01"})
    );
    assert_eq!((web.update.order, web.rollback.order), (Some(Order::StopFirst), Some(Order::StopFirst)));
}

#[test]
fn what_a_container_cannot_honour_is_refused_with_the_reason() {
    for (written, cause) in [
        ("provider: {type: a}", "no providers"),
        ("use_api_socket: true", "bind the engine's socket"),
        ("isolation: hyperv", "only the `default` isolation"),
        ("x-rollwright: {data: true}", "only a process can have `data`"),
        ("x-rollwright: {bundle: .}", "only a process can have a bundle"),
        ("working_dir: app", "must be absolute"),
        ("labels: {rollwright.owner: me}", "reserved"),
        ("container_name: 'a b'", "not a valid container name"),
        ("container_name: db, scale: 2", "cannot share one `container_name`"),
        ("container_name: db, deploy: {update_config: {order: start-first}}", "can have its container_name"),
        ("network_mode: host, deploy: {replicas: 2}", "it uses the host's network"),
        ("mac_address: '02:00:00:00:00:01', scale: 2", "can have its mac_address"),
        ("ports: ['53:53/udp'], scale: 2", "can hold UDP port 53"),
        ("extra_hosts: ['a:b']", "no valid address"),
        ("security_opt: [seccomp=none.json]", "no such file"),
        ("security_opt: [apparmor]", "NAME=value"),
        ("mem_limit: 512", "less than the 6 MiB"),
        ("oom_score_adj: 1001", "from -1000 to 1000"),
        ("pid: own", "`pid` cannot be `own`"),
        ("uts: host, hostname: a", "with `uts: host`"),
        ("command: [\"a\\0\"]", "NUL byte"),
        ("deploy: {placement: {preferences: [{}]}}", "nothing to spread over"),
    ] {
        Folder::service(written).assert_refused(cause);
    }
    Folder::service("container_name: db")
        .and("services: {api: {image: a, container_name: db}}")
        .assert_refused("`api` already has this `container_name`");
}

#[test]
fn what_a_container_ignores_is_warned_about_once() {
    for (written, warning) in [
        ("deploy: {labels: [a=b], endpoint_mode: vip}", "Swarm's API"),
        ("deploy: {endpoint_mode: dnsrr}", "one address"),
        (
            "deploy: {resources: {reservations: {generic_resources: [{discrete_resource_spec: {kind: a, value: 1}}]}}}",
            "generic_resources` is ignored",
        ),
        ("deploy: {placement: {preferences: [{spread: zone}]}}", "its key is unknown"),
        ("deploy: {replicas: 2, placement: {max_replicas_per_node: 1}}", "regardless"),
        ("develop: {watch: [{action: rebuild, path: .}]}", "not watched"),
        ("annotations: {a: b}", "API 1.41"),
        ("networks: {default: {gw_priority: 1}}", "`networks.gw_priority` is ignored"),
        ("pull_refresh_after: 1h", "without `pull_policy: refresh`"),
    ] {
        Folder::service(written).assert_warned(warning);
    }
}
