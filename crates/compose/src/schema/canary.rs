//! The keys of `x-rollwright.canary`.

use super::Shape::{self, *};
use super::service::{COMMAND, VARIABLES};
use super::{Identity, TEXTS, key};

pub const CANARY: Shape = Object(&[
    key("checks", List(&CHECK, Identity::None)),
    key("deadline", Duration).kept(),
    key("false_alarms", TextOrNumber),
    key("on_no_evidence", OneOf(&["promote", "hold", "rollback"])),
    key("preview", Object(&[key("header", Text), key("port", TextOrNumber)])),
    key("slow_after", Duration).kept(),
    key("steps", List(&STEP, Identity::None)),
    key("tolerance", Object(&[key("errors", NUMBER), key("slow", NUMBER)])),
    key("warm_up", Duration).kept(),
]);

const STEP: Shape = Object(&[
    key("hold", Bool).kept(),
    key("observe", Duration).kept(),
    key("slots", TextOrNumber),
    key("traffic", TextOrNumber),
]);

const CHECK: Shape = Object(&[
    key("command", COMMAND).kept(),
    key("environment", VARIABLES),
    key("interval", Duration).kept(),
    key("name", Text),
    key("prometheus", QUERY),
    key("timeout", Duration).kept(),
    key("user", Text),
    key("working_dir", Text),
]);

const QUERY: Shape = Object(&[
    key("headers", Dict(&TextOrNumber)),
    key("max", NUMBER).kept(),
    key("min", NUMBER).kept(),
    key("new_metrics", TEXTS),
    key("query", Text).required(),
    key("url", Text).required(),
]);

/// A plain `Float` is printed in single precision, and would not read back the same.
const NUMBER: Shape = Verbatim(&Float);
