//! The keys at the top of a file, and those of networks, volumes, secrets, configs and models.

use super::Shape::{self, *};
use super::{Identity, LABELS, LARGEST_COUNT, ONE_OR_MORE, OPTIONS, Printed, Rule, SERVICE, TEXTS, key};
use crate::short::Form;

pub const FILE: Shape = Object(&[
    key("version", TextOrNumber).printed(Printed::Never),
    key("name", Text),
    key("include", List(&INCLUDE, Identity::None)),
    key("services", Named(&SERVICE)).kept(),
    key("networks", Named(&Nullable(&NETWORK))),
    key("volumes", Named(&Nullable(&VOLUME))),
    key("secrets", Named(&SECRET)),
    key("configs", Named(&CONFIG)),
    key("models", Named(&MODEL)),
    key("x-rollwright", Verbatim(&Nullable(&OWN_KEYS)))
        .kept()
        .means("Rollwright's settings for the whole stack."),
]);

const OWN_KEYS: Shape = Object(&[key("stop_first_parallelism", Count)
    .rule(Rule::Within(0.0, LARGEST_COUNT as f64))
    .default("1")
    .means("How many stop-first services may change at once. 0 is no limit.")]);

const INCLUDE: Shape = Short(
    Form::Key("path"),
    &Object(&[
        key("path", ONE_OR_MORE).required(),
        key("env_file", ONE_OR_MORE),
        key("project_directory", Text),
    ]),
);

const EXTERNAL: Shape = Either(&Bool, &Object(&[key("name", Text)]));

const NETWORK: Shape = Object(&[
    key("name", Text),
    key("driver", Text),
    key("driver_opts", OPTIONS),
    key("ipam", IPAM).printed(Printed::Always),
    key("external", EXTERNAL),
    key("internal", Bool),
    key("enable_ipv4", Bool).kept(),
    key("enable_ipv6", Bool).kept(),
    key("attachable", Bool),
    key("labels", LABELS),
]);

const IPAM: Shape =
    Object(&[key("driver", Text), key("config", List(&POOL, Identity::Subnet)), key("options", OPTIONS)]);

const POOL: Shape = Object(&[
    key("subnet", Text),
    key("ip_range", Text),
    key("gateway", Text),
    key("aux_addresses", OPTIONS),
]);

const VOLUME: Shape = Object(&[
    key("name", Text),
    key("driver", Text),
    key("driver_opts", OPTIONS),
    key("external", EXTERNAL),
    key("labels", LABELS),
]);

const SECRET: Shape = Object(&[
    key("name", Text),
    key("environment", Text),
    key("file", Text),
    key("external", EXTERNAL),
    key("labels", LABELS),
    key("driver", Text),
    key("driver_opts", OPTIONS),
    key("template_driver", Text),
]);

const CONFIG: Shape = Object(&[
    key("name", Text),
    key("content", Text),
    key("environment", Text),
    key("file", Text),
    key("external", EXTERNAL),
    key("labels", LABELS),
    key("template_driver", Text),
]);

const MODEL: Shape = Object(&[
    key("name", Text),
    key("model", Text).required(),
    key("context_size", Int),
    key("runtime_flags", TEXTS),
]);
