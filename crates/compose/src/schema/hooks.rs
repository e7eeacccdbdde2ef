//! The keys of hooks and actions.

use super::Shape::{self, *};
use super::service::{COMMAND, VARIABLES};
use super::{Field, Printed, key};
use crate::short::Form;

pub const HOOK: Shape = Object(&[
    key("command", COMMAND).printed(Printed::Always).required(),
    key("environment", VARIABLES),
    key("privileged", Bool),
    key("user", Text),
    key("working_dir", Text),
    key("x-rollwright", STEP_KEYS),
]);

pub const PRE_START_HOOK: Shape = Object(&[
    key("command", COMMAND).printed(Printed::Always),
    key("environment", VARIABLES),
    key("image", Text),
    key("per_replica", Bool),
    key("privileged", Bool),
    key("user", Text),
    key("working_dir", Text),
    key("x-rollwright", STEP_KEYS),
]);

/// The `x-rollwright` of a step.
pub const STEP_KEYS: Shape = Nullable(&Object(&[LOCK, TIMEOUT]));

pub const OWN_HOOKS: Shape = Object(&[
    key("config_changed", OWN_HOOK),
    key("install", OWN_HOOK),
    LOCK,
    key("remove", OWN_HOOK),
    TIMEOUT,
    key("update_status", UPDATE_STATUS),
    key("upgrade", OWN_HOOK),
]);

pub const OWN_HOOK: Shape = Short(
    Form::Hook,
    &Object(&[
        key("command", COMMAND).kept(),
        key("environment", VARIABLES),
        LOCK,
        key("privileged", Bool),
        TIMEOUT,
        key("user", Text),
        key("working_dir", Text),
    ]),
);

const UPDATE_STATUS: Shape = Short(
    Form::Hook,
    &Object(&[
        key("command", COMMAND).kept(),
        key("environment", VARIABLES),
        key("interval", Duration).kept(),
        LOCK,
        key("privileged", Bool),
        TIMEOUT,
        key("user", Text),
        key("working_dir", Text),
    ]),
);

const LOCK: Field = key("lock", OneOf(&["slot", "node"]));

const TIMEOUT: Field = key("timeout", Duration).kept();
