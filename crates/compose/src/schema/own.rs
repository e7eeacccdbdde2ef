//! The keys of a service's `x-rollwright`.

use super::Shape::{self, *};
use super::canary::CANARY;
use super::hooks::{OWN_HOOK, OWN_HOOKS};
use super::{Identity, LARGEST_COUNT, Rule, TEXT_SET, key};

const PORT: Rule = Rule::Within(1.0, 65_535.0);
const POSITIVE: Rule = Rule::Within(1.0, LARGEST_COUNT as f64);

pub const OWN_KEYS: Shape = Object(&[
    key("actions", Dict(&OWN_HOOK))
        .rule(Rule::Names)
        .means("Commands by name, which `rollwright action` runs in a slot."),
    key("bundle", Text).means(
        "For a process: a folder, relative to this file. It is stored with the revision and is the working \
         folder, so a rollback restores the code too.",
    ),
    key("canary", Either(&Bool, &CANARY))
        .kept()
        .default("true")
        .means("How an update proves itself before it reaches every slot. `false` turns that off."),
    key("data", Bool)
        .kept()
        .default("false")
        .means("For a process: gives each slot a durable folder, in ROLLWRIGHT_SLOT_DIR."),
    key("deadline", Duration).kept().means("For this service's whole rollout. The default is none."),
    key("drain", Duration).kept().means(
        "How long requests in flight may take to finish. The default is 30s, or 5s with no other ready instance.",
    ),
    key("driver", OneOf(&["docker", "process"]))
        .default("docker")
        .means("`process` runs the command on the host, with no container."),
    key("hooks", OWN_HOOKS).means("Commands that run at points of a slot's life."),
    key("job", Bool).kept().default("false").means("It runs to completion, and `up` waits for that."),
    key("keep_on_rollback", Bool).kept().means(
        "Another service's failure does not take this one back. The default is true only for a stateful \
         service that became ready on a new image.",
    ),
    key("max_attempts", Count)
        .kept()
        .rule(POSITIVE)
        .default("1")
        .means("How many instances a rollout tries in a slot before the slot counts as failed."),
    key("max_failed_slots", Count)
        .kept()
        .rule(POSITIVE)
        .means("The rollout fails on reaching this count, whatever `max_failure_ratio` allows."),
    key("proxy_protocol", List(&PROXY_PROTOCOL, Identity::Key("port")))
        .means("The ports whose connections begin with a PROXY header."),
    key("ready", READY).means(
        "When an instance is ready. Without it: when its healthcheck passes, else when it accepts on its \
         first TCP port, else when it runs.",
    ),
    key("ready_deadline", Duration)
        .kept()
        .default("5m")
        .means("How long an instance may take to be ready. A healthcheck that needs longer raises the default."),
    key("trusted_proxies", TEXT_SET).kept().means(
        "The addresses and ranges whose X-Forwarded headers are believed. `private` stands for the loopback \
         and private ones.",
    ),
]);

const PROXY_PROTOCOL: Shape = Object(&[
    key("accept", Bool).kept().means("Each of `trusted_proxies` begins its connections with the header."),
    key("port", Count).required().rule(PORT).means("A TCP target of `ports` or `expose`."),
    key("send", Text)
        .kept()
        .rule(Rule::OneOf(&["v1", "v2"]))
        .means("Every connection to the instance begins with a header of this version."),
]);

const READY: Shape = Object(&[
    key("http", Text)
        .kept()
        .rule(Rule::Text(r"/[^\s#]*", "a path such as `/health`"))
        .means("A path that must answer with a status from 200 to 399."),
    key("port", Count)
        .kept()
        .rule(PORT)
        .means("A TCP target of `ports` or `expose`. The default is the first."),
    key("tcp", Bool).kept().means("It is ready once it accepts a connection."),
]);
