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
    STEP_SETTINGS,
]);

pub const PRE_START_HOOK: Shape = Object(&[
    key("command", COMMAND).printed(Printed::Always),
    key("environment", VARIABLES),
    key("image", Text),
    key("per_replica", Bool),
    key("privileged", Bool),
    key("user", Text),
    key("working_dir", Text),
    STEP_SETTINGS,
]);

/// The `x-rollwright` of a step.
pub const STEP_KEYS: Shape = Nullable(&Object(&[LOCK, TIMEOUT]));

const STEP_SETTINGS: Field = key("x-rollwright", STEP_KEYS).means("Rollwright's settings for this step.");

pub const OWN_HOOKS: Shape = Object(&[
    key("config_changed", OWN_HOOK).means(
        "Runs when only configs or secrets have changed. The instance is then reloaded, not replaced.",
    ),
    key("install", OWN_HOOK).means("Runs before a slot's first instance."),
    LOCK,
    key("remove", OWN_HOOK).means("Runs after a scale-down, the removal of the service, or `down`."),
    TIMEOUT,
    key("update_status", UPDATE_STATUS)
        .means("Runs once the instance is ready, and every `interval`. `status` shows its last line."),
    key("upgrade", OWN_HOOK).means("Runs when the slot's image or bundle changes, also on the way back."),
]);

pub const OWN_HOOK: Shape =
    Short(Form::Hook, &Object(&[OWN_COMMAND, ENVIRONMENT, LOCK, PRIVILEGED, TIMEOUT, USER, WORKING_DIR]));

const UPDATE_STATUS: Shape = Short(
    Form::Hook,
    &Object(&[
        OWN_COMMAND,
        ENVIRONMENT,
        key("interval", Duration).kept().default("5m").means("The time between runs, at least 100ms."),
        LOCK,
        PRIVILEGED,
        TIMEOUT,
        USER,
        WORKING_DIR,
    ]),
);

pub const OWN_COMMAND: Field =
    key("command", COMMAND).kept().means("A list, or text that is split into words. There is no shell.");

pub const ENVIRONMENT: Field = key("environment", VARIABLES).means("Variables on top of the service's.");

const LOCK: Field = key("lock", OneOf(&["slot", "node"]))
    .default("slot")
    .means("With `node`, only one hook that asks for this lock runs on the node at a time.");

const PRIVILEGED: Field = key("privileged", Bool).means("For a container: runs it with every capability.");

const TIMEOUT: Field = key("timeout", Duration).kept().means(
    "How long a hook may run. The default is 5m, but 1h for `pre_start` and actions, and 30s for `update_status`.",
);

pub const USER: Field = key("user", Text).means("For a container: who runs it.");

pub const WORKING_DIR: Field = key("working_dir", Text).means("Where it runs. The default is the service's.");
