//! The keys of a service.

use super::Shape::{self, *};
use super::hooks::{HOOK, PRE_START_HOOK};
use super::{Identity, LABELS, ONE_OR_MORE, OPTIONS, OWN_KEYS, Printed, TEXT_SET, TEXTS, key};
use crate::short::Form;

pub const SERVICE: Shape = Object(&[
    key("annotations", LABELS),
    key("attach", Bool).kept(),
    key("blkio_config", BLKIO),
    key("build", Short(Form::Key("context"), &BUILD)),
    key("cap_add", TEXT_SET),
    key("cap_drop", TEXT_SET),
    key("cgroup", OneOf(&["host", "private"])),
    key("cgroup_parent", Text),
    key("command", COMMAND).printed(Printed::Always),
    key("configs", List(&FILE_MOUNT, Identity::Target(""))),
    key("container_name", Text),
    key("cpu_count", Count),
    key("cpu_percent", Float),
    key("cpu_period", Int),
    key("cpu_quota", Int),
    key("cpu_rt_period", Int),
    key("cpu_rt_runtime", Int),
    key("cpu_shares", Int),
    key("cpus", Float),
    key("cpuset", Text),
    key("credential_spec", CREDENTIAL_SPEC),
    key("depends_on", Short(Form::Dependencies, &Named(&DEPENDENCY))),
    key("deploy", Nullable(&DEPLOY)),
    key("develop", Nullable(&DEVELOP)),
    key("device_cgroup_rules", TEXT_SET),
    key("devices", List(&Short(Form::Device, &DEVICE), Identity::Key("target"))),
    key("dns", ONE_OR_MORE),
    key("dns_opt", TEXT_SET),
    key("dns_search", ONE_OR_MORE),
    key("domainname", Text),
    key("entrypoint", COMMAND).printed(Printed::Always),
    key("env_file", Short(Form::OneOrMore, &List(&ENV_FILE, Identity::Key("path")))),
    key("environment", VARIABLES),
    key("expose", List(&TextOrNumber, Identity::Value)),
    key("extends", EXTENDS),
    key("external_links", TEXT_SET),
    key("extra_hosts", HOSTS),
    key("gpus", Short(Form::AllGpus, &List(&DEVICE_REQUEST, Identity::None))),
    key("group_add", List(&TextOrNumber, Identity::Value)),
    key("healthcheck", HEALTHCHECK),
    key("hostname", Text),
    key("image", Text),
    key("init", Bool).kept(),
    key("ipc", Text),
    key("isolation", Text),
    key("label_file", ONE_OR_MORE),
    key("labels", LABELS),
    key("links", TEXT_SET),
    key("logging", LOGGING),
    key("mac_address", Text),
    key("mem_limit", Bytes),
    key("mem_reservation", Bytes),
    key("mem_swappiness", Bytes),
    key("memswap_limit", Bytes),
    key("models", Short(Form::Names, &Named(&Nullable(&MODEL)))),
    key("network_mode", Text),
    key("networks", Short(Form::Names, &Named(&Nullable(&NETWORK)))),
    key("oom_kill_disable", Bool),
    key("oom_score_adj", Int),
    key("pid", Nullable(&Text)),
    key("pids_limit", Int),
    key("platform", Text),
    key("ports", Short(Form::Ports, &List(&PORT, Identity::Port))),
    key("post_start", List(&HOOK, Identity::None)),
    key("pre_start", List(&PRE_START_HOOK, Identity::None)),
    key("pre_stop", List(&HOOK, Identity::None)),
    key("privileged", Bool),
    key("profiles", TEXT_SET),
    key("provider", PROVIDER),
    key("pull_policy", Text),
    key("pull_refresh_after", Text).printed(Printed::Never),
    key("read_only", Bool),
    key("restart", Text),
    key("runtime", Text),
    key("scale", Count).kept(),
    key("secrets", SECRETS),
    key("security_opt", TEXT_SET),
    key("shm_size", Bytes),
    key("stdin_open", Bool),
    key("stop_grace_period", Duration).kept(),
    key("stop_signal", TextOrNumber),
    key("storage_opt", OPTIONS),
    key("sysctls", LABELS),
    key("tmpfs", Short(Form::OneOrMore, &List(&Text, Identity::Prefix))),
    key("tty", Bool),
    key("ulimits", ULIMITS),
    key("use_api_socket", Bool),
    key("user", Text),
    key("userns_mode", Text),
    key("uts", Text),
    key("volumes", List(&Short(Form::Mount, &MOUNT), Identity::Key("target"))),
    key("volumes_from", TEXT_SET),
    key("working_dir", Text),
    key("x-rollwright", Nullable(&OWN_KEYS)).means("How Rollwright runs and updates this service."),
]);

pub(super) const COMMAND: Shape = Nullable(&Short(Form::Command, &Words));

pub(super) const VARIABLES: Shape = Short(Form::Variables, &Dict(&Variable));

const HOSTS: Shape = Short(Form::Hosts, &TEXT_SET);

const SECRETS: Shape = List(&FILE_MOUNT, Identity::Target("/run/secrets"));

const ULIMITS: Shape =
    Dict(&Either(&Int, &Object(&[key("hard", Int).required(), key("soft", Int).required()])));

const EXTENDS: Shape =
    Short(Form::Key("service"), &Object(&[key("file", Text), key("service", Text).required()]));

const ENV_FILE: Shape = Short(
    Form::Key("path"),
    &Object(&[key("format", OneOf(&["raw"])), key("path", Text).required(), key("required", Bool).kept()]),
);

const FILE_MOUNT: Shape = Short(
    Form::Key("source"),
    &Object(&[
        key("gid", Text),
        key("mode", FileMode).kept(),
        key("source", Text),
        key("target", Text),
        key("uid", Text),
    ]),
);

const DEPENDENCY: Shape = Object(&[
    key("condition", OneOf(&["service_started", "service_healthy", "service_completed_successfully"]))
        .required(),
    key("required", Bool).kept(),
    key("restart", Bool),
]);

const PORT: Shape = Object(&[
    key("app_protocol", Text),
    key("host_ip", Text),
    key("mode", Text),
    key("name", Text),
    key("protocol", Text),
    key("published", TextOrNumber),
    key("target", Count).required(),
]);

const HEALTHCHECK: Shape = Object(&[
    key("disable", Bool),
    key("interval", Duration).kept(),
    key("retries", Count).kept(),
    key("start_interval", Duration).kept(),
    key("start_period", Duration).kept(),
    key("test", Short(Form::Test, &Words)),
    key("timeout", Duration).kept(),
]);

const DEPLOY: Shape = Object(&[
    key("endpoint_mode", Text),
    key("labels", LABELS),
    key("mode", Text),
    key("placement", PLACEMENT).printed(Printed::Always),
    key("replicas", Count).kept(),
    key("resources", RESOURCES).printed(Printed::Always),
    key("restart_policy", RESTART),
    key("rollback_config", UPDATE),
    key("update_config", UPDATE),
]);

const UPDATE: Shape = Object(&[
    key("delay", Duration),
    key("failure_action", Text),
    key("max_failure_ratio", Float),
    key("monitor", Duration),
    key("order", OneOf(&["start-first", "stop-first"])),
    key("parallelism", Count).kept(),
]);

const RESTART: Shape = Object(&[
    key("condition", Text),
    key("delay", Duration).kept(),
    key("max_attempts", Count).kept(),
    key("window", Duration).kept(),
]);

const PLACEMENT: Shape = Object(&[
    key("constraints", TEXTS),
    key("max_replicas_per_node", Count),
    key("preferences", List(&Object(&[key("spread", Text)]), Identity::None)),
]);

const RESOURCES: Shape = Object(&[
    key("limits", Object(&[key("cpus", Float), key("memory", Bytes), key("pids", Int)])),
    key("reservations", RESERVATIONS),
]);

const RESERVATIONS: Shape = Object(&[
    key("cpus", Float),
    key("devices", List(&DEVICE_REQUEST, Identity::None)),
    key("generic_resources", List(&GENERIC_RESOURCE, Identity::None)),
    key("memory", Bytes),
]);

const GENERIC_RESOURCE: Shape =
    Object(&[key("discrete_resource_spec", Object(&[key("kind", Text).kept(), key("value", Int).kept()]))]);

const DEVICE_REQUEST: Shape = Object(&[
    key("capabilities", TEXT_SET),
    key("count", Short(Form::AllDevices, &Int)),
    key("device_ids", TEXT_SET),
    key("driver", Text),
    key("options", LABELS),
]);

const DEVICE: Shape =
    Object(&[key("permissions", Text), key("source", Text).required(), key("target", Text)]);

const MOUNT: Shape = Object(&[
    key("bind", BIND),
    key("consistency", Text),
    key("image", Object(&[key("subpath", Text)])),
    key("read_only", Bool),
    key("source", Text),
    key("target", Text).required(),
    key("tmpfs", Object(&[key("mode", Count), key("size", Bytes)])),
    key("type", OneOf(&["bind", "volume", "tmpfs", "cluster", "npipe", "image"])).required(),
    key("volume", Object(&[key("labels", LABELS), key("nocopy", Bool), key("subpath", Text)])),
]);

const BIND: Shape = Object(&[
    key("create_host_path", Bool).kept(),
    key("propagation", Text),
    key("recursive", OneOf(&["enabled", "disabled", "writable", "readonly"])),
    key("selinux", OneOf(&["z", "Z"])),
]);

const NETWORK: Shape = Object(&[
    key("aliases", TEXT_SET),
    key("driver_opts", OPTIONS),
    key("gw_priority", Int),
    key("interface_name", Text),
    key("ipv4_address", Text),
    key("ipv6_address", Text),
    key("link_local_ips", TEXT_SET),
    key("mac_address", Text),
    key("priority", Int),
]);

const MODEL: Shape = Object(&[key("endpoint_var", Text), key("model_var", Text)]);

const LOGGING: Shape = Object(&[key("driver", Text), key("options", OPTIONS)]);

const CREDENTIAL_SPEC: Shape = Object(&[key("config", Text), key("file", Text), key("registry", Text)]);

const PROVIDER: Shape = Object(&[
    key("options", Dict(&Short(Form::OneOrMore, &List(&Label, Identity::None)))),
    key("type", Text).required(),
]);

const BUILD: Shape = Object(&[
    key("additional_contexts", LABELS),
    key("args", VARIABLES),
    key("cache_from", TEXTS),
    key("cache_to", TEXTS),
    key("context", Text),
    key("dockerfile", Text),
    key("dockerfile_inline", Text),
    key("entitlements", TEXTS),
    key("extra_hosts", HOSTS),
    key("isolation", Text),
    key("labels", LABELS),
    key("network", Text),
    key("no_cache", Bool),
    key("no_cache_filter", ONE_OR_MORE),
    key("platforms", TEXTS),
    key("privileged", Bool),
    key("provenance", Label),
    key("pull", Bool),
    key("sbom", Label),
    key("secrets", SECRETS),
    key("shm_size", Bytes),
    key("ssh", Short(Form::PairList, &List(&Text, Identity::Prefix))),
    key("tags", TEXT_SET),
    key("target", Text),
    key("ulimits", ULIMITS),
]);

const DEVELOP: Shape = Object(&[key("watch", List(&WATCH, Identity::None))]);

const WATCH: Shape = Object(&[
    key("action", OneOf(&["rebuild", "sync", "restart", "sync+restart", "sync+exec"])).required(),
    key("exec", HOOK).printed(Printed::Always),
    key("ignore", ONE_OR_MORE),
    key("include", ONE_OR_MORE),
    key("initial_sync", Bool),
    key("path", Text).required(),
    key("target", Text),
]);

const BLKIO: Shape = Object(&[
    key("device_read_bps", BLKIO_RATES),
    key("device_read_iops", BLKIO_RATES),
    key("device_write_bps", BLKIO_RATES),
    key("device_write_iops", BLKIO_RATES),
    key("weight", Count),
    key(
        "weight_device",
        List(
            &Object(&[
                key("path", Text).printed(Printed::Capitalised),
                key("weight", Count).printed(Printed::Capitalised),
            ]),
            Identity::None,
        ),
    ),
]);

const BLKIO_RATES: Shape = List(
    &Object(&[
        key("path", Text).printed(Printed::Capitalised),
        key("rate", Bytes).printed(Printed::Capitalised),
    ]),
    Identity::None,
);
